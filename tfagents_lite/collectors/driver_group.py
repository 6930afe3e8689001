"""Steps unbatched environments together, so that a policy acts for all of them in one call."""

from tfagents_lite.collectors.driver import DriverContext, Matchups
from tfagents_lite.collectors.results import CollectResult
from tfagents_lite.collectors.unbatched_driver import UnbatchedDriver


class DriverGroup:
    """A runner's unbatched environments, which it collects from as from one batched one."""

    def __init__(self, drivers: list[UnbatchedDriver], context: DriverContext) -> None:
        self._drivers = drivers
        self._policies = context.policies
        self._extras = context.extras

    def collect(self, first_tick: int, ticks: int, matchups: Matchups) -> CollectResult:
        drivers = self._drivers
        policies = self._policies.values()
        try:
            for driver in drivers:
                if not driver.is_running:
                    driver.begin(matchups)
            for tick in range(first_tick, first_tick + ticks):
                for policy in policies:
                    policy.act(tick)
                for driver in drivers:
                    driver.step(tick, matchups)
                for policy in policies:
                    if policy.buffer.has_unchecked_floats and not policy.buffer.check_finite():
                        for driver in drivers:
                            driver.check_observation(tick)
            episodes = []
            for driver in drivers:
                driver.cut()
                episodes += driver.results
                driver.results = []
            batches = {}
            for policy in policies:
                if policy.records:
                    batches[policy.name] = policy.to_batch(self._extras.names)
        except BaseException:
            for driver in drivers:  # An environment may have stopped in the middle of a step.
                driver.abandon()
            raise
        finally:
            for policy in policies:
                policy.drop_sequences()
        return CollectResult(batches, episodes, ticks * len(drivers))

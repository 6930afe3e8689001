"""Steps several plain environments together, so that a policy acts for all in one call."""

from tfagents_lite.collectors.acting import ActingPolicy
from tfagents_lite.collectors.driver import Seating
from tfagents_lite.collectors.event_driver import EventDriver
from tfagents_lite.collectors.grid import Harvest
from tfagents_lite.data.batch import SequenceBatch


class EventGroup:
    def __init__(self, drivers: list[EventDriver], policies: dict[str, ActingPolicy]) -> None:
        self._drivers = drivers
        self._policies = policies

    def collect(self, first_tick: int, ticks: int, seating: Seating) -> Harvest:
        drivers = self._drivers
        policies = self._policies.values()
        for driver in drivers:
            if not driver.is_running:
                driver.begin(seating)
        for tick in range(first_tick, first_tick + ticks):
            for policy in policies:
                policy.decide(tick)
            for driver in drivers:
                driver.step(tick, seating)
        episodes = []
        for driver in drivers:
            driver.cut()
            episodes += driver.results
            driver.results = []
        batches = {}
        for policy in policies:
            if policy.records:
                fragments = [f for driver in drivers for f in driver.fragments.pop(policy.name, ())]
                batches[policy.name] = SequenceBatch.from_fragments(
                    policy.interface, fragments, policy.traits.memory_size
                )
        return Harvest(batches, episodes)

"""Steps several plain environments together, so that a policy acts for all in one call."""

import dataclasses

from tfagents_lite.collectors import lockstep
from tfagents_lite.collectors.driver import DriverContext, Seating
from tfagents_lite.collectors.event_driver import EventDriver
from tfagents_lite.collectors.extras import StepExtras
from tfagents_lite.collectors.grid import Harvest
from tfagents_lite.data.batch import Fragment, SequenceBatch
from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter

FEWEST_LOCKSTEP_STEPS = 4  # With fewer, setting up its arrays costs more than they save.


class EventGroup:
    def __init__(self, drivers: list[EventDriver], context: DriverContext) -> None:
        self._drivers = drivers
        self._policies = context.policies
        self._watcher = context.watcher
        self._extras = context.extras
        self._are_single = all(isinstance(driver.env, GymnasiumAdapter) for driver in drivers)
        self._lockstep: lockstep.Lockstep | None = None

    def collect(self, first_tick: int, ticks: int, seating: Seating) -> Harvest:
        for driver in self._drivers:
            if not driver.is_running:
                driver.begin(seating)
        batches = {}
        if ticks >= FEWEST_LOCKSTEP_STEPS and (quick := self._lockstep_for(seating)):
            batch = quick.collect(first_tick, ticks, seating)
            batches = {} if batch is None else {quick.policy.name: batch}
        else:
            self._step_each(first_tick, ticks, seating)
        for name, policy in self._policies.items():
            if policy.records and name not in batches:
                fragments = [f for driver in self._drivers for f in driver.fragments.pop(name, ())]
                batches[name] = SequenceBatch.from_fragments(
                    policy.interface, fragments, policy.policy_spec.memory_size
                )
                if self._extras.is_used:
                    extras = self._extras.columns(_by_step(fragments), batches[name].steps)
                    batches[name] = dataclasses.replace(batches[name], extras=extras)
        episodes = []
        for driver in self._drivers:
            episodes += driver.results
            driver.results = []
        return Harvest(
            {name: batches[name] for name in self._policies if name in batches}, episodes
        )

    def _step_each(self, first_tick: int, ticks: int, seating: Seating) -> None:
        drivers = self._drivers
        policies = self._policies.values()
        for tick in range(first_tick, first_tick + ticks):
            for policy in policies:
                policy.decide(tick)
            for driver in drivers:
                driver.step(tick, seating)
        for driver in drivers:
            driver.cut()

    def _lockstep_for(self, seating: Seating) -> lockstep.Lockstep | None:
        """None unless one policy plays every running episode, and all that follow."""
        if not self._are_single:
            return None
        policy = self._drivers[0].sole_episode.policy
        if seating != [[[policy.name]]] or not lockstep.suits(policy):
            return None
        if any(d.sole_episode.policy is not policy or d.fragments for d in self._drivers):
            return None
        if self._lockstep is None or self._lockstep.policy is not policy:
            self._lockstep = lockstep.Lockstep(self._drivers, policy, self._watcher, self._extras)
        return self._lockstep


def _by_step(fragments: list[Fragment]) -> dict[int, StepExtras]:
    found = {}
    first = 0
    for fragment in fragments:
        found.update({first + step: extras for step, extras in fragment.extras.items()})
        first += len(fragment.rewards)
    return found

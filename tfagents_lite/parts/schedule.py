"""An agent's step counters. Schedules read these, so they work in any loop and after a resume."""

import dataclasses
from typing import NamedTuple


class Schedule(NamedTuple):
    """How far an agent has come.

    Args:
        steps: The environment steps that it has explored.
        length: The steps that schedules take. None in a user's loop without `schedule_steps`.
    """

    steps: int
    length: int | None

    def linear(self, start: float, end: float | None, length: float | None = None) -> float:
        """Returns a value that moves linearly with the steps, and then stays.

        Args:
            start: The first value.
            end: The last one. None keeps the first.
            length: The steps that it takes, if not the schedule's own length.
        """
        if end is None:
            return start
        return start + (end - start) * share_done(self.steps, length or self.length)


def share_done(steps: int, length: float | None) -> float:
    return min(steps / length, 1.0) if length else 0.0


@dataclasses.dataclass
class Counters:
    """What an agent has done so far. Files hold these under their names."""

    steps: int = 0  # Of the environment.
    gradient_steps: int = 0
    schedule_steps: int | None = None
    unlearned_steps: int = 0  # Collected since the last update that was due.
    saw_masks: bool = False
    rate_steps: int | None = None  # The learning rate's schedule, which grows with the run.
    is_pretrained: bool = False  # A warm start gave it a policy.

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.steps, self.schedule_steps)

    @property
    def rate_length(self) -> int | None:
        return self.rate_steps or self.schedule_steps

"""The base class of transforms, and how a list of them is applied."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError

MAX_RUNNING_EPISODES = 100_000  # Abandoned ones never report an end.


class Transform:
    """Maps a batch to a batch before an agent learns from it. Subclass it if it has a state.

    Reported returns stay the environment's own. `reward_scale` is what it divides rewards by, if
    it does, so that `inspect` can give values in the environment's units. `info_extras` names
    numbers in every step's `info`, which a run then puts into `batch.extras` and `steps.extras`.
    """

    reward_scale = 1.0
    info_extras: Sequence[str] = ()

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        """Returns the batch to learn from.

        Args:
            batch: Steps that it has not seen before. An episode may come in several batches.
        """
        raise NotImplementedError

    def take_metrics(self) -> Mapping[str, Sequence[float]]:
        """Returns, once, metrics of the last batch by name. A run reports their means."""
        return {}

    def state(self) -> dict[str, Any]:
        """Returns what checkpoints must hold: numbers, text and arrays, in lists and dicts."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Undoes `state`.

        Args:
            state: What that returned, with tuples as lists and arrays read-only.
        """


class _Function(Transform):
    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        return self.function(batch)


def as_transforms(given: Any) -> list[Transform]:
    items = list(given) if isinstance(given, Iterable) else [given]
    for item in items:
        if isinstance(item, type) or not callable(item):
            raise UserError(f"transforms takes functions and Transform objects, not {item!r:.60}.")
    return [item if isinstance(item, Transform) else _Function(item) for item in items]


def name_of(transform: Transform) -> str:
    named = transform.function if isinstance(transform, _Function) else transform
    return getattr(named, "__name__", type(named).__name__)


def apply_transforms(transforms: Iterable[Transform], batch: SequenceBatch) -> SequenceBatch:
    for transform in transforms:
        if batch.steps:
            batch = transform(batch)
        if not isinstance(batch, SequenceBatch):
            raise UserError(f"{name_of(transform)} returned {batch!r:.40}, not a SequenceBatch.")
    return batch

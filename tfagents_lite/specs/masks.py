"""Every form of action mask becomes one flat vector that marks the illegal choices."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.layout import Path, children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, Spec

MASK_KEY = "action_mask"


def _has_mask(spec: Any) -> bool:
    return isinstance(spec, dict) and MASK_KEY in spec


def _without_mask(spec: Any) -> Any:
    return {k: v for k, v in spec.items() if k != MASK_KEY} if _has_mask(spec) else spec


class ObservedMasks:
    """Where an observation holds masks. `rest` is the spec of what is left for networks."""

    def __init__(self, spec: Any, action: ActionLayout) -> None:
        self._whole = _has_mask(spec)
        self._slots: list[bool] = []
        both_tuples = isinstance(spec, tuple) and isinstance(action.spec, tuple)
        if both_tuples and len(spec) == len(action.spec):
            self._slots = [_has_mask(slot) for slot in spec]
            spec = tuple(map(_without_mask, spec))
        self.rest = _without_mask(spec)
        self.declared = self._whole or any(self._slots)

    def find(self, observation: Any) -> Any:
        """Returns the mask of an observation, or of a nest of batched ones, or None."""
        if not self.declared:
            return None
        try:
            if self._whole:
                return observation[MASK_KEY]
            return tuple(o[MASK_KEY] if has else None for o, has in zip(observation, self._slots))
        except KeyError:
            raise UserError(f'observation["{MASK_KEY}"] is missing.') from None


def illegal_rows(
    action: ActionLayout, masks: Any, rows: int, *, final: np.ndarray | bool = False
) -> np.ndarray:
    """`illegal_choices` for a mask whose arrays all have a batch axis. Returns [rows, choices]."""

    def row_of(mask: Any, row: int) -> Any:
        if isinstance(mask, Mapping):
            return {key: row_of(child, row) for key, child in mask.items()}
        if isinstance(mask, tuple):
            return tuple(row_of(child, row) for child in mask)
        return None if mask is None else mask[row]

    finals = np.broadcast_to(final, rows)
    return np.array(
        [illegal_choices(action, row_of(masks, i), final=f) for i, f in enumerate(finals)]
    )


def illegal_choices(action: ActionLayout, mask: Any, *, final: bool = False) -> np.ndarray:
    """Reads a mask in the form of the space's `sample(mask=)`, or flat as in sb3-contrib.

    A component without a legal choice is an error, unless the step is an episode's `final` one.
    """
    illegal = _read(action.spec, mask, ())
    empty = np.logical_and.reduceat(illegal, action.offsets[:-1])
    if empty.any():
        if not final:
            component = int(empty.argmax())
            name = next(
                n for n, s in zip(action.labels, action.spans) if s.start <= component < s.stop
            )
            raise UserError(f"The action mask leaves no legal choice for {name}.")
        illegal = illegal & ~np.repeat(empty, action.sizes)
    return illegal.view(np.uint8)


def _choices(spec: Any) -> int:
    if isinstance(spec, Spec):
        return spec.width if isinstance(spec, DiscreteSpec) else 0
    return sum(_choices(child) for _, child in children(spec))


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.asarray(mask).ravel()


def _read(spec: Any, mask: Any, path: Path) -> np.ndarray:
    if mask is None or isinstance(spec, BoxSpec):
        return np.zeros(_choices(spec), bool)
    if isinstance(spec, dict) and isinstance(mask, Mapping):
        if unknown := mask.keys() - spec.keys():
            raise UserError(f"The mask has {label('action', (*path, unknown.pop()))}, no action.")
        return np.concatenate([_read(spec[k], mask.get(k), (*path, k)) for k in sorted(spec)])
    per_slot = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if isinstance(spec, tuple) and per_slot and len(mask) == len(spec):
        return np.concatenate([_read(s, mask[i], (*path, i)) for i, s in enumerate(spec)])
    if isinstance(spec, dict) and (keys := [k for k in spec if _choices(spec[k])]) != sorted(keys):
        warnings.warn(f"A flat mask is read in sorted order of keys: {sorted(keys)}.", stacklevel=1)
    values, expected = _flat(mask), _choices(spec)
    if values.dtype.kind in "biuf":
        if isinstance(spec, DiscreteSpec) and spec.binary and values.size * 2 == expected:
            return np.stack([values == 1, values == 0], axis=1).ravel()  # 2 leaves a bit free.
        illegal = values == 0
        if values.size == expected and (illegal | (values == 1)).all():
            return illegal
    raise UserError(
        f"The mask for {label('action', path)} needs {expected} entries of 0 or 1, "
        f"but is {' '.join(repr(mask).split()):.80}."
    )

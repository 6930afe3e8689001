"""Every form of action mask becomes one flat vector that marks the illegal options."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.dependencies import Dependencies, guess_pairs
from tfagents_lite.specs.layout import Path, children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, Spec, SpecNest, as_array

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"
MASK_NAMES = (MASK_KEY, MASK_METHOD)  # Either serves as a key, a method or an attribute.

Mask = Any  # As the user gives it: array-like, or a nest of those. None means all legal.


def mask_entry(entries: Mapping[Any, Any]) -> Mask:
    """The mask in an info or in one dict of an observation, or None."""
    mask = entries.get(MASK_KEY)
    return entries.get(MASK_METHOD) if mask is None else mask


def count_options(spec: SpecNest) -> int:
    if isinstance(spec, Spec):
        return spec.width if isinstance(spec, DiscreteSpec) else 0
    return sum(count_options(child) for _, child in children(spec))


def is_one_per_bit(action: SpecNest, size: int) -> bool:
    return isinstance(action, DiscreteSpec) and action.binary and 2 * size == action.width


def illegal_options(action: ActionLayout, mask: Mask, *, final: bool = False) -> np.ndarray:
    """Reads a mask in the form of the space's `sample(mask=)`, or flat as in sb3-contrib.

    A discrete action without a legal option is an error, unless the step is `final`.
    """
    if action.dependencies:
        return _checked(action.dependencies, _read_dependent(action, mask)[None], final)[0]
    illegal = _read_plain(action, mask)
    empty = np.logical_and.reduceat(illegal, action.offsets[:-1])
    if empty.any():
        if not final:
            raise _no_legal_choice(action, int(empty.argmax()))
        illegal = illegal & ~np.repeat(empty, action.sizes)
    return illegal.view(np.uint8)


def illegal_rows(
    action: ActionLayout, masks: Mask, rows: int, *, final: np.ndarray | bool = False
) -> np.ndarray:
    """`illegal_options` for a mask whose arrays all have a batch axis. Returns [rows, mask_size].

    A list, or an array of objects, holds a mask or None for each row. A tuple holds parts.
    """
    if action.dependencies:
        read = np.array([_read_dependent(action, row) for row in _split(masks, rows)])
        return _checked(action.dependencies, read, final, names_row=True)
    illegal = _read_rows(action.spec, masks, rows)
    if illegal is None:
        illegal = np.array([_read_plain(action, row) for row in _split(masks, rows)])
    empty = np.logical_and.reduceat(illegal, action.offsets[:-1], axis=1)
    if empty.any():
        stuck = np.argwhere(empty & ~np.broadcast_to(final, rows).astype(bool)[:, None])
        if len(stuck):
            row, position = stuck[0]
            raise _no_legal_choice(action, position, f" in row {row}")
        illegal = illegal & ~np.repeat(empty, action.sizes, axis=1)
    return illegal.view(np.uint8)


def implied_dependencies(
    action: ActionLayout, mask: Mask, is_batch: bool = False
) -> tuple[str, ...]:
    """The `depends_on` that the tables in a mask, or in a mask's spec, imply. It may be empty."""
    if len(action.leaves) < 2:
        return ()
    if is_batch and isinstance(mask, list | np.ndarray):  # It holds a mask for each row.
        first = next(iter(mask if isinstance(mask, list) else np.atleast_1d(mask)), None)
        return implied_dependencies(action, first)
    return guess_pairs(action, _table_shapes(action, mask, is_batch))


def entry_at(mask: Mask, path: Path) -> Mask:
    """The part of a nested mask that is for one leaf, or None."""
    for key in path:
        if isinstance(mask, Mapping):
            mask = mask.get(key)
        elif isinstance(mask, tuple | list) and key in range(len(mask)):
            mask = mask[key]
        else:
            return None
    return mask


def replace_at(mask: Mask, path: Path, entry: Mask) -> Mask:
    """A copy of a nested mask with another entry for one leaf."""
    if not path:
        return entry
    parts = dict(children(mask))
    parts[path[0]] = replace_at(parts[path[0]], path[1:], entry)
    return parts if isinstance(mask, Mapping) else tuple(parts.values())


def _table_shapes(
    action: ActionLayout, mask: Mask, is_batch: bool = False
) -> dict[int, tuple[int, ...]]:
    """The shapes of the entries that hold a mask for a leaf several times over."""
    shapes = {}
    for i, (leaf, path) in enumerate(zip(action.leaves, action.paths)):
        entry = entry_at(mask, path) if isinstance(leaf, DiscreteSpec) else None
        if isinstance(entry, list | tuple):
            entry = np.array(entry, object)
        shape = tuple(getattr(entry, "shape", ()))[1 if is_batch else 0 :]
        size = math.prod(shape)
        if len(shape) > 1 and size != leaf.width and not is_one_per_bit(leaf, size):
            shapes[i] = shape
    return shapes


def _read_plain(action: ActionLayout, mask: Mask) -> np.ndarray:
    try:
        return _read(action.spec, mask, ())
    except UserError:
        _refuse_tables(action, mask)
        raise


def _refuse_tables(action: ActionLayout, mask: Mask) -> None:
    """For a mask that could not be read: says so if it lacks only a `depends_on`."""
    for leaf, shape in _table_shapes(action, mask).items():
        if len(action.leaves) > 1 and shape[-1] == action.leaves[leaf].width:
            pairs = implied_dependencies(action, mask) or (f"{action.names[leaf]}:EARLIER",)
            raise UserError(
                f"The mask for {action.labels[leaf]} has shape {shape}, with an axis for another "
                f"leaf. Set depends_on={(*action.depends_on, *pairs)}."
            ) from None


def _read_dependent(action: ActionLayout, mask: Mask) -> np.ndarray:
    dependencies = action.dependencies
    assert dependencies
    flat = _flat(mask) if isinstance(mask, np.ndarray) else np.zeros(0)
    if flat.size == action.mask_size and ((flat == 0) | (flat == 1)).all():  # It has its tables.
        return flat == 0
    illegal = np.zeros(action.mask_size, bool)
    for leaf in _table_shapes(action, mask):
        if leaf in dependencies.tables:
            path = action.paths[leaf]
            illegal[dependencies.tables[leaf]] = _read_table(action, leaf, entry_at(mask, path))
            mask = replace_at(mask, path, None)
    illegal[: action.num_options] = _read_plain(action, mask)
    return illegal


def _read_table(action: ActionLayout, leaf: int, entry: Mask) -> np.ndarray:
    dependencies = action.dependencies
    assert dependencies
    values, wanted = as_array(entry), dependencies.table_shape(leaf)
    table = _read_flat(action.leaves[leaf], values)
    fits = values.ndim == len(wanted) and all(a in (1, b) for a, b in zip(values.shape, wanted))
    if table is None or not fits:
        found = "other values" if values.shape == wanted else f"shape {values.shape}"
        raise UserError(
            f"The mask for {action.labels[leaf]} has {found}. It needs 0 or 1 in shape {wanted}, "
            f"with axes for {dependencies.label(dependencies.axes[leaf])} first, or {wanted[-1:]}."
        )
    return np.broadcast_to(table, wanted).ravel()


def _checked(
    dependencies: Dependencies, illegal: np.ndarray, final: Any, names_row: bool = False
) -> np.ndarray:
    """Marks the first leaves' dead ends. A final row in which nothing is legal loses its mask."""
    propagated = dependencies.propagate(illegal)
    cleared = np.zeros(len(illegal), bool)
    for leaf in (leaf for leaf in dependencies.order if not dependencies.scopes[leaf]):
        marks = illegal[:, dependencies.options[leaf]] = propagated[leaf][:, 0]
        starts = np.cumsum([0, *dependencies.sizes(leaf)[:-1]])
        stuck = np.logical_and.reduceat(marks, starts, axis=1).any(axis=1)
        if (wrong := stuck & ~np.asarray(final, bool)).any():
            later = [i for i in dependencies.order if leaf in dependencies.ancestors([i])]
            where = f" in row {wrong.argmax()}" if names_row else ""
            what = "combination of" if later else "choice for"
            names = dependencies.label([leaf, *later])
            raise UserError(f"The action mask leaves no legal {what} {names}{where}.")
        cleared |= stuck
    illegal[cleared] = False
    return illegal.view(np.uint8)


def _no_legal_choice(action: ActionLayout, position: int, where: str = "") -> UserError:
    spans = zip(action.labels, action.spans)
    name = next(name for name, span in spans if span.start <= position < span.stop)
    return UserError(f"The action mask leaves no legal choice for {name}{where}.")


def _split(masks: Mask, rows: int) -> Sequence[Mask]:
    """One mask for each row."""
    if masks is None:
        return [None] * rows
    if isinstance(masks, Mapping):
        parts = {key: _split(child, rows) for key, child in masks.items()}
        return [{key: part[row] for key, part in parts.items()} for row in range(rows)]
    if isinstance(masks, tuple):
        return list(zip(*(_split(child, rows) for child in masks)))
    values = masks if isinstance(masks, list) else np.atleast_1d(masks)
    if len(values) != rows:
        raise UserError(f"The masks need a batch axis of {rows} rows, but have {len(values)}.")
    return list(values)


def _read_rows(spec: SpecNest, masks: Mask, rows: int) -> np.ndarray | None:
    """Reads sound arrays with no work for each row. Returns None for anything else."""
    if masks is None or isinstance(spec, BoxSpec):
        return np.zeros((rows, count_options(spec)), bool)
    if isinstance(spec, dict) and isinstance(masks, Mapping) and masks.keys() <= spec.keys():
        parts = [_read_rows(spec[key], masks.get(key), rows) for key in sorted(spec)]
    elif isinstance(spec, tuple) and isinstance(masks, tuple) and len(masks) == len(spec):
        parts = [_read_rows(slot, mask, rows) for slot, mask in zip(spec, masks)]
    else:
        arrays = masks if isinstance(masks, tuple) else (masks,)
        if not all(isinstance(a, np.ndarray) and a.shape[:1] == (rows,) for a in arrays):
            return None
        return _read_flat(spec, np.concatenate([a.reshape(rows, -1) for a in arrays], axis=1))
    read = [part for part in parts if part is not None]
    return np.concatenate(read, axis=1) if len(read) == len(parts) else None


def _flat(mask: Mask) -> np.ndarray:
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flat(part) for part in mask])
    array = as_array(mask)
    if array.dtype == object and array.ndim == 1:  # Parts of unequal lengths.
        return np.concatenate([as_array(part).ravel() for part in array] or [array])
    return array.ravel()


def _read(spec: SpecNest, mask: Mask, path: Path) -> np.ndarray:
    if mask is None or isinstance(spec, BoxSpec):
        return np.zeros(count_options(spec), bool)
    if isinstance(spec, dict) and (parts := _named_parts(mask, spec)) is not None:
        if unknown := parts.keys() - spec.keys():
            raise UserError(f"The mask has {label('action', (*path, unknown.pop()))}, no action.")
        return np.concatenate([_read(spec[k], parts.get(k), (*path, k)) for k in sorted(spec)])
    if isinstance(spec, tuple) and isinstance(mask, tuple | list):
        is_per_slot = len(mask) == len(spec) and not all(map(np.isscalar, mask))
        if is_per_slot:
            return np.concatenate([_read(s, mask[i], (*path, i)) for i, s in enumerate(spec)])
    illegal = _read_flat(spec, _flat(mask))
    if illegal is None:
        raise UserError(
            f"The mask for {label('action', path)} needs {count_options(spec)} entries of 0 or 1, "
            f"but is {' '.join(repr(mask).split()):.80}.{_cure(mask)}"
        )
    return illegal


def _named_parts(mask: Mask, spec: dict[Any, Any]) -> Mapping[Any, Mask] | None:
    """The parts of a dict, or of a pandas object whose labels are the action's keys."""
    if isinstance(mask, Mapping):
        return mask
    if hasattr(mask, "keys") and set(mask.keys()) <= spec.keys():
        return dict(mask.items())
    return None


def _read_flat(spec: SpecNest, values: np.ndarray) -> np.ndarray | None:
    """Reads along the last axis. Returns None if the values are no mask for `spec`."""
    if values.dtype.kind not in "biuf":
        return None
    if isinstance(spec, dict):
        keys = [key for key in spec if count_options(spec[key])]
        if keys != sorted(keys):
            text = f"A flat mask is read in sorted order of keys: {sorted(keys)}."
            warnings.warn(text, stacklevel=1)
    if is_one_per_bit(spec, values.shape[-1]):
        pairs = np.stack([values == 1, values == 0], axis=-1)  # 2 leaves a bit free.
        return pairs.reshape(*values.shape[:-1], -1)
    illegal = values == 0
    is_sound = values.shape[-1] == count_options(spec) and (illegal | (values == 1)).all()
    return illegal if is_sound else None


def _cure(mask: Mask) -> str:
    """Advice for the forms that other libraries call a mask."""
    if callable(mask):
        return " Give what the function returns."
    if isinstance(mask, Mapping):
        return " Give its values in the order of the choices."
    values = _flat(list(mask) if isinstance(mask, set | frozenset) else mask)
    if values.dtype.kind in "if" and (values < 0).any():
        return " If it is meant to be added to logits, give `mask == 0`."
    if values.dtype.kind in "iu":
        return " If it lists the legal actions, give `np.isin(np.arange(n), legal)`."
    return ""

"""Stored frames as the environment gave them, for a user's code that reads observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, TextSpec
from tfagents_lite.specs.masks import MASK_KEY, count_options, entry_at, replace_at
from tfagents_lite.specs.structured import GraphSpec, SequenceSpec


def restore_observations(interface: Interface, frames: Frame) -> Any:
    """Returns a nest of batched values, with the masks that the observation space declares."""
    spec = interface.observation_spec
    nest = restore_nest(interface.observation, frames.observation)
    if not interface.masks.declared:
        return nest
    legal = _legal_options(interface, frames)
    action = interface.action
    plain = legal[:, : action.num_options]
    if isinstance(spec, dict):
        nest = _with_mask(nest, spec, action.spec, plain)
    else:
        ends = np.cumsum([count_options(slot) for slot in action.spec])
        slots = zip(nest, spec, action.spec, np.split(plain, ends[:-1], axis=1))
        nest = tuple(_with_mask(*slot) for slot in slots)
    for leaf, table in action.dependencies.tables.items() if action.dependencies else ():
        first, *rest = action.paths[leaf]
        path = (MASK_KEY, first, *rest) if isinstance(spec, dict) else (first, MASK_KEY, *rest)
        if _is_table(declared := entry_at(spec, path), action.leaves[leaf].width):
            nest = replace_at(nest, path, _as_declared(declared, None, legal[:, table]))
    return nest


def restore_masks(interface: Interface, frames: Frame) -> Any:
    """Batched masks for an info: flat, or a nest like the action if some are tables."""
    action, legal = interface.action, _legal_options(interface, frames).astype(np.int8)
    if not (dependencies := action.dependencies) or not dependencies.tables:
        return legal
    leaves = [np.ones((len(legal), 1), np.int8)] * len(action.leaves)  # Those of a Box are ignored.
    for leaf, span in dependencies.options.items():
        leaves[leaf] = legal[:, span]
    for leaf, span in dependencies.tables.items():
        table = legal[:, span].reshape(-1, *dependencies.table_shape(leaf))
        leaves[leaf] = table * np.expand_dims(leaves[leaf], tuple(range(1, table.ndim - 1)))
    return action.pack(leaves)


def _is_table(spec: Any, width: int) -> bool:
    return bool(np.prod(getattr(spec, "shape", ())) > width)


def _legal_options(interface: Interface, frames: Frame) -> np.ndarray:
    """Flat masks, [frames, mask_size]."""
    return widen(frames.illegal, (interface.action.mask_size,)) == 0


def _with_mask(nest: Any, spec: Any, action: Any, legal: np.ndarray) -> Any:
    if not isinstance(spec, dict) or MASK_KEY not in spec:
        return nest
    return nest | {MASK_KEY: _as_declared(spec[MASK_KEY], action, legal)}


def _as_declared(spec: Any, action: Any, legal: np.ndarray) -> Any:
    """A mask's space is flat, a nest like the action, or a tuple of one mask a discrete action."""
    if isinstance(spec, dict | tuple):
        keys = sorted(spec) if isinstance(spec, dict) else range(len(spec))
        if isinstance(action, dict | tuple):
            order = sorted(action) if isinstance(action, dict) else range(len(action))
            sizes = {key: count_options(action[key]) for key in order}
            actions = action
        else:
            sizes = {
                key: sum(np.prod(s.shape) for s in Layout(spec[key], "").leaves) for key in keys
            }
            actions = dict.fromkeys(keys)
        parts = dict(zip(sizes, np.split(legal, np.cumsum(list(sizes.values()))[:-1], axis=1)))
        masks = {key: _as_declared(spec[key], actions[key], parts[key]) for key in keys}
        return masks if isinstance(spec, dict) else tuple(masks.values())
    if not legal.shape[1] or _is_table(spec, legal.shape[1]):  # A Box has none; tables come later.
        return np.ones((len(legal), *spec.shape), spec.dtype)
    if legal.shape[1] == 2 * np.prod(spec.shape):  # One entry for each bit; 2 leaves it free.
        legal = np.where(legal[:, ::2] & legal[:, 1::2], 2, legal[:, 1::2])
    return legal.reshape(len(legal), *spec.shape).astype(spec.dtype)


def restore_nest(layout: Layout, columns: Sequence[np.ndarray]) -> Any:
    return layout.pack([_restore(spec, arrays) for spec, arrays in layout.by_leaf(columns)])


def _restore(spec: Any, columns: Sequence[np.ndarray]) -> Any:
    """One leaf's values, as an array or a list."""
    match spec:
        case BoxSpec():
            return columns[0].astype(spec.dtype)
        case DiscreteSpec():
            return (columns[0] + spec.start).astype(spec.dtype)
        case TextSpec():
            return ["".join(spec.characters[n - 1] for n in row if n) for row in columns[0]]
    one = {SequenceSpec: _sequence, GraphSpec: _graph}.get(type(spec), _one_of)
    return [one(spec, row) for row in zip(*columns)]


def _sequence(spec: Any, row: Sequence[np.ndarray]) -> Any:
    *values, present = row
    stacked = restore_nest(spec.element, [column[present > 0] for column in values])
    return stacked if spec.stack else tuple(spec.element.unstack(stacked))


def _graph(spec: Any, row: Sequence[np.ndarray]) -> Any:
    count = len(spec.nodes.columns())
    *values, links, present = row[count:]
    edges = spec.edges and _sequence(spec.edges, [*values, present])
    return GraphInstance(_sequence(spec.nodes, row[:count]), edges, links[present > 0])


def _one_of(spec: Any, row: Sequence[np.ndarray]) -> Any:
    index = int(row[0])
    first = 1 + sum(len(option.columns) for option in spec.options[:index])
    option = spec.options[index]
    return index, option.unstack(restore_nest(option, [column[None] for column in row[first:]]))[0]

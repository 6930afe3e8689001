"""Reads an offline dataset from the Farama Foundation's Minari format."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.data.frame_filler import FrameFiller
from tfagents_lite.data.sequences import TERMINATED, TRUNCATED, Sequences
from tfagents_lite.errors import UserError, require
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.masks import mask_entry

EXTRAS_KEY = "extras"  # In an episode's infos.


def read(dataset: Any) -> Sequences:
    """Reads a `MinariDataset`, or the local one with this id."""
    minari = require("minari", extra="minari")
    if isinstance(dataset, str):
        try:
            dataset = minari.load_dataset(dataset)
        except FileNotFoundError:
            raise UserError(
                f"Minari has no dataset {dataset!r} on this machine. Download it with Minari, or "
                "set MINARI_DATASETS_PATH."
            ) from None
        except ValueError as error:
            raise UserError(f"Minari cannot read {dataset!r}: {error}") from error
    if not isinstance(dataset, minari.MinariDataset):
        raise UserError(f"from_minari takes an id or a MinariDataset, not {dataset!r:.60}.")
    interface = Interface(dataset.observation_space, dataset.action_space)
    count = int(dataset.total_episodes)
    steps = int(dataset.total_steps)
    if not count:
        raise UserError(f"The dataset {dataset.id!r} has no episodes. Was its writing cut off?")
    if (masks := mask_entry(dataset[0].infos or {})) is not None:
        interface = interface.for_mask(masks, is_batch=True)
    miscounted = f"The episodes of {dataset.id!r} do not hold the {steps:,} steps that it declares."
    frames = FrameFiller(interface, steps + count)
    actions = np.empty((steps, interface.action.size), np.float32)
    rewards = np.empty(steps, np.float32)
    splits = np.zeros(count + 1, np.int64)
    ends = np.empty(count, np.int64)
    extras: dict[str, np.ndarray] = {}
    for i, episode in enumerate(dataset.iterate_episodes()):
        rows = slice(splits[i], splits[i] + len(episode))
        if rows.stop > steps:
            raise UserError(miscounted)
        observed, actions[rows], rewards[rows] = _read_episode(interface, episode)
        frames.put(slice(rows.start + i, rows.stop + i + 1), observed)
        splits[i + 1] = rows.stop
        ends[i] = TERMINATED if episode.terminations[-1] else TRUNCATED
        found = _read_extras(episode)
        if not i:
            extras = {k: np.empty((steps, *v.shape[1:]), np.float32) for k, v in found.items()}
        if _shapes(found) != _shapes(extras):
            raise UserError(
                f'Episode {episode.id}: infos["{EXTRAS_KEY}"] has the names and shapes '
                f"{_shapes(found)}, but the first episode's are {_shapes(extras)}."
            )
        for name, values in found.items():
            extras[name][rows] = values
    if splits[-1] != steps:
        raise UserError(miscounted)
    ids = np.arange(count)
    offsets = np.zeros_like(ids)
    return Sequences(interface, frames.whole, actions, rewards, splits, ids, offsets, ends, extras)


def _shapes(extras: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in extras.items()}


def _raise_if_any(episode: Any, is_wrong: np.ndarray, problem: str) -> None:
    if is_wrong.any():
        raise UserError(f"Episode {episode.id}, step {is_wrong.argmax()}: {problem}")


def _check_length(episode: Any, name: str, values: Any, *allowed: int) -> None:
    found = len(values) if isinstance(values, list) or np.ndim(values) else 1
    if found not in allowed:
        raise UserError(
            f"Episode {episode.id}: {name} has {found} entries, but {len(episode)} steps need "
            f"{allowed[0]}."
        )


def _read_extras(episode: Any) -> dict[str, np.ndarray]:
    """The numeric arrays in infos["extras"]. Other programs may keep anything under that key."""
    given = (episode.infos or {}).get(EXTRAS_KEY)
    length = len(episode)
    extras = {}
    for name, values in given.items() if isinstance(given, Mapping) else ():
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            place = f'infos["{EXTRAS_KEY}"]["{name}"]'
            _check_length(episode, place, values, length + 1, length)
            extras[name] = values[-length:].astype(np.float32)
            is_finite = np.asarray(np.isfinite(extras[name]).reshape(length, -1).all(axis=1))
            _raise_if_any(episode, ~is_finite, f"{place} is NaN or infinite.")
    return extras


def _read_episode(interface: Interface, episode: Any) -> tuple[Frame, np.ndarray, np.ndarray]:
    length = len(episode)
    observed = Layout(interface.observation_spec, "observation")

    def converted(count: int, convert: Callable[[slice], Any]) -> Any:
        """Converts `count` rows at once. If that raises, tries each to name the step."""
        try:
            return convert(slice(count))
        except UserError:
            for step in range(count):
                try:
                    convert(slice(step, step + 1))
                except UserError as error:
                    problem = str(error).replace(" in row 0", "")
                    raise UserError(f"Episode {episode.id}, step {step}: {problem}") from None
            raise

    def part(layout: Layout, nest: Any, rows: slice) -> Any:
        return layout.pack([layout.pick(nest, i)[rows] for i in range(len(layout.leaves))])

    def frames_of(rows: slice) -> Frame:
        row_masks = (
            masks
            if masks is None
            else quiet.tensorflow().nest.map_structure(lambda mask: mask[rows], masks)
        )
        final = (np.arange(length + 1) == length)[rows]
        return interface.frames(part(observed, episode.observations, rows), row_masks, final)

    if not length:
        raise UserError(f"Episode {episode.id} has no steps.")
    masks = mask_entry(episode.infos or {})
    layout = interface.action
    sized = ((observed, episode.observations, length + 1), (layout, episode.actions, length))
    for nest_layout, nest, count in sized:
        for i, name in enumerate(nest_layout.labels):
            _check_length(episode, name, nest_layout.pick(nest, i), count)
    for mask in () if masks is None else quiet.tensorflow().nest.flatten(masks):
        _check_length(episode, "the mask", mask, length + 1)
    for name in ("terminations", "truncations"):
        flags = np.ravel(getattr(episode, name))
        _check_length(episode, name, flags, length)
        _raise_if_any(episode, flags[:-1] != 0, f"{name} is true, but the episode has later steps.")
    frames = converted(length + 1, frames_of)
    actions = converted(
        length, lambda rows: layout.encode_rows(part(layout, episode.actions, rows))
    )
    rewards = np.ravel(episode.rewards).astype(np.float32)
    _check_length(episode, "rewards", rewards, length)
    _raise_if_any(episode, ~np.isfinite(rewards), "reward is NaN or infinite.")
    is_illegal = layout.breaks_mask(actions, frames.illegal[:-1])
    _raise_if_any(episode, is_illegal, "the mask rules the action out.")
    return frames, actions, rewards

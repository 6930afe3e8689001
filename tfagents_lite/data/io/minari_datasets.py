"""Batches from and to the Farama Foundation's Minari data sets."""

import contextlib
import operator
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.data.batch import TERMINATED, TRUNCATED, SequenceBatch
from tfagents_lite.data.frame_filler import FrameFiller, breaks_mask
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.errors import UserError, require
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, TextSpec
from tfagents_lite.specs.masks import MASK_KEY, mask_entry
from tfagents_lite.specs.raw_observations import legal_options, restore_observations

EXTRAS_KEY = "extras"  # In an episode's infos.


def read(dataset: Any) -> SequenceBatch:
    minari = require("minari", extra="minari")
    if isinstance(dataset, str):
        try:
            dataset = minari.load_dataset(dataset)
        except FileNotFoundError:
            raise UserError(
                f"Minari has no data set {dataset!r} on this machine. Download it with Minari, or "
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
        raise UserError(f"The data set {dataset.id!r} has no episodes. Was its writing cut off?")
    miscounted = f"The episodes of {dataset.id!r} do not hold the {steps:,} steps that it declares."
    frames = FrameFiller(interface, steps + count)
    actions = np.empty((steps, interface.action.size), np.float32)
    rewards = np.empty(steps, np.float32)
    splits = np.zeros(count + 1, np.int64)
    ends = np.empty(count, np.int64)
    extras: dict[str, np.ndarray] = {}
    for i, episode in enumerate(dataset.iterate_episodes()):
        own = slice(splits[i], splits[i] + len(episode))
        if own.stop > steps:
            raise UserError(miscounted)
        seen, actions[own], rewards[own] = _read_episode(interface, episode)
        frames.put(slice(own.start + i, own.stop + i + 1), seen)
        splits[i + 1] = own.stop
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
            extras[name][own] = values
    if splits[-1] != steps:
        raise UserError(miscounted)
    ids = np.arange(count)
    offsets = np.zeros_like(ids)
    return SequenceBatch(
        interface, frames.whole, actions, rewards, splits, ids, offsets, ends, extras
    )


def _shapes(extras: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in extras.items()}


def _refuse(episode: Any, is_wrong: np.ndarray, problem: str) -> None:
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
    """Only arrays of numbers are extras. Another program may keep anything under that key."""
    given = (episode.infos or {}).get(EXTRAS_KEY)
    length = len(episode)
    extras = {}
    for name, values in given.items() if isinstance(given, Mapping) else ():
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            place = f'infos["{EXTRAS_KEY}"]["{name}"]'
            _check_length(episode, place, values, length + 1, length)
            extras[name] = values[-length:].astype(np.float32)
            is_finite = np.asarray(np.isfinite(extras[name]).reshape(length, -1).all(axis=1))
            _refuse(episode, ~is_finite, f"{place} is NaN or infinite.")
    return extras


def _read_episode(interface: Interface, episode: Any) -> tuple[Frame, np.ndarray, np.ndarray]:
    length = len(episode)
    observed = Layout(interface.observation_spec, "observation")

    def converted(count: int, convert: Callable[[slice], Any]) -> Any:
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
        own = (
            masks
            if masks is None
            else quiet.tensorflow().nest.map_structure(lambda mask: mask[rows], masks)
        )
        final = (np.arange(length + 1) == length)[rows]
        return interface.frames(part(observed, episode.observations, rows), own, final)

    if not length:
        raise UserError(f"Episode {episode.id} has no steps.")
    masks = mask_entry(episode.infos or {})
    layout = interface.action
    sized = ((observed, episode.observations, length + 1), (layout, episode.actions, length))
    for own, nest, count in sized:
        for i, name in enumerate(own.labels):
            _check_length(episode, name, own.pick(nest, i), count)
    for mask in () if masks is None else quiet.tensorflow().nest.flatten(masks):
        _check_length(episode, "the mask", mask, length + 1)
    for name in ("terminations", "truncations"):
        flags = np.ravel(getattr(episode, name))
        _check_length(episode, name, flags, length)
        _refuse(episode, flags[:-1] != 0, f"{name} is true, but the episode has later steps.")
    frames = converted(length + 1, frames_of)
    actions = converted(
        length, lambda rows: layout.encode_rows(part(layout, episode.actions, rows))
    )
    rewards = np.ravel(episode.rewards).astype(np.float32)
    _check_length(episode, "rewards", rewards, length)
    _refuse(episode, ~np.isfinite(rewards), "reward is NaN or infinite.")
    is_illegal = breaks_mask(interface, actions, frames.illegal[:-1])
    _refuse(episode, is_illegal, "the mask rules the action out.")
    return frames, actions, rewards


def write(batch: SequenceBatch, dataset_id: str, metadata: dict[str, Any]) -> Any:
    minari = require("minari", extra="minari")
    if not batch.steps:
        raise UserError("The batch has no steps to write.")
    require_rewards(batch.rewards, "Minari")
    interface = batch.interface
    described = {
        "observation_space": _as_space(Layout(interface.observation_spec, "observation")),
        "action_space": _as_space(interface.action),
    }
    buffers = _buffers(batch.stitch() if batch.offsets.any() else batch)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")  # One for each field left out.
        try:
            minari.dataset.minari_dataset.parse_dataset_id(dataset_id)  # Before a folder is made.
            with _whole_or_absent(minari.storage.get_dataset_path(dataset_id)):
                return minari.create_dataset_from_buffers(
                    dataset_id, buffers, jpeg_encoding=False, **described | metadata
                )
        except (ValueError, TypeError, AssertionError, KeyError, ImportError) as error:
            raise UserError(f"Minari cannot write {dataset_id!r}: {error}") from error


@contextlib.contextmanager
def _whole_or_absent(folder: Path) -> Iterator[None]:
    """Minari writes in place, and lets no data set be renamed."""
    if folder.exists():
        raise ValueError(f"{folder} already exists. Choose another id, or delete that one.")
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _buffers(batch: SequenceBatch) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    interface = batch.interface
    layout = batch.interface.action
    for i, (first, end) in enumerate(zip(batch.row_splits, batch.row_splits[1:])):
        frames = batch.frames.map(operator.itemgetter(slice(first + i, end + i + 1)))
        is_last = np.arange(first, end) == end - 1
        infos: dict[str, Any] = {}
        if frames.illegal.size:
            infos[MASK_KEY] = legal_options(interface, frames).astype(np.int8)
        if batch.extras:  # Minari's first info is the reset's.
            own = {k: np.insert(v[first:end], 0, 0, axis=0) for k, v in batch.extras.items()}
            # Minari's Arrow formats cannot read an array with one axis back, but a list they can.
            infos[EXTRAS_KEY] = {k: v if v.ndim > 1 else list(v) for k, v in own.items()}
        yield EpisodeBuffer(
            observations=restore_observations(interface, frames),
            actions=layout.pack(layout.decode_leaves(batch.actions[first:end])),
            rewards=batch.rewards[first:end],
            terminations=is_last & (batch.ends[i] == TERMINATED),
            truncations=is_last & (batch.ends[i] != TERMINATED),
            infos=infos,
        )


def _as_space(layout: Layout) -> spaces.Space:
    def nested(nest: Any) -> spaces.Space:
        if isinstance(nest, dict):
            return spaces.Dict({key: nested(child) for key, child in nest.items()})
        return spaces.Tuple(map(nested, nest)) if isinstance(nest, tuple) else nest

    return nested(layout.pack(list(map(_leaf_space, layout.leaves, layout.labels))))


def _leaf_space(spec: Any, label: str) -> spaces.Space:
    match spec:
        case BoxSpec():
            low, high = (b.astype(spec.dtype) for b in (spec.low, spec.high))
            return spaces.Box(low, high, spec.shape, spec.dtype.type)
        case DiscreteSpec(binary=True):
            return spaces.MultiBinary(spec.shape if spec.shape[1:] else spec.shape[0])
        case DiscreteSpec(shape=()):
            return spaces.Discrete(int(spec.n), start=int(spec.start))
        case DiscreteSpec():
            return spaces.MultiDiscrete(spec.n, spec.dtype.type, start=spec.start)
        case TextSpec():
            return spaces.Text(spec.max_length, min_length=0, charset=spec.characters)
    raise UserError(f"{label} is {spec}, which Minari cannot store. Use batch.save.")

"""Writes a batch as a dataset in the Farama Foundation's Minari format."""

import contextlib
import operator
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.data.io.minari_reader import EXTRAS_KEY
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.data.sequences import TERMINATED, Sequences
from tfagents_lite.errors import UserError, require
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, TextSpec
from tfagents_lite.specs.masks import MASK_KEY
from tfagents_lite.specs.raw_observations import restore_masks, restore_observations


def write(batch: Sequences, dataset_id: str, metadata: dict[str, Any]) -> Any:
    """Creates a local dataset, and returns it. `metadata` goes to Minari."""
    minari = require("minari", extra="minari")
    if not batch.steps:
        raise UserError("The batch has no steps to write.")
    require_rewards(batch.rewards, "Minari")
    interface = batch.interface
    dataset_spaces = {
        "observation_space": _as_space(Layout(interface.observation_spec, "observation")),
        "action_space": _as_space(interface.action),
    }
    buffers = _buffers(batch.stitch() if batch.offsets.any() else batch)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")  # One for each field left out.
        try:
            minari.dataset.minari_dataset.parse_dataset_id(dataset_id)  # Before a folder is made.
            with _removed_on_failure(minari.storage.get_dataset_path(dataset_id)):
                return minari.create_dataset_from_buffers(
                    dataset_id, buffers, jpeg_encoding=False, **dataset_spaces | metadata
                )
        except (ValueError, TypeError, AssertionError, KeyError, ImportError) as error:
            raise UserError(f"Minari cannot write {dataset_id!r}: {error}") from error


@contextlib.contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    """Minari writes in place, and lets no dataset be renamed."""
    if folder.exists():
        raise ValueError(f"{folder} already exists. Choose another id, or delete that one.")
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _buffers(batch: Sequences) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    interface = batch.interface
    layout = batch.interface.action
    for i, (first, end) in enumerate(zip(batch.row_splits, batch.row_splits[1:])):
        frames = batch.frames.map(operator.itemgetter(slice(first + i, end + i + 1)))
        is_last = np.arange(first, end) == end - 1
        infos: dict[str, Any] = {}
        if frames.illegal.size:
            infos[MASK_KEY] = restore_masks(interface, frames)
        if batch.extras:  # Minari's first info is the reset's.
            extras = {k: np.insert(v[first:end], 0, 0, axis=0) for k, v in batch.extras.items()}
            # Minari's Arrow formats cannot read an array with one axis back, but a list they can.
            infos[EXTRAS_KEY] = {k: v if v.ndim > 1 else list(v) for k, v in extras.items()}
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

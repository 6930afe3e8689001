"""Reads whole episodes that a user gives as ragged tensors."""

from typing import Any

import numpy as np

from tfagents_lite.data.sequences import TERMINATED, TRUNCATED, Sequences
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout


def read(
    interface: Interface, observation: Any, action: Any, reward: Any, terminated: Any
) -> Sequences:
    flat_rewards, lengths = _flatten(reward, "reward")
    rewards = checked_rewards(flat_rewards, "reward")
    if len(rewards) != lengths.sum():
        raise UserError("reward must hold one number for each step: [episodes, steps].")
    if not len(lengths) or not lengths.all():
        which = f"Episode {lengths.argmin()} has" if len(lengths) else "There are"
        raise UserError(f"{which} no steps.")
    terminated = np.asarray(terminated)
    if terminated.shape != lengths.shape or terminated.dtype.kind not in "biuf":
        raise UserError(f"terminated needs one True or False for each of {len(lengths)} episodes.")
    observations = _flatten_nest(
        Layout(interface.observation_spec, "observation"), observation, lengths + 1
    )
    final = np.zeros(len(rewards) + len(lengths), bool)
    final[np.cumsum(lengths + 1) - 1] = True
    frames = interface.frames(observations, None, final)
    actions = interface.action.encode_rows(_flatten_nest(interface.action, action, lengths))
    ends = np.where(terminated, TERMINATED, TRUNCATED)
    return whole_episodes(interface, frames, actions, rewards, lengths, ends)


def whole_episodes(
    interface: Interface,
    frames: Frame,
    actions: np.ndarray,
    rewards: np.ndarray,
    lengths: np.ndarray,
    ends: np.ndarray,
) -> Sequences:
    frames = frames.without_unused_masks()
    splits = np.append(0, np.cumsum(lengths))
    ids = np.arange(len(lengths))
    offsets = np.zeros_like(ids)
    return Sequences(interface, frames, actions, rewards, splits, ids, offsets, ends)


def checked_rewards(values: Any, what: str) -> np.ndarray:
    try:
        rewards = np.ravel(values).astype(np.float32)
    except (TypeError, ValueError):
        raise UserError(f"{what} holds a reward that is not a number.") from None
    if not np.isfinite(rewards).all():
        raise UserError(f"{what} holds a NaN or infinite reward.")
    return rewards


def _flatten(episodes: Any, name: str) -> tuple[Any, np.ndarray]:
    """Returns the steps end to end, and how many each episode has."""
    if getattr(episodes, "ragged_rank", 0):
        return episodes.values.numpy(), episodes.row_lengths().numpy()
    try:  # A dense tensor, or a list of episodes.
        rows = episodes.numpy() if hasattr(episodes, "numpy") else episodes
        steps = [step for row in rows for step in row]
        return steps, np.array([len(row) for row in rows], np.int64)
    except TypeError:
        raise UserError(f"{name} must be a ragged tensor, [episodes, steps, ...].") from None


def _flatten_nest(layout: Layout, nest: Any, expected: np.ndarray) -> Any:
    leaves = []
    for position, name in enumerate(layout.labels):
        values, lengths = _flatten(layout.pick(nest, position), name)
        if len(lengths) != len(expected):
            raise UserError(f"{name} has {len(lengths)} episodes, but reward has {len(expected)}.")
        if (wrong := np.flatnonzero(lengths != expected)).size:
            raise UserError(
                f"{name} has {lengths[wrong[0]]} steps in episode {wrong[0]}, not "
                f"{expected[wrong[0]]}. An episode has one observation more than it has rewards."
            )
        leaves.append(values)
    return layout.pack(leaves)

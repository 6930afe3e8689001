"""Steps that users gathered themselves: single transitions, or whole episodes as ragged tensors."""

from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import RUNNING, TERMINATED, TRUNCATED, SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout


class Experience(NamedTuple):
    """Independent transitions: batched arrays, as the environment gives and takes them.

    Args:
        observation: A nest like the observation space, with a batch axis on every array.
        action: A nest like the action space.
        reward: What each action earned.
        next_observation: What followed each action.
        terminated: Whether each action ended its episode for good.
        truncated: Whether each action hit a time limit.
    """

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any


def to_batch(experience: Experience, interface: Interface) -> SequenceBatch:
    """Checks the transitions and makes each a sequence of one step, without a memory."""
    if interface.central:
        raise UserError("The agent reads state(), which an Experience lacks. Use a Collector.")
    rewards = _rewards(experience.reward, "The Experience")
    if not len(rewards):
        return SequenceBatch.from_fragments(interface, [])
    terminated, truncated = np.ravel(experience.terminated), np.ravel(experience.truncated)
    now = interface.frames(experience.observation, None)
    later = interface.frames(experience.next_observation, None, final=True)
    actions = interface.action.encode_rows(experience.action)
    fields = (now.illegal, actions, rewards, later.illegal, terminated, truncated)
    sizes = dict(zip(Experience._fields, map(len, fields)))
    if len(set(sizes.values())) > 1:
        raise UserError(f"The fields of the Experience differ in length: {sizes}.")
    columns = []
    for pair in zip(now.columns(), later.columns()):
        shape = max(array.shape[1:] for array in pair)
        both = np.stack([widen(array, shape) for array in pair], axis=1)
        columns.append(both.reshape(2 * len(rewards), *shape))
    ends = np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, RUNNING))
    lengths = np.ones(len(rewards), np.int64)
    return _episodes(interface, interface.name_columns(columns), actions, rewards, lengths, ends)


def from_ragged(
    interface: Interface, observation: Any, action: Any, reward: Any, terminated: Any
) -> SequenceBatch:
    flat_rewards, lengths = _flatten(reward, "reward")
    rewards = _rewards(flat_rewards, "reward")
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
    return _episodes(interface, frames, actions, rewards, lengths, ends)


def _episodes(
    interface: Interface,
    frames: Frame,
    actions: np.ndarray,
    rewards: np.ndarray,
    lengths: np.ndarray,
    ends: np.ndarray,
) -> SequenceBatch:
    frames = frames.without_unused_masks()
    splits = np.append(0, np.cumsum(lengths))
    ids = np.arange(len(lengths))
    offsets = np.zeros_like(ids)
    return SequenceBatch(interface, frames, actions, rewards, splits, ids, offsets, ends)


def _rewards(values: Any, what: str) -> np.ndarray:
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

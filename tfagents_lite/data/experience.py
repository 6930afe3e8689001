"""Single transitions that users gathered themselves."""

from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.ragged import checked_rewards, whole_episodes
from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import widen
from tfagents_lite.specs.interface import Interface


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
    rewards = checked_rewards(experience.reward, "The Experience")
    if not len(rewards):
        return SequenceBatch.empty(interface)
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
    frames = interface.name_columns(columns)
    return SequenceBatch(**vars(whole_episodes(interface, frames, actions, rewards, lengths, ends)))

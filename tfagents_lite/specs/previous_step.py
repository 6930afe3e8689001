"""Where a policy's state holds the previous action and reward, under `feed_previous`.

They are its last entries: the discrete actions one-hot, the continuous actions, and the reward.
The policy writes the action. Whoever steps the environment fills in the reward, once it is known.
"""

from typing import Any

import numpy as np

from tfagents_lite.runtime import quiet
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.frames import Array


def size(layout: ActionLayout) -> int:
    return layout.num_options + layout.num_continuous + 1


def split(layout: ActionLayout, memory: Array) -> tuple[Array, Array, Array]:
    """Returns the one-hot actions, the continuous ones and the reward, each [rows, width]."""
    previous = memory[:, -size(layout) :]
    action = previous[:, :-1]
    return action[:, : layout.num_options], action[:, layout.num_options :], previous[:, -1:]


def get_reward(memory: np.ndarray) -> np.ndarray:
    """For one state, or for states with any leading axes."""
    return memory[..., -1]


def set_reward(memory: np.ndarray, reward: Any, rows: Any = ...) -> None:
    """Writes into one state, into all states of a batch, or into some `rows` of it."""
    memory[rows, -1] = reward


def set_action(layout: ActionLayout, memory: np.ndarray, actions: np.ndarray, rows: Any) -> None:
    """Writes action vectors into some `rows` of a batch of states, given as an array of indices."""
    one_hot, continuous, _ = split(layout, memory)
    one_hot[rows] = 0
    one_hot[rows[:, None], layout.chosen_options(actions)] = 1
    continuous[rows] = actions[:, layout.num_discrete :]


def with_reward(memory: Array, reward: Array) -> Array:
    """`set_reward` for tensors: returns the states, [rows, size], with the rewards, [rows]."""
    return quiet.tensorflow().concat([memory[:, :-1], reward[:, None]], axis=1)


def encode(layout: ActionLayout, actions: Array) -> Array:
    """Returns the end of the state that follows a tensor of action vectors. The reward is zero."""
    tf = quiet.tensorflow()
    parts = [actions[:, layout.num_discrete :]] if layout.num_continuous else []
    if layout.sizes:
        options = np.concatenate([np.arange(count, dtype=np.float32) for count in layout.sizes])
        owners = np.repeat(np.arange(layout.num_discrete), layout.sizes)
        parts.insert(0, tf.cast(tf.gather(actions, owners, axis=1) == options, tf.float32))
    return tf.concat([*parts, tf.zeros_like(actions[:, :1])], axis=1)

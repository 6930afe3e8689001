"""Stores the commonest step of a Gymnasium environment without converting anything.

That step holds an array of the right shape and a reward, ends no episode, and has nothing in
its `info` that is read. Any other goes back to the driver, which converts or refuses it.

One check is left to the caller: `StepBuffer.check_finite` looks at the float32 observations of all
environments at once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.collectors.acting import Episode
from tfagents_lite.collectors.extras import ExtrasReader
from tfagents_lite.collectors.results import LARGEST_REWARD
from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter
from tfagents_lite.specs.leaves import LARGEST_EXACT, BoxSpec

STORED = object()

# Steps the environment. It returns `STORED`, or else what the environment's `step` returned.
Shortcut = Callable[[], Any]

_NUMBERS: frozenset[Any] = frozenset({int, np.float64, np.float32, np.int64})


def make_shortcut(
    env: GymnasiumAdapter, episode: Episode, read_keys: frozenset[str], extras: ExtrasReader
) -> Shortcut | None:
    """Decides all that stays the same within an episode. None if every step needs the driver.

    `read_keys` are the entries of `info` that the driver reads, besides the `extras`.
    """
    policy = episode.policy
    spec = policy.interface.observation_spec
    if (
        not isinstance(spec, BoxSpec)
        or policy.interface.central
        or policy.is_scripted
        or policy.policy_spec.feeds_reward
        or policy.policy_spec.points
        or not env.has_masks_only_in_info
    ):
        return None
    step_env, buffer, block, row = env.env.step, policy.buffer, episode.block, episode.row
    waiting_slots = block.slots
    shape = spec.shape
    dtype = spec.dtype if spec.dtype == np.float64 else buffer.frames.observation[0].dtype
    is_double = dtype == np.float64
    buffer.has_unchecked_floats |= dtype == np.float32
    memory_start = policy.recorded_size if policy.policy_spec.memory_size else 0
    limit = float(LARGEST_EXACT**2)  # Of the squares. Beyond it, float32 may round too much.
    ndarray = np.ndarray

    def shortcut() -> Any:
        result = step_env(block.actions[row])
        try:
            observation, reward, terminated, truncated, info = result
        except ValueError:
            return result
        slot = buffer.size
        if reward.__class__ is not float:
            if reward.__class__ not in _NUMBERS:
                return result
            reward = float(reward)
        if (
            terminated
            or truncated
            or (info and (extras.names or not read_keys.isdisjoint(info)))
            or observation.__class__ is not ndarray
            or (observation.dtype is not dtype and observation.dtype != dtype)
            or observation.shape != shape
            or not -LARGEST_REWARD < reward < LARGEST_REWARD
            or slot == buffer.capacity
        ):
            return result
        if is_double and not np.vdot(observation, observation) < limit:
            return result
        buffer.size = slot + 1
        buffer.first_column[slot] = observation
        buffer.reward_cells[waiting_slots[row]] = reward
        if memory_start:
            episode.memory = buffer.frames.memory[slot] = block.decisions[row, memory_start:]
        waiting_slots[row] = slot
        episode.slots.append(slot)
        episode.total += reward
        return STORED

    return shortcut

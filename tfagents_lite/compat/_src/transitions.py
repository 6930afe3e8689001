"""From trajectories with the axes [batch, time] to transitions."""

from typing import Any

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src.trajectories import PolicyStep, Trajectory, Transition
from tfagents_lite.environments.tf_agents import TimeStep


def at_time(nest: Any, index: int | slice) -> Any:
    return tf.nest.map_structure(lambda leaf: leaf[:, index], nest)


def to_transition(trajectory: Trajectory, next_trajectory: Trajectory | None = None) -> Transition:
    """Pairs each step with the next, or with `next_trajectory`.

    A trajectory lacks the reward and discount that came before it, so those are zeros.
    """
    if next_trajectory is None:
        next_trajectory = at_time(trajectory, slice(1, None))
        trajectory = at_time(trajectory, slice(None, -1))
    step_type, observation, action, info, next_step_type, reward, discount = trajectory
    unknown = tf.nest.map_structure(tf.zeros_like, (reward, discount))
    return Transition(
        TimeStep._make([step_type, *unknown, observation]),
        PolicyStep(action, (), info),
        TimeStep(next_step_type, reward, discount, next_trajectory.observation),
    )


def experience_to_transitions(experience: Trajectory, squeeze_time_dim: bool) -> Transition:
    """`to_transition`, which can drop the time axis of trajectories of two steps."""
    transition = to_transition(experience)
    if squeeze_time_dim:
        return tf.nest.map_structure(lambda leaf: tf.squeeze(leaf, 1), transition)
    return transition


def to_n_step_transition(trajectory: Trajectory, gamma: Any) -> Transition:
    """One transition from the first step to the last, with the discounted sum of the rewards.

    Its discount lacks one factor of `gamma`, as that of a single step does.
    """
    steps = (trajectory.discount.shape[1] or 0) - 1
    if steps < 1:
        raise UserError(
            f"A transition needs at least 2 steps, but got shape {trajectory.discount.shape}."
        )
    reward, discount = (
        tf.transpose(values[:, :-1]) for values in (trajectory.reward, trajectory.discount)
    )
    total, _, _ = parts.n_step_return(reward, gamma * discount, tf.ones_like(reward), steps)
    final = at_time(trajectory, -1)
    whole = at_time(trajectory, 0)._replace(
        next_step_type=final.step_type,
        reward=total[0],
        discount=gamma ** (steps - 1) * tf.reduce_prod(discount, axis=0),
    )
    return to_transition(whole, final)


def to_transition_spec(trajectory_spec: Trajectory) -> Transition:
    """The specs of what `to_transition` returns."""
    step_type, observation, action, info, _, reward, discount = trajectory_spec
    time_step = TimeStep(step_type, reward, discount, observation)
    return Transition(time_step, PolicyStep(action, (), info), time_step)

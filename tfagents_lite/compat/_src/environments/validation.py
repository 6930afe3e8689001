"""A check of an environment against its own specs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite import EnvError
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.environments.tf_agents import PyEnvironment, TimeStep, array_spec, nests

LONGEST_EPISODE = 1_000_000


def validate_py_environment(
    environment: PyEnvironment,
    episodes: int = 5,
    observation_and_action_constraint_splitter: Callable[[Any], tuple[Any, Any]] | None = None,
) -> None:
    """Plays at random, and raises a ValueError that names each leaf which departs from its spec.

    It is stricter than training, which converts dtypes and does not enforce bounds.

    Args:
        environment: The environment to play.
        episodes: How many episodes must end.
        observation_and_action_constraint_splitter: Returns an observation's own part and its
            mask, for a single integer action. Only legal actions are then taken.
    """
    count("episodes", episodes, 0)
    outer = (environment.batch_size or 1,) if environment.batched else ()
    specs = array_spec.add_outer_dims_nest(environment.time_step_spec(), outer)
    action_spec = environment.action_spec()
    rng = np.random.default_rng(0)
    ended = 0
    steps = 0
    step = environment.reset()
    while True:
        _check(step, specs, f"{type(environment).__name__} at step {steps} of an episode")
        last = step.is_last()
        ended += int(last.sum())
        if ended >= episodes:
            return
        if steps >= LONGEST_EPISODE:
            raise EnvError(f"An episode has not ended after {steps:,} steps. Give it a time limit.")
        if last.all():
            steps = 0
            step = environment.reset()
            continue
        if observation_and_action_constraint_splitter:
            _, mask = observation_and_action_constraint_splitter(step.observation)
            choice = (rng.uniform(1, 2, np.shape(mask)) * mask).argmax(-1) + action_spec.minimum
            action = np.asarray(choice, action_spec.dtype).reshape(outer + action_spec.shape)
        else:
            action = array_spec.sample_spec_nest(action_spec, rng, outer)
        steps += 1
        step = environment.step(action)


def _check(step: TimeStep, specs: TimeStep, where: str) -> None:
    problems = [
        problem
        for name, spec, value in zip(TimeStep._fields, specs, step)
        for problem in nests.mismatches(spec, value, name)
    ]
    if problems:
        raise EnvError(f"{where}: {'; '.join(problems)}.")

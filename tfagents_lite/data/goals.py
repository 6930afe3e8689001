"""Goal environments, as Gymnasium-Robotics defines them."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorRewardWrapper

from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.restoring import restore_nest
from tfagents_lite.wrapping import layers_with_member

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

GoalPair = tuple[Any, Any]  # An achieved and a desired goal, as the environment gives them.
# Returns each pair's reward and whether it ends an episode: [pairs, 2].
Judge = Callable[[Sequence[GoalPair]], np.ndarray]


def has_goals(interface: Interface) -> bool:
    spec = interface.observation_spec
    return isinstance(spec, dict) and {ACHIEVED, DESIRED} <= spec.keys()


class GoalColumns:
    """Where an observation's arrays hold the two goals."""

    def __init__(self, observation: Layout) -> None:
        spec = observation.spec
        if not isinstance(spec, dict) or not {ACHIEVED, DESIRED} <= spec.keys():
            found = f"the keys {sorted(spec)}" if isinstance(spec, dict) else f"{spec!s:.80}"
            raise UserError(
                f"hindsight needs a Dict observation with {ACHIEVED} and {DESIRED}, not {found}."
            )
        self._goal = Layout(spec[DESIRED], "goal")
        achieved = Layout(spec[ACHIEVED], "goal")
        if unlike := difference(achieved, self._goal, ignored=("low", "high", "dtype")):
            raise UserError(f"hindsight needs one space for both goals, but the {unlike}.")
        by_leaf = observation.by_leaf(range(len(observation.columns)))

        def positions(key: str) -> list[int]:
            pairs = zip(observation.paths, by_leaf)
            return [position for path, (_, own) in pairs if path[0] == key for position in own]

        self.achieved = positions(ACHIEVED)
        self.desired = positions(DESIRED)

    def values(self, columns: Sequence[np.ndarray], positions: list[int]) -> list[Any]:
        """One of the goals in each row, as the environment gave it."""
        return self._goal.unstack(restore_nest(self._goal, [columns[i] for i in positions]))


def judge_goals(env: object, pairs: Sequence[GoalPair]) -> np.ndarray:
    """A `Judge`. It asks for one pair at a time, since not every environment takes batches."""
    if isinstance(env, str | type):
        raise UserError(f"hindsight needs an environment that has been made, not {env!r:.60}.")
    reward = _method(env, "compute_reward")
    if reward is None:
        raise UserError(
            "hindsight needs an environment with compute_reward(achieved_goal, desired_goal, info)."
        )
    terminated = _method(env, "compute_terminated") or (lambda *_: False)
    verdicts = np.empty((len(pairs), 2))
    for row, pair in enumerate(pairs):
        info: dict[str, float] = collections.defaultdict(float)  # Steps are stored without theirs.
        try:
            answers = reward(*pair, info), terminated(*pair, info)
            verdicts[row] = [np.asarray(answer).item() for answer in answers]
        except Exception as error:
            raise EnvError(
                f"compute_reward and compute_terminated must give one number each for two goals "
                f"and an info of zeros, but that raised {error!r}."
            ) from error
    return verdicts


def _method(env: object, name: str) -> Callable[..., Any] | None:
    """The outermost one, or else that of a vector environment's first member."""
    for layer in layers_with_member(env):
        if hasattr(layer, name):
            _check_same_goals(env, layer)
            return getattr(layer, name)  # type: ignore[no-any-return]
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            return lambda *arguments, vector=layer: vector.call(name, *arguments)[0]
        is_reward_wrapper = isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper)
        if is_reward_wrapper and name == "compute_reward":
            raise UserError(
                f"{type(layer).__name__} changes rewards, which hindsight's would not match. Give "
                "it a compute_reward, or change them in a transform."
            )
    return None


def _check_same_goals(env: object, judge: object) -> None:
    """Goals are stored as the outermost wrapper gives them, and go to the judge unchanged."""
    outer, inner = (
        getattr(own, "single_observation_space", None) or getattr(own, "observation_space", None)
        for own in (env, judge)
    )
    if not isinstance(outer, spaces.Dict) or not isinstance(inner, spaces.Dict):
        return
    given, wanted = outer.get(DESIRED), inner.get(DESIRED)
    is_same = given == wanted
    if isinstance(given, spaces.Box) and isinstance(wanted, spaces.Box):  # Of any dtypes.
        bounds = [given.low, given.high], [wanted.low, wanted.high]
        is_same = given.shape == wanted.shape and np.allclose(*bounds)
    if given is not None and wanted is not None and not is_same:
        raise UserError(
            f"A wrapper turns goals from {wanted} into {given}, which compute_reward misreads. "
            "Give it a compute_reward, or remove it and set normalize_observations=True."
        )

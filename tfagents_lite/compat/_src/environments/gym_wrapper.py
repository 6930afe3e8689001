"""A Gymnasium environment, or one of the older `gym` package, as a `PyEnvironment`."""

import collections
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.environments.tf_agents import (
    BoundedArraySpec,
    PyEnvironment,
    TimeStep,
    nests,
    time_step,
)


def spec_from_gym_space(
    space: Any,
    dtype_map: Mapping[type, Any] | None = None,
    simplify_box_bounds: bool = True,
    name: str | None = None,
) -> Any:
    """Converts a space to array specs.

    Args:
        dtype_map: The dtype for each class of space.
        simplify_box_bounds: Gives bounds that are the same everywhere as single numbers.
    """
    # By name, so that the spaces of both packages are understood.
    kinds = {base.__name__ for base in type(space).__mro__}
    dtypes = {kind.__name__: dtype for kind, dtype in (dtype_map or {}).items()}

    def inner(child: Any, key: str) -> Any:
        path = f"{name}/{key}" if name else key
        return spec_from_gym_space(child, dtype_map, simplify_box_bounds, path)

    def bounded(kind: str, dtype: Any, low: Any, high: Any) -> BoundedArraySpec:
        low, high = np.asarray(low), np.asarray(high)
        is_uniform = (low == low.flat[0]).all() and (high == high.flat[0]).all()
        if is_uniform and (simplify_box_bounds or kind != "Box"):
            low, high = low.flat[0], high.flat[0]
        return BoundedArraySpec(space.shape, dtypes.get(kind, dtype), low, high, name)

    start = getattr(space, "start", 0)
    if "Discrete" in kinds:
        return bounded("Discrete", np.int64, start, start + space.n - 1)
    if "MultiDiscrete" in kinds:
        return bounded("MultiDiscrete", np.int32, start, start + space.nvec - 1)
    if "MultiBinary" in kinds:
        return bounded("MultiBinary", np.int32, 0, 1)
    if "Box" in kinds:
        return bounded("Box", space.dtype, space.low, space.high)
    if "Tuple" in kinds:
        return tuple(inner(child, f"tuple_{i}") for i, child in enumerate(space.spaces))
    if "Dict" in kinds:
        return collections.OrderedDict((k, inner(child, k)) for k, child in space.spaces.items())
    raise UserError(f"No array spec describes {space}. The toolkit's own agents take this space.")


class GymWrapper(PyEnvironment):
    """Wraps `gym_env`, whose attributes show through.

    Args:
        discount: The discount of every step but a termination.
        spec_dtype_map: The dtype for each class of space.
        match_obs_space_dtype: Converts observations to their specs' dtypes.
        auto_reset: Turns the step after an episode's last one into a reset.
        render_kwargs: Passed on to `render`.
    """

    def __init__(
        self,
        gym_env: Any,
        discount: float = 1.0,
        spec_dtype_map: Mapping[type, Any] | None = None,
        match_obs_space_dtype: bool = True,
        auto_reset: bool = True,
        simplify_box_bounds: bool = True,
        render_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(auto_reset)
        self.gym = self._gym_env = gym_env
        self.done = True
        self._discount = discount
        self._converts = match_obs_space_dtype
        self._render_kwargs = render_kwargs or {}
        self._info: Any = None
        self._reset_arguments: dict[str, int] = {}
        self._observation_spec = spec_from_gym_space(
            gym_env.observation_space, spec_dtype_map, simplify_box_bounds, "observation"
        )
        self._action_spec = spec_from_gym_space(
            gym_env.action_space, spec_dtype_map, simplify_box_bounds, "action"
        )

    def __getattr__(self, name: str) -> Any:
        if name == "gym":  # Absent while a copy is being made.
            raise AttributeError(name)
        return getattr(self.gym if hasattr(self.gym, name) else self._unwrapped(), name)

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def get_info(self) -> Any:
        return self._info

    def seed(self, seed: int) -> Any:
        if "seed" not in inspect.signature(self._unwrapped().reset).parameters:
            return self.gym.seed(seed)
        self._reset_arguments = {"seed": int(seed)}
        return seed

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        inner = self._unwrapped()
        if "mode" in inspect.signature(inner.render).parameters:
            return inner.render(mode, **self._render_kwargs)
        own_mode = getattr(inner, "render_mode", None)
        if own_mode == mode:
            return self.gym.render(**self._render_kwargs)
        inner.render_mode = mode  # Gymnasium expects the mode at construction.
        try:
            return inner.render(**self._render_kwargs)
        finally:
            inner.render_mode = own_mode

    def close(self) -> None:
        self.gym.close()

    def _reset(self) -> TimeStep:
        result = self.gym.reset(**self._reset_arguments)
        self._reset_arguments = {}
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        observation, self._info = result if has_info else (result, None)
        self.done = False
        return time_step.restart(self._converted(observation))

    def _step(self, action: Any) -> TimeStep:
        action = nests.map_leaves(_plain_if_choice, self._action_spec, action)
        observation, reward, terminated, *truncated, self._info = self.gym.step(action)
        if not truncated and self._info and self._info.get("TimeLimit.truncated"):
            terminated, truncated = False, [True]
        self.done = bool(terminated or any(truncated))
        observation = self._converted(observation)
        if terminated:
            return time_step.termination(observation, reward)
        make = time_step.truncation if self.done else time_step.transition
        return make(observation, reward, self._discount)

    def _unwrapped(self) -> Any:
        return getattr(self.gym, "unwrapped", self.gym)

    def _converted(self, observation: Any) -> Any:
        if not self._converts:
            return observation
        return nests.map_leaves(
            lambda spec, value: np.asarray(value, spec.dtype), self._observation_spec, observation
        )


def _plain_if_choice(spec: BoundedArraySpec, value: Any) -> Any:
    is_choice = not spec.shape and spec.dtype.kind == "i"
    return np.asarray(value).item() if is_choice else np.asarray(value)

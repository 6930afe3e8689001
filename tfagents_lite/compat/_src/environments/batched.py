"""Several environments as one batched environment."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tfagents_lite import EnvError, UserError
from tfagents_lite.environments.tf_agents import PyEnvironment, TimeStep, nests


class BatchedPyEnvironment(PyEnvironment):
    """Steps `envs` together, in this process. With `multithreading`, each has a thread."""

    def __init__(self, envs: Sequence[Any], multithreading: bool = True) -> None:
        super().__init__()
        self.envs = self._envs = list(envs)
        if not self.envs or any(env.batched for env in self.envs):
            raise UserError(f"A batch is made of unbatched environments, but got {envs!r:.80}.")
        specs = [(env.time_step_spec(), env.action_spec()) for env in self.envs]
        if any(other != specs[0] for other in specs[1:]):
            raise UserError(f"The environments of a batch must have the same specs: {specs!r:.400}")
        self._time_step_spec, self._action_spec = specs[0]
        is_threaded = multithreading and len(self.envs) > 1
        self._threads = ThreadPoolExecutor(len(self.envs)) if is_threaded else None

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return len(self.envs)

    def time_step_spec(self) -> TimeStep:
        return self._time_step_spec

    def observation_spec(self) -> Any:
        return self._time_step_spec.observation

    def reward_spec(self) -> Any:
        return self._time_step_spec.reward

    def action_spec(self) -> Any:
        return self._action_spec

    def get_info(self) -> Any:
        infos = self._call("get_info")
        if not isinstance(infos[0], dict):
            return nests.map_leaves(lambda *rows: np.stack(rows), *infos)
        shared = [key for key in infos[0] if all(key in info for info in infos)]
        return {key: np.stack([info[key] for info in infos]) for key in shared}

    def seed(self, seed: Any) -> list[Any]:
        """Takes a seed for each environment, or one number to count up from."""
        seeds = range(seed, seed + self.batch_size) if np.ndim(seed) == 0 else seed
        if len(seeds) != self.batch_size:
            raise UserError(f"Got {len(seeds)} seeds for {self.batch_size} environments.")
        return self._call("seed", seeds)

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        pictures = self._call("render", [mode] * self.batch_size)
        return None if pictures[0] is None else np.stack(pictures)

    def close(self) -> None:
        for env in self.envs:
            env.close()
        if self._threads:
            self._threads.shutdown()

    def _reset(self) -> TimeStep:
        return self._stack(self._call("reset"))

    def _step(self, action: Any) -> TimeStep:
        rows = [
            nests.map_leaves(functools.partial(self._row, row), self._action_spec, action)
            for row in range(self.batch_size)
        ]
        return self._stack(self._call("step", rows))

    def _row(self, row: int, spec: Any, values: Any) -> Any:
        values = np.asarray(values)
        if values.shape[:1] == (self.batch_size,):
            return values[row, ...]
        if self.batch_size == 1 and values.shape == spec.shape:
            return values
        raise UserError(
            f"An action has shape {values.shape}, but the batch has {self.batch_size} rows."
        )

    def _call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Calls each environment's method, with its own element of each of the arguments."""
        each: Callable[..., Any] = self._threads.map if self._threads else map
        return list(each(lambda env, *args: getattr(env, method)(*args), self.envs, *arguments))

    def _stack(self, steps: list[TimeStep]) -> TimeStep:
        try:
            return nests.stack(self._time_step_spec, steps)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            found = (p for s in steps for p in nests.mismatches(self._time_step_spec, s, "step"))
            raise EnvError(f"A time step does not fit its spec: {'; '.join(found)}.") from error

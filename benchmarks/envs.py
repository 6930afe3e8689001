"""Environments that both sides of a comparison use. Importing them needs only Gymnasium."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class PositionsOnly(gym.ObservationWrapper):
    """Hides CartPole's two velocities."""

    def __init__(self, env: gym.Env):
        super().__init__(env)
        space = env.observation_space
        self.observation_space = gym.spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class UnitTorque(gym.Wrapper):
    """Takes Pendulum's action between -1 and 1, as RLtools demands."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def step(self, action: np.ndarray) -> tuple:
        return self.env.step(action * 2)


class Slow(gym.Wrapper):
    """Spends `burn` seconds of CPU time and sleeps for `wait` seconds in every step."""

    def __init__(self, env: gym.Env, burn: float = 0.0, wait: float = 0.0):
        super().__init__(env)
        self._burn = burn
        self._wait = wait

    def step(self, action: Any) -> tuple:
        # CPU time, so that processes which share a core can't overlap their work.
        until = time.thread_time() + self._burn
        while time.thread_time() < until:
            pass
        if self._wait:
            time.sleep(self._wait)
        return self.env.step(action)


class Pixels(gym.Env):
    """Frames of Atari's size from a table, so that next to no time goes to the environment.

    Like Atari's, an observation is the latest four frames.
    """

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    EPISODE_STEPS = 200

    def __init__(self) -> None:
        shape = (2 * self.EPISODE_STEPS + 4, 84, 84)
        self._table = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self._place = int(self.np_random.integers(self.EPISODE_STEPS))
        self._end = self._place + self.EPISODE_STEPS
        return self._observe(), {}

    def step(self, action: Any) -> tuple:
        reward = float(action == self._place % 6)
        self._place += 1
        return self._observe(), reward, self._place == self._end, False, {}

    def _observe(self) -> np.ndarray:
        return self._table[self._place : self._place + 4]


def vector_cartpole() -> gym.vector.VectorEnv:
    return gym.make_vec("CartPole-v1", 1024, vectorization_mode="vector_entry_point")


def compiled_cartpole() -> Any:
    """Only our side can make this. Rejax plays gymnax's CartPole, which has the same rules."""
    from tfagents_lite.environments.examples.compiled_control import CartPole

    return CartPole()


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def pendulum() -> gym.Env:
    return gym.make("Pendulum-v1")


def unit_pendulum() -> gym.Env:
    return UnitTorque(pendulum())


def cartpole_without_velocities() -> gym.Env:
    return PositionsOnly(cartpole())


def burning_cartpole() -> gym.Env:
    return Slow(cartpole(), burn=0.001)


def waiting_cartpole() -> gym.Env:
    return Slow(cartpole(), wait=0.01)

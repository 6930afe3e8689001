"""Environments that both sides of a comparison use. They need only Gymnasium."""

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


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def pendulum() -> gym.Env:
    return gym.make("Pendulum-v1")


def cartpole_without_velocities() -> gym.Env:
    return PositionsOnly(cartpole())


def burning_cartpole() -> gym.Env:
    return Slow(cartpole(), burn=0.001)


def waiting_cartpole() -> gym.Env:
    return Slow(cartpole(), wait=0.01)

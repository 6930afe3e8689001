"""CartPole and Pendulum as `TensorFlowEnv`s, with the rules of Gymnasium's v1 of each."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv
from tfagents_lite.runtime import quiet

quiet.tensorflow()
import tensorflow as tf  # noqa: E402


class State(NamedTuple):
    body: tf.Tensor  # [rows, coordinates]
    time: tf.Tensor


class CartPole(TensorFlowEnv):
    """Barto, Sutton and Anderson (1983). The body is position, speed, angle and turning speed."""

    LONGEST = 500
    SECONDS = 0.02
    GRAVITY = 9.8
    PUSH = 10.0
    POLE_MASS = 0.1
    TOTAL_MASS = 1.1
    HALF_LENGTH = 0.5
    FARTHEST = 2.4
    STEEPEST = math.radians(12)

    def __init__(self) -> None:
        high = np.array([2 * self.FARTHEST, np.inf, 2 * self.STEEPEST, np.inf], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Discrete(2)

    def reset(self, count: int, seed: tf.Tensor) -> tuple[State, tf.Tensor]:
        body = tf.random.stateless_uniform([count, 4], seed, -0.05, 0.05)
        return State(body, tf.zeros([count], tf.int32)), body

    def step(self, state: State, action: tf.Tensor, seed: tf.Tensor) -> tuple[object, ...]:
        _, speed, angle, turning = tf.unstack(state.body, axis=1)
        sin = tf.sin(angle)
        cos = tf.cos(angle)
        push = tf.where(action == 1, self.PUSH, -self.PUSH)
        pole_share = self.POLE_MASS / self.TOTAL_MASS
        drive = push / self.TOTAL_MASS + pole_share * self.HALF_LENGTH * sin * tf.square(turning)
        inertia = self.HALF_LENGTH * (4 / 3 - pole_share * tf.square(cos))
        turning_gain = (self.GRAVITY * sin - drive * cos) / inertia
        speed_gain = drive - pole_share * self.HALF_LENGTH * cos * turning_gain
        rates = tf.stack([speed, speed_gain, turning, turning_gain], axis=1)
        body = state.body + self.SECONDS * rates
        time = state.time + 1
        has_failed = (tf.abs(body[:, 0]) > self.FARTHEST) | (tf.abs(body[:, 2]) > self.STEEPEST)
        return State(body, time), body, 1.0, has_failed, time >= self.LONGEST


class Pendulum(TensorFlowEnv):
    """A rod of 1 m and 1 kg, to be swung upright. The body is its angle and turning speed."""

    LONGEST = 200
    SECONDS = 0.05
    GRAVITY = 10.0
    FASTEST = 8.0

    def __init__(self) -> None:
        high = np.array([1, 1, self.FASTEST], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-2.0, 2.0, (1,))

    def reset(self, count: int, seed: tf.Tensor) -> tuple[State, tf.Tensor]:
        body = tf.random.stateless_uniform([count, 2], seed, -1, 1) * [math.pi, 1]
        return State(body, tf.zeros([count], tf.int32)), self._observe(body)

    def step(self, state: State, action: tf.Tensor, seed: tf.Tensor) -> tuple[object, ...]:
        angle, turning = tf.unstack(state.body, axis=1)
        torque = action[:, 0]
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = tf.square(from_upright) + 0.1 * tf.square(turning) + 0.001 * tf.square(torque)
        turning += self.SECONDS * 3 * (self.GRAVITY / 2 * tf.sin(angle) + torque)
        turning = tf.clip_by_value(turning, -self.FASTEST, self.FASTEST)
        body = tf.stack([angle + self.SECONDS * turning, turning], axis=1)
        time = state.time + 1
        return State(body, time), self._observe(body), -cost, False, time >= self.LONGEST

    def _observe(self, body: tf.Tensor) -> tf.Tensor:
        angle, turning = tf.unstack(body, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), turning], axis=1)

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
    """Barto, Sutton and Anderson (1983). The body is position, angle and their velocities."""

    MAX_STEPS = 500
    TIME_STEP = 0.02
    GRAVITY = 9.8
    FORCE = 10.0
    POLE_MASS = 0.1
    TOTAL_MASS = 1.1
    HALF_LENGTH = 0.5
    MAX_POSITION = 2.4
    MAX_ANGLE = math.radians(12)

    def __init__(self) -> None:
        high = np.array([2 * self.MAX_POSITION, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Discrete(2)

    def reset(self, count: int, seed: tf.Tensor) -> tuple[State, tf.Tensor]:
        body = tf.random.stateless_uniform([count, 4], seed, -0.05, 0.05)
        return State(body, tf.zeros([count], tf.int32)), body

    def step(self, state: State, action: tf.Tensor, seed: tf.Tensor) -> tuple[object, ...]:
        _, velocity, angle, angular_velocity = tf.unstack(state.body, axis=1)
        sin = tf.sin(angle)
        cos = tf.cos(angle)
        force = tf.where(action == 1, self.FORCE, -self.FORCE)
        pole_share = self.POLE_MASS / self.TOTAL_MASS
        drive = force / self.TOTAL_MASS + pole_share * self.HALF_LENGTH * sin * tf.square(
            angular_velocity
        )
        inertia = self.HALF_LENGTH * (4 / 3 - pole_share * tf.square(cos))
        angular_acceleration = (self.GRAVITY * sin - drive * cos) / inertia
        acceleration = drive - pole_share * self.HALF_LENGTH * cos * angular_acceleration
        rates = tf.stack([velocity, acceleration, angular_velocity, angular_acceleration], axis=1)
        body = state.body + self.TIME_STEP * rates
        time = state.time + 1
        has_failed = (tf.abs(body[:, 0]) > self.MAX_POSITION) | (
            tf.abs(body[:, 2]) > self.MAX_ANGLE
        )
        return State(body, time), body, 1.0, has_failed, time >= self.MAX_STEPS


class Pendulum(TensorFlowEnv):
    """A rod of 1 m and 1 kg, to be swung upright. The body is its angle and angular velocity."""

    MAX_STEPS = 200
    TIME_STEP = 0.05
    GRAVITY = 10.0
    MAX_SPEED = 8.0

    def __init__(self) -> None:
        high = np.array([1, 1, self.MAX_SPEED], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-2.0, 2.0, (1,))

    def reset(self, count: int, seed: tf.Tensor) -> tuple[State, tf.Tensor]:
        body = tf.random.stateless_uniform([count, 2], seed, -1, 1) * [math.pi, 1]
        return State(body, tf.zeros([count], tf.int32)), self._observe(body)

    def step(self, state: State, action: tf.Tensor, seed: tf.Tensor) -> tuple[object, ...]:
        angle, angular_velocity = tf.unstack(state.body, axis=1)
        torque = action[:, 0]
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = (
            tf.square(from_upright) + 0.1 * tf.square(angular_velocity) + 0.001 * tf.square(torque)
        )
        angular_velocity += self.TIME_STEP * 3 * (self.GRAVITY / 2 * tf.sin(angle) + torque)
        angular_velocity = tf.clip_by_value(angular_velocity, -self.MAX_SPEED, self.MAX_SPEED)
        body = tf.stack([angle + self.TIME_STEP * angular_velocity, angular_velocity], axis=1)
        time = state.time + 1
        return State(body, time), self._observe(body), -cost, False, time >= self.MAX_STEPS

    def _observe(self, body: tf.Tensor) -> tf.Tensor:
        angle, angular_velocity = tf.unstack(body, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), angular_velocity], axis=1)

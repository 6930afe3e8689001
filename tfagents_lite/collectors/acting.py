"""A policy at work on the acting side."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import Fragment
from tfagents_lite.policies.actors import Actor
from tfagents_lite.policies.noise import draw_noise, noise_size
from tfagents_lite.specs.frames import Frame, Traits
from tfagents_lite.specs.interface import Interface

MOST_ROWS = 32
NOISE_STEPS = 256


class Shape(NamedTuple):
    """Players act in blocks of `envs * rows_per_env` rows, each always in the same row.

    That follows from the whole run and not from a worker's share, since rounding differs by shape.
    """

    envs: int
    rows_per_env: int

    @classmethod
    def of(cls, interface: Interface, traits: Traits, num_envs: int, rows_per_env: int) -> "Shape":
        # Sets are padded to the largest in their block, so those blocks hold one environment.
        # So do those of a network that draws, since a block shares one seed.
        alone = interface.variable or traits.draws
        envs = 1 if alone else min(num_envs, max(MOST_ROWS // rows_per_env, 1))
        return cls(envs, rows_per_env)

    @property
    def rows(self) -> int:
        return self.envs * self.rows_per_env


class ActingPlan(NamedTuple):
    interface: Interface
    traits: Traits
    actor: Actor
    shape: Shape
    records: bool


class Episode:
    """One player's episode, with the steps that have not been handed over yet."""

    def __init__(self, seat: "ActingPolicy", env: int, player: int, episode: int) -> None:
        self.seat, self.player, self.episode = seat, player, episode
        block, place = divmod(env, seat.shape.envs)
        self.queue = seat.waiting.setdefault(block, [])
        self.row = place * seat.shape.rows_per_env + player % seat.shape.rows_per_env
        self.state = seat.traits.initial_memory()
        self.seen: Any = None
        self.decision = self.state
        self.frame = seat.idle  # The latest.
        self.frames: list[Frame] = []
        self.actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.offset = 0
        self.total = 0.0

    def cut(self, end: int) -> Fragment:
        """Hands over the complete steps. A move that still awaits its outcome stays."""
        count = len(self.rewards)
        fragment = Fragment(
            self.frames, self.actions[:count], self.rewards, self.episode, self.offset, end
        )
        self.frames, self.actions, self.rewards = [self.frame], self.actions[count:], []
        self.offset += count
        return fragment


class ActingPolicy:
    def __init__(self, name: str, plan: ActingPlan, seed: int, envs: range) -> None:
        self.name = name
        self.interface, self.traits, self.actor, self.shape, self.records = plan
        self.waiting: dict[int, list[Episode]] = {}  # By block.
        self._key, self._envs = [seed, zlib.crc32(name.encode())], envs
        self.idle = self.interface.columns(self.traits.memory_size).map(lambda c: c.zeros())
        self._rows = self.shape.rows
        self._noise_size = noise_size(self.interface.action)
        per_step = self.shape.rows_per_env * self._noise_size
        self._noise_steps = min(max(2**16 // per_step, 1), NOISE_STEPS)
        self._noise: dict[int, tuple[int, np.ndarray]] = {}

    def decide(self, tick: int) -> None:
        """Gives every waiting stream its decision, in one call per block."""
        period, step = divmod(tick, self._noise_steps)
        for block, streams in self.waiting.items():
            if not streams:
                continue
            frames, seen = [self.idle] * self._rows, [None] * self._rows
            for stream in streams:
                frames[stream.row], seen[stream.row] = stream.frame, stream.seen
            noise = self._noise.get(block)
            if noise is None or noise[0] != period:
                noise = self._noise[block] = period, self._draw(block, period)
            decisions = self.actor.decide(self.interface.stack(frames), noise[1][step], seen)
            for stream in streams:
                stream.decision = decisions[stream.row]
            streams.clear()

    def _draw(self, block: int, period: int) -> np.ndarray:
        """Noise depends on the environment and its step alone, so there is no state to store."""
        envs, rows = self.shape
        noise = np.zeros((self._noise_steps, envs, rows, self._noise_size), np.float32)
        for place, env in enumerate(range(block * envs, (block + 1) * envs)):
            if env in self._envs:
                rng = np.random.default_rng([*self._key, env, period])
                noise[:, place] = draw_noise(rng, self.interface.action, (self._noise_steps, rows))
        return noise.reshape(self._noise_steps, envs * rows, -1)

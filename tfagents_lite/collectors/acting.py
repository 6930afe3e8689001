"""A policy at work in a runner: its actor, its noise, and the players who wait for it."""

import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tfagents_lite.data.batch import Fragment
from tfagents_lite.policies.actors import Actor, Parameters
from tfagents_lite.policies.noise import draw_colored_noise, noise_size
from tfagents_lite.specs.frames import Frame, PolicySpec
from tfagents_lite.specs.interface import Interface

if TYPE_CHECKING:
    from tfagents_lite.policies.acting_graph import ActingGraph

MOST_ROWS = 32
MOST_NOISE_TICKS = 256
MOST_NOISE_NUMBERS = 2**16  # For one environment at a time.


class BlockShape(NamedTuple):
    """Players act in blocks of `envs * rows_per_env` rows, each always in the same row.

    That follows from the whole run and not from a worker's share, since rounding differs by shape.
    """

    envs: int
    rows_per_env: int

    @classmethod
    def of(
        cls, interface: Interface, policy_spec: PolicySpec, num_envs: int, rows_per_env: int
    ) -> Self:
        # Sets are padded to the largest in their block, so those blocks hold one environment.
        # So do those of a network that draws, since a block shares one seed.
        alone = interface.variable or policy_spec.draws
        envs = 1 if alone else min(num_envs, max(MOST_ROWS // rows_per_env, 1))
        return cls(envs, rows_per_env)

    @property
    def rows(self) -> int:
        return self.envs * self.rows_per_env


class InlineActor(Actor):
    """Stands for a network that a `TensorFlowEnv`'s compiled loop calls by itself."""

    def __init__(self, graph: "ActingGraph") -> None:
        self.graph = graph

    def load(self, parameters: Parameters) -> None:
        self.parameters = parameters


class ActingPlan(NamedTuple):
    """What a runner needs in order to act for a policy."""

    interface: Interface
    policy_spec: PolicySpec
    actor: Actor
    shape: BlockShape
    records: bool  # Whether its steps are collected.


class Episode:
    """One player's episode, with the steps that have not been handed over yet."""

    def __init__(self, policy: "ActingPolicy", env: int, player: int, identifier: int) -> None:
        self.policy = policy
        self.player = player
        self.identifier = identifier
        block, place = divmod(env, policy.shape.envs)
        self.queue = policy.waiting.setdefault(block, [])
        self.row = place * policy.shape.rows_per_env + player % policy.shape.rows_per_env
        self.memory = policy.policy_spec.initial_memory()
        self.observation: object = None  # As the environment gave it.
        self.decision = self.memory
        self.frame = policy.idle_frame  # The latest.
        self.frames: list[Frame] = []
        self.actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.extras: dict[int, dict[str, Any]] = {}  # By step, for those that have any.
        self.offset = 0
        self.total = 0.0
        self.infos: dict[str, float] = {}

    def cut(self, end: int) -> Fragment:
        """Hands over the complete steps. A move that still awaits its outcome stays."""
        count = len(self.rewards)
        actions = self.actions[:count]
        fragment = Fragment(
            self.frames, actions, self.rewards, self.identifier, self.offset, end, self.extras
        )
        self.extras = {}
        self.frames = [self.frame]
        self.actions = self.actions[count:]
        self.rewards = []
        self.offset += count
        return fragment


class _DrawnNoise(NamedTuple):
    period: int
    values: np.ndarray  # [ticks, rows, noise]


class ActingPolicy:
    """Acts for the players of some environments. A tick is one step of every environment."""

    def __init__(self, name: str, plan: ActingPlan, seed: int, envs: range) -> None:
        self.name = name
        self.interface = plan.interface
        self.policy_spec = plan.policy_spec
        self.actor = plan.actor
        self.shape = plan.shape
        self.records = plan.records
        self.recorded_size = self.interface.action.size + self.policy_spec.extras_size
        self.waiting: dict[int, list[Episode]] = {}  # By block.
        self.idle_frame = self.interface.columns(self.policy_spec.memory_size).map(
            lambda c: c.zeros()
        )
        self._noise_key = [seed, zlib.crc32(name.encode())]
        self._envs = envs
        self._rows = self.shape.rows
        self._noise_size = noise_size(self.interface.action)
        per_tick = self.shape.rows_per_env * self._noise_size
        self._noise_ticks = min(max(MOST_NOISE_NUMBERS // per_tick, 1), MOST_NOISE_TICKS)
        self._noise: dict[int, _DrawnNoise] = {}  # By block.

    def decide(self, tick: int) -> None:
        """Gives every waiting episode its decision, in one call per block."""
        for block, episodes in self.waiting.items():
            if not episodes:
                continue
            frames = [self.idle_frame] * self._rows
            observations: list[object] = [None] * self._rows
            for episode in episodes:
                frames[episode.row] = episode.frame
                observations[episode.row] = episode.observation
            stacked = self.interface.stack(frames)
            decisions = self.actor.decide(stacked, self.noise(block, tick), observations)
            for episode in episodes:
                episode.decision = decisions[episode.row]
            episodes.clear()

    def noise(self, block: int, tick: int) -> np.ndarray:
        """Depends on the environment and the tick alone, so nothing has to be stored."""
        period, place = divmod(tick, self._noise_ticks)
        return self._noise_of(block, period)[place]

    def noises(self, block: int, tick: int, stop: int) -> Iterator[np.ndarray]:
        """`noise` for each tick up to `stop`."""
        while tick < stop:
            period, place = divmod(tick, self._noise_ticks)
            part = self._noise_of(block, period)[place : place + stop - tick]
            yield from part
            tick += len(part)

    def _noise_of(self, block: int, period: int) -> np.ndarray:
        drawn = self._noise.get(block)
        if drawn is None or drawn.period != period:
            drawn = self._noise[block] = _DrawnNoise(period, self._draw(block, period))
        return drawn.values

    def _draw(self, block: int, period: int) -> np.ndarray:
        envs, rows = self.shape
        noise = np.zeros((self._noise_ticks, envs, rows, self._noise_size), np.float32)
        for place, env in enumerate(range(block * envs, (block + 1) * envs)):
            if env in self._envs:
                rng = np.random.default_rng([*self._noise_key, env, period])
                noise[:, place] = draw_colored_noise(
                    rng,
                    self.interface.action,
                    (self._noise_ticks, rows),
                    self.policy_spec.noise_color,
                )
        return noise.reshape(self._noise_ticks, envs * rows, -1)

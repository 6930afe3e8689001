"""A policy inside a runner: its actor, its noise, and the episodes that it plays."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tfagents_lite.collectors.noise_stream import NoiseStream
from tfagents_lite.collectors.step_buffer import IDLE, SequenceSlots, StepBuffer
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.policies.actors import Actor, Parameters, ScriptedActor
from tfagents_lite.specs.frames import PolicySpec
from tfagents_lite.specs.interface import Interface

if TYPE_CHECKING:
    from tfagents_lite.policies.acting_graph import ActingGraph

MOST_ROWS = 32
FEWEST_SLOTS_TO_FREE = 64  # Short collections share the cost of clearing the buffer.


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


class ActingConfig(NamedTuple):
    """What a runner needs in order to act for a policy."""

    interface: Interface
    policy_spec: PolicySpec
    actor: Actor
    shape: BlockShape
    records: bool  # Whether its steps are collected.


class Block:
    """The rows that an actor decides for in one call.

    Attributes:
        slots: For each row, the slot of the frame that awaits an action, or `IDLE`.
        observations: For a scripted policy, those frames as the environment gave them.
        decisions: The actor's latest result.
        actions: By row, the actions among those, as the environment takes them.
    """

    decisions: np.ndarray
    actions: list[Any] | dict[int, Any]

    def __init__(self, rows: int, noise: NoiseStream) -> None:
        self.noise = noise
        self.slots = [IDLE] * rows
        self.observations: list[object] = [None] * rows


class Episode:
    """One player's running episode in an unbatched environment.

    Attributes:
        slots: Its frames in the policy's buffer, from the first that no sequence has ended with.
        offset: Its steps before those.
        memory: The recurrent state for its next frame, or of its latest if that awaits an action.
    """

    def __init__(self, policy: "ActingPolicy", env: int, player: int, identifier: int) -> None:
        self.policy = policy
        self.env = env
        self.player = player
        self.identifier = identifier
        envs, rows_per_env = policy.shape
        self.block = policy.block(env // envs)
        self.row = env % envs * rows_per_env + player % rows_per_env
        self.memory = policy.policy_spec.initial_memory()
        self.slots: list[int] = []
        self.offset = 0
        self.total = 0.0
        self.infos: dict[str, float] = {}

    def stop_waiting(self) -> None:
        self.block.slots[self.row] = IDLE
        self.block.observations[self.row] = None

    def cut(self, end: int) -> None:
        """Makes a sequence of the complete steps. A move that still awaits its outcome stays."""
        slots = self.slots
        if self.policy.records:
            self.policy.sequences.append((self.env, slots, self.identifier, self.offset, end))
        self.offset += len(slots) - 1
        self.slots = slots[-1:]


class ActingPolicy:
    """Acts for the players of a runner's environments. A tick is one step of every environment.

    A batched environment's driver uses only its actor and noise, and keeps the steps by itself.

    Attributes:
        recorded_size: The leading columns of a decision that are stored: the action and extras.
        episodes: Those that are running. Their frames outlast the clearing of the buffer.
        sequences: Those for the next batch: environment, slots, episode, offset and end.
    """

    def __init__(self, name: str, config: ActingConfig, seed: int, envs: range) -> None:
        self.name = name
        self.interface, self.policy_spec, self.actor, self.shape, self.records = config
        self.is_scripted = isinstance(self.actor, ScriptedActor)
        self.recorded_size = self.interface.action.size + self.policy_spec.extras_size
        columns = self.interface.columns(self.policy_spec.memory_size)
        columns = columns if self.records else columns._replace(central=())
        self.buffer = StepBuffer(columns, self.recorded_size)
        self.episodes: set[Episode] = set()
        self.sequences: list[tuple[int, list[int], int, int, int]] = []
        self._needs_stacked_frames = self.is_scripted or self.interface.variable
        self._seed = seed
        self._envs = envs
        self._rows = self.shape.rows
        self._blocks: dict[int, Block] = {}
        self._decode = self.interface.action.decode_rows

    def block(self, index: int) -> Block:
        if index not in self._blocks:
            count, rows_per_env = self.shape
            envs = range(index * count, (index + 1) * count)
            noise = NoiseStream(
                self._seed,
                self.name,
                self.interface.action,
                self.policy_spec.noise_color,
                [env if env in self._envs else None for env in envs],
                rows_per_env,
            )
            self._blocks[index] = Block(self._rows, noise)
        return self._blocks[index]

    def act(self, tick: int) -> None:
        """Chooses and stores an action for each frame that awaits one, in one call per block."""
        buffer = self.buffer
        for block in self._blocks.values():
            slots = block.slots
            first, stop = slots[0], slots[0] + self._rows
            rows: slice | np.ndarray
            is_full = IDLE not in slots
            if is_full and (stop == first + 1 or slots == [*range(first, stop)]):
                rows = slice(first, stop)
            elif any(slots):
                rows = np.array(slots)
            else:
                continue
            noise = block.noise.at(tick)
            if self._needs_stacked_frames:
                decisions = self.actor.decide(buffer.frames_at(slots), noise, block.observations)
            else:
                decisions = self.actor.decide_at(buffer.frames, rows, noise, buffer.has_masks)
            block.decisions = decisions
            if self.policy_spec.memory_size:
                decisions = decisions[:, : self.recorded_size]
            buffer.actions[rows] = decisions
            if not is_full:
                waiting = [row for row, slot in enumerate(slots) if slot != IDLE]
                block.actions = dict(zip(waiting, self._decode(decisions.take(waiting, axis=0))))
            else:
                block.actions = self._decode(decisions)

    def to_batch(self, info_extras: Iterable[str]) -> SequenceBatch:
        """Returns the `sequences`, environment by environment."""
        frames: list[int] = []
        steps: list[int] = []
        splits = [0]
        fields: list[int] = []
        for env, slots, episode, offset, end in sorted(self.sequences, key=operator.itemgetter(0)):
            frames += slots
            steps += slots[:-1]
            splits.append(len(steps))
            fields += (episode, offset, end, env)
        labels = np.array(fields, np.int64)
        located = SequenceSlots(
            np.array(frames, np.int64),
            np.array(steps, np.int64),
            np.array(splits, np.int64),
            episodes=labels[0::4],
            offsets=labels[1::4],
            ends=labels[2::4],
            envs=labels[3::4],
        )
        return self.buffer.to_batch(located, self.interface, self.policy_spec, info_extras)

    def drop_sequences(self) -> None:
        """Frees their slots. Call only when every running episode has been cut."""
        self.sequences = []
        if self.buffer.size < FEWEST_SLOTS_TO_FREE + len(self.episodes):
            return
        episodes = list(self.episodes)
        moved = self.buffer.clear([episode.slots[-1] for episode in episodes])
        waiting = [e for e in episodes if e.block.slots[e.row] == e.slots[-1]]
        for episode, slot in zip(episodes, moved):
            episode.slots = [slot]
        for episode in waiting:
            episode.block.slots[episode.row] = episode.slots[-1]

"""What a policy would have done at the steps of an offline dataset."""

import functools
from collections.abc import Iterator

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.policies.noise import draw_noise, without_exploring
from tfagents_lite.policies.policy import NetworkPolicy, Policy, RandomPolicy
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.raw_observations import restore_observations

MOST_ROWS = 4096
NUMBERS_AT_A_TIME = 2**22
NUMBERS_FOR_AN_OPTION = 128  # That a network may make on the way to one option's score.


class PolicyOnDataset:
    """Evaluates a policy on a batch's frames, which are named by their positions in it.

    A recurrent policy's memory follows the logged history, not its own choices.
    """

    def __init__(self, policy: Policy, batch: SequenceBatch, greedy: bool, seed: int) -> None:
        self._policy = policy
        self._batch = batch
        self._greedy = greedy
        self._rng = np.random.default_rng([seed, 2])
        self._layout = layout = policy.interface.action
        numbers = policy.interface.observation.width + NUMBERS_FOR_AN_OPTION * layout.num_options
        self._rows = min(max(NUMBERS_AT_A_TIME // numbers, 1), MOST_ROWS)
        count = batch.steps + len(batch)
        self._memory = np.zeros((count, policy.policy_spec.memory_size), np.float32)
        if policy.policy_spec.memory_size:
            self._unroll()

    def actions(self, positions: np.ndarray) -> np.ndarray:
        """Draws one action at each frame, as the environment would get it. Returns the vectors."""
        layout = self._layout
        parts = [self._decide(part)[:, : layout.size] for part in self._parts(positions)]
        vectors = np.concatenate(parts)
        # A frame that ends an episode may have no element to point at.
        vectors[:, : layout.num_discrete] = np.maximum(vectors[:, : layout.num_discrete], 0)
        return layout.encode_rows(layout.pack(layout.decode_leaves(vectors)))

    def probabilities(self) -> np.ndarray | None:
        """The probability of each logged action, or None if the policy doesn't say."""
        batch = self._batch
        policy = self._policy
        if self._layout.num_continuous or not isinstance(policy, NetworkPolicy | RandomPolicy):
            return None
        here = batch.frame_of_step
        parts = []
        for steps in self._parts(np.arange(batch.steps)):
            probabilities = self._probabilities(here[steps], batch.actions[steps])
            if probabilities is None:
                return None
            parts.append(probabilities)
        return np.concatenate(parts)

    def _probabilities(self, positions: np.ndarray, logged: np.ndarray) -> np.ndarray | None:
        policy = self._policy
        layout = self._layout
        frames = self._frames(positions)
        chosen = layout.chosen_options(logged)

        def joint(amounts: np.ndarray) -> np.ndarray:
            totals = np.add.reduceat(amounts.astype(np.float64), layout.offsets[:-1], axis=1)
            return (np.take_along_axis(amounts, chosen, axis=1) / totals).prod(axis=1)

        legal = layout.illegal_given(frames.illegal, logged) == 0
        if not isinstance(policy, NetworkPolicy):
            return joint(legal)
        if policy.policy_spec.draws:
            return None
        if self._greedy:
            return (self.actions(positions) == logged).all(axis=1).astype(np.float64)
        if layout.dependencies:  # `inspect` follows the greedy earlier leaves, not the logged.
            return None
        flat = self._inspect(frames)
        if "slot_values" in flat:  # Its slots explore one by one, which this does not follow.
            return None
        if "probabilities" in flat:
            chosen_by_policy = joint(flat["probabilities"])
            exists = flat["probabilities"] > 0
        elif "q_values" in flat:
            chosen_by_policy = (
                self._decide(positions, greedy=True)[:, : layout.size] == logged
            ).all(axis=1)
            exists = np.isfinite(flat["q_values"])
        else:
            return None
        at_random = joint(exists if policy.policy_spec.points else legal)
        exploration = policy.parameters().exploration
        return (1 - exploration) * chosen_by_policy + exploration * at_random

    def q_values(self, positions: np.ndarray) -> np.ndarray:
        """[frames, choices]."""
        parts = [self._inspect(self._frames(part))["q_values"] for part in self._parts(positions)]
        return np.concatenate(parts)

    def _inspect(self, frames: Frame) -> dict[str, np.ndarray]:
        """What `inspect` has for each option, with all choices end to end."""
        policy = self._policy
        layout = self._layout
        assert isinstance(policy, NetworkPolicy)
        with policy.graph.holding(policy.parameters().weights):
            inspected = policy.graph.inspector(frames, is_frozen=bool(policy.frozen))
        return {
            name: np.hstack([layout.pick(inspected[name], i) for i in range(len(layout.leaves))])
            for name in inspected.keys() & {"probabilities", "q_values", "slot_values"}
        }

    def _parts(self, values: np.ndarray) -> Iterator[np.ndarray]:
        return (values[first : first + self._rows] for first in range(0, len(values), self._rows))

    def _frames(self, positions: np.ndarray) -> Frame:
        frames = self._batch.frames.map(functools.partial(np.take, indices=positions, axis=0))
        illegal = widen(frames.illegal, (self._layout.mask_size,))
        return Frame(frames.observation, illegal, self._memory[positions])

    def _decide(self, positions: np.ndarray, greedy: bool = False) -> np.ndarray:
        policy = self._policy
        frames = self._frames(positions)
        greedy = greedy or self._greedy
        noise = draw_noise(self._rng, self._layout, (len(positions),))
        if isinstance(policy, NetworkPolicy):
            noise = without_exploring(noise) if greedy else noise
            return policy.graph.decide_rows(frames, noise, policy.parameters(greedy))
        observations = []
        if not isinstance(policy, RandomPolicy):
            interface = self._batch.interface
            observed = Layout(interface.observation_spec, "observation")
            observations = observed.unstack(restore_observations(interface, frames))
        return policy.actor(len(positions)).decide(frames, noise, observations)

    def _unroll(self) -> None:
        batch = self._batch
        layout = self._layout
        memory = self._memory
        lengths = batch.lengths
        for time in range(lengths.max()):
            for sequences in self._parts(np.flatnonzero(lengths > time)):
                steps = batch.row_splits[sequences] + time
                after = steps + sequences + 1
                memory[after] = self._decide(after - 1)[:, -memory.shape[1] :]
                if self._policy.policy_spec.feeds_reward:  # The logged action counts, not its own.
                    previous_step.set_action(layout, memory, batch.actions[steps], after)
                    previous_step.set_reward(memory, batch.rewards[steps], after)

"""Plays a `TensorFlowEnv`, a whole collection in one call."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.collectors.acting import ActingPolicy, InlineActor
from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.compiled_loop import Carry, CompiledLoop, Trajectory
from tfagents_lite.collectors.driver import Matchups
from tfagents_lite.collectors.episode_infos import InfoValues, check_summands
from tfagents_lite.collectors.episode_tracker import EpisodeTracker, Timeline
from tfagents_lite.collectors.results import CollectResult, as_rewards
from tfagents_lite.collectors.traced_env import TracedEnv
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.data.sequences import RUNNING
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnvAdapter, TensorNest
from tfagents_lite.errors import UserError
from tfagents_lite.policies.noise import without_exploring
from tfagents_lite.specs.frames import PolicySpec

MOST_LOOPS = 8  # For each network.

# By network, so that a run's evaluations, which make the environment anew, compile only once.
_loops: weakref.WeakKeyDictionary[object, dict[Hashable, CompiledLoop]] = (
    weakref.WeakKeyDictionary()
)


def _seeds(key: int, first_tick: int, ticks: int) -> np.ndarray:
    """Two seeds for each tick, which follow from the key and the tick alone."""
    words = np.random.Philox(key=key, counter=first_tick).random_raw(4 * ticks)
    return (words >> np.uint64(34)).astype(np.int32).reshape(ticks, 2, 2)


class CompiledDriver(BatchedDriver):
    """One policy plays all rows. The environment's state is at hand, so a resume plays nothing."""

    env: TensorFlowEnvAdapter
    _policy: ActingPolicy
    _carry: Carry
    _traced: TracedEnv | None = None
    _traced_keys: tuple[str, ...] = ()
    _traced_for_state: TracedEnv

    @property
    def is_running(self) -> bool:
        """Others may play the same environment meanwhile, since it holds no episode itself."""
        return self._has_begun

    def collect(self, first_tick: int, ticks: int, matchups: Matchups) -> CollectResult:
        names = set(self._choose_policies(matchups))
        if len(names) > 1:
            raise UserError(
                f"{self.env.spec.name} is a TensorFlowEnv, in which one policy plays all rows, "
                f"but policy_for names {sorted(names)}."
            )
        policy = self._policies[names.pop()]
        if self._has_begun and (policy is not self._policy or not self._fits()):
            self.abandon()
        self._policy = policy
        return super().collect(first_tick, ticks, matchups)

    @property
    def _extra_names(self) -> tuple[str, ...]:
        """A graph returns only the entries of `info` that it was traced for, never all of it."""
        return self._extras.keys

    def _trace(self) -> TracedEnv:
        keys = (*self._infos.keys, *self._infos.summed, *self._extras.keys, ENV_DISCOUNT)
        if self._traced is None or keys != self._traced_keys:
            self._traced_keys = keys
            try:
                self._traced = TracedEnv(self.env, self._policy.interface, keys)
            except Exception as error:
                raise self._fault(error, "while it was traced") from error
        return self._traced

    def _fits(self) -> bool:
        """A call may have changed what the state consists of."""
        before = self._traced_for_state
        self._traced_for_state = self._trace()
        return before is self._traced or before.specs == self._traced_for_state.specs

    def begin(self, matchups: Matchups) -> None:
        self._traced_for_state = self._trace()
        super().begin(matchups)

    def _reset(self, seed: int) -> None:
        env_state = self._trace().reset(tf.constant([seed, 0]))
        memory = np.zeros((self.env.count, self._policy.policy_spec.memory_size), np.float32)
        self._carry = Carry(tf.nest.map_structure(np.asarray, env_state), memory)
        self._policy.interface.frames(self._carry.env_state.observation, None)

    def _play(self, first_tick: int, ticks: int, assigned: np.ndarray) -> Timeline:
        policy = self._policy
        noise = policy.block(0).noise.between(first_tick, first_tick + ticks)
        seeds = _seeds(self._key, first_tick, ticks)
        try:
            if isinstance(policy.actor, InlineActor):
                carry, trajectory = self._play_network(policy.actor, noise, seeds)
            else:
                carry, trajectory = self._play_tick_by_tick(noise, seeds)
            timeline = self._store(trajectory, assigned)
        except (UserError, tf.errors.OpError) as error:
            where = f"in its steps {first_tick + 1} to {first_tick + ticks}"
            raise self._fault(error, where) from error
        self._carry = carry
        return timeline

    def _play_network(
        self, actor: InlineActor, noise: np.ndarray, seeds: np.ndarray
    ) -> tuple[Carry, Trajectory]:
        graph = actor.graph
        parameters = actor.parameters
        policy = self._policy
        loops = _loops.setdefault(graph, {})
        key = (self._trace().fingerprint, graph.version, len(noise))
        loop = loops.pop(key, None) or CompiledLoop(
            self._trace(), policy.interface, policy.policy_spec, graph.decide, noise.shape
        )
        loops[key] = loop  # As the most recently used.
        if len(loops) > MOST_LOOPS:
            del loops[next(iter(loops))]
        if parameters.greedy:
            noise = without_exploring(noise)
        with graph.holding(parameters.weights):
            return loop(self._carry, noise, seeds, parameters.exploration)

    def _play_tick_by_tick(self, noise: np.ndarray, seeds: np.ndarray) -> tuple[Carry, Trajectory]:
        """For random and scripted policies, whose decisions enter the loop in place of noise."""
        policy = self._policy
        interface = policy.interface
        loops = _loops.setdefault(self._trace(), {})
        if not loops:
            shape = (1, self.env.count, interface.action.size)
            loops[()] = CompiledLoop(
                self._trace(), interface, PolicySpec(), lambda _, d, __: d, shape
            )
        carry = self._carry
        trajectories = []
        for tick_noise, tick_seeds in zip(noise, seeds):
            observations = carry.env_state.observation
            rows = []
            if policy.is_scripted:
                rows = [_row(observations, row) for row in range(self.env.count)]
            decisions = policy.actor.decide(interface.frames(observations, None), tick_noise, rows)
            carry, trajectory = loops[()](carry, decisions[None], tick_seeds[None], 0.0)
            trajectories.append(trajectory)
        return carry, tf.nest.map_structure(lambda *parts: np.concatenate(parts), *trajectories)

    def _store(self, trajectory: Trajectory, assigned: np.ndarray) -> Timeline:
        """Checks the loop's results, and writes them into the buffer."""
        policy = self._policy
        shape = trajectory.ends.shape
        steps = trajectory.ends.size
        count = self.env.count
        done = trajectory.ends != RUNNING

        def by_slot(first: np.ndarray, later: np.ndarray, final: np.ndarray) -> np.ndarray:
            return np.concatenate([first, later.reshape(steps, *later.shape[2:]), final[done]])

        observations = tf.nest.map_structure(
            by_slot,
            self._carry.env_state.observation,
            trajectory.next_observations,
            trajectory.observations,
        )
        next_memories = np.where(done[..., None], np.float32(0), trajectory.memories)
        memory = by_slot(self._carry.memory, next_memories, trajectory.memories)
        is_final = np.arange(len(memory)) >= count + steps
        frames = policy.interface.frames(observations, None, is_final)
        is_step = np.ones(shape, bool)

        self._clear_buffer(policy.interface, memory.shape[1], policy.recorded_size)
        buffer = self._buffer
        first = buffer.reserve(len(memory))
        step_slots = slice(first, first + steps)
        buffer.write_frames(first, frames._replace(memory=memory))
        buffer.actions[step_slots] = trajectory.actions.reshape(steps, -1)
        buffer.rewards[step_slots] = as_rewards(trajectory.rewards, is_step).ravel()
        buffer.write_extras(step_slots, self._extras.read_arrays(trajectory.infos, steps))
        next_slots = np.arange(first + count, first + count + steps).reshape(shape)
        next_slots[done] = np.arange(first + count + steps, first + len(memory))

        given = trajectory.infos
        infos = {key: InfoValues(given[key], is_step) for key in self._infos.keys if key in given}
        self._latest_infos = {key: InfoValues(given[key][-1], is_step[-1]) for key in infos}
        summands = {k: check_summands(k, given[k]) for k in self._infos.summed if k in given}
        policies = np.broadcast_to(assigned, shape)
        return Timeline(first, next_slots, trajectory.ends, is_step, policies, infos, summands)

    def _call(self, call: EnvCall) -> list[object]:
        self._traced = None  # Python attributes are constants of the graph.
        return [self.env.call(call.name, *call.arguments())]

    def state(self) -> dict[str, Any]:
        if not self._has_begun:
            return {"episode": self.resets - 1, "steps": None}
        return {
            "episode": self.resets - 1,
            "key": self._key,
            "policy": self._policy.name,
            "carried": tf.nest.flatten(self._carry),
            "ledger": self._tracker.state(),
        }

    def restore(self, state: dict[str, Any], calls: CallHistory, is_new: bool) -> str | None:
        self.resets = state["episode"] + 1
        problem = self.catch_up(calls)
        if "carried" not in state:
            return problem if state["steps"] is None else "the run had another kind of environment"
        self._policy = self._policies[state["policy"]]
        traced = self._traced_for_state = self._trace()
        *arrays, memory = state["carried"]
        if [tf.TensorSpec(a.shape, a.dtype) for a in arrays] != tf.nest.flatten(traced.specs):
            return "the environment's state now consists of other tensors"
        self._carry = Carry(tf.nest.pack_sequence_as(traced.specs, arrays), memory)
        self._key = state["key"]
        self._tracker = EpisodeTracker(self.env.count, self._key, self._infos.summed)
        self._tracker.restore(state["ledger"])
        self._row_policies = self._assigned_policies([[[self._policy.name] * self.env.count]])
        self._has_begun = True
        return problem


def _row(nest: TensorNest, row: int) -> TensorNest:
    return tf.nest.map_structure(lambda array: array[row], nest)

"""Plays a `TensorFlowEnv`, a whole collection in one call."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.collectors.acting import ActingPolicy, InlineActor
from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.compiled_loop import Carried, CompiledLoop, Record
from tfagents_lite.collectors.driver import Seating
from tfagents_lite.collectors.grid import Figure, Grid, Harvest, Ledger
from tfagents_lite.collectors.results import as_rewards
from tfagents_lite.collectors.traced_env import TracedEnv
from tfagents_lite.data.batch import RUNNING
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnvAdapter, TensorNest
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import ScriptedActor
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
    _carried: Carried
    _traced: TracedEnv | None = None
    _traced_keys: tuple[str, ...] = ()
    _traced_for_state: TracedEnv

    @property
    def is_running(self) -> bool:
        """Others may play the same environment meanwhile, since it holds no episode itself."""
        return self._has_begun

    def collect(self, first_tick: int, ticks: int, seating: Seating) -> Harvest:
        names = set(self._choose_lineup(seating))
        if len(names) > 1:
            raise UserError(
                f"{self.env.spec.name} is a TensorFlowEnv, in which one policy plays all rows, "
                f"but policy_for names {sorted(names)}."
            )
        policy = self._policies[names.pop()]
        if self._has_begun and (policy is not self._policy or not self._fits()):
            self.abandon()
        self._policy = policy
        return super().collect(first_tick, ticks, seating)

    def _trace(self) -> TracedEnv:
        keys = (*self._watcher.keys, *self._extras.keys, ENV_DISCOUNT)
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

    def begin(self, seating: Seating) -> None:
        self._traced_for_state = self._trace()
        super().begin(seating)

    def _reset(self, seed: int) -> None:
        situation = self._trace().reset(tf.constant([seed, 0]))
        memory = np.zeros((self.env.count, self._policy.policy_spec.memory_size), np.float32)
        self._carried = Carried(tf.nest.map_structure(np.asarray, situation), memory)
        self._policy.interface.frames(self._carried.situation.observation, None)

    def _play(self, first_tick: int, ticks: int, seated: np.ndarray) -> Grid:
        policy = self._policy
        noise = np.array(list(policy.noises(0, first_tick, first_tick + ticks)))
        seeds = _seeds(self._key, first_tick, ticks)
        try:
            if isinstance(policy.actor, InlineActor):
                carried, record = self._play_network(policy.actor, noise, seeds)
            else:
                carried, record = self._play_tick_by_tick(noise, seeds)
            grid = self._to_grid(record, seated)
        except (UserError, tf.errors.OpError) as error:
            where = f"in its steps {first_tick + 1} to {first_tick + ticks}"
            raise self._fault(error, where) from error
        self._carried = carried
        return grid

    def _play_network(
        self, actor: InlineActor, noise: np.ndarray, seeds: np.ndarray
    ) -> tuple[Carried, Record]:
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
            return loop(self._carried, noise, seeds, parameters.exploration)

    def _play_tick_by_tick(self, noise: np.ndarray, seeds: np.ndarray) -> tuple[Carried, Record]:
        """For random and scripted policies, whose decisions enter the loop in place of noise."""
        policy = self._policy
        interface = policy.interface
        loops = _loops.setdefault(self._trace(), {})
        if not loops:
            shape = (1, self.env.count, interface.action.size)
            loops[()] = CompiledLoop(
                self._trace(), interface, PolicySpec(), lambda _, d, __: d, shape
            )
        carried = self._carried
        records = []
        for own_noise, own_seeds in zip(noise, seeds):
            observations = carried.situation.observation
            seen = []
            if isinstance(policy.actor, ScriptedActor):
                seen = [_row(observations, row) for row in range(self.env.count)]
            decisions = policy.actor.decide(interface.frames(observations, None), own_noise, seen)
            carried, record = loops[()](carried, decisions[None], own_seeds[None], 0.0)
            records.append(record)
        return carried, tf.nest.map_structure(lambda *parts: np.concatenate(parts), *records)

    def _to_grid(self, record: Record, seated: np.ndarray) -> Grid:
        shape = record.ends.shape
        cells = record.ends.size
        count = self.env.count
        done = record.ends != RUNNING

        def in_grid_order(first: np.ndarray, later: np.ndarray, last: np.ndarray) -> np.ndarray:
            return np.concatenate([first, later.reshape(cells, *later.shape[2:]), last[done]])

        observations = tf.nest.map_structure(
            in_grid_order,
            self._carried.situation.observation,
            record.next_observations,
            record.observations,
        )
        next_memories = np.where(done[..., None], np.float32(0), record.memories)
        memory = in_grid_order(self._carried.memory, next_memories, record.memories)
        is_final = np.arange(len(memory)) >= count + cells
        frames = self._policy.interface.frames(observations, None, is_final)
        next_frames = count + np.arange(cells).reshape(shape)
        next_frames[done] = np.arange(count + cells, len(memory))
        is_step = np.ones(shape, bool)
        watched = (key for key in self._watcher.keys if key in record.figures)
        figures = {key: Figure(record.figures[key], is_step) for key in watched}
        self._figures = {key: Figure(f.values[-1], f.is_known[-1]) for key, f in figures.items()}
        return Grid(
            frames._replace(memory=memory),
            next_frames,
            record.actions,
            as_rewards(record.rewards, is_step),
            record.ends,
            is_step,
            np.broadcast_to(seated, shape),
            figures,
            self._extras.read_arrays(record.figures, cells),
        )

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
            "carried": tf.nest.flatten(self._carried),
            "ledger": self._ledger.state(),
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
        self._carried = Carried(tf.nest.pack_sequence_as(traced.specs, arrays), memory)
        self._key = state["key"]
        self._ledger = Ledger(self.env.count, self._key)
        self._ledger.restore(state["ledger"])
        self._owners = self._seated([[[self._policy.name] * self.env.count]])
        self._has_begun = True
        return problem


def _row(nest: TensorNest, row: int) -> TensorNest:
    return tf.nest.map_structure(lambda array: array[row], nest)

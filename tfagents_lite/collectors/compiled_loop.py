"""Acting, stepping and resetting for a whole collection, as one compiled function."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.collectors.traced_env import EnvState, TracedEnv
from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.tensorflow_envs import TensorNest
from tfagents_lite.errors import UserError
from tfagents_lite.runtime.graphs import flat_call
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.runtime.xla import has_room_for_code, suits_xla, warn_of_leaving_xla
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.frames import Frame, PolicySpec
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Path, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec
from tfagents_lite.specs.masks import count_options, entry_at, replace_at

# From frames, noise and the probability of a random action to rows of an action, extras and memory.
Decide = Callable[[Frame, tf.Tensor, tf.Tensor], tf.Tensor]


class Carry(NamedTuple):
    """What passes from tick to tick, and so from one collection to the next."""

    env_state: EnvState
    memory: Any


class _SpareResets(NamedTuple):
    """A start for each row's next episode. A reset makes one for all rows, but few end at once."""

    env_state: EnvState
    is_used: tf.Tensor


class Trajectory(NamedTuple):
    """What a tick leaves behind. Stacked, each array is [ticks, rows, ...]."""

    actions: Any  # With the extras that the policy recorded.
    rewards: Any
    ends: Any
    infos: dict[str, Any]
    observations: TensorNest  # After the step, and before any reset.
    memories: Any  # The same.
    next_observations: TensorNest  # After the resets.


class CompiledLoop:
    """Plays a fixed number of ticks. It keeps no reference to `decide` once that is traced."""

    def __init__(
        self,
        env: TracedEnv,
        interface: Interface,
        policy_spec: PolicySpec,
        decide: Decide,
        noise_shape: tuple[int, ...],
    ) -> None:
        ticks = noise_shape[0]
        self._env = env  # Its variables must stay alive.
        self._carry_specs = Carry(env.specs, tf.TensorSpec([env.count, policy_spec.memory_size]))
        tick = _LoopBody(env, interface, policy_spec)
        pending = [decide]

        def play(
            noise: tf.Tensor, seeds: tf.Tensor, exploration: tf.Tensor, *flat: tf.Tensor
        ) -> Any:
            decide = pending.pop()
            specs = tf.nest.flatten(tick.trajectory_specs)

            def body(time: tf.Tensor, carry: Carry, spares: _SpareResets, arrays: list[Any]) -> Any:
                frames = _frames(interface, carry)
                decisions = decide(frames, tf.gather(noise, time), exploration)
                carry, spares, trajectory = tick(carry, spares, decisions, tf.gather(seeds, time))
                values = tf.nest.flatten(trajectory)
                return time + 1, carry, spares, [a.write(time, v) for a, v in zip(arrays, values)]

            arrays = [tf.TensorArray(s.dtype, ticks, element_shape=s.shape) for s in specs]
            carry = tf.nest.pack_sequence_as(self._carry_specs, flat)
            start = (0, carry, _SpareResets(carry.env_state, tf.ones(env.count, tf.bool)), arrays)
            _, carry, _, arrays = tf.while_loop(lambda time, *_: time < ticks, body, start)
            return [*tf.nest.flatten(carry), *(array.stack() for array in arrays)]

        self._result_specs = (self._carry_specs, tick.trajectory_specs)
        specs = [
            tf.TensorSpec(noise_shape),
            tf.TensorSpec([ticks, 2, 2], tf.int32),
            tf.TensorSpec([1]),
            *tf.nest.flatten(self._carry_specs),
        ]
        with unwatched():
            plain = tf.function(play, autograph=False).get_concrete_function(*specs)
            self._traced = [plain]  # A flat call alone would not keep its function alive.
            self._call = self._plain = flat_call(plain)
            if suits_xla(plain) and has_room_for_code():
                wrapped = tf.function(plain.__call__, jit_compile=True, autograph=False)
                self._traced.append(wrapped.get_concrete_function(*specs))
                self._call = flat_call(self._traced[-1])

    def __call__(
        self, carry: Carry, noise: np.ndarray, seeds: np.ndarray, exploration: float
    ) -> tuple[Carry, Trajectory]:
        """Takes and returns NumPy arrays. `seeds` has one for each tick's step and reset."""
        arrays = [noise, seeds, np.array([exploration], np.float32), *tf.nest.flatten(carry)]
        tensors = [tf.constant(array) for array in arrays]
        try:
            results = self._call(*tensors)
        except tf.errors.OpError as error:
            if self._call is self._plain:
                raise
            results = self._plain(*tensors)  # A fault that is not XLA's is raised again here.
            self._call = self._plain
            warn_of_leaving_xla("this environment or network", error)
        return tf.nest.pack_sequence_as(self._result_specs, [np.asarray(r) for r in results])


class _LoopBody:
    """Plays one decision in every row, and resets the rows that finish."""

    def __init__(self, env: TracedEnv, interface: Interface, policy_spec: PolicySpec) -> None:
        self._env = env
        self._action_size = interface.action.size
        self._recorded_size = interface.action.size + policy_spec.extras_size
        self._feeds_reward = policy_spec.feeds_reward
        rows = env.count
        self.trajectory_specs = Trajectory(
            actions=tf.TensorSpec([rows, self._recorded_size]),
            rewards=tf.TensorSpec([rows]),
            ends=tf.TensorSpec([rows], tf.int32),
            infos=dict.fromkeys(
                env.step.structured_outputs.infos, tf.TensorSpec([rows], tf.float64)
            ),
            observations=env.specs.observation,
            memories=tf.TensorSpec([rows, policy_spec.memory_size]),
            next_observations=env.specs.observation,
        )

    def __call__(
        self, carry: Carry, spares: _SpareResets, decisions: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[Carry, _SpareResets, Trajectory]:
        step_seed, reset_seed = tf.unstack(seeds)
        actions = decisions[:, : self._action_size]
        memory = decisions[:, self._recorded_size :]
        result = self._env.step(carry.env_state.state, actions, step_seed)
        if self._feeds_reward:
            memory = previous_step.with_reward(memory, result.reward)
        done = result.terminated | result.truncated

        def where_done(fresh: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(done, [-1] + [1] * (old.shape.rank - 1)), fresh, old)

        def reset_all() -> _SpareResets:
            return _SpareResets(self._env.reset(reset_seed), tf.zeros_like(done))

        ready = tf.cond(tf.reduce_any(done & spares.is_used), reset_all, lambda: spares)
        env_state = tf.nest.map_structure(where_done, ready.env_state, result.env_state)
        trajectory = Trajectory(
            actions=decisions[:, : self._recorded_size],
            rewards=result.reward,
            ends=tf.where(result.terminated, TERMINATED, tf.where(done, TRUNCATED, RUNNING)),
            infos=result.infos,
            observations=result.env_state.observation,
            memories=memory,
            next_observations=env_state.observation,
        )
        carry = Carry(env_state, where_done(tf.zeros_like(memory), memory))
        return carry, ready._replace(is_used=ready.is_used | done), trajectory


def _frames(interface: Interface, carry: Carry) -> Frame:
    """`Interface.frames` in TensorFlow. The values are checked afterwards, in NumPy."""
    layout = interface.observation
    observation = carry.env_state.observation
    columns = []
    for position, (leaf, column) in enumerate(zip(layout.leaves, layout.columns)):
        values = layout.pick(observation, position)
        if isinstance(leaf, DiscreteSpec):
            values = tf.cast(values, tf.int64) - leaf.start
        columns.append(tf.cast(values, column.dtype))
    mask = interface.masks.find(observation)
    illegal = _illegal_with_tables(interface.action, mask, carry.memory.shape[0])
    return Frame(columns, tf.cast(illegal, tf.uint8), carry.memory)


def _illegal_with_tables(layout: ActionLayout, mask: TensorNest, rows: int) -> tf.Tensor:
    tables = []
    if dependencies := layout.dependencies:
        for leaf in dependencies.tables:
            shape, entry = dependencies.table_shape(leaf), entry_at(mask, layout.paths[leaf])
            if tf.is_tensor(entry) and entry.shape[1:] == shape:
                tables.append(tf.reshape(tf.cast(entry, tf.float32), [rows, -1]) == 0)
                mask = replace_at(mask, layout.paths[leaf], None)
            else:
                tables.append(tf.zeros([rows, math.prod(shape)], tf.bool))
    illegal = _illegal(layout.spec, mask, rows, ())
    return tf.concat([illegal, *tables], axis=1) if tables else illegal


def _illegal(spec: Any, mask: TensorNest, rows: int, path: Path) -> tf.Tensor:
    choices = count_options(spec)
    if mask is None or isinstance(spec, BoxSpec) or not choices:
        return tf.zeros([rows, choices], tf.bool)
    if isinstance(spec, dict) and isinstance(mask, Mapping):
        parts = [_illegal(spec[key], mask.get(key), rows, (*path, key)) for key in sorted(spec)]
        return tf.concat(parts, axis=1)
    if isinstance(spec, tuple) and isinstance(mask, tuple) and len(mask) == len(spec):
        parts = [_illegal(slot, mask[i], rows, (*path, i)) for i, slot in enumerate(spec)]
        return tf.concat(parts, axis=1)
    parts = [tf.reshape(tf.cast(part, tf.float32), [rows, -1]) for part in tf.nest.flatten(mask)]
    values = tf.concat(parts, axis=1)
    if isinstance(spec, DiscreteSpec) and spec.binary and 2 * values.shape[1] == choices:
        return tf.reshape(tf.stack([values == 1, values == 0], axis=-1), [rows, -1])
    if values.shape[1] != choices:
        raise UserError(
            f"The mask for {label('action', path)} needs {choices} entries in each row, but has "
            f"{values.shape[1]}."
        )
    return values == 0

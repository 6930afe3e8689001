"""Recurrent cores. A state is one flat vector, whatever nest the cell uses."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.inputs import SequenceInfo
from tfagents_lite.networks.ops import flatten, join, reshape_rows
from tfagents_lite.networks.tracking import Part
from tfagents_lite.networks.user_modules import Factory, Mode, UserModule
from tfagents_lite.runtime.seeding import SeedStream


class Core(Part):
    """Any Keras RNN cell. Every episode starts from a state of zeros."""

    def __init__(self, cell: UserModule) -> None:
        if not hasattr(cell.model, "state_size"):
            raise UserError(
                f"The cell factory returned {type(cell.model).__name__}, which has no state_size. "
                "Return an RNN cell, such as LSTMCell, not a layer such as LSTM."
            )
        self.user = cell
        sizes = cell.model.state_size
        self._structure = sizes if tf.nest.is_nested(sizes) else [sizes]
        self._shapes = [tf.TensorShape(size) for size in tf.nest.flatten(self._structure)]
        self.size = sum(shape.num_elements() for shape in self._shapes)

    def unpack(self, state: tf.Tensor) -> Any:
        """Returns the nest that the cell takes, in the precision in which it computes."""
        dtype = getattr(self.user.model, "compute_dtype", None) or tf.float32
        parts = tf.split(tf.cast(state, dtype), [s.num_elements() for s in self._shapes], axis=1)
        parts = [reshape_rows(part, 1, shape.as_list()) for part, shape in zip(parts, self._shapes)]
        return tf.nest.pack_sequence_as(self._structure, parts)

    def pack(self, nest: Any) -> tf.Tensor:
        state = join([flatten(tf.cast(part, tf.float32)) for part in tf.nest.flatten(nest)])
        if state.shape[1] != self.size:
            raise UserError(
                f"The {self.user.name} returned a state of {state.shape[1]} entries, but its "
                f"state_size says {self.size}."
            )
        return state

    def step(self, inputs: Any, state: tf.Tensor, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [B, F] and [B, size] to the output and the next state."""
        output, nest = self.user((inputs, self.unpack(state)), mode._replace(training=False))
        return flatten(tf.cast(output, tf.float32)), self.pack(nest)

    def unroll(
        self, inputs: Any, stored: tf.Tensor, sequences: SequenceInfo, state: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs over [T, B, F] from `state`, taking `stored` wherever a sequence restarts.

        Returns the outputs and the last state.
        """

        restart = sequences.restart

        def advance(carry: _Carry, given: Any) -> _Carry:
            features, stored_state, restarts, seed = given
            before = tf.where(restarts[:, None], stored_state, carry.state)
            output, after = self.step(features, before, mode._replace(seeds=SeedStream(seed)))
            penalty = self.user.penalty()
            return _Carry(output, after, tf.constant(0.0) if penalty is None else penalty)

        first = tf.nest.map_structure(lambda values: values[0], inputs)
        start = _Carry(tf.zeros(self.step(first, state, mode)[0].shape), state, tf.constant(0.0))
        seeds = mode.seeds.next() + tf.range(restart.shape[0])[:, None] * [0, 1_000_003]
        results = tf.scan(advance, (inputs, stored, restart, seeds), start)
        if self.user.last_penalty is not None:
            self.user.last_penalty = tf.reduce_mean(results.penalty)
        return results.output, results.state[-1]


class _Carry(NamedTuple):
    output: tf.Tensor
    state: tf.Tensor
    penalty: tf.Tensor


class SequenceCore(Core):
    """A network that reads whole sequences at once, as a transformer does.

    It is called with features [T, B, F], the state before them, and a mask [T, B] of the real
    steps, which come before the padding. It returns outputs [T, B, ...] and the state after the
    last real step. Acting calls it with T = 1.
    """

    def step(self, inputs: Any, state: tf.Tensor, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        real = tf.ones_like(inputs[None, :, 0], tf.bool)
        outputs, state = self._call(inputs[None], state, real, mode)
        return outputs[0], state

    def unroll(
        self, inputs: Any, stored: tf.Tensor, sequences: SequenceInfo, state: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each column holds one sequence, from its last restart. A burn-in has padding first."""
        length = inputs.shape[0]
        times = tf.range(length)[:, None]
        restarts = sequences.restart & sequences.real
        first = tf.reduce_max(tf.where(restarts, times, 0), axis=0)
        restarted = tf.reduce_any(restarts, axis=0)[:, None]
        state = tf.where(restarted, _at_times(stored, first[None])[0], state)
        count = tf.reduce_sum(tf.cast(sequences.real, tf.int32), axis=0) - first
        real = times < tf.maximum(count, 1)  # A softmax over no real step could give NaN.
        outputs, state = self._call(_at_times(inputs, (times + first) % length), state, real, mode)
        return _at_times(outputs, (times - first) % length), state

    def _call(
        self, inputs: tf.Tensor, state: tf.Tensor, real: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        nest = self.unpack(state)
        if not tf.nest.is_nested(self.user.model.state_size):
            (nest,) = nest
        result = self.user((inputs, nest, real), mode._replace(training=False))
        is_pair = isinstance(result, tuple | list) and len(result) == 2 and tf.is_tensor(result[0])
        if not is_pair or not result[0].shape[:2].is_compatible_with(inputs.shape[:2]):
            found = tf.nest.map_structure(lambda leaf: str(getattr(leaf, "shape", leaf)), result)
            raise UserError(
                "A cell with takes_sequences must return (outputs, state), with outputs of "
                f"[time, batch, ...]. For features of shape {inputs.shape} it returned {found}."
            )
        return flatten(tf.cast(result[0], tf.float32), axes=2), self.pack(result[1])


def _at_times(values: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
    """Takes from each column of [T, B, F] the steps that the same column of `times` names."""
    columns = tf.broadcast_to(tf.range(times.shape[1]), times.shape)
    return tf.gather_nd(values, tf.stack([times, columns], axis=2))


def custom_core(factory: Factory) -> Core:
    cell = UserModule(factory, "cell")
    return SequenceCore(cell) if getattr(cell.model, "takes_sequences", False) else Core(cell)


def built_in_cell(cell: type, size: int) -> UserModule:
    return UserModule(lambda: cell(size, dtype="float32"), "memory")

"""What networks are called on: a batch of frames, or of sequences of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT, InputKind, Preprocessor
from tfagents_lite.runtime.graphs import current_graph
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame

Rows = Callable[[tf.Tensor], tf.Tensor]  # Takes some rows of a tensor.


class Selection(NamedTuple):
    """Some rows of other inputs. A memory is unrolled over all of those first."""

    source: "Inputs"
    rows: Rows


class SequenceInfo(NamedTuple):
    """How frames in time-major order form sequences. Both masks are boolean, [time, batch]."""

    restart: tf.Tensor  # The memory starts again from the stored state.
    real: tf.Tensor  # False on padding after a sequence.


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """A batch of N observations, with their action masks and recurrent states.

    Networks are called on it. An algorithm seldom needs to look inside.
    """

    frames: Frame
    preprocessor: Preprocessor
    seeds: SeedStream
    training: bool = False
    restart: tf.Tensor | None = None  # [T, B], if the frames are sequences in time-major order.
    real: tf.Tensor | None = None  # [T, B]: 0 for padding after a sequence, if there is any.
    burn_in: "Inputs | None" = None  # The frames before those sequences.
    selection: Selection | None = None
    batch_norm_mask: tf.Tensor | None = None  # [N]: 1 for the rows that give batch statistics.
    _cache: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def observation(self) -> Any:
        """The observation's nest of [N, ...], encoded as the default networks read it."""
        return self.read(DEFAULT_INPUT)[0]

    @property
    def illegal(self) -> tf.Tensor | None:
        """[N, options]: 1 for each option that an action mask rules out. None without masks.

        Under `depends_on`, it leaves out what is illegal only after some earlier leaves.
        """
        mask = self.mask
        return None if mask is None else mask[:, : self.preprocessor.interface.action.num_options]

    @property
    def mask(self) -> tf.Tensor | None:
        illegal = self.frames.illegal
        return tf.cast(illegal, tf.float32) if illegal.shape[-1] else None

    @property
    def sequences(self) -> SequenceInfo | None:
        if self.restart is None:
            return None
        real = tf.ones_like(self.restart) if self.real is None else self.real
        return SequenceInfo(self.restart > 0, real > 0)

    def for_inference(self) -> "Inputs":
        """Returns the same batch, on which BatchNorm and Dropout run as they do in acting.

        Use it where an actor maximizes a critic: in training mode, the batch's mean would cancel
        any change that all actions share.
        """
        return dataclasses.replace(self, training=False) if self.training else self

    def with_batch_statistics(self, real: tf.Tensor) -> "Inputs":
        """Returns the same batch, from which a critic with `batch_norm` takes its statistics.

        That also moves the critic's running statistics, which it uses on all other inputs.

        Args:
            real: [N], 1 for the rows that count and 0 for padding, such as `steps.real`.
        """
        return dataclasses.replace(self, batch_norm_mask=real)

    @staticmethod
    def concatenate(parts: Sequence["Inputs"]) -> "Inputs":
        """Returns several inputs as one batch, which a network reads in one pass.

        Args:
            parts: Inputs of one minibatch, such as `steps.inputs` and `steps.next_inputs`.
        """
        first = parts[0]
        selections = [part.selection for part in parts if part.selection]
        if first.restart is not None or len(selections) not in (0, len(parts)):
            raise UserError("With a memory, only inputs of one replayed minibatch can be joined.")
        if selections:
            return selections[0].source.select(
                lambda values: tf.concat([selection.rows(values) for selection in selections], 0)
            )
        frames = [part.frames for part in parts]
        joined = tf.nest.map_structure(lambda *columns: tf.concat(columns, 0), *frames)
        return dataclasses.replace(first, frames=joined)

    def select(self, rows: Rows) -> "Inputs":
        frames = self.frames.map(rows)
        return Inputs(frames, self.preprocessor, self.seeds, selection=Selection(self, rows))

    def read(self, kind: InputKind) -> tuple[Any, Any]:
        return self.cached(kind, lambda: self.preprocessor.read(self.frames, kind))

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Computes a thing once for this batch, and once more inside each loop or branch."""
        key = (key, current_graph())
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

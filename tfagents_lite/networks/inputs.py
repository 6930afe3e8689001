"""What networks are called on: a batch of frames, read in the way that each network asks for."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.encoders.leaf_groups import LeafGroups
from tfagents_lite.networks.encoders.leaves import BoxHook, boxes_within, height_axis, spans_bytes
from tfagents_lite.networks.normalizer import ByteRanges, Normalizer
from tfagents_lite.runtime.graphs import current_graph
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.structured import Presence


class InputKind(NamedTuple):
    """What kind of network reads an observation."""

    is_custom: bool = False
    is_whole: bool = False
    takes_ids: bool = False  # It holds an Embedding or a lookup.


class PreprocessingOptions(NamedTuple):
    """How an agent's networks read. They are stored, so that weights keep their meaning."""

    normalize_on_request: bool  # The user asked, which counts for whole and raw networks too.
    keep_ids: bool
    unit_free: bool = False  # The normaliser has no epsilon, and is fitted before the first update.


DEFAULT_INPUT = InputKind()


class Preprocessor:
    """Encodes frames, and standardises their Box leaves by running moments if asked to."""

    def __init__(
        self,
        interface: Interface,
        rules: PreprocessingOptions,
        normalize: bool,
        encodes: bool,
        scale_bytes: bool,
        normalize_bytes: bool = False,
    ) -> None:
        self.interface = interface
        self.options = rules
        self._encodes = encodes
        self._scale_bytes = scale_bytes
        self._normalize_bytes = normalize and normalize_bytes
        self._observation = LeafGroups(interface.observation)
        self._central = LeafGroups(interface.central) if interface.central else None
        places = self._places() if normalize else []
        self._normalizer = Normalizer(places) if places else None
        layouts = filter(None, (interface.observation, interface.central))
        boxes = [box for layout in layouts for leaf in layout.leaves for box in boxes_within(leaf)]
        pictures = sum(map(self._has_range, boxes))
        self._ranges = ByteRanges(pictures) if pictures else None
        self.variables = list(self._normalizer.variables if self._normalizer else ())
        self.acting_variables = list(self._normalizer.acting_variables if self._normalizer else ())
        if self._ranges:
            self.variables += self._ranges.variables
            self.acting_variables += self._ranges.variables

    @property
    def needs_first_fit(self) -> bool:
        """Whether networks would still read observations in the environment's own units."""
        is_fitted = self._normalizer.is_fitted if self._normalizer else not self._ranges
        return self.options.unit_free and not is_fitted

    def reset_statistics(self) -> None:
        if self._normalizer:
            self._normalizer.forget()

    def _places(self) -> list[np.ndarray]:
        """Where the moments of each Box lie, in the order in which `_visit` comes to them."""
        places: list[np.ndarray] = []
        end = 0
        for bundles in filter(None, (self._observation, self._central)):
            by_leaf: list[list[np.ndarray]] = []
            for leaf in bundles.layout.leaves:
                by_leaf.append([])
                for box in filter(self._has_moments, boxes_within(leaf)):
                    by_leaf[-1].append(np.arange(end, end + box.width))
                    end += box.width
            for group in bundles.groups:
                places += map(np.concatenate, zip(*(by_leaf[position] for position in group)))
        return places

    def group_leaves(self, frames: Frame) -> Frame:
        """Joins the arrays of many small leaves. `read` and `update` take either form."""
        if self._observation.joins:
            frames = frames._replace(observation=self._observation.join(frames.observation))
        if self._central and self._central.joins and frames.central:
            frames = frames._replace(central=self._central.join(frames.central))
        return frames

    def divides(self, spec: specs.BoxSpec) -> bool:
        """Whether a leaf holds bytes that are divided by 255."""
        return self._scale_bytes and spans_bytes(spec)

    def _has_moments(self, spec: specs.BoxSpec) -> bool:
        return not self.divides(spec) or (self._normalize_bytes and not _is_picture(spec))

    def _has_range(self, spec: specs.BoxSpec) -> bool:
        return self._normalize_bytes and not self._has_moments(spec)

    def _normalizes_for(self, reading: InputKind) -> bool:
        return self.options.normalize_on_request or not (self.is_raw(reading) or reading.is_whole)

    def always_divides(self, spec: specs.BoxSpec, reading: InputKind) -> bool:
        """Whether a network gets a leaf divided by 255, however small its bytes are."""
        adapts = self._normalize_bytes and self._normalizes_for(reading)
        return self.divides(spec) and not adapts and not self.keeps(spec, reading)

    def example(self) -> Frame:
        """Two frames of zeros. Each set has its own size, to tell which one a network scores."""
        sizes = (n for n in itertools.count(3) if n not in self.interface.action.sizes)
        arrays = []
        size = next(sizes)
        for column in self.interface.columns().columns():
            arrays.append(tf.constant(np.stack([column.zeros(size)] * 2)))
            if isinstance(column, Presence):
                size = next(sizes)
        return self.interface.name_columns(arrays)

    def is_raw(self, reading: InputKind) -> bool:
        return reading.is_custom and not self._encodes

    def keeps(self, spec: specs.BoxSpec, reading: InputKind) -> bool:
        """Whether a leaf of whole numbers reaches a network unchanged. A picture holds no ids."""
        holds_ids = reading.takes_ids and self.options.keep_ids and not _is_picture(spec)
        return spec.dtype.kind != "f" and (self.is_raw(reading) or holds_ids)

    def read(self, frames: Frame, reading: InputKind) -> tuple[Any, Any]:
        """Returns the observation's nest, and that of `state()` if the frames hold it."""
        is_raw = self.is_raw(reading)
        normalizes = self._normalizes_for(reading)
        positions, pictures = itertools.count(), itertools.count()

        def read_box(stored: tf.Tensor, spec: specs.BoxSpec, _: Any) -> tf.Tensor:
            position = next(positions) if self._has_moments(spec) else None
            picture = next(pictures) if self._has_range(spec) else None
            values = tf.cast(stored, tf.float32)
            if self.keeps(spec, reading):
                return tf.cast(stored, spec.dtype) if is_raw else values
            if normalizes and self._normalizer and position is not None:
                return self._normalizer.standardize(values, position, spec.shape)
            if normalizes and self._ranges and picture is not None:
                return values / self._ranges.divisor(picture)
            return values / 255 if self.divides(spec) else values

        return self._visit(frames, read_box, one_hots=not is_raw)

    def _visit(self, frames: Frame, hook: BoxHook, one_hots: bool = True) -> tuple[Any, Any]:
        observation = self._observation.encode(frames.observation, hook, one_hots)
        if self._central is None or not frames.central:
            return observation, None
        return observation, self._central.encode(frames.central, hook, one_hots)

    def update(self, frames: Frame, real: tf.Tensor) -> None:
        """Merges the real frames into the normaliser's moments."""
        if not self.variables:
            return
        measured, pictures = [], []

        def measure(stored: tf.Tensor, spec: specs.BoxSpec, mask: Any) -> tf.Tensor:
            if self._has_range(spec):
                pictures.append(stored)
            elif self._normalizer and self._has_moments(spec):
                masks = [real] if mask is None else [real, mask]
                measured.append(Normalizer.measure(stored, spec, masks))
            return stored

        self._visit(frames, measure)
        if self._normalizer:
            self._normalizer.merge(measured, self.options.unit_free)
        if self._ranges:
            self._ranges.merge(pictures)


def _is_picture(spec: specs.BoxSpec) -> bool:
    return spans_bytes(spec) and height_axis(spec) is not None


class Excerpt(NamedTuple):
    """Some frames of longer sequences, over which a memory has to be unrolled."""

    whole: "Inputs"
    pick: Callable[[tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """N frames, for a network to be called on. An algorithm seldom needs to look inside."""

    frames: Frame
    preprocessor: Preprocessor
    seeds: SeedStream
    training: bool = False
    restart: tf.Tensor | None = None  # [T, B], if the frames are sequences in time-major order.
    burn_in: "Inputs | None" = None  # The frames before those sequences.
    excerpt: Excerpt | None = None
    measured: tf.Tensor | None = None  # [N]: 1 for the frames whose moments `BatchNorm` takes.
    results: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def observation(self) -> Any:
        """The observation's nest of [N, ...], encoded as the default networks read it."""
        return self.read(DEFAULT_INPUT)[0]

    @property
    def illegal(self) -> tf.Tensor | None:
        """[N, choices]: 1 for each choice that a mask rules out. None if there are no masks."""
        illegal = self.frames.illegal
        return tf.cast(illegal, tf.float32) if illegal.shape[-1] else None

    def read(self, reading: InputKind) -> tuple[Any, Any]:
        return self.remember(reading, lambda: self.preprocessor.read(self.frames, reading))

    def remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Computes a thing once for these frames, and once more inside each loop or branch."""
        key = (key, current_graph())
        if key not in self.results:
            self.results[key] = compute()
        return self.results[key]

    def with_batch_statistics(self, real: tf.Tensor) -> "Inputs":
        return dataclasses.replace(self, measured=real)

    @staticmethod
    def concatenate(parts: "list[Inputs]") -> "Inputs":
        self, other = parts
        """These frames, and then others of the same minibatch."""
        if self.excerpt and other.excerpt:
            picks = (self.excerpt.pick, other.excerpt.pick)
            both = self.excerpt.whole.select(
                lambda rows: tf.concat([own(rows) for own in picks], 0)
            )
        else:
            frames = tf.nest.map_structure(
                lambda *own: tf.concat(own, 0), self.frames, other.frames
            )
            both = dataclasses.replace(self, frames=frames)
        return both

    def for_inference(self) -> "Inputs":
        """Returns the same frames, on which BatchNorm and Dropout run as they do in acting.

        An actor must climb its critic on these: a batch's own mean would cancel any common move.
        """
        return dataclasses.replace(self, training=False) if self.training else self

    def select(self, rows: Callable[[tf.Tensor], tf.Tensor]) -> "Inputs":
        return Inputs(
            self.frames.map(rows), self.preprocessor, self.seeds, excerpt=Excerpt(self, rows)
        )

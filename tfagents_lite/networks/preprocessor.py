"""Turns stored frames into what networks read: floats, one-hot vectors, normalized values."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.encoders.leaf_groups import LeafGroups
from tfagents_lite.networks.encoders.leaves import BoxHook, boxes_within, height_axis, spans_bytes
from tfagents_lite.networks.normalizer import ByteRanges, Normalizer
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.structured import Presence


class InputKind(NamedTuple):
    """What kind of network reads an observation."""

    is_custom: bool = False
    is_complete: bool = False  # A custom Q-network, actor or critic, and not just an encoder.
    takes_ids: bool = False  # It holds an Embedding or a lookup.


class PreprocessingOptions(NamedTuple):
    """Stored with the weights, since those are only valid for inputs that are prepared alike."""

    normalize_on_request: bool  # The user asked, which counts for every kind of network.
    keep_ids: bool  # Integers reach a network with an Embedding unchanged.
    unit_free: bool = False  # The normalizer has no epsilon, and is fitted before the first update.


DEFAULT_INPUT = InputKind()


class Preprocessor:
    """Encodes frames, and normalizes Box leaves by a running mean and variance if asked to."""

    def __init__(
        self,
        interface: Interface,
        options: PreprocessingOptions,
        normalize: bool,
        encodes: bool,
        scale_bytes: bool,
        normalize_bytes: bool = False,
    ) -> None:
        self.interface = interface
        self.options = options
        self._encodes = encodes
        self._scale_bytes = scale_bytes
        self._normalize_bytes = normalize and normalize_bytes
        self._observation = LeafGroups(interface.observation)
        self._central = LeafGroups(interface.central) if interface.central else None
        indices = self._indices() if normalize else []
        self._normalizer = Normalizer(indices) if indices else None
        layouts = filter(None, (interface.observation, interface.central))
        boxes = [box for layout in layouts for leaf in layout.leaves for box in boxes_within(leaf)]
        images = sum(map(self._has_range, boxes))
        self._ranges = ByteRanges(images) if images else None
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
            self._normalizer.reset()

    def _indices(self) -> list[np.ndarray]:
        """Where the statistics of each Box lie, in the order in which `_visit` comes to them."""
        indices: list[np.ndarray] = []
        end = 0
        for groups in filter(None, (self._observation, self._central)):
            by_leaf: list[list[np.ndarray]] = []
            for leaf in groups.layout.leaves:
                by_leaf.append([])
                for box in filter(self._has_statistics, boxes_within(leaf)):
                    by_leaf[-1].append(np.arange(end, end + box.width))
                    end += box.width
            for group in groups.groups:
                indices += map(np.concatenate, zip(*(by_leaf[position] for position in group)))
        return indices

    def variable_inputs(self) -> list[tuple[tf.Variable, list[tuple[str, str, int]]]]:
        """Pairs each variable with the input of each entry: its root, leaf, and number in that."""
        entries, images = [], []
        layouts = {"observation": self.interface.observation, "state": self.interface.central}
        for root, layout in layouts.items():
            for name, leaf in zip(layout.names, layout.leaves) if layout else ():
                boxes = boxes_within(leaf)
                width = sum(box.width for box in boxes if self._has_statistics(box))
                entries += [(root, name, i) for i in range(width)]
                images += [(root, name, i) for i in range(sum(map(self._has_range, boxes)))]
        parts = ((self._normalizer, entries), (self._ranges, images))
        return [(v, inputs) for part, inputs in parts if part for v in part.variables]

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

    def _has_statistics(self, spec: specs.BoxSpec) -> bool:
        return not self.divides(spec) or (self._normalize_bytes and not _is_image(spec))

    def _has_range(self, spec: specs.BoxSpec) -> bool:
        return self._normalize_bytes and not self._has_statistics(spec)

    def _normalizes_for(self, kind: InputKind) -> bool:
        return self.options.normalize_on_request or not (self.is_raw(kind) or kind.is_complete)

    def always_divides(self, spec: specs.BoxSpec, kind: InputKind) -> bool:
        """Whether a network gets a leaf divided by 255, however small its bytes are."""
        adapts = self._normalize_bytes and self._normalizes_for(kind)
        return self.divides(spec) and not adapts and not self.keeps(spec, kind)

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

    def is_raw(self, kind: InputKind) -> bool:
        return kind.is_custom and not self._encodes

    def keeps(self, spec: specs.BoxSpec, kind: InputKind) -> bool:
        """Whether a leaf of integers reaches a network unchanged. An image holds no ids."""
        holds_ids = kind.takes_ids and self.options.keep_ids and not _is_image(spec)
        return spec.dtype.kind != "f" and (self.is_raw(kind) or holds_ids)

    def read(self, frames: Frame, kind: InputKind) -> tuple[Any, Any]:
        """Returns the observation's nest, and that of `state()` if the frames hold it."""
        is_raw = self.is_raw(kind)
        normalizes = self._normalizes_for(kind)
        positions, images = itertools.count(), itertools.count()

        def read_box(stored: tf.Tensor, spec: specs.BoxSpec, _: Any) -> tf.Tensor:
            position = next(positions) if self._has_statistics(spec) else None
            image = next(images) if self._has_range(spec) else None
            values = tf.cast(stored, tf.float32)
            if self.keeps(spec, kind):
                return tf.cast(stored, spec.dtype) if is_raw else values
            if normalizes and self._normalizer and position is not None:
                return self._normalizer.standardize(values, position, spec.shape)
            if normalizes and self._ranges and image is not None:
                return values / self._ranges.divisor(image)
            return values / 255 if self.divides(spec) else values

        return self._visit(frames, read_box, one_hots=not is_raw)

    def _visit(self, frames: Frame, hook: BoxHook, one_hots: bool = True) -> tuple[Any, Any]:
        observation = self._observation.encode(frames.observation, hook, one_hots)
        if self._central is None or not frames.central:
            return observation, None
        return observation, self._central.encode(frames.central, hook, one_hots)

    def update(self, frames: Frame, real: tf.Tensor) -> None:
        """Merges the real frames into the normalizer's statistics."""
        if not self.variables:
            return
        measured, images = [], []

        def measure(stored: tf.Tensor, spec: specs.BoxSpec, mask: Any) -> tf.Tensor:
            if self._has_range(spec):
                images.append(stored)
            elif self._normalizer and self._has_statistics(spec):
                masks = [real] if mask is None else [real, mask]
                measured.append(Normalizer.measure(stored, spec, masks))
            return stored

        self._visit(frames, measure)
        if self._normalizer:
            self._normalizer.merge(measured, self.options.unit_free)
        if self._ranges:
            self._ranges.merge(images)


def _is_image(spec: specs.BoxSpec) -> bool:
    return spans_bytes(spec) and height_axis(spec) is not None

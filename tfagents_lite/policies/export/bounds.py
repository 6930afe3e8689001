"""The range of values in each of an export's observations and actions."""

from typing import Any, NamedTuple

import numpy as np

from tfagents_lite import specs
from tfagents_lite.specs.layout import Layout


class Bounds(NamedTuple):
    """Inclusive limits: one number each, or arrays that broadcast to the values."""

    low: Any
    high: Any
    is_integer: bool = True


def column_bounds(layout: Layout) -> list[Bounds]:
    """Returns the bounds of each of a layout's columns, as the environment gives the values."""
    return [bounds for leaf in layout.leaves for bounds in _leaf_bounds(leaf)]


def _leaf_bounds(spec: Any) -> list[Bounds]:
    presence = Bounds(0, 1)
    match spec:
        case specs.BoxSpec():
            return [Bounds(spec.low, spec.high, spec.dtype.kind != "f")]
        case specs.DiscreteSpec():
            return [Bounds(spec.start, spec.start + spec.n - 1)]
        case specs.TextSpec():
            return [Bounds(0, len(spec.characters))]
        case specs.SequenceSpec():
            return [*column_bounds(spec.element), presence]
        case specs.GraphSpec():
            edges = column_bounds(spec.edges.element) if spec.edges else []
            return [*_leaf_bounds(spec.nodes), *edges, Bounds(0, np.inf), presence]
    options = [bounds for option in spec.options for bounds in column_bounds(option)]
    return [Bounds(0, len(spec.options) - 1), *options]

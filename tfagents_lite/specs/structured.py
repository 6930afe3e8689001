"""Specs that hold other specs: sets, graphs and alternatives. They serve as observations only."""

from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.layout import Layout, describe
from tfagents_lite.specs.leaves import BoxSpec, Column, Spec

MAX_ELEMENTS = 65_536


class Presence(Column):
    """The last column of a set, of a graph's nodes or of its edges: 1 for each real element."""


def _prefixed(prefix: str, columns: list[Column]) -> list[Column]:
    return [column._replace(name=f"{prefix}/{column.name}") for column in columns]


class SequenceSpec(Spec):
    """Any number of elements.

    The last column marks the real elements, so padding with zeros masks itself.

    Args:
        element: The nest of specs of one element.
        stack: Whether a value is one nest of stacked arrays, and not a tuple of elements.
    """

    def __init__(self, element: Any, stack: bool = False) -> None:
        self.element = Layout(element, "element")
        self.stack = stack
        if any(column.variable for column in self.element.columns):
            raise UserError("holds elements that vary in size themselves. Give those a fixed size")

    def columns(self) -> list[Column]:
        values = [c._replace(shape=(None, *c.shape)) for c in self.element.columns]
        return [*values, Presence("mask", (None,), np.uint8)]

    def store(self, value: Any) -> list[np.ndarray]:
        spec = self.element.spec
        plain = isinstance(spec, BoxSpec)
        elements = self.element.unstack(value) if self.stack and not plain else value
        count = len(elements)
        if count > MAX_ELEMENTS:
            raise ValueError(f"has {count:,} elements; the limit is {MAX_ELEMENTS:,}")
        if not count:
            return [column.zeros() for column in self.columns()]
        if plain:
            arrays = spec.store(elements, (count,))
        else:
            arrays = [np.array(rows) for rows in zip(*map(self.element.store, elements))]
        return [*arrays, np.ones(count, np.uint8)]

    def describe(self) -> dict[str, Any]:
        return {"kind": "sequence", "element": describe(self.element.spec), "stack": self.stack}

    @property
    def width(self) -> int:
        return self.element.width

    def __repr__(self) -> str:
        return f"Sequence({self.element.spec})"


class GraphSpec(Spec):
    """Nodes, directed links between them, and any features on the links.

    Args:
        node: The spec of one node.
        edge: The spec of one link's features, if links have any.
    """

    def __init__(self, node: Any, edge: Any = None) -> None:
        self.nodes = SequenceSpec(node, stack=True)
        self.edges = None if edge is None else SequenceSpec(edge, stack=True)
        self._edge_columns = self.edges.columns()[:-1] if self.edges else []

    def columns(self) -> list[Column]:
        return [
            *_prefixed("nodes", self.nodes.columns()),
            *_prefixed("edges", self._edge_columns),
            Column("edges/links", (None, 2), np.int32),
            Presence("edges/mask", (None,), np.uint8),
        ]

    def store(self, value: Any) -> list[np.ndarray]:
        if not isinstance(value, tuple) or len(value) != 3:
            raise ValueError(f"is {value!r:.60}, not a GraphInstance")
        given_nodes, given_edges, given_links = value
        nodes = self.nodes.store(given_nodes)
        links = np.array([] if given_links is None else given_links, np.int32, order="C")
        links = links.reshape(-1, 2)
        if len(links) > MAX_ELEMENTS:
            raise ValueError(f"has {len(links):,} edges; the limit is {MAX_ELEMENTS:,}")
        if len(links) and not 0 <= links.min() <= links.max() < len(nodes[-1]):
            raise ValueError(f"has an edge that leaves its {len(nodes[-1])} nodes")
        edges = [column.zeros() for column in self._edge_columns]
        if self.edges and len(links):
            *edges, present = self.edges.store(given_edges)
            if len(present) != len(links):
                raise ValueError(f"has {len(present)} edges but {len(links)} edge_links")
        return [*nodes, *edges, links, np.ones(len(links), np.uint8)]

    def describe(self) -> dict[str, Any]:
        edge = describe(self.edges.element.spec) if self.edges else None
        return {"kind": "graph", "node": describe(self.nodes.element.spec), "edge": edge}

    @property
    def width(self) -> int:
        return self.nodes.width + (self.edges.width if self.edges else 0)

    def __repr__(self) -> str:
        return f"Graph({self.nodes.element.spec}, {self.edges and self.edges.element.spec})"


class OneOfSpec(Spec):
    """A pair of an index and a value of that option. The other options are stored as zeros.

    Args:
        options: A nest of specs for each option.
    """

    def __init__(self, options: tuple[Any, ...]) -> None:
        self.options = [Layout(option, "value") for option in options]

    def columns(self) -> list[Column]:
        options = [_prefixed(str(i), option.columns) for i, option in enumerate(self.options)]
        return [Column("index", (), np.int32), *(c for columns in options for c in columns)]

    def store(self, value: Any) -> list[np.ndarray]:
        index, chosen = value
        if index not in range(len(self.options)):
            raise ValueError(f"has index {index}, but {len(self.options)} options")
        arrays = [np.array(index, np.int32)]
        for i, option in enumerate(self.options):
            arrays += option.store(chosen) if i == index else [c.zeros() for c in option.columns]
        return arrays

    def describe(self) -> dict[str, Any]:
        return {"kind": "one_of", "options": [describe(option.spec) for option in self.options]}

    @property
    def width(self) -> int:
        return len(self.options) + sum(option.width for option in self.options)

    def __repr__(self) -> str:
        return f"OneOf({', '.join(str(option.spec) for option in self.options)})"

"""Gymnasium spaces and stored descriptions become nests of specs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import UserError
from tfagents_lite.specs.array_specs import as_space, is_array_spec
from tfagents_lite.specs.layout import Path, label
from tfagents_lite.specs.leaves import (
    LARGEST_EXACT,
    BoxSpec,
    DiscreteSpec,
    Spec,
    SpecNest,
    TextSpec,
)
from tfagents_lite.specs.structured import GraphSpec, OneOfSpec, SequenceSpec

MAX_DEPTH = 32
MAX_LEAVES = 1_024
MAX_WIDTH = LARGEST_EXACT  # Discrete actions travel as float32.

_TIME_STEP_FIELDS = ("step_type", "reward", "discount", "observation")


def from_space(space: Any, root: str = "space") -> Any:
    """Returns the nest of specs for a space.

    Args:
        space: A Gymnasium space, a spec, a `tf.TensorSpec`, an array spec of
            `tfagents_lite.compat`, or dicts, tuples and lists of those.
        root: What errors call the whole. Under "action", a bounded integer array spec is a
            discrete action.
    """
    if getattr(space, "_fields", None) == _TIME_STEP_FIELDS:
        space = space.observation
    leaves: list[Spec] = []

    def convert(space: Any, path: Path) -> SpecNest:
        if len(path) > MAX_DEPTH:
            raise UserError(f"{root} is nested more than {MAX_DEPTH} deep, which is the limit.")
        if is_array_spec(space):
            space = as_space(space, root, path)
        if isinstance(space, Mapping):
            if not all(isinstance(key, str) for key in space) and not all(
                isinstance(key, int) for key in space
            ):
                raise UserError(f"The keys of {label(root, path)} must be all str or all int.")
            return {key: convert(child, (*path, key)) for key, child in space.items()}
        if isinstance(space, spaces.Tuple | tuple | list):
            return tuple(convert(child, (*path, i)) for i, child in enumerate(space))
        if isinstance(space, spaces.Sequence):
            inner = [convert(space.feature_space, (*path, 0))]
        elif isinstance(space, spaces.Graph):
            parts = {"nodes": space.node_space, "edges": space.edge_space}
            inner = [convert(part, (*path, k)) for k, part in parts.items() if part is not None]
        else:
            inner = [convert(space.spaces, path)] if isinstance(space, spaces.OneOf) else []
        try:
            leaf = _leaf(space, inner)
        except UserError as error:
            raise UserError(f"{label(root, path)} {error}.") from None
        leaves.append(leaf.labelled(label(root, path)) if isinstance(leaf, BoxSpec) else leaf)
        if len(leaves) > MAX_LEAVES:
            raise UserError(f"{root} has more than {MAX_LEAVES:,} leaves, which is the limit.")
        if leaves[-1].width > MAX_WIDTH:
            size = f"{leaves[-1].width:,} numbers or choices"
            raise UserError(f"{label(root, path)} has {size}; the limit is {MAX_WIDTH:,}.")
        return leaves[-1]

    return convert(space, ())


def _leaf(space: object, inner: list[Any]) -> Spec:
    match space:
        case Spec():
            return space
        case spaces.Box():
            return BoxSpec(space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return DiscreteSpec(space.n, space.start, space.dtype or np.int64)
        case spaces.MultiDiscrete():
            return DiscreteSpec(space.nvec, space.start, space.dtype or np.int64)
        case spaces.MultiBinary():
            return DiscreteSpec(np.full(space.shape, 2), 0, np.int8, binary=True)
        case spaces.Text():
            return TextSpec(space.max_length, space.characters)
        case spaces.Sequence():
            return SequenceSpec(inner[0], space.stack)
        case spaces.Graph():
            return GraphSpec(*inner)
        case spaces.OneOf():
            return OneOfSpec(inner[0])
    if type(space).__module__.startswith("gym."):
        raise UserError("comes from the old gym package. Use gymnasium.spaces")
    raise UserError(
        f"is {space!r:.60}, which is neither a standard Gymnasium space nor a spec. Convert it in "
        "a wrapper, or leave it out with FilterObservation"
    )


def from_description(description: Any) -> Any:
    """Undoes `layout.describe`."""
    if description is None:
        return None
    fields = {key: value for key, value in description.items() if key != "kind"}
    match description["kind"]:
        case "dict":
            return {key: from_description(child) for key, child in fields["items"]}
        case "tuple":
            return tuple(map(from_description, fields["items"]))
        case "sequence":
            return SequenceSpec(from_description(fields["element"]), fields["stack"])
        case "graph":
            return GraphSpec(from_description(fields["node"]), from_description(fields["edge"]))
        case "one_of":
            return OneOfSpec(tuple(map(from_description, fields["options"])))
        case kind:
            return {"box": BoxSpec, "discrete": DiscreteSpec, "text": TextSpec}[kind](**fields)

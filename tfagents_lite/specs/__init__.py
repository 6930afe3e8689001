"""Specs describe observations and actions. Dicts and tuples of specs are nests for `tf.nest`."""

from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, TextSpec
from tfagents_lite.specs.spaces import from_space
from tfagents_lite.specs.structured import GraphSpec, OneOfSpec, SequenceSpec

__all__ = [
    "BoxSpec",
    "DiscreteSpec",
    "GraphSpec",
    "OneOfSpec",
    "SequenceSpec",
    "TextSpec",
    "from_space",
]

"""Names for type annotations, as in `tf_agents.typing.types`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.environments.tf_agents import ArraySpec, PyEnvironment, TimeStep

__all__ = ["ArraySpec", "TimeStep"]

Array = np.ndarray | int | float | bool
PyEnv = PyEnvironment
Seed = int | Sequence[int]
ShapeSequence = Sequence[int | None]

FloatOrReturningFloat = Callable[[], Any] | float
GymEnvWrapper = LossFn = Observer = PyEnvWrapper = Splitter = Callable[..., Any]

# Environments use these too, so they cannot mention TensorFlow's classes.
Bool = Float = Int = Shape = Tensor = TensorOrArray = SpecTensorOrArray = Any
BoundedTensorSpec = Spec = TensorSpec = Any
Distribution = GymEnv = Network = Optimizer = PolicyStep = Trajectory = Any
NestedArray = NestedArraySpec = NestedBoundedTensorSpec = NestedDistribution = NestedLayer = Any
NestedNetwork = NestedSpec = NestedSpecTensorOrArray = NestedTensor = NestedTensorOrArray = Any
NestedTensorSpec = NestedVariable = Any


class Nested:
    """`Nested[leaf, nest]` is a leaf, or any nest of them."""

    def __class_getitem__(cls, _: Any) -> Any:
        return Any

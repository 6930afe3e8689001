"""Tells which of an OpenSpiel game's two tensors a policy reads. This does not import OpenSpiel.

In some games the information state and the observation tensor have one shape. So the first is
float32 and the second float64, and a policy's stored spaces say on which it was trained.
"""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfagents_lite.specs.leaves import BoxSpec, SpecNest


class InformationStateSpace(spaces.Box):
    """The information states of a game that has an observation tensor too."""

    def __init__(self, shape: Sequence[int], observation_shape: Sequence[int]) -> None:
        super().__init__(-np.inf, np.inf, shape, np.float32)
        self.observation_shape = tuple(observation_shape)


def needs_observation_tensor(spec: SpecNest, space: object) -> bool:
    """Whether a policy for `spec` reads the observation tensor of a game that gives `space`."""
    if not isinstance(space, InformationStateSpace) or not isinstance(spec, BoxSpec):
        return False
    return spec.dtype == np.float64 and spec.shape == space.observation_shape

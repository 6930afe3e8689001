"""Spaces and a comparison that the tests of offline datasets share."""

import numpy as np
from gymnasium import spaces

ODD_OBSERVATIONS = spaces.Dict(
    picture=spaces.Box(0, 255, (3, 3, 3), np.uint8),
    level=spaces.Discrete(3, start=-1),
    pair=spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])]),
    name=spaces.Text(4, charset="abc"),
    things=spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
)
ODD_ACTIONS = spaces.Dict(
    gear=spaces.Discrete(3, start=1), lights=spaces.MultiBinary(2), push=spaces.Box(-2, 2, (2,))
)


def assert_same(ours, theirs):
    """The same spaces and steps. Episodes' ids may differ."""
    assert ours.interface.observation_spec == theirs.interface.observation_spec
    assert ours.interface.action.spec == theirs.interface.action.spec
    np.testing.assert_equal(ours.state() | {"episodes": 0}, theirs.state() | {"episodes": 0})

"""The names of an export's inputs and outputs, which are the same in every format."""

import re

from tfagents_lite.specs.interface import Interface

MASK = "action_mask"
STATE = "state"
REWARD = "reward"
NEXT_STATE = "next_state"


def observation_names(interface: Interface) -> list[str]:
    """Returns the input's name for each column of the observation."""
    return _flat_names("observation", [column.name for column in interface.observation.columns])


def action_names(interface: Interface, root: str = "action") -> list[str]:
    """Returns the output's name for each leaf of the action, or of a nest like it under `root`."""
    names = _flat_names("action", interface.action.names)
    return [root + name.removeprefix("action") for name in names]


def _flat_names(root: str, paths: list[str]) -> list[str]:
    """Joins paths with underscores: observation["arm"][0] is observation_arm_0."""
    rooted = [path if path.split("/")[0] == root else f"{root}/{path}" for path in paths]
    names = [re.sub(r"[^A-Za-z0-9]", "_", path) for path in rooted]
    lowered = [name.lower() for name in names]
    return [n if lowered.count(n.lower()) == 1 else f"{n}_{i}" for i, n in enumerate(names)]

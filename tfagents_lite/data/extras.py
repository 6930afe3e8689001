"""Named values that travel with each step, and those that the toolkit itself knows.

A batch holds those only if some step has them, so they cost nothing where they are unused.
"""

from collections.abc import Iterable, Mapping

import numpy as np

ENV_DISCOUNT = "env_discount"  # It multiplies the agent's discount. The key in `info` is the same.
ENV_INFO = "env_info"  # A step's whole info as JSON, for hindsight. No update reads it.
PROPENSITY = "propensity"  # The probability with which each logged action was taken.
RANDOM_ACTION = "random_action"  # Beside a policy's extras: 1 where exploration chose for it.

EXTRA = "extra/"  # A prefix that keeps the names of extras apart from those of other arrays.

# What a step without them counts as. An empty text is an info that was not recorded.
DEFAULTS = {ENV_DISCOUNT: np.array(1, np.float32), ENV_INFO: np.array(b"")}

Extras = dict[str, np.ndarray]


def with_defaults(extras: Extras, names: Iterable[str], steps: int) -> Extras:
    """Adds those of `names` that are missing and have a default."""
    missing = (name for name in names if name in DEFAULTS and name not in extras)
    return extras | {name: np.full(steps, DEFAULTS[name]) for name in missing}


def numeric(extras: Mapping[str, np.ndarray]) -> Extras:
    """Those that a replay buffer stores and an update is given."""
    return {name: values for name, values in extras.items() if name != ENV_INFO}


def step_discounts(extras: Extras, discount: float, steps: int) -> np.ndarray:
    """The agent's discount times the environment's, [steps]."""
    if ENV_DISCOUNT in extras:
        return discount * extras[ENV_DISCOUNT].astype(np.float64)
    return np.full(steps, discount, np.float64)

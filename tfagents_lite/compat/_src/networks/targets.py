"""Target networks, for any subclass of `Network`."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src.networks.network import Network, check_network


def make_target(
    online: Network, given: Network | None, input_spec: Any, argument: str
) -> tuple[Network, parts.VariablePairs]:
    """Returns the `given` target, or else a copy of `online`, and the pairs of their variables.

    Args:
        argument: The name under which the agent takes a target, for messages.
    """
    outputs = online.example_output(input_spec)
    target = online.copy() if given is None else given
    check_network(argument, target)
    target.example_output(input_spec)
    advice = f"Create every layer in the network's constructor, or pass another {argument}."
    trainable = set(map(id, online.trainable_variables))
    if shared := [variable.name for variable in target.variables if id(variable) in trainable]:
        raise UserError(f"{online.name} shares {shared[0]!r} with its target. {advice}")
    pairs = parts.VariablePairs(online.variables, target.variables)
    if given is None:
        pairs.update()
        is_deterministic = _agree(outputs, online.example_output())
        if is_deterministic and not _agree(outputs, target.example_output()):
            raise UserError(
                f"With the same weights, a copy of {online.name} gives other outputs. Does a "
                f"layer's get_config omit an argument? {advice}"
            )
    return target, pairs


def _agree(outputs: Any, others: Any) -> bool:
    pairs = zip(tf.nest.flatten(outputs), tf.nest.flatten(others))
    return all(np.allclose(one, other, atol=1e-6, equal_nan=True) for one, other in pairs)

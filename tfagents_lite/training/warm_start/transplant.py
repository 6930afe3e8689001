"""Gives one actor the weights of another, whose deviations may be made in another way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.heads.default import PolicyHead
from tfagents_lite.networks.heads.mlp import Head
from tfagents_lite.networks.tracking import Network


def transplant(source: Network[Any], target: Network[Any], least_log_std: float | None) -> None:
    """Afterwards both take the same greedy actions. With None, the target keeps its deviations."""
    assert source.torso and target.torso
    copy(source.torso.variables, target.torso.variables)
    given, own = source.module, target.module
    if not isinstance(own, PolicyHead):  # The user's whole network was the torso.
        for source_log_std, log_std in zip(source.variables, target.variables):
            _copy_log_std(source_log_std, log_std, least_log_std)
        return
    for (source_head, source_log_std), (head, log_std) in zip(given.slots, own.slots):
        copy(_inner_variables(source_head), _inner_variables(head))
        if source_head.output:
            _copy_output(source_head, head, source_log_std, least_log_std)
        _copy_log_std(source_log_std, log_std, least_log_std)


def copy(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    shapes = [[tuple(variable.shape) for variable in own] for own in (sources, targets)]
    if shapes[0] != shapes[1]:
        raise UserError(
            f"The actors' networks differ: one has weights of shapes {shapes[0]}, and the other "
            f"{shapes[1]}. Build both with the same code."
        )
    for source, target in zip(sources, targets):
        target.assign(source)


def _inner_variables(head: Head) -> list[tf.Variable]:
    layers = [*head.hidden, *(layer for scorer in head.scorers.values() for layer in scorer)]
    return [variable for layer in layers for variable in layer.weights]


def _copy_log_std(source: Any, target: Any, least: float | None) -> None:
    if source is not None and target is not None and least is not None:
        target.assign(tf.maximum(source, least))


def _copy_output(source: Any, target: Any, source_log_std: Any, least: float | None) -> None:
    """The columns are the scores, the means and, if they are outputs, the log deviations."""
    kernel, bias = target.output.get_weights()
    source_kernel, source_bias = source.output.get_weights()
    shared = min(len(bias), len(source_bias))
    kernel[:, :shared] = source_kernel[:, :shared]
    bias[:shared] = source_bias[:shared]
    if len(bias) > shared and least is not None:
        kernel[:, shared:] = 0
        bias[shared:] = np.maximum(source_log_std, least)
    target.output.kernel.assign(kernel)
    target.output.bias.assign(bias)

"""Compares an export, in its own runtime, with the policy that it was made from."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.policies.export import names
from tfagents_lite.policies.export.base import Arrays, ExportedModel
from tfagents_lite.policies.export.samples import sample_frames
from tfagents_lite.policies.export.signature import named_leaves
from tfagents_lite.policies.inspection import in_reward_units
from tfagents_lite.policies.noise import noise_size
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.specs.frames import Frame

MOST_ROWS = 64
FEWEST_ROWS = 4
MOST_NUMBERS = 2**20  # In all rows together, so that large observations are checked quickly too.
TOLERANCE = 1e-3  # As a share of an output's largest value, or of 1 if that is more.
TIE = 1e-5  # Likewise, for the scores of two choices.
# Runtimes round differently, and a step such as rounding to a whole number can magnify that.
MOST_DIFFERING = 1 / 32


def check_export(policy: NetworkPolicy, model_type: type[ExportedModel], path: Path) -> None:
    """Raises a `UserError` unless the export at `path` gives the policy's outputs.

    Of a network that draws random numbers while it acts, only the shapes can be compared.
    """
    title = model_type.title
    refusal = "Nothing was written." + (" Export it as saved_model." if model_type.suffix else "")
    try:
        model = model_type(path)
    except UserError:
        raise
    except Exception as error:  # Each runtime has error classes of its own.
        raise UserError(f"{title} cannot load this network: {error} {refusal}") from error
    frames, expected = _examples(policy, masked=names.MASK in model.inputs)
    try:
        found = _run_in_two_batches(model, policy, frames)
    except Exception as error:
        raise UserError(f"{title} cannot run this network: {error} {refusal}") from error
    if found.keys() - expected.keys():
        expected |= _inspect(policy, frames)

    for name in model.outputs:
        if found[name].shape != expected[name].shape:
            raise UserError(
                f"In {title}, {name} has shape {found[name].shape}, but the policy's has "
                f"{expected[name].shape}. {refusal}"
            )
    if policy.policy_spec.draws:
        return
    differs = {name: _differing_rows(found[name], expected[name]) for name in model.outputs}
    wrong = np.any(list(differs.values()), axis=0)
    if wrong.mean() > MOST_DIFFERING:
        wrong &= ~_breaks_a_tie(policy, frames, found, expected)
    if wrong.mean() > MOST_DIFFERING:
        row = wrong.argmax()
        name = next(name for name in differs if differs[name][row])
        values = [np.array2string(a[name][row].ravel(), threshold=8) for a in (found, expected)]
        raise UserError(
            f"{title} disagrees with the policy on {wrong.sum()} of {len(wrong)} sampled "
            f"observations. On the first, {name} is {values[0]}, not {values[1]}. {refusal}"
        )


def _examples(policy: NetworkPolicy, masked: bool) -> tuple[Frame, Arrays]:
    """Returns sampled inputs, and the actions and next states that the policy gives for them."""
    interface = policy.interface
    rows = min(max(MOST_NUMBERS // interface.observation.width, FEWEST_ROWS), MOST_ROWS)
    frames = sample_frames(interface, policy.policy_spec.memory_size, rows, masked)
    noise = np.zeros((rows, noise_size(interface.action)), np.float32)
    greedy = policy.parameters(greedy=True)
    try:
        decisions = policy.graph.decide_rows(frames, noise, greedy)
    except tf.errors.InvalidArgumentError:
        # A network may take less than its space declares, as an embedding of an unbounded id does.
        # It was built on zeros, so it takes those.
        frames = frames._replace(observation=[np.zeros_like(a) for a in frames.observation])
        decisions = policy.graph.decide_rows(frames, noise, greedy)
    outputs = dict(zip(names.action_names(interface), interface.action.decode_leaves(decisions)))
    return frames, outputs | {names.NEXT_STATE: decisions[:, interface.action.size :]}


def _run_in_two_batches(model: ExportedModel, policy: NetworkPolicy, frames: Frame) -> Arrays:
    """Runs one row and then the rest, since a converter may have fixed the batch size."""
    batches = [frames.map(lambda array: array[:1]), frames.map(lambda array: array[1:])]
    outputs = [model.run_frames(policy.interface, batch) for batch in batches]
    return {name: np.concatenate([part[name] for part in outputs]) for name in model.outputs}


def _inspect(policy: NetworkPolicy, frames: Frame) -> Arrays:
    """Returns what `policy.inspect` gives, under the names of an export's outputs."""
    with policy.graph.holding(policy.parameters(greedy=True).weights):
        values = policy.graph.inspector(frames, is_frozen=False)
    outputs: Arrays = {}
    for name, nest in in_reward_units(values, policy.source.reward_scale).items():
        outputs |= named_leaves(name, nest, policy.interface)
    return outputs


def _scale(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=1.0))


def _differing_rows(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if expected.dtype.kind == "f":
        # Where the policy itself gives NaN, the sample is no observation that it was made for.
        agrees = np.isclose(found, expected, 0, TOLERANCE * _scale(expected)) | np.isnan(expected)
    else:
        agrees = found.astype(expected.dtype) == expected
    return ~agrees.reshape(len(agrees), -1).all(axis=1)


def _breaks_a_tie(
    policy: NetworkPolicy, frames: Frame, found: Arrays, expected: Arrays
) -> np.ndarray:
    """Marks the rows in which the export made another choice that the policy rates as highly.

    Equal elements of a set have equal scores, and then rounding alone decides.
    """
    interface = policy.interface
    inspected = _inspect(policy, frames)
    has_q_values = any(name.startswith("q_values") for name in inspected)
    actions = names.action_names(interface)
    score_names = names.action_names(interface, "q_values" if has_q_values else "probabilities")
    tied = np.zeros(len(frames.illegal), bool)
    for leaf, action, name in zip(interface.action.leaves, actions, score_names):
        if name not in inspected:
            continue
        scores = inspected[name]
        offsets = np.cumsum(leaf.n) - leaf.n.ravel()
        ours, theirs = (
            (values[action] - leaf.start).reshape(len(tied), -1).clip(0, leaf.n.ravel() - 1)
            for values in (expected, found)
        )
        best, taken = (np.take_along_axis(scores, offsets + i, axis=1) for i in (ours, theirs))
        is_equal = np.isclose(taken, best, 0, TIE * _scale(scores)) | np.isnan(best)
        tied |= ((ours != theirs) & is_equal).any(axis=1)
    return tied

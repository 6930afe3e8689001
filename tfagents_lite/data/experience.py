"""Transitions that users gathered themselves."""

from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import Fragment, SequenceBatch, ending
from tfagents_lite.errors import UserError
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout


class Experience(NamedTuple):
    """Independent transitions: batched arrays, as the environment gives and takes them."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any


def to_batch(experience: Experience, interface: Interface, memory_size: int) -> SequenceBatch:
    """Checks the transitions and makes each a sequence of one step, from an empty memory."""
    if interface.central:
        raise UserError("An Experience has no state() for the critic. Use a Collector.")
    observations = Layout(interface.observation_spec, "observation")
    try:
        fields = {
            "observation": observations.unstack(experience.observation),
            "action": interface.action.unstack(experience.action),
            "reward": np.ravel(experience.reward).tolist(),
            "next_observation": observations.unstack(experience.next_observation),
            "terminated": np.ravel(experience.terminated),
            "truncated": np.ravel(experience.truncated),
        }
    except TypeError as error:
        raise UserError(f"Every array of an Experience needs a batch axis: {error}.") from error
    sizes = {name: len(values) for name, values in fields.items()}
    if len(set(sizes.values())) > 1:
        raise UserError(f"The fields of the Experience differ in length: {sizes}.")
    if not np.isfinite(experience.reward).all():
        raise UserError("The Experience holds a NaN or infinite reward.")
    state, fragments = np.zeros(memory_size, np.float32), []
    for row, (now, action, reward, later, terminated, truncated) in enumerate(
        zip(*fields.values())
    ):
        end = ending(terminated, truncated)
        frames = [interface.frame(now, None, state), interface.frame(later, None, state, True)]
        fragments.append(Fragment(frames, [interface.action.encode(action)], [reward], row, 0, end))
    return SequenceBatch.from_fragments(interface, fragments)

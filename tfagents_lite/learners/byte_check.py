"""Warns of uint8 observations that are small codes, which dividing by 255 makes too faint."""

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.normalizer import LARGEST_CODE
from tfagents_lite.specs.leaves import BoxSpec
from tfagents_lite.user_warnings import warn_once

MIN_STEPS = 500


class ByteCheck:
    """Watches each leaf that is divided by 255, until its largest value tells what it holds."""

    def __init__(self, agent_core: AgentCore) -> None:
        self._layout = agent_core.interface.observation
        slots = [slot for torso in agent_core.built.torsos for slot in torso.module.slots]
        self._largest = {
            position: 0
            for position, leaf in enumerate(self._layout.leaves)
            if isinstance(leaf, BoxSpec)
            and any(agent_core.preprocessor.always_divides(leaf, slot.input_kind) for slot in slots)
        }
        self._steps = 0

    def __call__(self, batch: SequenceBatch) -> None:
        if not self._largest or not batch.steps:
            return
        leaves = self._layout.by_leaf(batch.frames.observation)
        self._steps += batch.steps
        for position, largest in list(self._largest.items()):
            _, (column,) = leaves[position]
            self._largest[position] = largest = max(largest, int(column.max()))
            if largest > LARGEST_CODE:
                del self._largest[position]
            elif largest > 0 and self._steps >= MIN_STEPS:
                del self._largest[position]
                warn_once(
                    f"{self._layout.labels[position]} holds bytes that are divided by 255, but "
                    f"none so far is above {largest}. If they are codes, set scale_bytes=False."
                )

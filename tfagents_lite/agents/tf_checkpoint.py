"""What `tf.train.Checkpoint` needs of an agent beside its variables."""

import dataclasses
import json

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import serialization
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.parts.schedule import Counters
from tfagents_lite.storage import migrations


class CheckpointedState(tf.train.experimental.PythonState):
    """An agent's counters, preprocessing options and reward scaling, as JSON."""

    def __init__(self, agent_core: AgentCore) -> None:
        self._agent_core = agent_core

    def serialize(self) -> str:
        agent_core = self._agent_core
        kept = dataclasses.asdict(agent_core.counters) | {
            "rules": agent_core.preprocessor.options._asdict()
        }
        kept["feeds_transforms"] = [transform.state() for transform in agent_core.feeds_transforms]
        return json.dumps(kept, default=np.ndarray.tolist)

    def deserialize(self, string_value: str) -> None:
        agent_core = self._agent_core
        kept = migrations.upgrade_tf_checkpoint(json.loads(string_value))
        agent_core.set_preprocessing(serialization.preprocessing_of(kept))
        del kept["rules"]
        for transform, state in zip(agent_core.feeds_transforms, kept.pop("feeds_transforms")):
            transform.restore(state)
        agent_core.counters = Counters(**kept)

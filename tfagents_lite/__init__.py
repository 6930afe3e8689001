"""Reinforcement learning for TensorFlow 2 and Keras.

Names are imported on first use, so that workers and `--help` never load TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tfagents_lite import quiet
from tfagents_lite.environments import examples

__version__ = "0.1.0"

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# XLA leaves half of an AVX-512 register unused unless told otherwise. Other CPUs ignore this.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
examples.register()

if TYPE_CHECKING:
    from tfagents_lite import specs
    from tfagents_lite.agents.configs import DQNConfig, PPOConfig, SACConfig
    from tfagents_lite.agents.dqn import DQN
    from tfagents_lite.agents.ppo import PPO
    from tfagents_lite.agents.sac import SAC
    from tfagents_lite.collectors.collector import Collector
    from tfagents_lite.data.batch import SequenceBatch
    from tfagents_lite.data.experience import Experience
    from tfagents_lite.data.replay import ReplayBuffer
    from tfagents_lite.errors import DivergedError, EnvError, UserError
    from tfagents_lite.policies.export import export
    from tfagents_lite.policies.policy import RandomPolicy
    from tfagents_lite.training.evaluation import evaluate
    from tfagents_lite.training.loading import load
    from tfagents_lite.training.loop import train
    from tfagents_lite.training.plot import plot
    from tfagents_lite.training.settings import SelfPlay
    from tfagents_lite.training.video import record_video

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "Collector",
    "DQNConfig",
    "DivergedError",
    "EnvError",
    "Experience",
    "PPOConfig",
    "RandomPolicy",
    "ReplayBuffer",
    "SACConfig",
    "SelfPlay",
    "SequenceBatch",
    "UserError",
    "evaluate",
    "export",
    "load",
    "plot",
    "record_video",
    "specs",
    "train",
]

_WITHOUT_TENSORFLOW = {
    "agents.configs": ("DQNConfig", "PPOConfig", "SACConfig"),
    "collectors.collector": ("Collector",),
    "data.batch": ("SequenceBatch",),
    "data.experience": ("Experience",),
    "data.replay": ("ReplayBuffer",),
    "errors": ("DivergedError", "EnvError", "UserError"),
    "policies.policy": ("RandomPolicy",),
    "training.evaluation": ("evaluate",),
    "training.plot": ("plot",),
    "training.settings": ("SelfPlay",),
    "training.video": ("record_video",),
}
_WITH_TENSORFLOW = {
    "agents.dqn": ("DQN",),
    "agents.ppo": ("PPO",),
    "agents.sac": ("SAC",),
    "policies.export": ("export",),
    "training.loading": ("load",),
    "training.loop": ("train",),
}


def __getattr__(name: str) -> Any:
    if name == "specs":
        return importlib.import_module(f"{__name__}.specs")
    for module, names in (_WITHOUT_TENSORFLOW | _WITH_TENSORFLOW).items():
        if name in names:
            if module in _WITH_TENSORFLOW:
                quiet.tensorflow()
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

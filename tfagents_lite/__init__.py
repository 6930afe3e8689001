"""Reinforcement learning for TensorFlow 2 and Keras.

Names are imported on first use, so that workers and `--help` never load TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfagents_lite.environments import examples
from tfagents_lite.runtime import quiet, tensorflow_defaults

__version__ = "0.5.0"

tensorflow_defaults.apply()
examples.register()

if TYPE_CHECKING:
    from tfagents_lite import compat, parts, specs
    from tfagents_lite.agents.agent import Agent
    from tfagents_lite.algorithms.agents import BC, DQN, IQL, PPO, SAC, TD3, LinearBandit
    from tfagents_lite.algorithms.bc_config import BCConfig
    from tfagents_lite.algorithms.dqn_config import DQNConfig
    from tfagents_lite.algorithms.iql_config import IQLConfig
    from tfagents_lite.algorithms.linear_bandit_config import LinearBanditConfig
    from tfagents_lite.algorithms.ppo_config import PPOConfig
    from tfagents_lite.algorithms.sac_config import SACConfig
    from tfagents_lite.algorithms.td3_config import TD3Config
    from tfagents_lite.collectors.collector import Collector
    from tfagents_lite.data.batch import SequenceBatch
    from tfagents_lite.data.experience import Experience
    from tfagents_lite.data.replay.buffer import ReplayBuffer
    from tfagents_lite.environments.team import Team
    from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv
    from tfagents_lite.errors import DivergedError, EnvError, UserError
    from tfagents_lite.evaluation.episodes import evaluate
    from tfagents_lite.evaluation.record import record
    from tfagents_lite.evaluation.video import record_video
    from tfagents_lite.experiments.comparison import compare
    from tfagents_lite.experiments.plot import plot
    from tfagents_lite.experiments.seeds import train_seeds
    from tfagents_lite.experiments.tuning.search import tune
    from tfagents_lite.off_policy_evaluation.evaluate import evaluate_offline
    from tfagents_lite.parts.algorithm import Algorithm
    from tfagents_lite.policies.export.exporter import export
    from tfagents_lite.policies.policy import RandomPolicy
    from tfagents_lite.settings.configs import AgentConfig, OffPolicyConfig
    from tfagents_lite.training.settings import SelfPlay
    from tfagents_lite.training.stored_agents import load
    from tfagents_lite.training.train import train
    from tfagents_lite.training.train_offline import train_offline
    from tfagents_lite.training.warm_start.new_agent import warm_start
    from tfagents_lite.transforms.novelty import NoveltyBonus
    from tfagents_lite.transforms.transform import Transform

__all__ = [
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "Agent",
    "AgentConfig",
    "Algorithm",
    "BCConfig",
    "Collector",
    "DQNConfig",
    "DivergedError",
    "EnvError",
    "Experience",
    "IQLConfig",
    "LinearBandit",
    "LinearBanditConfig",
    "NoveltyBonus",
    "OffPolicyConfig",
    "PPOConfig",
    "RandomPolicy",
    "ReplayBuffer",
    "SACConfig",
    "SelfPlay",
    "SequenceBatch",
    "TD3Config",
    "Team",
    "TensorFlowEnv",
    "Transform",
    "UserError",
    "compare",
    "compat",
    "evaluate",
    "evaluate_offline",
    "export",
    "load",
    "parts",
    "plot",
    "record",
    "record_video",
    "specs",
    "train",
    "train_offline",
    "train_seeds",
    "tune",
    "warm_start",
]

_MODULES = ("compat", "parts", "specs")
_WITHOUT_TENSORFLOW = {
    "settings.configs": ("AgentConfig", "OffPolicyConfig"),
    "algorithms.bc_config": ("BCConfig",),
    "algorithms.dqn_config": ("DQNConfig",),
    "algorithms.iql_config": ("IQLConfig",),
    "algorithms.linear_bandit_config": ("LinearBanditConfig",),
    "algorithms.ppo_config": ("PPOConfig",),
    "algorithms.sac_config": ("SACConfig",),
    "algorithms.td3_config": ("TD3Config",),
    "transforms.novelty": ("NoveltyBonus",),
    "transforms.transform": ("Transform",),
    "collectors.collector": ("Collector",),
    "data.batch": ("SequenceBatch",),
    "data.experience": ("Experience",),
    "data.replay.buffer": ("ReplayBuffer",),
    "environments.team": ("Team",),
    "environments.tensorflow_envs": ("TensorFlowEnv",),
    "errors": ("DivergedError", "EnvError", "UserError"),
    "policies.policy": ("RandomPolicy",),
    "experiments.comparison": ("compare",),
    "evaluation.episodes": ("evaluate",),
    "experiments.plot": ("plot",),
    "evaluation.record": ("record",),
    "experiments.seeds": ("train_seeds",),
    "training.settings": ("SelfPlay",),
    "evaluation.video": ("record_video",),
    "experiments.tuning.search": ("tune",),
}
_WITH_TENSORFLOW = {
    "agents.agent": ("Agent",),
    "parts.algorithm": ("Algorithm",),
    "algorithms.agents": ("BC", "DQN", "IQL", "LinearBandit", "PPO", "SAC", "TD3"),
    "off_policy_evaluation.evaluate": ("evaluate_offline",),
    "policies.export.exporter": ("export",),
    "training.stored_agents": ("load",),
    "training.train": ("train",),
    "training.train_offline": ("train_offline",),
    "training.warm_start.new_agent": ("warm_start",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in (_WITHOUT_TENSORFLOW | _WITH_TENSORFLOW).items():
        if name in names:
            if module in _WITH_TENSORFLOW:
                quiet.tensorflow()
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

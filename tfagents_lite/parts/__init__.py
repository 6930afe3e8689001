"""All that an algorithm is built with. The toolkit's own algorithms use nothing else."""
# ruff: noqa: E402

from tfagents_lite.runtime import quiet

quiet.tensorflow()

from tfagents_lite.losses.categorical import categorical_loss
from tfagents_lite.losses.objectives import approximate_kl, clipped_surrogate, huber, quantile_huber
from tfagents_lite.losses.returns import (
    discounted_returns,
    generalized_advantages,
    n_step_return,
    td_target,
)
from tfagents_lite.networks.heads.arms import Arms
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.networks.heads.q_values import QValues, average, smallest
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.torso import Features
from tfagents_lite.networks.tracking import Network, Target, record_variables
from tfagents_lite.networks.variable_pairs import VariablePairs
from tfagents_lite.parts.algorithm import Decision, Feed, Replay, Rollouts, Update
from tfagents_lite.parts.builder import Builder
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.optimizer import Optimizer
from tfagents_lite.parts.reward_scale import RewardScale
from tfagents_lite.parts.rollout import Rollout
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.parts.steps import Steps
from tfagents_lite.runtime.graph_function import GraphFunction
from tfagents_lite.runtime.tensorflow_v1 import BoundedTensorSpec, global_step
from tfagents_lite.specs.actions import Noise
from tfagents_lite.transforms.reward_scaler import RewardScaler

__all__ = [
    "ActionDistribution",
    "Arms",
    "BoundedTensorSpec",
    "Builder",
    "Context",
    "Decision",
    "Features",
    "Feed",
    "GraphFunction",
    "Inputs",
    "Network",
    "Noise",
    "Optimizer",
    "QValues",
    "Replay",
    "RewardScale",
    "RewardScaler",
    "Rollout",
    "Rollouts",
    "Schedule",
    "Steps",
    "Target",
    "Update",
    "VariablePairs",
    "approximate_kl",
    "average",
    "categorical_loss",
    "clipped_surrogate",
    "discounted_returns",
    "generalized_advantages",
    "global_step",
    "huber",
    "n_step_return",
    "quantile_huber",
    "record_variables",
    "smallest",
    "td_target",
]

"""The toolkit's own algorithms as agents, each under its name."""

import inspect
import textwrap
from typing import Any, ClassVar

from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms import bc, dqn, iql, linear_bandit, ppo, sac, td3
from tfagents_lite.parts.algorithm import Algorithm

AGENTS: dict[str, type["BuiltInAgent"]] = {}


class BuiltInAgent(Agent):
    """Takes the arguments of `Agent` but for the first, and shows them in `help`."""

    algorithm_type: ClassVar[type[Algorithm]]
    config_type: ClassVar[type]

    def __init__(
        self, observation_space: Any, action_space: Any, config: Any = None, **options: Any
    ) -> None:
        super().__init__(self.algorithm_type, observation_space, action_space, config, **options)

    def __init_subclass__(cls) -> None:
        cls.config_type = cls.algorithm_type.config_type
        if cls.__module__ == __name__:
            AGENTS[cls.__name__.lower()] = cls
            arguments = (Agent.__doc__ or "").partition("`Algorithm`.\n")[2]
            arguments = arguments.replace(
                "The algorithm's config", f"A `{cls.config_type.__name__}`"
            )
            summary = inspect.cleandoc(cls.__doc__ or "")
            cls.__doc__ = (
                f"{summary}\n\nArgs:\n{textwrap.indent(textwrap.dedent(arguments), '    ')}"
            )


class DQN(BuiltInAgent):
    """Deep Q-learning, for discrete actions, Dict and Tuple ones included."""

    algorithm_type = dqn.DQN


class PPO(BuiltInAgent):
    """Proximal policy optimization, for discrete, continuous and mixed actions."""

    algorithm_type = ppo.PPO


class SAC(BuiltInAgent):
    """Soft actor-critic, for discrete, continuous and mixed actions."""

    algorithm_type = sac.SAC


class TD3(BuiltInAgent):
    """Twin delayed DDPG, for discrete, continuous and mixed actions."""

    algorithm_type = td3.TD3


class BC(BuiltInAgent):
    """Behaviour cloning: imitates an offline dataset. Train it with `train_offline`."""

    algorithm_type = bc.BC


class IQL(BuiltInAgent):
    """Implicit Q-learning: offline reinforcement learning. Train it with `train_offline`."""

    algorithm_type = iql.IQL


class LinearBandit(BuiltInAgent):
    """LinUCB or linear Thompson sampling, for discrete actions; neural-linear with a `network`."""

    algorithm_type = linear_bandit.LinearBandit


_self, _, *_others = inspect.signature(Agent.__init__).parameters.values()
vars(BuiltInAgent.__init__)["__signature__"] = inspect.Signature([_self, *_others])

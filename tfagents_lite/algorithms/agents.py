"""The toolkit's own algorithms as agents, each under its name."""

import inspect
import textwrap
from typing import Any, ClassVar

from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms import bc, dqn, iql, linear_bandit, ppo, sac, td3
from tfagents_lite.parts.algorithm import Algorithm

AGENTS: dict[str, type["_Named"]] = {}


class _Named(Agent):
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


class DQN(_Named):
    """Deep Q-learning, for any nest of discrete actions."""

    algorithm_type = dqn.DQN


class PPO(_Named):
    """Proximal policy optimisation, for any nest of actions."""

    algorithm_type = ppo.PPO


class SAC(_Named):
    """Soft actor-critic, for any nest of actions."""

    algorithm_type = sac.SAC


class TD3(_Named):
    """Twin delayed DDPG, for any nest of actions."""

    algorithm_type = td3.TD3


class BC(_Named):
    """Behaviour cloning: copies logged actions, of any nest. Train it with `train_offline`."""

    algorithm_type = bc.BC


class IQL(_Named):
    """Implicit Q-learning: improves on logs, for any nest of actions, with `train_offline`."""

    algorithm_type = iql.IQL


class LinearBandit(_Named):
    """LinUCB or linear Thompson sampling, for discrete actions; neural-linear with a `network`."""

    algorithm_type = linear_bandit.LinearBandit


_self, _, *_others = inspect.signature(Agent.__init__).parameters.values()
vars(_Named.__init__)["__signature__"] = inspect.Signature([_self, *_others])

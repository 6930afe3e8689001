"""Every built-in algorithm's config, by the name that `--agent` and stored runs give it."""

from tfagents_lite.algorithms.bc_config import BCConfig
from tfagents_lite.algorithms.dqn_config import DQNConfig
from tfagents_lite.algorithms.iql_config import IQLConfig
from tfagents_lite.algorithms.linear_bandit_config import LinearBanditConfig
from tfagents_lite.algorithms.ppo_config import PPOConfig
from tfagents_lite.algorithms.sac_config import SACConfig
from tfagents_lite.algorithms.td3_config import TD3Config
from tfagents_lite.settings.configs import AgentConfig

CONFIGS: dict[str, type[AgentConfig]] = {
    "dqn": DQNConfig,
    "ppo": PPOConfig,
    "sac": SACConfig,
    "td3": TD3Config,
    "bc": BCConfig,
    "iql": IQLConfig,
    "linearbandit": LinearBanditConfig,
}

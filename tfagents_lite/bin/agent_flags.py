"""The flags that describe the agents of a run."""

import dataclasses
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.agents.configs import CONFIGS
from tfagents_lite.bin import code_flags, setting_flags
from tfagents_lite.collectors.lineup import SOLE
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.errors import UserError
from tfagents_lite.training.reading import read_run


def define(flags: absl_flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flags, "module_name": "Agent"}
    absl_flags.DEFINE_enum("agent", "ppo", list(CONFIGS), "The algorithm.", **where)
    absl_flags.DEFINE_string(
        "init_from", None, "Start a new run from the weights of this run or agent.", **where
    )
    absl_flags.DEFINE_bool("central_critic", False, "PPO's critic also reads state().", **where)
    code_flags.define_factories(flags)
    setting_flags.define(flags, CONFIGS)


def define_own_settings(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Adds a flag for each setting of the user's algorithms. Call it before parsing."""


def _configs(
    flags: absl_flags.FlagValues, overrides: dict[str, dict[str, str]]
) -> dict[str, tuple[str, Any]]:
    configs = {}
    unused = {name for config in CONFIGS.values() for name in setting_flags.given(flags, config)}
    for name, override in overrides.items():
        kind = override.get("agent", flags.agent)
        if kind not in CONFIGS:
            raise UserError(f"The agent of {name!r} is {kind!r}, not one of {list(CONFIGS)}.")
        own = {k: v for k, v in override.items() if k not in ("agent", *code_flags.FACTORIES)}
        if unknown := own.keys() - {field.name for field in dataclasses.fields(CONFIGS[kind])}:
            raise UserError(f"--override sets {min(unknown)}, which {kind} does not have.")
        texts = setting_flags.given(flags, CONFIGS[kind])
        configs[name] = kind, setting_flags.build(CONFIGS[kind], texts | own)
        unused -= texts.keys()
    if unused:
        raise UserError(f"--{min(unused)} does not apply to --agent={flags.agent}.")
    return configs


def build(
    flags: absl_flags.FlagValues, info: EnvInfo, lineup: list[str], seed: int
) -> dict[str, Any]:
    overrides, agents = code_flags.overrides(flags, list(dict.fromkeys(lineup))), {}
    configs = _configs(flags, overrides)
    if flags.central_critic and info.state_space is None:
        raise UserError(f"--central_critic needs state(), but {info.name} has no state_space.")
    if flags.central_critic and all(kind != "ppo" for kind, _ in configs.values()):
        raise UserError("--central_critic applies to --agent=ppo only.")
    for i, (name, (kind, config)) in enumerate(configs.items()):
        agents[name] = getattr(tfl, kind.upper())(
            *info.spaces[lineup.index(name)],
            config,
            seed=seed + 1_000_003 * i,
            state_space=info.state_space if flags.central_critic and kind == "ppo" else None,
            **code_flags.factories(flags, overrides[name]),
        )
    if flags.init_from:
        _initialize(flags, agents)
    return agents


def _initialize(flags: absl_flags.FlagValues, agents: dict[str, Any]) -> None:
    stored = read_run(flags.init_from)["agents"]
    for name, agent in agents.items():
        if name not in stored and SOLE not in stored:
            raise UserError(f"{flags.init_from} has the policies {list(stored)}, not {name!r}.")
        agent.set_weights(stored.get(name, stored.get(SOLE))["weights"])

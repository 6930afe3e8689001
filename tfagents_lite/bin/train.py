"""Trains an agent. The same command resumes the run, and a larger --steps extends it.

tfagents-train --agent=ppo --env=CartPole-v1 --steps=100000 --root_dir=runs/cartpole
tfagents-train --flagfile=specs/dqn_cartpole.flags --root_dir=runs/dqn
"""

import contextlib
import dataclasses
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.agents.configs import CONFIGS
from tfagents_lite.bin import cli, code_flags, setting_flags
from tfagents_lite.collectors.lineup import SOLE, make_lineup
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.environments.making import open_environment
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function
from tfagents_lite.training.settings import RunSettings, SelfPlay

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_enum("agent", "ppo", list(CONFIGS), "The algorithm.", flag_values=FLAGS)
absl_flags.DEFINE_string(
    "root_dir", None, "Where metrics and checkpoints go. Unset: nothing is kept.", flag_values=FLAGS
)
absl_flags.DEFINE_string(
    "init_from", None, "Start a new run from the weights of this run or agent.", flag_values=FLAGS
)
code_flags.define_env(FLAGS)
code_flags.define_factories(FLAGS)
setting_flags.define(FLAGS, {"Run": RunSettings})
_PLAYERS: dict[str, Any] = {"flag_values": FLAGS, "module_name": "Several players"}
absl_flags.DEFINE_string(
    "policy_for",
    None,
    "'each' gives every player a policy of its own name; file.py:function maps players to names. "
    "Unset: all share one.",
    **_PLAYERS,
)
absl_flags.DEFINE_bool("central_critic", False, "PPO's critic also reads state().", **_PLAYERS)
absl_flags.DEFINE_bool("self_play", False, "Play against a pool of snapshots.", **_PLAYERS)
setting_flags.define(FLAGS, {"Self-play": SelfPlay})
setting_flags.define(FLAGS, CONFIGS)


def _configs(overrides: dict[str, dict[str, str]]) -> dict[str, tuple[str, Any]]:
    configs = {}
    unused = {name for config in CONFIGS.values() for name in setting_flags.given(FLAGS, config)}
    for name, override in overrides.items():
        kind = override.get("agent", FLAGS.agent)
        if kind not in CONFIGS:
            raise UserError(f"The agent of {name!r} is {kind!r}, not one of {list(CONFIGS)}.")
        own = {k: v for k, v in override.items() if k not in ("agent", *code_flags.FACTORIES)}
        if unknown := own.keys() - {field.name for field in dataclasses.fields(CONFIGS[kind])}:
            raise UserError(f"--override sets {min(unknown)}, which {kind} does not have.")
        texts = setting_flags.given(FLAGS, CONFIGS[kind])
        configs[name] = kind, setting_flags.build(CONFIGS[kind], texts | own)
        unused -= texts.keys()
    if unused:
        raise UserError(f"--{min(unused)} does not apply to --agent={FLAGS.agent}.")
    return configs


def _lineup(info: EnvInfo) -> list[str]:
    if not FLAGS.policy_for:
        return [SOLE] * len(info.players)
    choose = str if FLAGS.policy_for == "each" else import_function(FLAGS.policy_for)
    return make_lineup(info, [choose(player) for player in info.players], choose)


def _agents(info: EnvInfo, lineup: list[str], seed: int) -> dict[str, Any]:
    overrides, agents = code_flags.overrides(FLAGS, list(dict.fromkeys(lineup))), {}
    configs = _configs(overrides)
    if FLAGS.central_critic and info.state_space is None:
        raise UserError(f"--central_critic needs state(), but {info.name} has no state_space.")
    if FLAGS.central_critic and all(kind != "ppo" for kind, _ in configs.values()):
        raise UserError("--central_critic applies to --agent=ppo only.")
    for i, (name, (kind, config)) in enumerate(configs.items()):
        agents[name] = getattr(tfl, kind.upper())(
            *info.spaces[lineup.index(name)],
            config,
            seed=seed + 1_000_003 * i,
            state_space=info.state_space if FLAGS.central_critic and kind == "ppo" else None,
            **code_flags.factories(FLAGS, overrides[name]),
        )
    return agents


def _initialize(agents: dict[str, Any]) -> None:
    from tfagents_lite.training.loading import read_run

    stored = read_run(FLAGS.init_from)["agents"]
    for name, agent in agents.items():
        if name not in stored and SOLE not in stored:
            raise UserError(f"{FLAGS.init_from} has the policies {list(stored)}, not {name!r}.")
        agent.set_weights(stored.get(name, stored.get(SOLE))["weights"])


def _train(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "env")
    settings = setting_flags.build(RunSettings, setting_flags.given(FLAGS, RunSettings))
    pool_flags = setting_flags.given(FLAGS, SelfPlay)
    if pool_flags and not FLAGS.self_play:
        raise UserError(f"--{min(pool_flags)} needs --self_play.")
    self_play = setting_flags.build(SelfPlay, pool_flags) if FLAGS.self_play else None
    recipe = code_flags.recipe(FLAGS)
    with contextlib.closing((probe := open_environment(recipe)).env):
        info = probe.info
    lineup = _lineup(info)
    agents = _agents(info, lineup, settings.seed or 0)
    if FLAGS.init_from:
        _initialize(agents)
    tfl.train(
        agents.get(SOLE, agents),
        recipe,
        root_dir=FLAGS.root_dir,
        policy_for=dict(zip(info.players, lineup)),
        self_play=self_play,
        **dataclasses.asdict(settings),
    )


def main() -> None:
    cli.run(_train, FLAGS)


if __name__ == "__main__":
    main()

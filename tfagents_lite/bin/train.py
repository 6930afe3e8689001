"""Trains an agent. The same command resumes the run, and a larger --steps extends it.

tfagents-train --agent=ppo --env=CartPole-v1 --steps=100000 --root_dir=runs/cartpole
tfagents-train --flagfile=specs/dqn_cartpole.flags --root_dir=runs/dqn
"""

import contextlib
import dataclasses
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.bin import agent_flags, cli, code_flags, setting_flags
from tfagents_lite.collectors.lineup import SOLE, make_lineup
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.environments.making import open_environment
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function
from tfagents_lite.training.settings import RunSettings, SelfPlay

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_string(
    "root_dir", None, "Where metrics and checkpoints go. Unset: nothing is kept.", flag_values=FLAGS
)
code_flags.define_env(FLAGS)
setting_flags.define(FLAGS, {"Run": RunSettings})
_PLAYERS: dict[str, Any] = {"flag_values": FLAGS, "module_name": "Several players"}
absl_flags.DEFINE_string(
    "policy_for",
    None,
    "'each' gives every player a policy of its own name; file.py:function maps players to names. "
    "Unset: all share one.",
    **_PLAYERS,
)
absl_flags.DEFINE_bool("self_play", False, "Play against a pool of snapshots.", **_PLAYERS)
setting_flags.define(FLAGS, {"Self-play": SelfPlay})
agent_flags.define(FLAGS)


def _lineup(info: EnvInfo) -> list[str]:
    if not FLAGS.policy_for:
        return [SOLE] * len(info.players)
    choose = str if FLAGS.policy_for == "each" else import_function(FLAGS.policy_for)
    return make_lineup(info, [choose(player) for player in info.players], choose)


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
    agents = agent_flags.build(FLAGS, info, lineup, settings.seed or 0)
    tfl.train(
        agents.get(SOLE, agents),
        recipe,
        root_dir=FLAGS.root_dir,
        policy_for=dict(zip(info.players, lineup)),
        self_play=self_play,
        **dataclasses.asdict(settings),
    )


def main() -> None:
    cli.run(_train, FLAGS, agent_flags.define_own_settings)


if __name__ == "__main__":
    main()

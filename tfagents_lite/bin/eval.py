"""Evaluates a trained agent.

tfagents-eval --root_dir=runs/cartpole --episodes=20 --json
tfagents-eval --root_dir=runs/cartpole --video=cartpole.gif
"""

import contextlib
import dataclasses
import json
import math
import statistics
import sys
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import cli, code_flags, env_flags, stored_run
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import evaluate
from tfagents_lite.evaluation.video import record_video
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior, legacy_behavior
from tfagents_lite.storage.paths import local_path
from tfagents_lite.storage.stored_runs import read_run

FLAGS = absl_flags.FlagValues()
stored_run.define(FLAGS)
absl_flags.DEFINE_integer("episodes", 10, "Episodes to play.", 1, flag_values=FLAGS)
absl_flags.DEFINE_integer("seed", 0, "Seeds the episodes.", 0, flag_values=FLAGS)
absl_flags.DEFINE_bool(
    "greedy", True, "Take the best action, without exploring.", flag_values=FLAGS
)
absl_flags.DEFINE_list(
    "info_keys",
    [],
    "Entries of info to report, by their last value in each episode.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_bool("json", False, "Print the results as JSON.", flag_values=FLAGS)
absl_flags.DEFINE_bool("random", False, "Score random legal play instead.", flag_values=FLAGS)
absl_flags.DEFINE_string("video", None, "Film the first episode: .gif or .mp4.", flag_values=FLAGS)
absl_flags.DEFINE_string(
    "opponent",
    None,
    "'random' or another run, to play all other seats. For a self-play run: random.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_integer(
    "seat", None, "The agent's seat against the opponent. Unset: each in turn.", flag_values=FLAGS
)
env_flags.define(FLAGS)
code_flags.define_factories(FLAGS)


def _players(tree: dict[str, Any], recipe: EnvFactory, legacy: LegacyBehavior) -> dict[str, Any]:
    """The arguments of `evaluate` that say who plays."""
    opponent = FLAGS.opponent or ("random" if tree.get("pool") else None)
    if opponent not in (None, "random"):
        opponent = stored_run.revive(read_run(opponent), FLAGS)
    options = {"opponent": opponent, "seat": FLAGS.seat}
    policy = stored_run.revive(tree, FLAGS)
    if isinstance(policy, dict):
        if scripts := [name for name, kind in tree["frozen"].items() if kind == "scripted"]:
            raise UserError(f"The policy {scripts[0]!r} is a script, so evaluate from Python.")
        policy = dict.fromkeys(tree["names"], "random") | ({} if FLAGS.random else policy)
        with contextlib.closing((probe := make_adapter(recipe, legacy)).env):
            options["policy_for"] = dict(zip(probe.spec.players, tree["lineup"]))
    elif FLAGS.random:
        policy = "random"
    return options | {"policy": policy}


def _evaluate(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "root_dir")
    # Before any environment can change the working directory.
    video = FLAGS.video and local_path(FLAGS.video, "--video")
    tree = read_run(FLAGS.root_dir, FLAGS.best)
    recipe = stored_run.environment(tree, FLAGS)
    legacy = legacy_behavior(tree["identity"]) if "identity" in tree else NO_LEGACY
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is no result.
        options = _players(tree, recipe, legacy)
        options.update(env=recipe, seed=FLAGS.seed, greedy=FLAGS.greedy, legacy=legacy)
        if video:
            record_video(path=video, **options)
        result = evaluate(episodes=FLAGS.episodes, info_keys=FLAGS.info_keys, **options)
    players = {str(player): returns for player, returns in result.player_returns.items()}
    if FLAGS.json:
        summary = {"mean_return": result.mean_return, **dataclasses.asdict(result)}
        infos = {
            key: [value if math.isfinite(value) else None for value in values]  # JSON has no NaN.
            for key, values in result.infos.items()
        }
        summary |= {"player_returns": players, "win_rate": result.win_rate, "infos": infos}
        print(json.dumps(summary))
        return
    spread = statistics.pstdev(result.returns)
    print(
        f"mean return {result.mean_return:.4g} (deviation {spread:.3g}, {FLAGS.episodes} episodes)"
    )
    for player, returns in players.items() if len(players) > 1 else ():
        print(f"  {player}: {statistics.fmean(returns):.4g}")
    for key, values in result.infos.items():
        if values:
            print(f"mean {key} {sum(values) / len(values):.6g} ({len(values)} episodes)")
    if result.win_rate is not None:
        print(f"win rate {result.win_rate:.3f} (a draw counts half)")


def main() -> None:
    cli.run(_evaluate, FLAGS)


if __name__ == "__main__":
    main()

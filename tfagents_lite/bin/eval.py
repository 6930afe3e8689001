"""Evaluates a trained agent, or an export of one.

tfagents-eval --root_dir=runs/cartpole --episodes=20 --json
tfagents-eval --root_dir=runs/cartpole --video=cartpole.gif
tfagents-eval --root_dir=runs/cartpole --export=policy.onnx
tfagents-eval --export=policy.onnx --env=CartPole-v1
"""

import contextlib
import dataclasses
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags as absl_flags

from tfagents_lite.bin import cli, code_flags, env_flags, stored_run
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import Evaluation, evaluate
from tfagents_lite.evaluation.video import record_video
from tfagents_lite.policies.policy import Policy
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.information_states import InformationStateSpace
from tfagents_lite.specs.interface import Interface
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior, legacy_behavior
from tfagents_lite.storage.paths import local_path
from tfagents_lite.storage.stored_runs import read_run

FLAGS = absl_flags.FlagValues()
stored_run.define(FLAGS)
absl_flags.DEFINE_string(
    "export",
    None,
    "An ONNX, LiteRT or SavedModel export to score, in the environment of --root_dir or --env.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_string(
    "policy", None, "Which of a run's several policies --export replaces.", flag_values=FLAGS
)
absl_flags.DEFINE_integer("episodes", 10, "Episodes to play.", 1, flag_values=FLAGS)
absl_flags.DEFINE_integer(
    "max_episode_steps", None, "End each episode after this many steps.", 1, flag_values=FLAGS
)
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
absl_flags.DEFINE_list(
    "info_sums", [], "Entries of info to report, by their sum over each episode.", flag_values=FLAGS
)
absl_flags.DEFINE_bool("json", False, "Print the results as JSON.", flag_values=FLAGS)
absl_flags.DEFINE_bool("random", False, "Score random legal play instead.", flag_values=FLAGS)
absl_flags.DEFINE_string("video", None, "Film the first episode: .gif or .mp4.", flag_values=FLAGS)
absl_flags.DEFINE_string(
    "opponent",
    None,
    "'random', another run or an export, to play all other seats. For a self-play run: random.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_integer(
    "seat", None, "The agent's seat against the opponent. Unset: each in turn.", flag_values=FLAGS
)
env_flags.define(FLAGS)
code_flags.define_factories(FLAGS)


class _Task(NamedTuple):
    """Where the episodes are played."""

    run: dict[str, Any]  # The stored run, which is empty for an export alone.
    env: EnvFactory
    legacy: LegacyBehavior

    def env_spec(self) -> EnvironmentSpec:
        with contextlib.closing((adapter := make_adapter(self.env, self.legacy)).env):
            return adapter.spec


class _Evaluated(NamedTuple):
    """Like an agent, and unlike a frozen policy, it counts towards the score of several."""

    policy: Policy


def _is_export(path: Path) -> bool:
    """Tells an export from a run. A run's folder stays a run if it was exported into."""
    if path.is_dir():
        return (path / "saved_model.pb").is_file() and not any(path.rglob("*.zip"))
    if not path.is_file() or path.suffix == ".zip":
        return False
    quiet.tensorflow()
    from tfagents_lite.policies.export.formats import format_of

    return format_of(path) is not None


def _open_export(path: Path, task: _Task, seat: int, is_of_run: bool) -> Policy:
    """An export of an earlier release has no description, so it gets the spaces of its seat."""
    if not FLAGS.greedy:
        raise UserError("An export holds only the greedy policy. Leave --nogreedy out.")
    quiet.tensorflow()
    from tfagents_lite.policies.export.exported_policy import ExportedPolicy

    def seat_interface() -> Interface:
        seats = task.env_spec().spaces
        observation_space, action_space = seats[seat % len(seats)]
        if isinstance(observation_space, InformationStateSpace) and not is_of_run:
            raise UserError(
                f"{path} is from an earlier release, and does not say which of this game's two "
                "tensors it reads. Export it again, or name its run: --root_dir=RUN --export=FILE."
            )
        return Interface(observation_space, action_space)

    return ExportedPolicy(path, seat_interface)


def _opponent(task: _Task, path: Path | None) -> Any:
    if path is None:
        return "random" if FLAGS.opponent or task.run.get("pool") else None
    if _is_export(path):
        return _open_export(path, task, 0 if FLAGS.seat else 1, is_of_run=False)
    return stored_run.revive(read_run(path), FLAGS)


def _players(task: _Task, export: Path | None) -> dict[str, Any]:
    """Returns the `policy` and `policy_for` that `evaluate` takes."""
    run = task.run
    names = list(run.get("agents", [""]))
    if FLAGS.policy and not (export and any(names)):
        raise UserError("--policy says which of a run's policies --export replaces. Leave it out.")
    if not any(names):
        if export and not FLAGS.random:
            return {"policy": _open_export(export, task, FLAGS.seat or 0, is_of_run=bool(run))}
        return {"policy": "random" if FLAGS.random else stored_run.revive(run, FLAGS)}
    if scripts := [name for name, kind in run["frozen"].items() if kind == "scripted"]:
        raise UserError(f"The policy {scripts[0]!r} is a script, so evaluate from Python.")
    policies: dict[str, Any] = dict.fromkeys(run["names"], "random")
    if not FLAGS.random:
        policies |= stored_run.revive(run, FLAGS)
    if export and not FLAGS.random:
        name = FLAGS.policy or (names[0] if len(names) == 1 else None)
        if name not in names:
            raise UserError(f"--policy must say which of {names} the export replaces.")
        exported = _open_export(export, task, run["lineup"].index(name), is_of_run=True)
        policies[str(name)] = _Evaluated(exported)
    return {"policy": policies, "policy_for": dict(zip(task.env_spec().players, run["lineup"]))}


def _read_task() -> tuple[_Task, Path | None]:
    """Returns where to play, and the export that plays there, if any."""
    export = FLAGS.export
    run = {}
    if FLAGS.root_dir and not _is_export(local_path(FLAGS.root_dir, "--root_dir")):
        run = read_run(FLAGS.root_dir, FLAGS.best)
    elif FLAGS.root_dir and export:
        raise UserError("Beside --export, --root_dir names the run whose environment to use.")
    else:
        export = export or FLAGS.root_dir
        if not FLAGS.env:
            raise UserError(
                "An export does not name its environment. Add --env, or name its run: "
                f"--root_dir=RUN --export={export}"
            )
    if export and FLAGS.best:
        raise UserError("--best chooses among a run's agents. Give it to tfagents-export instead.")
    legacy = legacy_behavior(run["identity"]) if "identity" in run else NO_LEGACY
    task = _Task(run, stored_run.environment(run, FLAGS), legacy)
    return task, local_path(export, "--export") if export else None


def _evaluate(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "export" if FLAGS.export else "root_dir")
    # Paths are resolved before any environment can change the working directory.
    video = FLAGS.video and local_path(FLAGS.video, "--video")
    is_stored = FLAGS.opponent not in (None, "", "random")
    opponent = local_path(FLAGS.opponent, "--opponent") if is_stored else None
    task, export = _read_task()
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is no result.
        options: dict[str, Any] = _players(task, export) | {
            "env": task.env,
            "legacy": task.legacy,
            "opponent": _opponent(task, opponent),
            "seat": FLAGS.seat,
            "seed": FLAGS.seed,
            "greedy": FLAGS.greedy,
            "max_episode_steps": FLAGS.max_episode_steps,
        }
        if video:
            record_video(path=video, **options)
        result = evaluate(
            episodes=FLAGS.episodes, info_keys=FLAGS.info_keys, info_sums=FLAGS.info_sums, **options
        )
    print(_as_json(result) if FLAGS.json else _as_text(result))


def _as_json(result: Evaluation) -> str:
    infos = {
        key: [value if math.isfinite(value) else None for value in values]  # JSON has no NaN.
        for key, values in result.infos.items()
    }
    players = {str(player): returns for player, returns in result.player_returns.items()}
    summary = {"mean_return": result.mean_return, **dataclasses.asdict(result)}
    return json.dumps(
        summary | {"player_returns": players, "win_rate": result.win_rate, "infos": infos}
    )


def _as_text(result: Evaluation) -> str:
    std = statistics.pstdev(result.returns)
    mean = result.mean_return
    lines = [f"mean return {mean:.4g} (std {std:.3g}, {FLAGS.episodes} episodes)"]
    players = result.player_returns
    for player, returns in players.items() if len(players) > 1 else ():
        lines.append(f"  {player}: {statistics.fmean(returns):.4g}")
    for key, values in result.infos.items():
        if values:
            lines.append(f"mean {key} {sum(values) / len(values):.6g} ({len(values)} episodes)")
    if result.win_rate is not None:
        lines.append(f"win rate {result.win_rate:.3f} (a draw counts half)")
    return "\n".join(lines)


def main() -> None:
    cli.run(_evaluate, FLAGS)


if __name__ == "__main__":
    main()

"""Writes the winner's settings as a run spec, which `tfagents-train --flagfile` takes."""

from typing import Any

from tfagents_lite.algorithms.configs import CONFIGS
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.experiments.tuning.trial_store import (
    Trial,
)
from tfagents_lite.settings.unset import changed_values
from tfagents_lite.training import run_specs
from tfagents_lite.training.settings import RunSettings


def winner_spec(
    winner: Any,
    best: Trial,
    settings: RunSettings,
    options: dict[str, Any],
    spec_flags: list[str] | None,
) -> str:
    lines = [f"# The winner of a search by {settings.best_metric}: {best.name}."]
    lines += [f"--agent={name}" for name, kind in CONFIGS.items() if kind is type(winner)]
    env = options["eval_env" if "data" in options else "env"]
    if isinstance(env, EnvFactory):
        lines.append(f"--env={env.name}")
    if spec_flags is None:
        lines.append("# Add flags for whatever you passed as code, such as --env or --network.")
    run = {"steps": settings.steps} | changed_values(settings)
    if "data" in options:
        run["updates"] = run.pop("steps")
        run["validation_share"] = options.get("validation_share", 0.0)
        if spec_flags is None:
            lines.append("# It trained on a dataset. Save that, and add --data=FILE.")
    if options.get("self_play"):
        run |= {"self_play": True} | changed_values(options["self_play"])
    if options.get("demonstrations") is not None and spec_flags is None:
        lines.append("# It had demonstrations. Save them, and add --demonstrations=FILE.")
    if "demonstration_share" in options:
        run["demonstration_share"] = options["demonstration_share"]
    values = {name: value for name, value in run.items() if name not in ("seed", "progress")}
    values |= changed_values(winner) | {name: getattr(winner, name) for name in best.settings}
    lines += [flag for flag in spec_flags or () if flag not in lines]
    lines += [flag for flag in run_specs.as_flags(values) if flag not in lines]
    return "\n".join(lines) + "\n"

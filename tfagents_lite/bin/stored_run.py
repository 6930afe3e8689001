"""Opens a run for `tfagents-eval` and `tfagents-export`. Code that it names is never imported."""

import shlex
from typing import Any

from absl import flags as absl_flags

from tfagents_lite import quiet
from tfagents_lite.bin import code_flags
from tfagents_lite.errors import UserError
from tfagents_lite.training.reading import read_run


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("root_dir", None, "A run, or a saved agent.", flag_values=flags)
    absl_flags.DEFINE_bool("best", False, "Take the best-evaluated agent.", flag_values=flags)


def read(directory: str, best: bool) -> dict[str, Any]:
    return read_run(directory, best)


def revive(tree: dict[str, Any], flags: absl_flags.FlagValues) -> Any:
    quiet.tensorflow()
    from tfagents_lite.training import loading

    states = tree["agents"] | {
        n: s for n, s in tree.get("frozen", {}).items() if isinstance(s, dict)
    }
    by_role: dict[str, dict[str, Any]] = {role: {} for role in code_flags.FACTORIES}
    for name, override in code_flags.overrides(flags, list(states)).items():
        given, description = code_flags.factories(flags, override), states[name]["description"]
        for role in description["factories"]:
            if role not in given and role != "optimizer":
                flag = f"--override={name}.{role}" if name else f"--{role}"
                stored = description["references"].get(role, "file.py:function")
                raise UserError(
                    f"This run has a custom {role}, and stored code is never imported unasked. "
                    f"If you trust it, add {shlex.quote(f'{flag}={stored}')}"
                )
            by_role[role][name] = given.get(role)
    return loading.revive(tree, by_role)

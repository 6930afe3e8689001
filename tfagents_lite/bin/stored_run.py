"""Opens a run for `tfagents-eval` and `tfagents-export`. Code that it names is never imported."""

import collections
import shlex
from typing import Any

from absl import flags as absl_flags

from tfagents_lite import quiet
from tfagents_lite.bin import code_flags
from tfagents_lite.errors import UserError


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("root_dir", None, "A run, or a saved agent.", flag_values=flags)
    absl_flags.DEFINE_bool("best", False, "Take the best-evaluated agent.", flag_values=flags)
    meaning = "file.py:Class, if the run has an algorithm of your own."
    absl_flags.DEFINE_string("agent", None, meaning, flag_values=flags)


def revive(tree: dict[str, Any], flags: absl_flags.FlagValues) -> Any:
    quiet.tensorflow()
    from tfagents_lite.agents.storing import USERS_KIND
    from tfagents_lite.training import loading

    states = tree["agents"] | {
        n: s for n, s in tree.get("frozen", {}).items() if isinstance(s, dict)
    }
    code: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, override in code_flags.overrides(flags, list(states)).items():
        description = states[name]["description"]
        given: dict[str, Any] = code_flags.factories(flags, override)
        roles = list(description["factories"])
        if description["kind"] == USERS_KIND:
            roles.append("algorithm")
            if reference := override.get("agent", flags.agent):
                given["algorithm"] = code_flags.algorithm(reference)
        for role in roles:
            if role not in given and role != "optimizer":
                raise _pass_again(name, role, description)
            code[role][name] = given.get(role)
    return loading.revive(tree, code)


def _pass_again(name: str, role: str, description: dict[str, Any]) -> UserError:
    if role == "algorithm":
        flag = "agent"
        what = f"the algorithm {description['algorithm']}"
        unknown = f"file.py:{description['algorithm']}"
    else:
        flag = role
        what = f"a custom {role}"
        unknown = "file.py:function"
    flag = f"--override={name}.{flag}" if name else f"--{flag}"
    stored = description["references"].get(role, unknown)
    return UserError(
        f"This run has {what}, and stored code is never imported unasked. "
        f"If you trust it, add {shlex.quote(f'{flag}={stored}')}"
    )

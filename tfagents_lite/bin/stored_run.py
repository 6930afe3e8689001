"""Opens a run for `tfagents-eval` and `tfagents-export`. Code that it names is never imported."""

import collections
import json
import logging
import shlex
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import code_flags
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.environments.json_kwargs import parse_kwargs
from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet
from tfagents_lite.training import provenance


def define(flags: absl_flags.FlagValues) -> None:
    help_text = "A run, one of its .zip files, or a saved agent."
    absl_flags.DEFINE_string("root_dir", None, help_text, flag_values=flags)
    absl_flags.DEFINE_bool("best", False, "Load the best-evaluated agent.", flag_values=flags)
    help_text = "file.py:Class, if the run has an algorithm of your own."
    absl_flags.DEFINE_string("agent", None, help_text, flag_values=flags)


def environment(tree: dict[str, Any], flags: absl_flags.FlagValues) -> EnvFactory:
    """The run's environment, with the changes that the flags ask for."""
    record = tree.get("identity", provenance.NO_ENV)
    stored = record["env"] or {"name": None, "kwargs": {}, "wrappers": []}
    name = flags.env or stored["name"]
    if not name:
        raise UserError(f"{flags.root_dir} does not name its environment. Add --env.")
    if record["env_function"] and not flags.env_kwargs:
        _check_replaces_function(name, record["env_function"])

    kwargs = stored["kwargs"]
    if flags.env_kwargs:
        given = parse_kwargs(flags.env_kwargs, "--env_kwargs")
        kwargs = kwargs | given if given and name == stored["name"] else given
    wrappers = flags.env_wrappers or stored["wrappers"]
    factory = EnvFactory(name, kwargs, [wrapper for wrapper in wrappers if wrapper])

    missing = [f"--env={name}"] if factory.name_imports_code and not flags.env else []
    if factory.wrappers_import_code and not flags.env_wrappers:
        missing += [f"--env_wrappers={wrapper}" for wrapper in wrappers]
    if missing:
        # A run's arguments reach that code, so they are shown before anyone trusts it.
        arguments = f" It gets the arguments {json.dumps(kwargs)}." if kwargs else ""
        raise UserError(
            f"This run's environment imports code, which is never done unasked.{arguments} "
            f"If you trust it, add {shlex.join(missing)}"
        )
    return factory


def _check_replaces_function(name: str, function: provenance.Record) -> None:
    """Checks that --env can replace the Python function that made a run's environment."""
    bare, _, scalars = function["name"].removesuffix(")").partition("(")
    arguments = ", ".join(f"{k}={v!r}" for k, v in (function["arguments"] or {}).items()) or scalars
    if arguments:
        raise UserError(
            f"This run's environment was {bare}({arguments}). Give those arguments as "
            "--env_kwargs, or --env_kwargs={} for none."
        )
    if bare != name.rpartition(":")[2]:
        logging.getLogger("tfagents_lite").warning(
            f"This run's environment came from the Python function {bare}. Any arguments and "
            f"wrappers in it are not applied to {name}."
        )


def revive(tree: dict[str, Any], flags: absl_flags.FlagValues) -> Any:
    """Builds a stored run's agent, or a dict of them, with the code that the flags name."""
    quiet.tensorflow()
    from tfagents_lite.agents.serialization import USERS_KIND
    from tfagents_lite.training import stored_agents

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
                raise _missing_code_error(name, role, description)
            code[role][name] = given.get(role)
    return stored_agents.load_policies(tree, code)


def _missing_code_error(name: str, role: str, description: dict[str, Any]) -> UserError:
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

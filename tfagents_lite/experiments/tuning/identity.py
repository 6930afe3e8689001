"""What a search records of its call, so that only the same call resumes it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import fingerprint
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.experiments.tuning.search_space import (
    SearchSpace,
)
from tfagents_lite.settings.base import default_of
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.resolution import stored_settings
from tfagents_lite.settings.unset import given_values, is_unset
from tfagents_lite.training import provenance
from tfagents_lite.training.settings import RunSettings

# The flags that decide what `make_agent` builds, beside the config.
_AGENT_FLAGS = (
    *("agent", "central_critic", "override", *FACTORIES),
    *("init_from", "best", "moved", "freeze_encoder"),
)
# Run settings that leave every score as it is, so a search may resume with others.
_FREE_SETTINGS = (
    *("num_workers", "ray_address", "worker_timeout", "max_restarts", "log_every"),
    *("checkpoint_every", "keep_checkpoints", "progress", "lock"),
)


def search_identity(
    config: Any,
    space: SearchSpace,
    settings: RunSettings,
    options: dict[str, Any],
    flags: list[str],
) -> dict[str, Any]:
    """Returns the settings that must stay the same for trials to be comparable."""
    run = dataclasses.asdict(settings)
    identity = {name: value for name, value in run.items() if name not in _FREE_SETTINGS}
    for name in ("env", "eval_env"):
        source = options.get(name)
        identity[name] = source.description() if isinstance(source, EnvFactory) else None
    return identity | {
        "agent": type(config).__name__,
        "config": {field.name: "unset" for field in dataclasses.fields(config)}
        | given_values(config),
        "self_play": options.get("self_play") and given_values(options["self_play"]),
        "novelty": sorted(flag for flag in flags if flag.startswith("--novelty_")),
        "space": sorted(space.description().items()),
    }


def search_inputs(
    make_agent: Callable[..., Any], options: dict[str, Any], flags: list[str]
) -> dict[str, Any]:
    """Returns what else decides the scores, as far as it can be recorded."""
    others = provenance.arguments_of(make_agent)
    for name in ("policy_for", "demonstration_share"):
        if options.get(name) is not None:
            others[name] = provenance.recorded(options[name])
    if "data" in options:
        others |= {
            "data": fingerprint(options["data"]),
            "validation_share": options.get("validation_share", 0.0),
        }
    if (batches := options.get("demonstrations")) is not None:
        by_name = batches if isinstance(batches, Mapping) else {"": batches}
        others["demonstrations"] = {
            name: fingerprint(batch)
            for name, batch in by_name.items()
            if isinstance(batch, SequenceBatch)  # `train` explains any other.
        }
    agent_flags: dict[str, list[str]] = {}
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.removeprefix("--") in _AGENT_FLAGS:
            agent_flags.setdefault(name, []).append(value)
    env = options.get("env")
    return {
        "env": provenance.describe_env(env),
        "eval_env": provenance.describe_env(options["eval_env"] or env),
        "others": others,
        "flags": agent_flags,
    }


def with_stored_defaults(config: Any, defaults: dict[str, Any]) -> Any:
    """Returns `config` with its unset settings as they were when an older release began."""
    stored = stored_settings(type(config), defaults)
    unset = [f for f in dataclasses.fields(config) if is_unset(getattr(config, f.name))]
    kept = {
        f.name: stored[f.name]
        for f in unset
        if f.name in stored and stored[f.name] != default_of(f)
    }
    return dataclasses.replace(config, **kept)

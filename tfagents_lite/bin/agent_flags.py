"""The flags that describe a run's agents, and the agents that they make."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.algorithms.configs import CONFIGS
from tfagents_lite.bin import code_flags, setting_flags
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.environments.json_kwargs import parse_kwargs
from tfagents_lite.errors import UserError
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.resolution import completed
from tfagents_lite.storage.stored_runs import read_run
from tfagents_lite.transforms.novelty import NoveltyBonus, NoveltySettings

_USER_SECTION = "Your algorithm"
_NOVELTY = [field.name for field in dataclasses.fields(NoveltySettings)]


def define(flags: absl_flags.FlagValues) -> None:
    """Adds --agent, the factories, and the settings of every built-in algorithm."""
    section: dict[str, Any] = {"flag_values": flags, "module_name": "Agent"}
    help_text = f"{', '.join(CONFIGS)}, or your own algorithm as file.py:Class."
    absl_flags.DEFINE_string("agent", "ppo", help_text, **section)
    absl_flags.DEFINE_string(
        "init_from",
        None,
        "Warm start from this run, checkpoint or saved agent, with all of it that fits.",
        **section,
    )
    absl_flags.DEFINE_bool("best", False, "--init_from takes the run's best agent.", **section)
    help_text = 'For --init_from: where old observation leaves now are, as {"old": "new"}.'
    absl_flags.DEFINE_string("moved", None, help_text, **section)
    help_text = "Do not train the encoder that --init_from takes."
    absl_flags.DEFINE_bool("freeze_encoder", False, help_text, **section)
    absl_flags.DEFINE_bool(
        "central_critic", False, "Give PPO's critic the global state() too.", **section
    )
    code_flags.define_factories(flags)
    setting_flags.define(flags, CONFIGS)
    setting_flags.define(flags, {"Novelty": NoveltySettings})


def define_user_settings(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Adds a flag for each setting of the user's algorithms. Call it before parsing."""
    built_in = {field.name for config in CONFIGS.values() for field in dataclasses.fields(config)}
    for reference in _user_algorithms(arguments):
        config_type = _config_type(reference)
        for name in sorted({field.name for field in dataclasses.fields(config_type)} - built_in):
            if name in flags and flags.find_module_defining_flag(name) != _USER_SECTION:
                raise UserError(
                    f"{reference} has the setting {name}, but that is another flag's name."
                )
        setting_flags.define(flags, {_USER_SECTION: config_type})


def _user_algorithms(arguments: list[str]) -> list[str]:
    """The `file.py:Class` references that --agent and --override give."""
    first_pass = absl_flags.FlagValues()
    absl_flags.DEFINE_string("agent", "", "The algorithm.", flag_values=first_pass)
    code_flags.define_factories(first_pass)
    first_pass(["", *arguments], known_only=True)
    overrides = (text.partition("=") for text in first_pass.override)
    kinds = [first_pass.agent, *(kind for flag, _, kind in overrides if flag.endswith(".agent"))]
    return [kind for kind in kinds if ":" in kind]


def _config_type(kind: str) -> type:
    if kind in CONFIGS:
        return CONFIGS[kind]
    if ":" not in kind:
        raise UserError(f"--agent is one of {', '.join(CONFIGS)} or file.py:Class, not {kind!r}.")
    return completed(code_flags.algorithm(kind).config_type)


def _configs(
    flags: absl_flags.FlagValues, overrides: dict[str, dict[str, str]]
) -> dict[str, tuple[str, Any]]:
    """The algorithm and config of each policy."""
    configs = {}
    unused = {name for config in CONFIGS.values() for name in setting_flags.given(flags, config)}
    for name, override in overrides.items():
        kind = override.get("agent", flags.agent)
        kind = kind if ":" in kind else kind.lower()
        config_type = _config_type(kind)
        changes = {k: v for k, v in override.items() if k not in ("agent", *FACTORIES, *_NOVELTY)}
        if unknown := changes.keys() - {field.name for field in dataclasses.fields(config_type)}:
            raise UserError(f"--override sets {min(unknown)}, which {kind} does not have.")
        texts = setting_flags.given(flags, config_type)
        configs[name] = kind, setting_flags.build(config_type, texts | changes)
        unused -= texts.keys()
    if unused:
        raise UserError(f"--{min(unused)} does not apply to --agent={flags.agent}.")
    return configs


def build(
    flags: absl_flags.FlagValues, spec: EnvironmentSpec, mapping: list[str], seed: int
) -> dict[str, Any]:
    """Makes an agent for each policy name in `mapping`, which has a name for each player."""
    overrides = code_flags.overrides(flags, list(dict.fromkeys(mapping)))
    configs = _configs(flags, overrides)
    with_critic = {name for name, (kind, _) in configs.items() if kind == "ppo" or ":" in kind}
    if flags.central_critic and spec.state_space is None:
        raise UserError(f"--central_critic needs state(), but {spec.name} has no state_space.")
    if flags.central_critic and not with_critic:
        raise UserError("--central_critic applies to --agent=ppo only.")
    agents = {}
    given = [name for name in ("best", "moved", "freeze_encoder") if flags[name].value]
    if given and not flags.init_from:
        raise UserError(f"--{given[0]} needs --init_from.")
    stored = read_run(flags.init_from, flags.best) if flags.init_from else None
    for i, (name, (kind, config)) in enumerate(configs.items()):
        has_central_critic = flags.central_critic and name in with_critic
        source = _stored_agent(stored, flags.init_from, name) if stored else None
        inherits_mixer = source and kind == "dqn" and source["description"]["config"].get("mixer")
        reads_state = has_central_critic or getattr(config, "mixer", None) or inherits_mixer
        options = {
            "seed": seed + 1_000_003 * i,
            "state_space": spec.state_space if reads_state else None,
            "transforms": _transforms(flags, overrides[name]),
            **code_flags.factories(flags, overrides[name]),
        }
        spaces = spec.spaces[mapping.index(name)]
        if source:
            agents[name] = _warm_started(flags, source, kind, spaces, config, options)
        else:
            agents[name] = _constructor(kind)(*spaces, config, **options)
    return agents


def _transforms(flags: absl_flags.FlagValues, override: dict[str, str]) -> list[NoveltyBonus]:
    given = setting_flags.given(flags, NoveltySettings)
    given |= {name: override[name] for name in _NOVELTY if name in override}
    novelty = setting_flags.build(NoveltySettings, given)
    if given and "novelty_bonus" not in given:
        raise UserError(f"--{min(given)} needs --novelty_bonus.")
    if not novelty.novelty_bonus:
        return []
    options = {"leaves": novelty.novelty_leaves, "bins": novelty.novelty_bins}
    return [NoveltyBonus(novelty.novelty_bonus, **options)]


def _constructor(kind: str) -> Callable[..., Any]:
    if ":" in kind:
        return functools.partial(tfl.Agent, code_flags.algorithm(kind))
    return getattr(tfl, CONFIGS[kind].__name__.removesuffix("Config"))


def _stored_agent(tree: dict[str, Any], folder: str, name: str) -> dict[str, Any]:
    stored = tree["agents"]
    if name not in stored and DEFAULT_POLICY not in stored:
        raise UserError(f"{folder} has the policies {list(stored)}, not {name!r}.")
    return stored.get(name, stored.get(DEFAULT_POLICY))


def _warm_started(
    flags: absl_flags.FlagValues,
    state: dict[str, Any],
    kind: str,
    spaces: tuple[Any, Any],
    config: Any,
    options: dict[str, Any],
) -> Any:
    make: Any = code_flags.algorithm(kind) if ":" in kind else _constructor(kind)
    # `--help` must not load TensorFlow.
    from tfagents_lite.training.warm_start.new_agent import algorithm_of
    from tfagents_lite.training.warm_start.source import build_source

    return tfl.warm_start(
        make,
        build_source(state, algorithm_of(make), options),
        config,
        observation_space=spaces[0],
        action_space=spaces[1],
        moved=parse_kwargs(flags.moved, "--moved") if flags.moved else None,
        freeze_encoder=flags.freeze_encoder,
        **options,
    )

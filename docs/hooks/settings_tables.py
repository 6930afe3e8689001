"""An MkDocs hook that makes the tables of settings and flags from the code, without TensorFlow.

It replaces `<!-- settings: PPOConfig -->` and `<!-- flags: train -->` in a page.
"""

import dataclasses
import importlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tfagents_lite.algorithms.configs import CONFIGS
from tfagents_lite.bin.setting_flags import describe
from tfagents_lite.settings.configs import AgentConfig, OffPolicyConfig
from tfagents_lite.training.run_specs import as_text
from tfagents_lite.training.settings import (
    DemonstrationSettings,
    OfflineSettings,
    RunSettings,
    SelfPlay,
)
from tfagents_lite.transforms.novelty import NoveltySettings

AGENTS = {config.__name__.removesuffix("Config"): config for config in CONFIGS.values()}
SHARED = (AgentConfig, OffPolicyConfig)
OTHERS = (RunSettings, SelfPlay, NoveltySettings, OfflineSettings, DemonstrationSettings)
CLASSES = {kind.__name__: kind for kind in (*SHARED, *AGENTS.values(), *OTHERS)}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def allowed_range(field: dataclasses.Field) -> str:
    low, high = field.metadata["range"]
    if high < float("inf"):
        return f" From {low:g} to {high:g}."
    return f" At least {low:g}." if low else ""


def default_by_agent(name: str, owners: dict[str, type]) -> str:
    """One line for each distinct default of a setting, with the agents that have it."""
    agents: dict[str, list[str]] = {}
    for agent, kind in owners.items():
        agents.setdefault(describe({agent: kind})[name].default, []).append(agent)
    if len(agents) == 1:
        return next(iter(agents))
    return "<br>".join(f"**{', '.join(names)}**: {value}" for value, names in agents.items())


def settings_table(class_name: str) -> str:
    """The fields of a class, without those that the table of a shared base class has."""
    kind = CLASSES[class_name]
    bases = [base for base in SHARED if base is not kind and issubclass(kind, base)]
    owners = {name: agent for name, agent in AGENTS.items() if issubclass(agent, kind)}
    owners = owners if kind in SHARED else {class_name: kind}
    rows = []
    for name, described in describe({class_name: kind}).items():
        if not any(name in base.__dataclass_fields__ for base in bases):
            meaning = described.help_text + allowed_range(kind.__dataclass_fields__[name])
            rows.append([f"`{name}`", default_by_agent(name, owners), meaning])
    return table(["Setting", "Default", "Meaning"], rows)


def flags_of(program: str) -> dict[str, Any]:
    module = importlib.import_module(f"tfagents_lite.bin.{program}")
    flags = getattr(module, "FLAGS", None) or module.flags
    return {flag.name: flag for group in flags.flags_by_module_dict().values() for flag in group}


def flags_table(program: str) -> str:
    """A program's flags, without those that are settings or that `tune` shares with `train`."""
    listed_elsewhere = {"train": describe(CLASSES), "tune": flags_of("train")}.get(program, ())
    rows = []
    for name, flag in flags_of(program).items():
        # absl adds a line to the help of a repeatable flag, and starts an enum's with <a|b>.
        meaning = flag.help.partition(";\n")[0]
        if choices := getattr(flag.parser, "enum_values", None):
            meaning = f"{meaning.partition('>: ')[2]} One of {', '.join(choices)}."
        if name not in listed_elsewhere:
            default = as_text(None if flag.default == [] else flag.default)
            rows.append([f"`--{name}`", default, meaning])
    return table(["Flag", "Default", "Meaning"], rows)


def on_page_markdown(markdown: str, **_: Any) -> str:
    tables = {"settings": settings_table, "flags": flags_table}
    marker = re.compile(r"^<!-- (settings|flags): (\w+) -->$", re.MULTILINE)
    return marker.sub(lambda match: tables[match[1]](match[2]), markdown)

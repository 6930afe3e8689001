"""The flags that give a run an offline dataset: --data and --demonstrations."""

import dataclasses
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import setting_flags
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.training.settings import (
    ONLINE_ONLY_SETTINGS,
    DemonstrationSettings,
    OfflineSettings,
)

_ONLINE_ONLY = (
    *ONLINE_ONLY_SETTINGS,
    "policy_for",
    "self_play",
    "demonstrations",
    "demonstration_share",
)


def define(flags: absl_flags.FlagValues) -> None:
    section: dict[str, Any] = {"flag_values": flags, "module_name": "Offline data"}
    help_text = "Train offline on this saved SequenceBatch. --env is then only for evaluation."
    absl_flags.DEFINE_string("data", None, help_text, **section)
    setting_flags.define(flags, {"Offline data": OfflineSettings})
    help_text = "A saved SequenceBatch from which a fraction of each training batch is sampled."
    absl_flags.DEFINE_string("demonstrations", None, help_text, **section)
    setting_flags.define(flags, {"Offline data": DemonstrationSettings})


def read_data(flags: absl_flags.FlagValues) -> SequenceBatch | None:
    """Loads the dataset that --data names, if any, and refuses flags that don't go with it."""
    if not flags.data:
        if given := setting_flags.given(flags, OfflineSettings):
            raise UserError(f"--{min(given)} needs --data.")
        return None
    for name in _ONLINE_ONLY:
        if flags[name].present:
            advice = " Use --updates." if name == "steps" else ""
            raise UserError(f"--{name} does not apply to --data, which collects nothing.{advice}")
    if not flags["agent"].present:
        raise UserError("--data needs --agent, such as bc or iql.")
    return SequenceBatch.load(flags.data)


def offline_options(
    flags: absl_flags.FlagValues, options: dict[str, Any], env: Any
) -> dict[str, Any]:
    """Turns the arguments of `train` into those of `train_offline`."""
    settings = setting_flags.build(OfflineSettings, setting_flags.given(flags, OfflineSettings))
    kept = {name: value for name, value in options.items() if name not in _ONLINE_ONLY}
    return {"eval_env": env} | kept | dataclasses.asdict(settings)


def demonstration_options(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """The arguments of `train` that --demonstrations gives."""
    given = setting_flags.given(flags, DemonstrationSettings)
    if not flags.demonstrations:
        if given:
            raise UserError(f"--{min(given)} needs --demonstrations.")
        return {}
    settings = setting_flags.build(DemonstrationSettings, given)
    return {"demonstrations": SequenceBatch.load(flags.demonstrations)} | dataclasses.asdict(
        settings
    )

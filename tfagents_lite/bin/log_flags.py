"""The flags that bring logs into a run of `tfagents-train`."""

import dataclasses
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import setting_flags
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.training.settings import ONLY_FOR_PLAY, DemonstrationSettings, OfflineSettings

_NEED_PLAY = (*ONLY_FOR_PLAY, "policy_for", "self_play", "demonstrations", "demonstration_share")


def define(flags: absl_flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flags, "module_name": "OfflineData"}
    meaning = "Learn from this saved SequenceBatch alone. --env then only evaluates."
    absl_flags.DEFINE_string("data", None, meaning, **where)
    setting_flags.define(flags, {"OfflineData": OfflineSettings})
    define_demonstrations(flags)


def define_demonstrations(flags: absl_flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flags, "module_name": "OfflineData"}
    meaning = "A saved SequenceBatch that fills a share of every replayed batch."
    absl_flags.DEFINE_string("demonstrations", None, meaning, **where)
    setting_flags.define(flags, {"OfflineData": DemonstrationSettings})


def read_data(flags: absl_flags.FlagValues) -> SequenceBatch | None:
    if not flags.data:
        if given := setting_flags.given(flags, OfflineSettings):
            raise UserError(f"--{min(given)} needs --data.")
        return None
    for name in _NEED_PLAY:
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
    own = setting_flags.build(OfflineSettings, setting_flags.given(flags, OfflineSettings))
    kept = {name: value for name, value in options.items() if name not in _NEED_PLAY}
    return {"eval_env": env} | kept | dataclasses.asdict(own)


def demonstration_options(flags: absl_flags.FlagValues) -> dict[str, Any]:
    given = setting_flags.given(flags, DemonstrationSettings)
    if not flags.demonstrations:
        if given:
            raise UserError(f"--{min(given)} needs --demonstrations.")
        return {}
    own = setting_flags.build(DemonstrationSettings, given)
    return {"demonstrations": SequenceBatch.load(flags.demonstrations)} | dataclasses.asdict(own)

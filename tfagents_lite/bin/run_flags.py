"""The flags that describe a run, which `tfagents-train` and `tfagents-tune` share."""

import contextlib
import dataclasses
import os
from collections.abc import Container
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import agent_flags, code_flags, setting_flags
from tfagents_lite.collectors.lineup import SOLE, make_lineup
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.environments.factory import EnvRecipe, open_environment, parse_options
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function
from tfagents_lite.settings.unset import changed_values
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior
from tfagents_lite.training import run_specs
from tfagents_lite.training.settings import RunSettings, SelfPlay


def define(flags: absl_flags.FlagValues) -> None:
    code_flags.define_env(flags)
    where: dict[str, Any] = {"flag_values": flags, "module_name": "Environment"}
    absl_flags.DEFINE_string(
        "eval_env_kwargs",
        None,
        "Keyword arguments that differ in evaluations, such as a held-out period, as JSON.",
        **where,
    )
    setting_flags.define(flags, {"Run": RunSettings})
    where["module_name"] = "Several players"
    absl_flags.DEFINE_string(
        "policy_for",
        None,
        "'each' gives every player a policy of its own name; file.py:function maps players to "
        "names. Unset: all share one.",
        **where,
    )
    absl_flags.DEFINE_bool("self_play", False, "Play against a pool of snapshots.", **where)
    setting_flags.define(flags, {"Self-play": SelfPlay})
    agent_flags.define(flags)


def given(flags: absl_flags.FlagValues, leave_out: Container[str] = ()) -> list[str]:
    """The flags that were set, as lines of a run spec."""
    lines = []
    for members in flags.flags_by_module_dict().values():
        for flag in members:
            if flag.present and flag.name not in leave_out:
                values = flag.value if isinstance(flag.value, list) else [flag.value]
                texts = [run_specs.as_text(value).replace("\n", " ") for value in values]
                lines += [f"--{flag.name}={text}" for text in texts]
    return lines


class RunPlan:
    """What the flags say. It holds them as text, so that another process can build its agents."""

    def __init__(
        self,
        flags: absl_flags.FlagValues,
        data: SequenceBatch | None = None,
        legacy: LegacyBehavior = NO_LEGACY,
    ) -> None:
        settings = setting_flags.build(RunSettings, setting_flags.given(flags, RunSettings))
        pool_flags = setting_flags.given(flags, SelfPlay)
        if pool_flags and not flags.self_play:
            raise UserError(f"--{min(pool_flags)} needs --self_play.")
        self._arguments = given(flags)
        if not flags.env and (flags.env_kwargs or flags.env_wrappers or flags.eval_env_kwargs):
            raise UserError("--env_kwargs, --eval_env_kwargs and --env_wrappers need --env.")
        env: Any = code_flags.recipe(flags) if flags.env else None
        self.env = env
        self._info = _info_of_env(self.env, legacy) if data is None else _info_of_logs(data)
        self._lineup = _lineup(flags, self._info)
        by_player = dict(zip(self._info.players, self._lineup))
        self.options: dict[str, Any] = dataclasses.asdict(settings) | {
            "policy_for": by_player if flags.policy_for else None,
            "self_play": setting_flags.build(SelfPlay, pool_flags) if flags.self_play else None,
        }
        if flags.eval_env_kwargs:
            changes = parse_options(flags.eval_env_kwargs, "--eval_env_kwargs")
            self.options["eval_env"] = EnvRecipe(
                self.env.name, self.env.kwargs | changes, self.env.wrappers
            )

    def make_agent(self, config: Any = None, *, seed: int) -> Any:
        """Returns the agent, or a dict of them. A search's `config` goes over the flags."""
        flags = absl_flags.FlagValues()
        define(flags)
        agent_flags.define_own_settings(flags, self._arguments)
        flags(["", *self._arguments], known_only=True)
        if config is not None:
            changed = changed_values(config)
            names = [f.name for f in dataclasses.fields(config)]
            values = {n: getattr(config, n) for n in names if n in changed or flags[n].present}
            flags(["", *run_specs.as_flags(values)])
        agents = agent_flags.build(flags, self._info, self._lineup, seed)
        return agents.get(SOLE, agents)


def _info_of_env(env: EnvRecipe, legacy: LegacyBehavior) -> EnvironmentSpec:
    # An environment that changes the working directory must not hide the other flags' files.
    with contextlib.chdir(os.getcwd()):
        probe = open_environment(env, legacy)
        probe.env.close()
    return probe.info


def _info_of_logs(data: SequenceBatch) -> EnvironmentSpec:
    interface = data.interface
    spaces = (interface.observation_spec, interface.action.spec)
    state = interface.central.spec if interface.central else None
    return EnvironmentSpec(name="the data", players=[0], spaces=[spaces], state_space=state)


def _lineup(flags: absl_flags.FlagValues, info: EnvironmentSpec) -> list[str]:
    if not flags.policy_for:
        return [SOLE] * len(info.players)
    choose = str if flags.policy_for == "each" else import_function(flags.policy_for)
    return make_lineup(info, [choose(player) for player in info.players], choose)

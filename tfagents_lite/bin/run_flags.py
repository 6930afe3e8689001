"""The flags that describe a run, which `tfagents-train` and `tfagents-tune` share."""

import contextlib
import dataclasses
import os
from collections.abc import Container
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import agent_flags, env_flags, setting_flags
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY, map_players
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.environments.json_kwargs import parse_kwargs
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function
from tfagents_lite.settings.unset import changed_values
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior
from tfagents_lite.training import run_specs
from tfagents_lite.training.settings import RunSettings, SelfPlay


def define(flags: absl_flags.FlagValues) -> None:
    env_flags.define(flags)
    section: dict[str, Any] = {"flag_values": flags, "module_name": "Environment"}
    absl_flags.DEFINE_string(
        "eval_env_kwargs",
        None,
        "Changes to --env_kwargs for evaluation, such as a held-out period, as JSON.",
        **section,
    )
    setting_flags.define(flags, {"Run": RunSettings})
    section["module_name"] = "Several players"
    absl_flags.DEFINE_string(
        "policy_for",
        None,
        "'each' gives every player a policy of its own name; file.py:function maps players to "
        "names. Unset: all share one.",
        **section,
    )
    absl_flags.DEFINE_bool("self_play", False, "Train against a pool of past policies.", **section)
    setting_flags.define(flags, {"Self-play": SelfPlay})
    agent_flags.define(flags)


def given(flags: absl_flags.FlagValues, leave_out: Container[str] = ()) -> list[str]:
    """The flags that were set, as lines of a flagfile."""
    lines = []
    for section_flags in flags.flags_by_module_dict().values():
        for flag in section_flags:
            if flag.present and flag.name not in leave_out:
                values = flag.value if isinstance(flag.value, list) else [flag.value]
                texts = [run_specs.as_text(value).replace("\n", " ") for value in values]
                lines += [f"--{flag.name}={text}" for text in texts]
    return lines


class RunArguments:
    """The environment, options and agents that the flags describe, as arguments for `train`.

    It keeps the flags as text, so that another process can build the agents.
    """

    def __init__(
        self,
        flags: absl_flags.FlagValues,
        data: SequenceBatch | None = None,
        legacy: LegacyBehavior = NO_LEGACY,
    ) -> None:
        settings = setting_flags.build(RunSettings, setting_flags.given(flags, RunSettings))
        self_play_flags = setting_flags.given(flags, SelfPlay)
        if self_play_flags and not flags.self_play:
            raise UserError(f"--{min(self_play_flags)} needs --self_play.")
        self._arguments = given(flags)
        if not flags.env and (flags.env_kwargs or flags.env_wrappers or flags.eval_env_kwargs):
            raise UserError("--env_kwargs, --eval_env_kwargs and --env_wrappers need --env.")
        env: Any = env_flags.env_factory(flags) if flags.env else None
        self.env = env
        self._spec = _spec_of_env(self.env, legacy) if data is None else _spec_of_dataset(data)
        self._lineup = _lineup(flags, self._spec)
        by_player = dict(zip(self._spec.players, self._lineup))
        self.options: dict[str, Any] = dataclasses.asdict(settings) | {
            "policy_for": by_player if flags.policy_for else None,
            "self_play": setting_flags.build(SelfPlay, self_play_flags)
            if flags.self_play
            else None,
        }
        if flags.eval_env_kwargs:
            changes = parse_kwargs(flags.eval_env_kwargs, "--eval_env_kwargs")
            self.options["eval_env"] = EnvFactory(
                self.env.name, self.env.kwargs | changes, self.env.wrappers
            )

    def make_agent(self, config: Any = None, *, seed: int) -> Any:
        """Returns the agent, or a dict of them. A trial's `config` overrides the flags."""
        flags = absl_flags.FlagValues()
        define(flags)
        agent_flags.define_user_settings(flags, self._arguments)
        flags(["", *self._arguments], known_only=True)
        if config is not None:
            changed = changed_values(config)
            names = [f.name for f in dataclasses.fields(config)]
            values = {n: getattr(config, n) for n in names if n in changed or flags[n].present}
            flags(["", *run_specs.as_flags(values)])
        agents = agent_flags.build(flags, self._spec, self._lineup, seed)
        return agents.get(DEFAULT_POLICY, agents)


def _spec_of_env(env: EnvFactory, legacy: LegacyBehavior) -> EnvironmentSpec:
    # An environment that changes the working directory must not hide the other flags' files.
    with contextlib.chdir(os.getcwd()):
        adapter = make_adapter(env, legacy)
        adapter.env.close()
    return adapter.spec


def _spec_of_dataset(data: SequenceBatch) -> EnvironmentSpec:
    interface = data.interface
    spaces = (interface.observation_spec, interface.action.spec)
    state = interface.central.spec if interface.central else None
    return EnvironmentSpec(name="the data", players=[0], spaces=[spaces], state_space=state)


def _lineup(flags: absl_flags.FlagValues, spec: EnvironmentSpec) -> list[str]:
    if not flags.policy_for:
        return [DEFAULT_POLICY] * len(spec.players)
    choose = str if flags.policy_for == "each" else import_function(flags.policy_for)
    return map_players(spec, [choose(player) for player in spec.players], choose)

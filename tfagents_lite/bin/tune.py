"""Tunes an agent's hyperparameters, checks the best on fresh seeds, and writes their flagfile.

tfagents-tune --agent=ppo --env=LunarLander-v3 --steps=200000 --trials=20 --root_dir=runs/search
tfagents-train --flagfile=runs/search/best.flags --root_dir=runs/best

It takes the flags of tfagents-train. Settings that you give stay fixed. The same command resumes
the search, and a larger --trials extends it.
"""

import dataclasses
from typing import Any

from absl import flags as absl_flags

from tfagents_lite.bin import agent_flags, cli, dataset_flags, run_flags, setting_flags
from tfagents_lite.errors import UserError
from tfagents_lite.experiments.comparison import ENOUGH_SEEDS
from tfagents_lite.experiments.tuning import trial_store
from tfagents_lite.experiments.tuning.search import DEFAULT_TRIALS, tune
from tfagents_lite.experiments.tuning.search_space import Dimension, default_space
from tfagents_lite.storage.paths import local_path
from tfagents_lite.training.settings import RunSettings

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_string(
    "root_dir", None, "Where the trials and the best trial's flagfile go.", flag_values=FLAGS
)
absl_flags.DEFINE_integer(
    "trials", DEFAULT_TRIALS, "The total number of trials.", 1, flag_values=FLAGS
)
absl_flags.DEFINE_multi_string(
    "search",
    [],
    "A setting to search: NAME=A/B/C, NAME=LOW..HIGH or NAME=log:LOW..HIGH. Repeat for more. "
    "Unset: the agent's default search space.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_integer(
    "check_seeds",
    ENOUGH_SEEDS,
    "How many fresh seeds the best trial is compared on, against the settings that you gave.",
    0,
    flag_values=FLAGS,
)
absl_flags.DEFINE_integer(
    "parallel",
    None,
    "How many runs train at once, each in a process. Unset: 1, or one for each CPU of --cluster.",
    1,
    flag_values=FLAGS,
)
absl_flags.DEFINE_string(
    "cluster",
    None,
    "Train the runs on this Ray cluster: auto, or HOST:PORT. Its nodes must share --root_dir.",
    flag_values=FLAGS,
)
_SEARCH_FLAGS = list(FLAGS)
run_flags.define(FLAGS)
dataset_flags.define(FLAGS)


def _space(config: Any) -> dict[str, Dimension] | None:
    if not FLAGS.search:
        default = default_space(config)
        # A field of a user's config may be given at its default, which the config cannot show.
        free = {name: dimension for name, dimension in default.items() if not FLAGS[name].present}
        if FLAGS.optimizer:  # It has its own learning rate.
            free.pop("learning_rate", None)
        return None if free == default else free
    annotations = {field.name: field.type for field in dataclasses.fields(config)}
    space = {}
    for entry in FLAGS.search:
        name, _, text = entry.partition("=")
        if name not in annotations:
            raise UserError(f"--search={entry} names no setting of --agent={FLAGS.agent}.")
        try:
            space[name] = _dimension(text, annotations[name])
        except ValueError:
            raise UserError(
                f"--search={entry} must be NAME=A/B/C, NAME=LOW..HIGH or NAME=log:LOW..HIGH, with "
                f"values that --{name} takes."
            ) from None
    return space


def _dimension(text: str, annotation: Any) -> Dimension:
    if ".." in text:
        parts = text.removeprefix("log:").split("..")
        ends = [setting_flags.parse(part, annotation) for part in parts]
        return (*ends, "log") if text.startswith("log:") else tuple(ends)
    if "/" not in text:  # `hidden=64,128` would be one choice, where two were probably meant.
        raise ValueError(text)
    return [setting_flags.parse(choice, annotation) for choice in text.split("/")]


def _tune(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "data" if FLAGS.data else "env", "root_dir")
    root = local_path(FLAGS.root_dir, "--root_dir")
    data = dataset_flags.read_data(FLAGS)
    run = run_flags.RunArguments(FLAGS, data, trial_store.legacy_of(root))
    options = run.options | dataset_flags.demonstration_options(FLAGS)
    if data is not None:
        options = dataset_flags.offline_options(FLAGS, options, run.env)
    agent = run.make_agent(seed=0)
    config_type = type((next(iter(agent.values())) if isinstance(agent, dict) else agent).config)
    config = setting_flags.build(config_type, setting_flags.given(FLAGS, config_type))
    settings = [f.name for kind in (config_type, RunSettings) for f in dataclasses.fields(kind)]
    others = run_flags.given(FLAGS, leave_out=[*_SEARCH_FLAGS, *settings, "agent"])
    search = tune(
        run.make_agent,
        run.env if data is None else data,
        config=config,
        root_dir=root,
        trials=FLAGS.trials,
        space=_space(config),
        check_seeds=FLAGS.check_seeds,
        parallel=FLAGS.parallel,
        cluster=FLAGS.cluster,
        spec_flags=[f"--agent={FLAGS.agent}", *others],
        **options,
    )
    print(search)


def main() -> None:
    cli.run(_tune, FLAGS, agent_flags.define_user_settings)


if __name__ == "__main__":
    main()

"""Trains an agent. With --root_dir, the same command resumes the run, and more --steps extend it.

tfagents-train --agent=ppo --env=CartPole-v1 --steps=100000 --root_dir=runs/cartpole
tfagents-train --flagfile=specs/dqn_cartpole.flags --root_dir=runs/dqn --seeds=0,1,2 --parallel=2
tfagents-train --agent=iql --data=dataset.zip --updates=20000 --root_dir=runs/iql
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.bin import agent_flags, cli, dataset_flags, default_folder, run_flags
from tfagents_lite.errors import UserError
from tfagents_lite.experiments.seeds import train_seeds
from tfagents_lite.storage.paths import local_path
from tfagents_lite.training import prior_run

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_string(
    "root_dir",
    None,
    "Where metrics and checkpoints go. Unset: a new folder under runs/.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_string(
    "seeds",
    None,
    "Train one run for each of these seeds, such as 0,1,2, in root_dir/SEED.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_integer(
    "parallel",
    None,
    "How many seeds train at once, each in a process. Unset: 1, or one for each CPU of --cluster.",
    1,
    flag_values=FLAGS,
)
absl_flags.DEFINE_string(
    "cluster",
    None,
    "Train the seeds on this Ray cluster: auto, or HOST:PORT. Its nodes must share --root_dir.",
    flag_values=FLAGS,
)
run_flags.define(FLAGS)
dataset_flags.define(FLAGS)


def _seeds() -> list[int]:
    try:
        return [int(seed) for seed in FLAGS.seeds.split(",")]
    except ValueError:
        raise UserError(f"--seeds takes numbers such as 0,1,2, but is {FLAGS.seeds!r}.") from None


def _train(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "data" if FLAGS.data else "env")
    # The folder is settled before any environment can change the working directory.
    if FLAGS.root_dir is not None:
        _train_in(local_path(FLAGS.root_dir, "--root_dir"))
        return
    with default_folder.new(FLAGS.agent, FLAGS.env or Path(FLAGS.data).stem) as root:
        runs = _train_in(root)
    print(f"The run is in {root}")
    for run in runs:
        print(("" if run == root else f"seed {run.name}: ") + default_folder.final_score(run))


def _train_in(root: Path) -> list[Path]:
    """Trains one run, or one for each seed, and returns their folders."""
    seeds = None if FLAGS.seeds is None else _seeds()
    if not seeds and FLAGS.cluster is not None:
        raise UserError("--cluster needs --seeds. For one run's workers, use --ray_address.")
    if not seeds and (FLAGS.parallel or 1) > 1:
        raise UserError("--parallel needs --seeds. To collect in parallel, use --num_workers.")
    data = dataset_flags.read_data(FLAGS)
    demonstrations = dataset_flags.demonstration_options(FLAGS)
    prior = prior_run.of_seeds(root) if seeds else prior_run.of_runs([root])
    run = run_flags.RunArguments(FLAGS, data, prior.legacy)
    source: Any = run.env
    options = run.options | demonstrations
    if data is not None:
        source = data
        options = dataset_flags.offline_options(FLAGS, options, run.env)
    if FLAGS.root_dir is None:
        logging.getLogger("tfagents_lite").info(f"To resume this run, add --root_dir={root}")
    if seeds:
        if run.options["seed"] is not None:
            raise UserError("Give --seed or --seeds, not both. --seed=none clears a flagfile's.")
        return train_seeds(
            run.make_agent,
            source,
            seeds=seeds,
            root_dir=root,
            parallel=FLAGS.parallel,
            cluster=FLAGS.cluster,
            **options,
        )
    agent = run.make_agent(seed=run.options["seed"] or 0)
    train: Any = tfl.train if data is None else tfl.train_offline
    train(agent, source, root_dir=root, **options)
    return [root]


def main() -> None:
    cli.run(_train, FLAGS, agent_flags.define_user_settings)


if __name__ == "__main__":
    main()

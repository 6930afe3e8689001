"""Compares experiments by the final scores of their seeds.

    tfagents-compare runs/ppo runs/dqn [--metric=eval/profit]

Each argument is a run's root_dir, or a folder with runs below it. Runs that differ only in their
seed are one experiment. The intervals are 95% bootstrap intervals over its seeds.
"""

from absl import flags as absl_flags

from tfagents_lite.bin import cli
from tfagents_lite.experiments.comparison import DEFAULT_LAST, compare

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_string(
    "metric",
    None,
    "A name in metrics.jsonl. Unset: eval/return if every run has it, else episode/return.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_float(
    "last",
    DEFAULT_LAST,
    "A run's score is the mean over this last fraction of its steps. 0 takes the last value.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_bool(
    "lower_is_better",
    None,
    "Rank lower values first. Unset: true for a loss, or if the runs set lower_is_better.",
    flag_values=FLAGS,
)


def _compare(arguments: list[str]) -> None:
    print(
        compare(
            arguments, metric=FLAGS.metric, last=FLAGS.last, lower_is_better=FLAGS.lower_is_better
        )
    )


def main() -> None:
    cli.run(_compare, FLAGS)


if __name__ == "__main__":
    main()

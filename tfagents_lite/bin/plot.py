"""Draws the learning curves of runs.

    tfagents-plot runs/a runs/b --output=curves.png [--metric=eval/return]

Each argument is a run's root_dir, or a folder with runs below it. Runs that differ only in their
seed are drawn as their mean, with a band.
"""

from typing import get_args

from absl import flags as absl_flags

from tfagents_lite.bin import cli
from tfagents_lite.experiments.plot import DEFAULT_METRIC, DEFAULT_SMOOTH, Band, plot

FLAGS = absl_flags.FlagValues()
absl_flags.DEFINE_string(
    "output", "curves.png", "The image to write: .png, .svg or .pdf.", flag_values=FLAGS
)
absl_flags.DEFINE_string(
    "metric", DEFAULT_METRIC, "The metric to draw, as named in metrics.jsonl.", flag_values=FLAGS
)
absl_flags.DEFINE_float(
    "smooth",
    DEFAULT_SMOOTH,
    "The width of a moving average, as a fraction of each run's steps. 0 turns it off.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_enum(
    "band",
    "range",
    get_args(Band),
    "The shaded band: the seeds' range, or a 95% confidence interval of their mean.",
    flag_values=FLAGS,
)


def _plot(arguments: list[str]) -> None:
    plot(arguments, FLAGS.output, metric=FLAGS.metric, smooth=FLAGS.smooth, band=FLAGS.band)
    print(FLAGS.output)


def main() -> None:
    cli.run(_plot, FLAGS)


if __name__ == "__main__":
    main()

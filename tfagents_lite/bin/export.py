"""Exports a trained policy as ONNX, LiteRT or a SavedModel, to run without this toolkit.

tfagents-export --root_dir=runs/cartpole --output=policy.onnx
tfagents-export --root_dir=runs/cartpole --output=policy.tflite
tfagents-export --root_dir=runs/cartpole --output=policy
"""

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.bin import cli, code_flags, stored_run
from tfagents_lite.errors import UserError
from tfagents_lite.storage.stored_runs import read_run

FLAGS = absl_flags.FlagValues()
stored_run.define(FLAGS)
absl_flags.DEFINE_string("output", None, "The folder or file to write.", flag_values=FLAGS)
absl_flags.DEFINE_enum(
    "format",
    None,
    ["saved_model", "litert", "onnx"],
    "What to write. Unset: onnx for a .onnx file, litert for a .tflite file, else saved_model.",
    flag_values=FLAGS,
)
absl_flags.DEFINE_string("policy", None, "Which of several policies.", flag_values=FLAGS)
absl_flags.DEFINE_bool(
    "masked", None, "Take an action_mask input. Unset: if it saw masks.", flag_values=FLAGS
)
absl_flags.DEFINE_bool(
    "inspect", False, "Add Q-values, probabilities and values to the outputs.", flag_values=FLAGS
)
code_flags.define_factories(FLAGS)


def _export(arguments: list[str]) -> None:
    cli.require_flags(FLAGS, arguments, "root_dir", "output")
    tree = read_run(FLAGS.root_dir, FLAGS.best)
    names = list(tree["agents"])
    name = names[0] if len(names) == 1 and not FLAGS.policy else FLAGS.policy
    if name not in names:
        raise UserError(
            f"--policy must be one of {names}." if any(names) else "Leave --policy out."
        )
    agent = stored_run.revive(tree, FLAGS)
    agent = agent[name] if isinstance(agent, dict) else agent
    tfl.export(agent, FLAGS.output, format=FLAGS.format, masked=FLAGS.masked, inspect=FLAGS.inspect)
    print(FLAGS.output)


def main() -> None:
    cli.run(_export, FLAGS)


if __name__ == "__main__":
    main()

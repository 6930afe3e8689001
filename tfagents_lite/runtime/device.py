"""Where updates run, and whether they would repeat there bit for bit."""

from typing import NamedTuple

import tensorflow as tf


class Device(NamedTuple):
    name: str
    is_deterministic: bool

    def why_inexact(self, before: "Device") -> str | None:
        """Why a run from `before` does not go on here as it would have there."""
        if before.name != self.name:
            return f"it ran on {before.name}, and now on {self.name}"
        if not (before.is_deterministic and self.is_deterministic):
            return "a GPU needs tf.config.experimental.enable_op_determinism() from the start"
        return None


CPU = Device("the CPU", True)


def current_device() -> Device:
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return CPU
    # TensorFlow has a public switch for this, but no public way to read it.
    from tensorflow.python.framework import config

    model = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unknown model")
    return Device(f"a GPU ({model})", config.is_op_determinism_enabled())

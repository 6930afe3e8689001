"""What programs from the time of TensorFlow 1 rely on, and TensorFlow 2 has no name for."""

import tensorflow as tf

# Such programs import it from here too, and SavedModel knows it, so a subclass would not do.
from tensorflow.python.framework.tensor import BoundedTensorSpec

__all__ = ["BoundedTensorSpec", "global_step"]


def global_step() -> tf.Variable:
    """Returns the process's one step counter, which schedules of `tf.compat.v1` read."""
    return tf.compat.v1.train.get_or_create_global_step()

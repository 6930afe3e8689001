"""A `tf.Module` without automatic tracking, which is slow and changes the values assigned to it."""

from typing import Any

import tensorflow as tf

_CHECKPOINTED = "_for_tf_checkpoints"  # Users' `tf.train.Checkpoint` files hold this name.


class PlainModule(tf.Module):
    # `tf.Module` would wrap lists and dicts, and its bookkeeping would slow every update.
    __setattr__ = object.__setattr__
    # A module around this one would count the target networks in that list as trainable.
    _TF_MODULE_IGNORED_PROPERTIES = tf.Module._TF_MODULE_IGNORED_PROPERTIES | {_CHECKPOINTED}


def set_checkpointed(module: PlainModule, items: list[Any]) -> None:
    """Sets all that `tf.train.Checkpoint` saves of a module."""
    tf.Module.__setattr__(module, _CHECKPOINTED, items)

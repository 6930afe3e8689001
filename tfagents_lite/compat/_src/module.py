"""The base of everything that a `Checkpointer` stores."""

import re
from typing import Any

import tensorflow as tf

from tfagents_lite.environments.tf_agents import nests


class Module(tf.Module):
    """A `tf.Module` that takes any name, and leaves nests of specs as they are."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name and re.sub(r"\W|^(?=\d)", "_", name))
        self._given_name = name

    @property
    def name(self) -> str:
        return getattr(self, "_given_name", None) or super().name

    def __setattr__(self, name: str, value: Any) -> None:
        # `tf.Module` wraps every container, after which it no longer matches a plain one.
        leaves = tf.nest.flatten(value) if nests.is_nest(value) else []
        if leaves and all(isinstance(leaf, tf.TypeSpec) for leaf in leaves):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def _is_built_in(self) -> bool:
        """False for a program's own subclass, whose Python must run on every eager call."""
        return type(self).__module__.startswith(__package__)

"""Checkpoints of a program's agents, policies, buffers and metrics."""

import os
from typing import Any

import tensorflow as tf
from absl import logging

from tfagents_lite import UserError

_MARK = "written_by_tfagents_lite"


class Checkpointer:
    """Stores the objects given by keyword in `ckpt_dir`, and at once restores the latest there."""

    def __init__(
        self, ckpt_dir: str | os.PathLike[str], max_to_keep: int | None = 20, **kwargs: Any
    ) -> None:
        ckpt_dir = os.fspath(ckpt_dir)
        tf.io.gfile.makedirs(ckpt_dir)
        self._checkpoint = tf.train.Checkpoint(**kwargs, **{_MARK: tf.Variable(True)})
        self.manager = self._manager = tf.train.CheckpointManager(
            self._checkpoint, ckpt_dir, max_to_keep
        )
        latest = self.manager.latest_checkpoint
        # Its variables have other names, so restoring it would silently restore next to nothing.
        if latest and not any(key.startswith(_MARK) for key, _ in tf.train.list_variables(latest)):
            raise UserError(
                f"{latest} was not written by this Checkpointer, and those of TF-Agents cannot be "
                "read. Use a new ckpt_dir, and carry weights over with get_weights and set_weights."
            )
        self._status = self._checkpoint.restore(latest)
        if latest:
            self._status.expect_partial()  # An optimizer may never create its variables.

    @property
    def checkpoint_exists(self) -> bool:
        return self.manager.latest_checkpoint is not None

    def initialize_or_restore(self) -> Any:
        """Returns the status of the restoration, which the constructor has already begun."""
        return self._status

    def save(self, global_step: Any, options: tf.train.CheckpointOptions | None = None) -> None:
        """Writes a checkpoint with the number `global_step`."""
        path = self.manager.save(int(global_step), options=options)
        logging.info("Saved the checkpoint %s", path)

"""Computes metrics over some episodes of a policy."""

import collections
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from absl import logging

from tfagents_lite.compat._src import common
from tfagents_lite.compat._src.drivers import DynamicEpisodeDriver, PyDriver
from tfagents_lite.compat._src.module import Module


class MetricsGroup(Module):
    """Several metrics as one object, for a `Checkpointer`."""

    def __init__(self, metrics: Sequence[Any], name: str | None = None) -> None:
        super().__init__(name)
        self.metrics = list(metrics)

    def results(self) -> dict[str, Any]:
        """Each metric's result, by its name."""
        return _results(self.metrics)


def _results(metrics: Sequence[Any]) -> dict[str, Any]:
    return collections.OrderedDict((metric.name, metric.result()) for metric in metrics)


def log_metrics(metrics: Sequence[Any], prefix: str = "") -> None:
    """Logs each metric's result."""
    results = ", ".join(f"{name} = {value}" for name, value in _results(metrics).items())
    logging.info("%s", f"{prefix} {results}".strip())


def compute(
    metrics: Sequence[Any], environment: Any, policy: Any, num_episodes: int = 1
) -> dict[str, Any]:
    """Resets the metrics, plays in a `PyEnvironment`, and returns their results by name."""
    for metric in metrics:
        metric.reset()
    driver = PyDriver(environment, policy, metrics, max_episodes=num_episodes)
    driver.run(environment.reset(), policy.get_initial_state(environment.batch_size))
    return _results(metrics)


def eager_compute(
    metrics: Sequence[Any],
    environment: Any,
    policy: Any,
    num_episodes: int = 1,
    train_step: Any = None,
    summary_writer: Any = None,
    summary_prefix: str = "",
    use_function: bool = True,
) -> dict[str, Any]:
    """Like `compute`, in a `TFEnvironment`. With a step and a writer, it also writes summaries."""
    for metric in metrics:
        metric.reset()
    driver = DynamicEpisodeDriver(environment, policy, metrics, num_episodes=num_episodes)
    (common.function(driver.run) if use_function else driver.run)()
    results = _results(metrics)
    if train_step is not None and summary_writer:
        with summary_writer.as_default():
            for name, value in results.items():
                tag = f"{summary_prefix}/{name}".lstrip("/")
                tf.summary.scalar(tag, value, tf.cast(train_step, tf.int64))
    return results

"""Drivers and the metrics that observe them."""

import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.compat.tasks import Count
from tfagents_lite.compat import environments, policies, replay_buffers
from tfagents_lite.compat.drivers import dynamic_episode_driver, dynamic_step_driver, py_driver
from tfagents_lite.compat.drivers.tf_driver import TFDriver
from tfagents_lite.compat.eval import metric_utils
from tfagents_lite.compat.metrics import py_metrics, tf_metrics
from tfagents_lite.compat.policies.random_tf_policy import RandomTFPolicy
from tfagents_lite.compat.utils import common


def pair():
    """Episodes of 1 and of 3 steps, with the returns 1 and 6."""
    env = environments.TFPyEnvironment(environments.BatchedPyEnvironment([Count(1), Count(3)]))
    return env, RandomTFPolicy(env.time_step_spec(), env.action_spec())


@pytest.mark.parametrize("wrap", [lambda run: run, common.function, tf.function])
def test_steps_between_episodes_are_recorded_but_not_counted(wrap):
    env, policy = pair()
    buffer = replay_buffers.TFUniformReplayBuffer(policy.collect_data_spec, 2)
    metrics = [
        tf_metrics.EnvironmentSteps(),
        tf_metrics.NumberOfEpisodes(),
        tf_metrics.AverageReturnMetric(batch_size=2, buffer_size=2),
        tf_metrics.MinReturnMetric(batch_size=2),
        tf_metrics.AverageEpisodeLengthMetric(batch_size=2),
    ]
    observers = [buffer.add_batch, *metrics]
    last, _ = wrap(dynamic_step_driver.DynamicStepDriver(env, policy, observers, num_steps=6).run)()
    assert buffer.gather_all().reward.numpy().tolist() == [[1, 0, 1, 0, 1], [1, 2, 3, 0, 1]]
    assert last.step_type.numpy().tolist() == [2, 1]
    assert [metric.result().numpy() for metric in metrics] == [7, 4, 3.5, 1, 1.5]


def test_episode_drivers_stop_after_the_step_that_restarts():
    env, policy = pair()
    seen = []
    driver = dynamic_episode_driver.DynamicEpisodeDriver(env, policy, None, [seen.append], 2)
    driver.run()
    assert len(seen) == 4
    driver.run(maximum_iterations=1)
    assert len(seen) == 5
    steps = tf_metrics.EnvironmentSteps()
    TFDriver(env, policy, [steps], max_steps=100, max_episodes=1).run(env.reset())
    assert steps.result() == 3


def test_metrics_are_computed_afresh_and_refuse_another_batch_size():
    env, policy = pair()
    metrics = [tf_metrics.MaxReturnMetric(batch_size=2), tf_metrics.NumberOfEpisodes()]
    metric_utils.eager_compute(metrics, env, policy, num_episodes=3, use_function=False)
    assert metrics[0].result() == 6
    assert metric_utils.eager_compute(metrics, env, policy) == {
        "MaxReturn": 1,
        "NumberOfEpisodes": 1,
    }
    with pytest.raises(tfl.UserError, match=r"batch_size=env\.batch_size"):
        metric_utils.eager_compute([tf_metrics.AverageReturnMetric()], env, policy)


def test_the_py_driver_and_its_metrics(tmp_path):
    def make_metrics():
        kinds = (py_metrics.AverageReturnMetric, py_metrics.AverageEpisodeLengthMetric)
        return metric_utils.MetricsGroup([kind() for kind in (*kinds, py_metrics.EnvironmentSteps)])

    env, group = Count(), make_metrics()
    policy = policies.PyTFEagerPolicy(RandomTFPolicy(env.time_step_spec(), env.action_spec()))
    results = metric_utils.compute(group.metrics, env, policy, num_episodes=2)
    assert list(results.values()) == [6, 3, 6]
    common.Checkpointer(tmp_path, metrics=group).save(0)
    restored = make_metrics()
    common.Checkpointer(tmp_path, metrics=restored)
    assert restored.results() == results

    seen = []
    driver = py_driver.PyDriver(env, policy, [seen.append], None, None, 9, 1, False)
    last, _ = driver.run(env.reset())
    assert last.is_last()
    assert [step.reward for step in seen] == [1, 2, 3]
    assert isinstance(seen[0].action, np.ndarray)


def test_a_subclass_finds_the_limits_under_their_names():
    class Limits(TFDriver):
        def run(self):
            return self._max_steps, self._max_episodes, self.env.pyenv.envs[0]._duration

    env = environments.TFPyEnvironment(environments.TimeLimit(Count(), 2))
    assert Limits(env, None, [], max_episodes=5).run() == (np.inf, 5, 2)

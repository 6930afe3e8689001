import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tfagents_lite.compat import reverb, trajectories
from tfagents_lite.compat.replay_buffers import (
    ReverbReplayBuffer,
    TFUniformReplayBuffer,
    py_uniform_replay_buffer,
    reverb_utils,
)

NUMBER = tf.TensorSpec((), tf.int32)
FLOAT = tf.TensorSpec((), tf.float32)
STEP = trajectories.Trajectory(NUMBER, NUMBER, NUMBER, (), NUMBER, FLOAT, FLOAT)


def wrapped_ring(**options):
    """It holds 2 to 5 for one environment, and 12 to 15 for the other."""
    buffer = TFUniformReplayBuffer({"x": NUMBER}, batch_size=2, max_length=4, **options)
    for step in range(6):
        buffer.add_batch({"x": [step, 10 + step]})
    return buffer


def test_windows_are_consecutive_steps_of_one_environment_that_are_still_held():
    buffer = wrapped_ring()
    items, info = next(iter(buffer.as_dataset(200, 3, num_parallel_calls=2).prefetch(1)))
    windows = {tuple(window) for window in items["x"].numpy().tolist()}
    assert windows == {(2, 3, 4), (3, 4, 5), (12, 13, 14), (13, 14, 15)}
    np.testing.assert_array_equal(info.ids, items["x"] % 10)
    assert set(info.probabilities.numpy()) == {0.25}
    (one, two), _ = buffer.get_next(num_steps=2, time_stacked=False)
    assert two["x"] == one["x"] + 1
    assert buffer.gather_all()["x"].numpy().tolist() == [[2, 3, 4, 5], [12, 13, 14, 15]]


def test_one_pass_goes_through_each_environment_in_order():
    def one_pass(buffer, *sizes):
        dataset = buffer.as_dataset(*sizes, single_deterministic_pass=True)
        return [items["x"].numpy().tolist() for items, _ in dataset]

    assert one_pass(wrapped_ring(), None, 3) == [[2, 3, 4], [5], [12, 13, 14], [15]]
    shifted = one_pass(wrapped_ring(dataset_window_shift=1), 2, 3)
    assert shifted == [[[2, 3, 4], [12, 13, 14]], [[3, 4, 5], [13, 14, 15]]]


def test_an_empty_buffer_and_a_wrong_batch_are_errors():
    buffer = wrapped_ring()
    assert buffer.num_frames() == 8
    buffer.clear()
    with pytest.raises(tf.errors.InvalidArgumentError, match="fewer than 2 steps"):
        buffer.get_next(1, 2)
    with pytest.raises(tfl.UserError, match=r"call for \[\(2,\)\]"):
        buffer.add_batch({"x": [1]})


def test_the_buffer_of_arrays():
    buffer = py_uniform_replay_buffer.PyUniformReplayBuffer(NUMBER, 2)
    for step in range(3):
        buffer.add_batch(np.int32([step]))
    assert (buffer.size, buffer.get_next(1, 2).tolist()) == (2, [[1, 2]])
    assert next(iter(buffer.as_dataset(num_steps=2))).numpy().tolist() == [1, 2]


def reverb_buffer(length, sampler=None, size=100, times=0, **options):
    selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
    table = reverb.Table("t", sampler or selectors.Fifo(), selectors.Fifo(), size, limiter, times)
    return ReverbReplayBuffer(STEP, "t", length, local_server=reverb.Server([table]), **options)


def play(observer):
    """Shows 1, 2, 3 and 4, 5, where 3 and 5 are final observations."""
    kinds = [trajectories.first, trajectories.last, trajectories.boundary]
    for seen, kind in enumerate([*kinds, trajectories.single_step, kinds[-1]], 1):
        observer(kind(seen, 0, (), 0.0, 1.0))


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        ("AddTrajectory", (2,), [[1, 2], [2, 3], [4, 5]]),
        ("AddTrajectory", (2, 2), [[1, 2], [4, 5]]),
        ("AddTrajectory", (3, 1, 1, True), [[1, 2, 3], [4, 5, 0]]),
        ("AddTrajectory", (2, 1, 1, True, True), [[1, 2], [2, 3], [3, 0], [4, 5], [5, 0]]),
        ("TrajectorySequence", (2, 2), [[1, 2], [3, 4]]),
        ("AddEpisode", (3,), [[1, 2, 3], [4, 5]]),
        ("AddEpisode", (2, 1, True), [[4, 5]]),
    ],
)
def test_what_reverbs_observers_write(kind, arguments, expected):
    buffer = reverb_buffer(None, times=1, rate_limiter_timeout_ms=0)
    play(getattr(reverb_utils, f"Reverb{kind}Observer")(buffer.py_client, "t", *arguments))
    assert [steps.observation.numpy().tolist() for steps, _ in buffer.as_dataset()] == expected
    assert buffer.num_frames() == 0


def test_reverb_drops_the_oldest_and_samples_by_priority():
    buffer = reverb_buffer(2, reverb.selectors.Prioritized(1.0), size=2)
    play(reverb_utils.ReverbAddTrajectoryObserver(buffer.py_client, "t", 2))
    iterator = iter(buffer.as_dataset(100, 2))
    steps, info = next(iterator)
    assert set(steps.observation[:, 0].numpy()) == {2, 4}
    buffer.update_priorities(info.key[:, 0], tf.where(steps.observation[:, 0] == 2, 0.0, 1.0))
    assert set(next(iterator)[0].observation[:, 0].numpy()) == {4}
    buffer.clear()
    with pytest.raises(tf.errors.OpError, match="too few items"):
        next(iterator)


def test_reverb_preprocesses_whole_items_and_then_cuts_them():
    buffer = reverb_buffer(None, times=1, rate_limiter_timeout_ms=0)
    play(reverb_utils.ReverbAddEpisodeObserver(buffer.py_client, "t", 9))
    backwards = lambda steps: steps.replace(observation=steps.observation[::-1])  # noqa: E731
    ((steps, _),) = buffer.as_dataset(2, 2, None, backwards, single_deterministic_pass=True)
    assert steps.observation.numpy().tolist() == [[3, 2], [5, 4]]


def test_a_client_reaches_only_servers_of_this_process():
    server = reverb_buffer(2).local_server
    address = f"localhost:{server.port}"
    assert list(reverb.Client(address).server_info()) == ["t"]
    server.stop()
    with pytest.raises(tfl.UserError, match="server_address"):
        reverb.Client(address)


def test_no_dataset_has_the_tuning_thread_that_delays_an_exit():
    for buffer in (wrapped_ring(), reverb_buffer(2)):
        assert buffer.as_dataset(4, 2, 3).prefetch(3).options().autotune.enabled is False

import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.runtime.compiled_function import LARGEST_PACKED, CompiledFunction
from tfagents_lite.specs.frames import Frame

NO_FRAMES = Frame([], np.zeros((1, 0), np.uint8), np.zeros((1, 0), np.float32))


def test_arguments_keep_their_dtypes_and_values_in_every_call():
    given = {
        "flags": np.array([True, False]),
        "bytes": np.array([0, 255], np.uint8),
        "shorts": np.array([-32768, 32767], np.int16),
        "halves": np.array([0.1, -65504], np.float16),
        "words": np.array([-(2**31), 2**24], np.int32),
        "longs": np.array([2**40, -1]),
        "large": np.arange(LARGEST_PACKED + 1).astype(np.uint8),
    }

    def echo(_, **tensors):
        assert all(tensors[name].dtype == array.dtype for name, array in given.items())
        return {name: tf.cast(tensor, tf.float32) for name, tensor in tensors.items()}

    function = CompiledFunction(echo)
    calls = [given, {name: array[::-1] for name, array in given.items()}]
    results = [function(NO_FRAMES, **arrays) for arrays in calls]

    assert function.compilations == 1
    for arrays, result in zip(calls, results):
        for name, array in arrays.items():
            np.testing.assert_array_equal(result[name], array.astype(np.float32))


@pytest.mark.parametrize("has_room", [True, False], ids=["xla", "plain"])
def test_a_variable_keeps_an_argument_that_the_next_call_replaces(monkeypatch, has_room):
    monkeypatch.setattr(
        "tfagents_lite.runtime.compiled_function.has_room_for_code", lambda: has_room
    )
    kept = tf.Variable(tf.zeros(64))

    def swap(_, values):
        before = kept.read_value()
        kept.assign(values)
        return {"before": before}

    function = CompiledFunction(swap)
    function(NO_FRAMES, values=np.ones(64, np.float32))

    assert (function(NO_FRAMES, values=np.full(64, 2, np.float32))["before"] == 1).all()

"""Functions that differ only in their variables run the same machine code."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tfagents_lite.runtime import compiled_function, memory_maps
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.runtime.loops import repeat
from tfagents_lite.specs.frames import Frame

FRAMES = Frame([np.ones(2, np.float32)], np.zeros(0, np.uint8), np.zeros(0, np.float32))


def descent(start, rate, graphs):
    """Two steps down w ** 2, in a loop and through a custom gradient."""
    weight = tf.Variable(start)
    square = tf.custom_gradient(lambda x: (x * x, lambda upstream: 2 * x * upstream))

    def step(_):
        graphs.append(weakref.ref(tf.compat.v1.get_default_graph()))
        (gradient,) = tf.gradients(square(weight.read_value()), [weight])
        return {"weight": weight.assign_sub(rate * gradient).read_value()}

    return CompiledFunction(lambda frames: repeat(step, 2))


def shared_names():
    return {name for name in context.context().list_function_names() if name.startswith("shared_")}


def test_equal_functions_share_their_code_but_not_their_variables():
    first, second, slower = descent(8.0, 0.25, []), descent(4.0, 0.25, []), descent(8.0, 0.125, [])
    assert first(FRAMES)["weight"].tolist() == [4, 2]
    names = shared_names()
    assert second(FRAMES)["weight"].tolist() == [2, 1]
    assert first(FRAMES)["weight"].tolist() == [1, 0.5]
    assert shared_names() == names
    assert slower(FRAMES)["weight"].tolist() == [6, 4.5]
    assert shared_names() > names


def test_a_custom_gradient_does_not_keep_its_graph_alive():
    graphs = []
    program = descent(8.0, 0.25, graphs)
    program(FRAMES)
    gc.collect()
    assert [graph() for graph in graphs] == [None]
    assert program(FRAMES)["weight"].tolist() == [1, 0.5]


@pytest.mark.skipif(not memory_maps.MAPS_LIMIT.exists(), reason="Only Linux has this limit.")
def test_a_process_that_is_short_of_memory_maps_compiles_no_more(monkeypatch, tmp_path, caplog):
    (tmp_path / "limit").write_text(f"{memory_maps.SPARE_MAPS + 100}\n")
    monkeypatch.setattr(memory_maps, "MAPS_LIMIT", tmp_path / "limit")
    monkeypatch.setattr(compiled_function, "shared_call", lambda _: pytest.fail("It was compiled."))
    assert descent(8.0, 0.25, [])(FRAMES)["weight"].tolist() == [4, 2]
    assert "vm.max_map_count" in caplog.text

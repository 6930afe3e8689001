import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras


def build(file, function="build"):
    keras.utils.set_random_seed(0)
    tf_keras.utils.set_random_seed(0)
    return runpy.run_path(str(Path(__file__).parents[1] / "networks" / f"{file}.py"))[function]()


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def tensors(nest):
    return tf.nest.map_structure(tf.constant, nest)


def padded(values, size, filler):
    widths = [(0, 0), (0, size - values.shape[1])] + [(0, 0)] * (values.ndim - 2)
    return np.pad(values, widths, constant_values=filler)


def sequence(order=(0, 1, 2), size=3, filler=0.0):
    values = {"grid": noise(2, 3, 2, 2), "weight": noise(2, 3)}
    return tensors(
        {
            "values": {k: padded(v[:, list(order)], size, filler) for k, v in values.items()},
            "mask": padded(np.ones((2, len(order)), np.float32), size, 0),
        }
    )


def graph(order=(0, 1, 2), size=3, filler=0.0, links=((0, 1), (1, 0), (1, 2))):
    links = np.int32([[order.index(node) for node in link] for link in links]).reshape(1, -1, 2)
    edge_count = links.shape[1]
    parts = {
        "nodes": padded(noise(2, 3, 8)[:, list(order)], size, filler),
        "node_mask": padded(np.ones((2, len(order)), np.float32), size, 0),
        "edges": padded(noise(2, edge_count, 1), 2 * size, filler),
        "edge_links": padded(links.repeat(2, axis=0), 2 * size, 0),
        "edge_mask": padded(np.ones((2, edge_count), np.float32), 2 * size, 0),
    }
    return {"graph": tensors(parts)}


def assert_close(actual, expected):
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, equal_nan=False), actual, expected
    )


SETS = [("attention", sequence), ("graph_network", graph)]
ALL = [
    ("deep_mlp", "build", lambda: tensors(noise(2, 4))),
    ("residual_cnn", "build", lambda: tensors(noise(2, 10, 10, 1))),
    ("attention", "build", lambda: sequence(size=4)),
    ("graph_network", "build", lambda: graph(size=4)),
    ("graph_network", "build_pointer", lambda: graph(size=4)),
]


@pytest.mark.parametrize("file, function, make_input", ALL)
def test_compiles_with_unknown_sizes_and_every_weight_has_a_gradient(file, function, make_input):
    network, inputs = build(file, function), make_input()
    expected = network(inputs)
    unknown = 2 if isinstance(inputs, dict) else 1
    signature = tf.nest.map_structure(
        lambda leaf: tf.TensorSpec([None] * unknown + leaf.shape[unknown:], leaf.dtype), inputs
    )

    @tf.function(input_signature=[signature], jit_compile=True)
    def compiled(inputs):
        with tf.GradientTape() as tape:
            outputs = network(inputs)
            features = tf.nest.flatten(outputs)[0]
        assert features.shape.rank == 2 and features.shape[1] is not None
        return outputs, tape.gradient(features, network.trainable_variables)

    outputs, gradients = compiled(inputs)
    assert_close(outputs, expected)
    assert all(gradient is not None and np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("file, function, make_input", ALL)
def test_converts_to_litert_builtins(file, function, make_input):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    network, inputs = build(file, function), make_input()
    expected = tf.nest.flatten(network(inputs))[0]
    leaves = tf.nest.flatten(inputs)

    @tf.function
    def features(*leaves):
        return tf.nest.flatten(network(tf.nest.pack_sequence_as(inputs, leaves)))[0]

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [features.get_concrete_function(*leaves)]
    )
    interpreter = litert.Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    for details, leaf in zip(interpreter.get_input_details(), leaves):
        interpreter.set_tensor(details["index"], leaf.numpy())
    interpreter.invoke()
    assert_close(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), expected)


def test_the_deep_network_has_its_widths_and_lets_the_input_through():
    network = build("deep_mlp")
    features = network(4 * noise(32, 4) - 2).numpy()
    assert [layer.units for layer in network.layers] == [1, 1, 3, 1, 1, 1, 1, 1, 1, 1, 11, 2]
    assert features.std(axis=0).max() > 0.02


@pytest.mark.parametrize("shape", [(8, 8, 1), (21, 34, 3)])
def test_the_cnn_takes_any_size_and_sees_where_things_are(shape):
    images = np.zeros((2, *shape), np.float32)
    images[0, 3, 3] = images[1, 3, 4] = 1.0
    features = build("residual_cnn")(images).numpy()
    assert features.shape == (2, 128)
    assert np.abs(features[0] - features[1]).max() > 1e-3


@pytest.mark.parametrize("file, make_input", SETS)
def test_order_and_padding_change_nothing(file, make_input):
    network = build(file)
    expected = network(make_input())
    assert np.abs(expected[0] - expected[1]).max() > 1e-2
    assert_close(network(make_input(order=(2, 0, 1))), expected)
    assert_close(network(make_input(size=8, filler=np.nan)), expected)


@pytest.mark.parametrize("size", [0, 4])
def test_empty_sets_give_zeros(size):
    assert not build("attention")(sequence((), size, 7.0)).numpy().any()
    assert not build("graph_network")(graph((), size, 7.0, links=())).numpy().any()


def test_the_pointer_features_move_with_their_nodes():
    network = build("graph_network", "build_pointer")
    nodes = network(graph())[1]["action"].numpy()
    moved = network(graph(order=(2, 0, 1), size=5, filler=7.0))[1]["action"]
    assert_close(moved[:, :3], nodes[:, [2, 0, 1]])


def test_messages_follow_links_even_without_edge_features():
    network = build("graph_network", "build_pointer")
    apart, linked = graph(links=()), graph(links=[(0, 1)])
    del apart["graph"]["edges"], linked["graph"]["edges"]
    change = np.abs(network(linked)[1]["action"] - network(apart)[1]["action"])
    assert (change.max(axis=(0, 2)) > 1e-4).tolist() == [False, True, False]

"""Graphs, uneven choices and many leaves take short cuts, which must change no result."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT
from tfagents_lite.networks.encoders import leaf_groups
from tfagents_lite.networks.encoders.default import GraphEncoder, SetEncoder
from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.preprocessor import InputKind, PreprocessingOptions, Preprocessor
from tfagents_lite.specs.interface import Interface

TWO = spaces.Discrete(2)


def dense(layer, values):
    return np.maximum(values @ layer.kernel.numpy() + layer.bias.numpy(), 0)


def node_features(encoder, nodes, edges, links):
    """Message passing on one graph, edge by edge."""
    nodes = dense(encoder.embed, nodes)
    for message, update in encoder.rounds:
        received, sent = np.zeros((2, *nodes.shape))
        for (source, target), edge in zip(links, edges):
            value = dense(message, np.concatenate([nodes[source], nodes[target], edge]))
            received[target] += value
            sent[source] += value
        nodes = dense(update, np.hstack([nodes, np.log1p(received), np.log1p(sent)]))
    return nodes


@pytest.mark.parametrize("edge_width", [0, 3])
def test_messages_follow_each_graphs_own_real_edges(edge_width):
    rng = np.random.default_rng(0)
    nodes = rng.random((3, 4, 2), np.float32)
    edges = rng.random((3, 5, edge_width), np.float32)
    links = rng.integers(3, size=(3, 5, 2), dtype=np.int32)
    edge_counts = np.array([5, 0, 2])
    graph = {
        "nodes": nodes,
        "node_mask": np.float32([[1, 1, 1, 0]] * 3),
        "edge_links": links,
        "edge_mask": np.float32(np.arange(5) < edge_counts[:, None]),
    } | ({"edges": edges} if edge_width else {})
    encoder = GraphEncoder()
    tensors = tf.nest.map_structure(tf.constant, graph)
    encoder(tensors)
    for message, _ in encoder.rounds:
        message.bias.assign(rng.random(message.units))
    _, found = encoder(tensors)
    for i, count in enumerate(edge_counts):
        expected = node_features(encoder, nodes[i, :3], edges[i, :count], links[i, :count])
        np.testing.assert_allclose(found[i, :3], expected, atol=1e-4)


def test_no_tensor_grows_with_nodes_times_edges():
    nodes, edges = 1_024, 4_096
    graph = {
        "nodes": tf.TensorSpec((1, nodes, 2)),
        "node_mask": tf.TensorSpec((1, nodes)),
        "edge_links": tf.TensorSpec((1, edges, 2), tf.int32),
        "edge_mask": tf.TensorSpec((1, edges)),
    }
    traced = tf.function(GraphEncoder().__call__, autograph=False).get_concrete_function(graph)
    tensors = [tensor for op in traced.graph.get_operations() for tensor in op.outputs]
    assert max(tensor.shape.num_elements() or 0 for tensor in tensors) == edges * 64


def test_a_batch_of_sets_that_cannot_fit_is_refused():
    shape = (2**20, 2**16)
    sequence = {"values": tf.TensorSpec((*shape, 1)), "mask": tf.TensorSpec(shape)}
    with pytest.raises(tfl.UserError, match=r"padded to 65,536 elements, .* Lower batch_size"):
        tf.function(SetEncoder().__call__, autograph=False).get_concrete_function(sequence)


def test_a_layer_that_cannot_fit_is_refused():
    with pytest.raises(tfl.UserError, match="10,000,000 outputs needs 32,000"):
        tfl.PPO(spaces.Box(0, 1, (10**5,)), TWO, tfl.PPOConfig(hidden=(10**7,)))


@pytest.mark.parametrize("sizes", [[2, 300, 2], [3, 2, 200, 4, 1, 130, 3], [2] * 50 + [500]])
def test_uneven_choices_are_reduced_each_by_itself(sizes):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, sum(sizes))).astype(np.float32)
    illegal = np.float32(rng.random(scores.shape) < 0.3)
    illegal[:, np.cumsum(sizes) - 1] = 0

    def each(function, values):
        parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
        return np.column_stack([function(part, axis=1) for part in parts])

    choices = Categoricals(sizes)
    best = choices.best(tf.constant(scores), illegal)
    np.testing.assert_array_equal(best, each(np.argmax, np.where(illegal, -np.inf, scores)))
    np.testing.assert_allclose(choices.total(scores), each(np.sum, scores), atol=1e-4)
    expected = each(tf.nn.log_softmax, scores)
    np.testing.assert_allclose(choices.log_softmax(tf.constant(scores)), expected, atol=1e-5)

    traced = tf.function(choices.total).get_concrete_function(tf.TensorSpec((1, sum(sizes))))
    tensors = [tensor for op in traced.graph.get_operations() for tensor in op.outputs]
    assert max(tensor.shape.num_elements() for tensor in tensors) <= 2 * sum(sizes)


def mixed_leaves():
    """Leaves of each kind lie between those of the others."""
    kinds = [
        lambda i: spaces.Box(i, 2 * i + 1, [(), (2,), (2, 3)][i % 3]),
        lambda i: spaces.Box(0, 255, (i + 1,), np.uint8),
        lambda i: spaces.Box(0, 9, (2,), np.uint8),
        lambda i: spaces.Box(-5, 5, (1,), np.int64),
        lambda i: spaces.MultiDiscrete([[2, 3]]) if i % 2 else spaces.Discrete(i + 2, start=-i),
        lambda i: spaces.MultiBinary(i + 1),
        lambda i: spaces.OneOf([UNIT, TWO]) if i % 2 else spaces.Sequence(UNIT),
    ]
    return spaces.Tuple([kind(i) for i in range(4) for kind in kinds], seed=0)


@pytest.mark.parametrize("kind", [InputKind(), InputKind(True), InputKind(takes_ids=True)])
def test_bundled_leaves_are_read_and_normalised_as_single_ones(kind, monkeypatch):
    space = mixed_leaves()
    interface = Interface(space, TWO, space)
    singles = [interface.frame(space.sample(), None, np.zeros(0, np.float32)) for _ in range(6)]
    frames = interface.stack([frame._replace(central=frame.observation) for frame in singles])

    def read(joins_first):
        preprocessor = Preprocessor(
            interface, PreprocessingOptions(True, True), True, encodes=False, scale_bytes=True
        )
        given = (preprocessor.group_leaves(frames) if joins_first else frames).map(tf.constant)
        preprocessor.update(given, tf.constant([1.0] * 5 + [0.0]))
        results = tf.nest.flatten([preprocessor.read(given, kind), preprocessor.variables])
        return len(given.observation), [result.numpy() for result in results]

    (columns, in_numpy), (_, in_graph) = read(True), read(False)
    monkeypatch.setattr(leaf_groups, "FEWEST_LEAVES", 10**6)
    all_columns, expected = read(True)
    assert all_columns - columns == 6 * 3
    for found in (in_numpy, in_graph):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)

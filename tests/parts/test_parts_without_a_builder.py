"""Distributions, targets and traced functions for networks and loops of one's own."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tfagents_lite import parts

Pair = collections.namedtuple("Pair", "left right")


def test_a_distribution_from_logits():
    even = parts.ActionDistribution.from_logits(tf.zeros((1, 2)))
    skewed = parts.ActionDistribution.from_logits(tf.math.log([[0.25, 0.75]]))
    assert skewed.mode().numpy().tolist() == [1]
    assert skewed.log_prob(tf.constant([0])).numpy() == pytest.approx([math.log(0.25)])
    assert even.kl_divergence(skewed).numpy() == pytest.approx([math.log(4 / 3) / 2])


def test_a_distribution_from_a_mean_and_a_standard_deviation():
    narrow = parts.ActionDistribution.from_normal(tf.ones((1, 2)), tf.zeros((1, 2)))
    wide = parts.ActionDistribution.from_normal(tf.zeros((1, 2)), tf.fill((1, 2), math.log(2)))
    assert narrow.log_prob(tf.ones((1, 2))).numpy() == pytest.approx([-math.log(2 * math.pi)])
    assert narrow.kl_divergence(wide).numpy() == pytest.approx([2 * (math.log(2) - 0.25)])


def test_pairs_move_statistics_at_their_own_rate():
    def make(value):
        with parts.record_variables() as variables:
            tf.Variable(value), tf.Variable(value, trainable=False)
        return variables

    pairs = parts.VariablePairs(make(8.0), make(0.0))
    pairs.update(0.25, statistics_tau=1.0)
    assert [copy.numpy() for copy in pairs.copies] == [2, 8]
    with pytest.raises(tfl.UserError, match="between 0 and 1"):
        pairs.update(2.0)


def test_a_graph_function_keeps_nests_and_traces_a_varying_shape_only_twice():
    traced = []

    def swap(pair, scale):
        traced.append(pair.left.shape)
        return {"z": Pair(pair.right["a"] * scale, None), "b": [pair.left, pair.right["b"]]}

    function = parts.GraphFunction(swap)
    for size in (1, 2, 3, 3):
        result = function(Pair(np.ones(size), {"b": tf.constant(7), "a": np.float32(2)}), scale=3)
    assert traced == [[1], [None]]
    assert result["z"] == Pair(6, None)
    assert [leaf.numpy().tolist() for leaf in result["b"]] == [[1, 1, 1], 7]


def test_a_graph_function_is_differentiable_and_works_as_a_method():
    class Scale:
        def __init__(self, factor):
            self.factor = tf.Variable(factor)

        @parts.GraphFunction
        def times(self, value):
            return self.factor * value

    two, three = Scale(2.0), Scale(3.0)
    assert [scale.times(tf.constant(5.0)) for scale in (two, three)] == [10, 15]
    with tf.GradientTape() as tape:
        product = two.times(tf.constant(5.0))
    assert tape.gradient(product, two.factor) == 5


@pytest.mark.parametrize(
    ("function", "is_compiled"),
    [
        (tf.square, True),
        (lambda x: x + 0 * tf.random.normal(()) + 6, False),
        (lambda x: tf.numpy_function(np.square, [x], tf.float32), False),
    ],
)
def test_a_graph_function_uses_xla_only_where_it_can(function, is_compiled):
    inner = parts.GraphFunction(function, jit=True)
    outer = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec(()))
    assert outer(tf.constant(3.0)) == inner(tf.constant(3.0)) == 9
    assert ("_XlaMustCompile" in str(outer.graph.as_graph_def())) == is_compiled


def test_a_function_that_cannot_be_traced_runs_eagerly_only_if_asked():
    def untraceable(value):
        return value.numpy() + 1

    assert parts.GraphFunction(untraceable, or_eagerly=True)(tf.constant(1)) == 2
    with pytest.raises(AttributeError):
        parts.GraphFunction(untraceable)(tf.constant(1))


def test_a_graph_function_takes_gradients_within_another():
    weight = tf.Variable(3.0)

    def slope():
        with tf.GradientTape() as tape:
            square = weight**2
        return tape.gradient(square, weight)

    assert parts.GraphFunction(parts.GraphFunction(slope, jit=True))() == 6

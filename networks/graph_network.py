"""Message passing, in tf_keras: --network=networks/graph_network.py:build

Made for `tfagents_lite.environments.examples.graph_colouring`, and fit for any Dict observation
with a Graph under "graph". That entry arrives padded, with masks of 0 on the padding:

    nodes [B, K, Fn], node_mask [B, K], edges [B, E, Fe], edge_links [B, E, 2], edge_mask [B, E]

"edges" is absent if the space has no edge features. Messages flow from a link's first node to
its second. Gathering and scattering cost nodes plus edges, and convert to LiteRT.
"""

import tensorflow as tf
import tf_keras


class GraphNetwork(tf_keras.Model):
    """Nodes exchange messages for some rounds, and are then pooled by mean and maximum."""

    def __init__(self, width: int = 32, rounds: int = 2, pointer: bool = False) -> None:
        super().__init__()
        self.pointer = pointer
        self.embed = tf_keras.layers.Dense(width, "relu")
        self.messages = [tf_keras.layers.Dense(width, "relu") for _ in range(rounds)]
        self.node_updates = [tf_keras.layers.Dense(width, "relu") for _ in range(rounds)]

    def call(self, observation: dict) -> tf.Tensor | tuple[tf.Tensor, dict[str, tf.Tensor]]:
        graph = observation["graph"]
        node_mask = graph["node_mask"][:, :, tf.newaxis]
        edge_mask = graph["edge_mask"][:, :, tf.newaxis]
        edges = [tf.where(edge_mask > 0, graph["edges"], 0.0)] if "edges" in graph else []

        # Links count within their own graph. Padding is made to link node 0 to itself.
        links = graph["edge_links"] * tf.cast(edge_mask, tf.int32)
        graphs = tf.range(tf.shape(links)[0])[:, tf.newaxis] + tf.zeros_like(links[:, :, 0])
        senders = tf.stack([graphs, links[:, :, 0]], axis=-1)
        receivers = tf.stack([graphs, links[:, :, 1]], axis=-1)
        degree = tf.maximum(tf.scatter_nd(receivers, edge_mask, tf.shape(node_mask)), 1.0)

        nodes = self.embed(tf.where(node_mask > 0, graph["nodes"], 0.0))
        for message, update in zip(self.messages, self.node_updates):
            sent = message(tf.concat([tf.gather_nd(nodes, senders), *edges], axis=-1))
            received = tf.scatter_nd(receivers, sent * edge_mask, tf.shape(nodes)) / degree
            received.set_shape(nodes.shape)
            nodes += update(tf.concat([nodes, received], axis=-1))
        nodes *= node_mask

        # The maximum lets one node, such as the picked one, stand out in a graph of any size.
        # Features are sums of ReLUs, so zero is a floor, for padding and for an empty graph.
        largest = tf.maximum(tf.reduce_max(nodes, axis=1), 0.0)
        mean = tf.reduce_sum(nodes, axis=1) / tf.maximum(tf.reduce_sum(node_mask, axis=1), 1.0)
        features = tf.concat([mean, largest], axis=-1)
        return (features, {"action": nodes}) if self.pointer else features


def build() -> tf_keras.Model:
    """Returns a network that gives features [B, 64] of the whole graph."""
    return GraphNetwork()


def build_pointer() -> tf_keras.Model:
    """Returns a network that also gives features [B, K, 32], for an action that picks a node."""
    return GraphNetwork(pointer=True)

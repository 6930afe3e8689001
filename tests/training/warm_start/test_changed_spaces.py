"""Weights follow their inputs into a changed observation space."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled
from tests.training.warm_start.test_actor import MIXED

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (8, 8), np.uint8)
SMALL = {"hidden": (4,), "acting": "tensorflow"}


def box(size):
    return spaces.Box(-1, 1, (size,))


def trained(kind, observation, action=THREE, settings=(), **options):
    """Moves every weight, and gives each entry of the normaliser statistics of its own."""
    agent = kind(observation, action, SMALL | dict(settings), **options)
    rng = np.random.default_rng(1)
    for variable in agent.variables:
        limit = 0.5 / np.sqrt(np.prod(variable.shape[:-1]))
        low = -limit if variable.trainable else limit / 3  # A count or a variance must be positive.
        variable.assign(variable + rng.uniform(low, limit, variable.shape))
        if variable.name.startswith("largest_byte"):  # Images are divided by this.
            variable.assign(np.full(variable.shape, 30))
    return agent


def samples(space, count=6):
    space.seed(0)
    return concatenate(
        space, [space.sample() for _ in range(count)], create_empty_array(space, count)
    )


def behaviour(agent, observations):
    """All that a policy shows of two steps, the second of which needs any memory."""
    first, state = agent.policy.act_batch(observations)
    feed = {"reward": np.ones(len(state))} if agent.config.feed_previous else {}
    shown = agent.policy.inspect(observations, state, **feed)
    leaves = tf.nest.flatten([first, shown])
    return np.concatenate([np.ravel(leaf) for leaf in leaves if leaf is not None])


def assert_acts_alike(old, old_observations, new, new_observations):
    before = behaviour(old, old_observations)
    assert len(np.unique(before.round(4))) > 10
    np.testing.assert_allclose(behaviour(new, new_observations), before, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "action", "settings"),
    [
        (tfl.DQN, THREE, {}),
        (tfl.PPO, MIXED, {"memory": "lstm", "memory_size": 3, "feed_previous": True}),
        (tfl.SAC, MIXED, {}),
        (tfl.TD3, UNIT, {"hidden": ()}),
        (tfl.LinearBandit, THREE, {}),
    ],
)
def test_new_leaves_have_no_effect(kind, action, settings, caplog):
    caplog.set_level(logging.INFO, "tfagents_lite")
    before = spaces.Dict(b=UNIT, d=THREE, f=IMAGE)
    after = spaces.Dict(a=box(3), b=UNIT, c=IMAGE, d=THREE, e=TWO, f=IMAGE)
    old = trained(kind, before, action, settings)
    new = tfl.warm_start(kind, old, {"acting": "tensorflow"}, observation_space=after)
    seen = samples(after)
    seen["f"] %= 31
    assert_acts_alike(old, {key: seen[key] for key in before}, new, seen)
    assert 'yet: observation["a"], observation["c"], observation["e"].' in caplog.text


def test_entries_are_followed_into_other_leaves_and_another_algorithm():
    old = trained(tfl.BC, spaces.Dict(v=box(3), w=THREE), MIXED)
    after = spaces.Dict(kind=spaces.Discrete(5), p=box(2), v=box(4))
    moved = {"v": [3, ("p", 1), 0], "w": "kind"}
    new = tfl.warm_start(tfl.SAC, old, observation_space=after, moved=moved)
    seen = samples(after)
    seen["kind"] %= 3
    vector = np.column_stack([seen["v"][:, 3], seen["p"][:, 1], seen["v"][:, 0]])
    actions = (
        agent.policy.act_batch(observations)[0]["push"]
        for agent, observations in ((old, {"v": vector, "w": seen["kind"]}), (new, seen))
    )
    np.testing.assert_allclose(*actions, atol=1e-5)


@pytest.mark.slow
def test_a_team_with_a_mixer_and_a_set_to_point_at():
    def member(**more):
        return spaces.Dict(own=UNIT, items=spaces.Sequence(UNIT), **more)

    settings = {"multiagent_networks": "shared", "mixer": "qmix", "point_at": ("action:items",)}
    old = trained(tfl.DQN, spaces.Tuple([member()] * 2), spaces.Tuple([THREE] * 2), settings)
    new = tfl.warm_start(tfl.DQN, old, observation_space=spaces.Tuple([member(extra=UNIT)] * 2))
    rng = np.random.default_rng(0)
    before = [{"own": rng.random((4, 2)), "items": list(rng.random((4, 3, 2)))} for _ in range(2)]
    after = [each | {"extra": rng.random((4, 2))} for each in before]
    assert_acts_alike(old, tuple(before), new, tuple(after))


def test_a_dropped_input_is_reported_and_counts_as_its_mean(caplog):
    old = trained(tfl.DQN, box(3))
    new = tfl.warm_start(tfl.DQN, old, observation_space=UNIT, moved=[1, None, 0])
    assert "Dropped: entries [1] of observation." in caplog.text
    seen = samples(UNIT)
    mean = np.full(len(seen), old.get_weights()[1][1])
    assert_acts_alike(old, np.column_stack([seen[:, 1], mean, seen[:, 0]]), new, seen)


@pytest.fixture(scope="module")
def shop():
    space = spaces.Dict(price=UNIT, stock=UNIT, last=spaces.Tuple([TWO, TWO]))
    return tfl.DQN(space, TWO, {"hidden": ()}), space


@pytest.mark.parametrize(
    ("changes", "moved", "message"),
    [
        ({"stock": None, "left": UNIT}, None, r"moved=\{'stock': 'left'\}"),
        ({"price": box(3)}, None, r"moved=\{'price': range\(0, 2\)\}"),
        ({"price": TWO}, None, r"cannot be kept: moved=\{'price': None\}"),
        ({"last": spaces.Tuple([TWO] * 3)}, None, "Tuple of 3 that had 2"),
        ({"price": box(3)}, {"price": "price"}, "position of each entry"),
        ({"price": box(3)}, {"price": [0]}, "each of its 2 entries"),
        ({"price": box(3)}, {"price": [0, 3]}, "has entries 0 to 2"),
        ({"price": box(3)}, {"price": [1, 1]}, "two old inputs to one place"),
        ({}, {"prize": "price"}, "the old leaves are"),
        ({}, {"price": "prize"}, "the new leaves are"),
        ({}, [0, 1], "takes a dict"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(shop, changes, moved, message):
    old, space = shop
    leaves = {key: leaf for key, leaf in (space.spaces | changes).items() if leaf is not None}
    with pytest.raises(tfl.UserError, match=message):
        tfl.warm_start(tfl.DQN, old, observation_space=spaces.Dict(leaves), moved=moved)


class Reads(keras.layers.Layer):
    """Joins the leaves that it names, or else all."""

    def __init__(self, *keys):
        super().__init__()
        self.keys, self.dense = keys, keras.layers.Dense(3)

    def call(self, seen):
        return self.dense(tf.concat([seen[key] for key in self.keys or sorted(seen)], axis=1))


@pytest.mark.parametrize("role", ["network", "q_network"])
def test_a_custom_network_is_taken_only_if_it_reads_the_same(role):
    old = trained(tfl.DQN, spaces.Dict(a=UNIT, b=UNIT), **{role: Reads})
    grown, renamed = spaces.Dict(a=UNIT, b=UNIT, c=UNIT), spaces.Dict(b=UNIT, c=UNIT)
    with pytest.raises(tfl.UserError, match="must keep its shapes"):
        tfl.warm_start(tfl.DQN, old, observation_space=grown)
    options = {"observation_space": renamed, "moved": {"a": "c"}}
    with pytest.raises(tfl.UserError, match="gives other features"):
        tfl.warm_start(tfl.DQN, old, **options)
    new = tfl.warm_start(tfl.DQN, old, **options, **{role: lambda: Reads("c", "b")})
    seen = samples(renamed)
    assert_acts_alike(old, {"a": seen["c"], "b": seen["b"]}, new, seen)


def test_a_custom_cell_is_refused_when_its_inputs_change_places():
    old = tfl.DQN(UNIT, TWO, SMALL, cell=lambda: keras.layers.GRUCell(2))
    with pytest.raises(tfl.UserError, match="a custom cell"):
        tfl.warm_start(tfl.DQN, old, moved=[1, 0])


def test_a_frozen_encoder_and_its_normaliser_stay_through_training_and_loading(tmp_path, caplog):
    space = spaces.Dict(items=spaces.Sequence(UNIT), own=UNIT)
    old = trained(tfl.DQN, space)
    config = {"hidden": (5,), "rollout_steps": 8, "epochs": 1, "acting": "tensorflow"}
    tfl.warm_start(tfl.PPO, old, config, action_space=UNIT, freeze_encoder=True).save(tmp_path)
    assert "Taken: the encoder, the normalizer." in caplog.text
    agent = tfl.load(tmp_path)
    start = agent.get_weights()
    tfl.train(agent, Sampled(space, UNIT), steps=8, progress=False)
    for network in (agent.algorithm.actor, agent.algorithm.critic):
        assert network.torso.variables
        for kept, was in zip(network.torso.variables, old.algorithm.q.torso.variables, strict=True):
            np.testing.assert_array_equal(kept, was)
    end = agent.get_weights()
    np.testing.assert_allclose(end[0][1:], old.get_weights()[0][1:])  # Means and variances.
    assert not np.array_equal(start[-1], end[-1])


def test_nothing_to_take_or_to_freeze_is_refused():
    old = tfl.DQN(THREE, TWO, {"hidden": ()})
    with pytest.raises(tfl.UserError, match="no weights and no normalizer"):
        tfl.warm_start(tfl.PPO, old)
    with pytest.raises(tfl.UserError, match="no encoder with weights"):
        tfl.warm_start(tfl.DQN, old, freeze_encoder=True)

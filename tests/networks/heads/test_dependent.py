"""Heads under `depends_on`, against enumeration of all actions."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.runtime.seeding import SeedStream

# c follows a and b, and d follows c. The sorted order is not the order of choosing.
SIZES = {"a": 3, "b": 2, "c": 3, "_d": 2}
DISCRETE = spaces.Dict({name: spaces.Discrete(size) for name, size in SIZES.items()})
DEPENDS_ON = ("c:b", "c:a", "_d:c")
MASK = {
    "c": np.array([[[1, 1, 0], [0, 0, 0], [0, 0, 1]], [[0, 1, 1], [1, 0, 1], [0, 0, 1]]]),
    "_d": np.array([[1, 1], [0, 1], [0, 0]]),
}
ALL = dict(zip(SIZES, np.int32(list(itertools.product(*map(range, SIZES.values())))).T))
LEGAL = (MASK["c"][ALL["b"], ALL["a"], ALL["c"]] & MASK["_d"][ALL["c"], ALL["_d"]]) > 0
SAMPLES = 20_000


def scrambled(kind, space=DISCRETE, depends_on=DEPENDS_ON, **config):
    agent = kind(UNIT, space, {"depends_on": depends_on, "hidden": (8,)} | config)
    rng = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign(rng.normal(0, 0.5, variable.shape).astype(np.float32))
    return agent


def inputs_of(agent, rows, mask=MASK):
    frame = agent.interface.frame(np.float32([0.3, -0.6]), mask, np.zeros(0, np.float32))
    frames = agent.interface.stack([frame] * rows).map(tf.constant)
    return Inputs(frames, agent.agent_core.preprocessor, SeedStream())


def noise(agent):
    rng, layout = np.random.default_rng(1), agent.interface.action
    gumbel = np.float32(rng.gumbel(size=(SAMPLES, layout.num_options)))
    return tfl.parts.Noise(gumbel, 0.0, 0.0, 0.0)


@functools.cache
def sac():
    return scrambled(tfl.SAC)


def test_samples_log_probabilities_and_entropy_are_those_of_the_joint_action():
    actor = sac().algorithm.actor
    probabilities = np.exp(actor(inputs_of(sac(), len(LEGAL))).log_prob(ALL))
    assert probabilities[LEGAL].sum() == pytest.approx(1, abs=1e-5)
    assert probabilities[LEGAL].all() and not probabilities[~LEGAL].any()

    policy = actor(inputs_of(sac(), SAMPLES))
    sampled = policy.sample(noise(sac()))
    places = np.ravel_multi_index([sampled[name] for name in SIZES], list(SIZES.values()))
    shares = np.bincount(places, minlength=len(LEGAL)) / SAMPLES
    assert not shares[~LEGAL].any()
    np.testing.assert_allclose(shares, probabilities, atol=0.01)
    entropy = -probabilities[LEGAL] @ np.log(probabilities[LEGAL])
    assert np.mean(policy.entropy()) == pytest.approx(entropy, abs=0.02)


@pytest.mark.parametrize("config", [{}, {"dueling": True, "quantiles": 3}])
def test_the_greedy_action_has_the_highest_q_of_all_legal_ones(config):
    agent = scrambled(tfl.DQN, normalize_rewards=False, **config)
    q = agent.algorithm.q(inputs_of(agent, len(LEGAL)))
    values = np.where(LEGAL, q.of(ALL), -np.inf)
    assert len(np.unique(values[LEGAL])) == LEGAL.sum()
    best = {name: chosen[values.argmax()] for name, chosen in ALL.items()}
    assert {name: chosen[0] for name, chosen in q.best().items()} == best
    shown = q.describe()["q_values"]
    np.testing.assert_allclose(
        shown["a"][0], [values[ALL["a"] == a].max() for a in range(3)], atol=1e-5
    )
    same_before = np.all([ALL[name] == best[name] for name in "abc"], axis=0)
    np.testing.assert_allclose(shown["_d"][0], values[same_before], atol=1e-5)


@pytest.mark.parametrize("has_continuous", [False, True])
def test_a_critics_expected_value_and_its_gradient_are_unbiased(has_continuous):
    agent, everything, mask = sac(), ALL, MASK
    if has_continuous:
        space = spaces.Dict(a=spaces.Discrete(3), x=UNIT)
        agent, everything, mask = scrambled(tfl.SAC, space, ("x:a",)), {"a": np.arange(3)}, None
    actor, (critic, _) = agent.algorithm.actor, agent.algorithm.critics

    def exact():
        inputs = inputs_of(agent, len(everything["a"]), mask)
        policy, action = actor(inputs), everything
        if has_continuous:
            action = policy.sample(tfl.parts.Noise(1e3 * tf.eye(3), 0.0, 0.0, 0.0))
        probabilities = tf.exp(policy.choice_log_prob(action))
        return tf.reduce_sum(probabilities * critic(inputs, action).of(action))

    def estimate():
        inputs = inputs_of(agent, SAMPLES, mask)
        policy = actor(inputs)
        return tf.reduce_mean(critic(inputs, policy.sample(noise(agent))).expected(policy))

    def with_gradient(function):
        with tf.GradientTape() as tape:
            value = function()
        gradients = tape.gradient(value, actor.variables, unconnected_gradients="zero")
        return float(value), np.concatenate([np.ravel(gradient) for gradient in gradients])

    (value, gradient), (wanted, wanted_gradient) = map(with_gradient, (estimate, exact))
    assert value == pytest.approx(wanted, abs=0.03)
    assert np.linalg.norm(gradient - wanted_gradient) < 0.05 * np.linalg.norm(wanted_gradient)


def test_weights_grow_with_the_sum_of_the_sizes():
    def weights(size):
        space = spaces.Dict(job=spaces.Discrete(size), machine=spaces.Discrete(size))
        agent = tfl.DQN(UNIT, space, {"depends_on": ("machine:job",), "hidden": (4,)})
        return sum(variable.shape.num_elements() for variable in agent.trainable_variables)

    small, middle, large = map(weights, (10, 20, 100))
    assert large - small == 9 * (middle - small)


def test_a_custom_q_network_and_a_dependency_between_slots_are_refused():
    with pytest.raises(tfl.UserError, match="custom q_network, so it cannot follow depends_on"):
        tfl.DQN(UNIT, DISCRETE, {"depends_on": DEPENDS_ON}, q_network=tf.Module)
    config = {"depends_on": ("1:0",), "multiagent_networks": "separate"}
    with pytest.raises(tfl.UserError, match=r"action\[1\] cannot depend on action\[0\]"):
        tfl.DQN((UNIT, UNIT), (spaces.Discrete(2),) * 2, config)

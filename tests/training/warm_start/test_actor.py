"""A trained actor goes on under another algorithm."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled

MIXED = spaces.Dict(
    gear=spaces.Discrete(3), push=spaces.Box(np.float32([0, 1]), np.float32([4, np.inf]))
)
SEEN = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype(np.float32)


def scrambled(agent):
    """Stands for training: it moves the normaliser too."""
    rng = np.random.default_rng(1)
    agent.set_weights(
        [w + rng.uniform(-0.9, 0.9, w.shape).astype(w.dtype) for w in agent.get_weights()]
    )
    return agent


def greedy(agent):
    """The actions of two steps, the second of which needs the memory."""
    first, state = agent.policy.act_batch(SEEN)
    second, _ = agent.policy.act_batch(-SEEN, state, reward=np.ones(5))
    return np.column_stack([action[key] for action in (first, second) for key in action])


@pytest.mark.parametrize(
    ("source", "settings", "kind"),
    [
        (tfl.IQL, {"activation": "elu"}, tfl.PPO),
        (tfl.BC, {"memory": "gru", "memory_size": 3, "feed_previous": True}, tfl.SAC),
    ],
)
def test_the_new_agent_acts_as_the_trained_one_also_after_loading(source, settings, kind, tmp_path):
    trained = scrambled(source(UNIT, MIXED, {"hidden": (5,), **settings}))
    tfl.warm_start(kind, trained, kind.config_type(discount=0.5), seed=7).save(tmp_path)
    agent = tfl.load(tmp_path)
    assert type(agent) is kind and (agent.config.discount, agent.seed) == (0.5, 7)
    np.testing.assert_allclose(greedy(agent), greedy(trained), atol=1e-5)


def test_the_actor_plays_the_warm_up_and_waits_for_its_critic():
    trained = scrambled(tfl.BC(UNIT, UNIT, {"hidden": (), "normalize_observations": False}))
    agent = tfl.warm_start(
        tfl.SAC, trained, {"actor_delay": 2, "learning_rate": 0.01, "policy_delay": 1}
    )
    assert agent.exploration() == 0
    logs = tfl.record("random", Sampled(UNIT, UNIT), steps=8)
    networks = agent.algorithm
    watched = (
        networks.actor.variables[1],
        networks.log_temperatures,
        networks.critics.networks[0].variables[-1],
    )
    moves = []
    for _ in range(5):
        before = [variable.numpy() for variable in watched]
        agent.train(logs)
        moves.append([np.abs(variable - start).max() for variable, start in zip(watched, before)])
    actor, temperature, critic = np.transpose(moves) / 0.01  # Adam's steps are about its rate.
    assert actor == pytest.approx([0, 0, 0, 0.5, 1], abs=0.1)
    assert temperature == pytest.approx([0, 0, 0, 0.5, 1], abs=0.1)
    assert critic.min() > 0


def test_an_actor_that_would_act_otherwise_is_refused():
    cloned = tfl.BC(UNIT, UNIT, actor_network=lambda: keras.layers.Dense(2))
    as_ppo = tfl.warm_start(tfl.PPO, cloned, {"hidden": (3,)})
    np.testing.assert_array_equal(as_ppo.networks["actor"](SEEN), cloned.networks["actor"](SEEN))
    with pytest.raises(tfl.UserError, match="squash_mean=True"):
        tfl.warm_start(tfl.SAC, cloned, {"hidden": (3,)})
    with pytest.raises(tfl.UserError, match="memory is 'gru', but the actor was trained with None"):
        tfl.warm_start(tfl.PPO, cloned, {"memory": "gru"})


def test_the_same_algorithm_with_another_critic_takes_the_actor():
    trained = scrambled(tfl.PPO(UNIT, MIXED, {"hidden": (3,)}))
    agent = tfl.warm_start(tfl.PPO, trained, critic_network=lambda: keras.layers.Dense(1))
    assert agent.config.actor_delay == 500
    np.testing.assert_allclose(greedy(agent), greedy(trained), atol=1e-5)

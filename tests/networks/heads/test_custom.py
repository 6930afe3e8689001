import dataclasses
import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import quiz
from tests.networks.test_targets import both_flavours
from tests.tasks import UNIT, same_weights, spaces_of

TWO = spaces.Discrete(2)
QUICK = {"learning_rate": 5e-3, "warmup_steps": 200, "train_every": 4, "collect_steps": 64}


class Returns(tf.Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, observation):
        return self.function(observation)


def returning(function):
    return functools.partial(Returns, function)


def test_a_dict_of_q_values_learns_every_asset_in_a_users_own_loop():
    names = ["gold", "oil"]

    @quiz(spaces.MultiDiscrete([4, 4]), spaces.Dict({name: spaces.Discrete(4) for name in names}))
    def env(rng):
        wanted = rng.integers(4, size=2)
        return wanted, lambda action: np.mean([action[n] == w for n, w in zip(names, wanted)])

    def network():
        seen = keras.Input((8,))
        return keras.Model(seen, {name: keras.layers.Dense(4)(seen) for name in names})

    agent = tfl.DQN(*spaces_of(env), tfl.DQNConfig(learning_rate=2e-2), q_network=network)
    collector, replay = tfl.Collector(env, agent.policy), tfl.ReplayBuffer(5000)
    for _ in range(400):
        replay.add(collector.collect(4))
        loss = agent.train(replay.sample(64)).loss
    assert loss < 0.01
    assert tfl.evaluate(agent.policy, env, episodes=100).mean_return == 1
    outputs = agent.networks["q"](np.float32([[1, 0, 0, 0, 0, 0, 1, 0]]))
    for name, values in agent.policy.inspect([[0, 2]])["q_values"].items():
        np.testing.assert_allclose(values, outputs[name], atol=1e-6)


def test_a_q_network_trained_in_plain_keras_keeps_its_score(tmp_path):
    seen = np.random.default_rng(0).normal(0, 1, (512, 4)).astype(np.float32)
    lean = seen @ [0.1, 0.5, 10, 2]
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.fit(seen, np.stack([-lean, lean], 1) / 10, 512, epochs=40, verbose=0)
    model.save(tmp_path / "q.keras")
    agent = tfl.DQN(
        *spaces_of("CartPole-v1"), q_network=lambda: keras.models.load_model(tmp_path / "q.keras")
    )
    outside = model.predict(seen, 512, verbose=0)
    np.testing.assert_array_equal(agent.policy.act_batch(seen)[0], outside.argmax(axis=1))
    assert tfl.evaluate(agent.policy, "CartPole-v1", episodes=5).mean_return == 500


def test_an_actors_mean_is_in_the_environments_units_but_before_sacs_tanh():
    action = spaces.Dict(
        gear=spaces.Discrete(2, start=7),
        push=spaces.Box(np.float32([0, 2]), np.float32([10, np.inf])),
    )
    actor = returning(lambda x: {"gear": x, "push": (x + 3, tf.math.log([0.5, 0.25]))})
    ppo = tfl.PPO(UNIT, action, actor_network=actor).policy
    chosen, _ = ppo.act([-1.0, 1.0])
    assert chosen["gear"] == 8
    np.testing.assert_allclose(chosen["push"], [2, 4], rtol=1e-5)
    shown = ppo.inspect([[-1.0, 1.0]])
    assert shown["std"]["push"][0, 0] == pytest.approx(0.5)
    assert shown["probabilities"]["push"] is shown["mean"]["gear"] is None
    assert ppo.act([-1.0, 1.0], mask={"gear": [1, 0]})[0]["gear"] == 7
    sac = tfl.SAC(UNIT, action, actor_network=actor).policy
    assert sac.act([-2.5, 1.0])[0]["push"][0] == pytest.approx(5 + 5 * np.tanh(0.5))


def test_a_whole_network_is_normalised_only_if_the_user_asks(tmp_path):
    wide, seen = spaces.Box(-999, 999, (1,)), [[90.0], [110.0]]
    steps = tfl.Experience(seen, seen, [0, 0], seen, [1, 1], [0, 0])
    unasked = dataclasses.replace(tfl.PPOConfig(), epochs=1)
    for config, expected in ((unasked, 110), (tfl.PPOConfig(normalize_observations=True), 1)):
        agent = tfl.PPO(wide, wide, config, actor_network=returning(tf.identity))
        agent.train(steps)
        agent.save(tmp_path)
        for own in (agent, tfl.load(tmp_path, actor_network=returning(tf.identity))):
            assert own.policy.act([110.0])[0] == pytest.approx([expected], rel=1e-4)


@pytest.mark.slow
def test_whole_actor_and_critic_learn_a_mixed_action(tmp_path):
    def actor():
        widths = {"lane": 3, "target": 1, "throws_left": 3}
        seen = {name: keras.Input((width,), name=name) for name, width in widths.items()}
        hidden = keras.layers.Dense(32, "relu")(keras.layers.concatenate(list(seen.values())))
        heads = {"lane": keras.layers.Dense(3)(hidden), "aim": keras.layers.Dense(2)(hidden)}
        return keras.Model(seen, heads)

    class Critic(tf_keras.Model):
        def __init__(self):
            super().__init__()
            widths = [(32, "relu"), (32, "relu"), (1, None)]
            self.stack = tf_keras.Sequential([tf_keras.layers.Dense(*layer) for layer in widths])

        def call(self, pair):
            return self.stack(tf.concat(tf.nest.flatten(pair), axis=1))

    env, code = "tfagents_lite/Hybrid-v0", {"actor_network": actor, "critic_network": Critic}
    agent = tfl.SAC(*spaces_of(env), tfl.SACConfig(batch_size=64, **QUICK), **code)
    tfl.train(agent, env, steps=9000, num_envs=8, progress=False)
    assert tfl.evaluate(agent.policy, env, episodes=100).mean_return > 0.7
    assert list(agent.networks) == ["critic", "critic_2", "actor"]
    agent.save(tmp_path)
    assert same_weights(agent, tfl.load(tmp_path, **code))
    with pytest.raises(tfl.UserError, match="custom critic_network"):
        tfl.load(tmp_path, actor_network=actor)


def remembering(flavour, outputs):
    class Remembering(flavour.Model):
        state_size = 12

        def __init__(self):
            super().__init__()
            self.cell, self.top = flavour.layers.GRUCell(12), flavour.layers.Dense(outputs)

        def call(self, inputs, state):
            seen, *action = tf.nest.flatten(inputs)
            hidden, _ = self.cell(seen, [state])
            return self.top(tf.concat([hidden, *(hidden * a[:, :1] for a in action)], 1)), hidden

    return Remembering


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("DQN", {"q_network": remembering(keras, 2)}),
        (
            "PPO",
            {"actor_network": remembering(tf_keras, 2), "critic_network": remembering(keras, 1)},
        ),
        ("SAC", {"actor_network": remembering(keras, 2), "critic_network": remembering(keras, 1)}),
    ],
)
@pytest.mark.slow(but=["PPO-code1"])
def test_a_network_with_its_own_memory_recalls_a_cue(kind, code):
    env = functools.partial(gym.make, "tfagents_lite/Cue-v0", delay=2)
    options = {"rollout_steps": 32, "epochs": 4} if kind == "PPO" else QUICK | {"burn_in": 0}
    options = options | {"learning_rate": 1e-2, "sequence_length": 3, "batch_size": 64}
    agent = getattr(tfl, kind)(*spaces_of(env), options, **code)
    tfl.train(agent, env, steps=4000, num_envs=8, progress=False)
    assert tfl.evaluate(agent.policy, env, episodes=50).mean_return == 1


def test_a_whole_network_scores_the_elements_of_a_set():
    network = returning(lambda items: items["values"][..., 0])
    policy = tfl.DQN(spaces.Sequence(UNIT), spaces.Discrete(20), q_network=network).policy
    assert policy.act([[-0.9, 0], [-0.1, 0], [-0.5, 0]])[0] == 1  # The padding scores 0.


@both_flavours
def test_slots_share_a_whole_network(flavour):
    config = tfl.DQNConfig(multiagent_networks="shared")
    pair = spaces.Tuple([UNIT] * 2), spaces.Tuple([TWO] * 2)
    agent = tfl.DQN(*pair, config, q_network=lambda: flavour.layers.Dense(2))
    agent.networks["q"].set_weights([np.eye(2), np.zeros(2)])
    assert agent.policy.act(([0.0, 1.0], [1.0, 0.0]))[0] == (1, 0)


@pytest.mark.parametrize(
    ("action", "config", "code", "message"),
    [
        (spaces.Discrete(3), {}, {}, r"must give \[batch, 3\] for action, .* gave \[batch, 2\]"),
        (spaces.Dict(a=TWO, b=TWO), {}, {}, "must be nested like the action"),
        (TWO, {"memory": "lstm"}, {}, "gets no memory. Give it a state_size"),
        (TWO, {"quantiles": 3}, {}, "With quantiles, use network="),
        (TWO, {}, {"network": returning(tf.identity)}, "no use for network= beside q_network="),
        (TWO, {}, {"actor_network": returning(tf.identity)}, "DQN has no use for actor_network="),
    ],
)
def test_a_network_that_does_not_fit_is_refused(action, config, code, message):
    with pytest.raises(tfl.UserError, match=message):
        tfl.DQN(UNIT, action, config, q_network=returning(tf.identity), **code)

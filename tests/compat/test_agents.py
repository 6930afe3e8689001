import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite as tfl
from tests.compat import tasks
from tests.compat.tasks import CHOICE, OBSERVATION, TIME_STEP, Cue
from tfagents_lite.compat import agents, environments, replay_buffers, specs, trajectories
from tfagents_lite.compat.agents.ddpg.critic_network import CriticNetwork
from tfagents_lite.compat.agents.sac.tanh_normal_projection_network import (
    TanhNormalProjectionNetwork,
)
from tfagents_lite.compat.drivers.dynamic_step_driver import DynamicStepDriver
from tfagents_lite.compat.networks import Sequential
from tfagents_lite.compat.networks.actor_distribution_network import ActorDistributionNetwork
from tfagents_lite.compat.networks.q_network import QNetwork
from tfagents_lite.compat.networks.value_network import ValueNetwork
from tfagents_lite.compat.utils import common


def train(agent, env, iterations, steps):
    buffer = replay_buffers.TFUniformReplayBuffer(agent.collect_data_spec, 1)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=steps)
    collect = common.function(driver.run)
    for _ in range(iterations):
        collect()
        if agent.train_sequence_length:
            agent.train(buffer.get_next(32, 2)[0])
        else:
            agent.train(buffer.gather_all())
            buffer.clear()


def greedy_actions(agent):
    cues = trajectories.restart(np.int32([0, 1]), 2)
    action = tfl.compat.policies.GreedyPolicy(agent.policy).action(cues).action
    return tf.nest.map_structure(lambda leaf: leaf.numpy().tolist(), action)


def test_dqn_learns_dict_actions_from_an_integer_observation():
    tf_keras.utils.set_random_seed(0)
    spec = {
        "lane": specs.BoundedArraySpec((), np.int32, -1, 1),
        "keys": specs.BoundedArraySpec((2,), np.int64, 0, [1, 2]),
    }

    def pay(cue, action):
        assert action["keys"][0] <= 1
        return int(action["lane"] == 2 * cue - 1) + np.sum(action["keys"] == [cue, 2 - cue])

    env = environments.TFPyEnvironment(Cue(spec, pay))
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(16,))
    optimizer = keras.optimizers.Adam(0.03)
    agent = agents.DqnAgent(env.time_step_spec(), spec, network, optimizer, epsilon_greedy=1.0)
    train(agent, env, iterations=200, steps=2)
    assert greedy_actions(agent) == {"lane": [-1, 1], "keys": [[0, 2], [1, 1]]}


@pytest.mark.parametrize("kind", ["reinforce", "ppo", "sac"])
@pytest.mark.slow(but=["ppo"])
def test_actors_learn_a_continuous_action(kind):
    tf_keras.utils.set_random_seed(0)
    spec = specs.BoundedArraySpec((1,), np.float32, 0, 4)
    env = environments.TFPyEnvironment(Cue(spec, lambda cue, a: -abs(a[0] - 1 - 2 * cue)))
    seen, both = env.observation_spec(), (env.time_step_spec(), env.action_spec())
    options = {"continuous_projection_net": TanhNormalProjectionNetwork} if kind == "sac" else {}
    actor = ActorDistributionNetwork(seen, spec, fc_layer_params=(16,), **options)
    adam = tf_keras.optimizers.Adam(0.02)
    if kind == "reinforce":
        agent = agents.ReinforceAgent(*both, actor, adam, ValueNetwork(seen))
    elif kind == "ppo":
        options = {"importance_ratio_clipping": 0.2, "normalize_observations": False}
        agent = agents.PPOClipAgent(*both, adam, actor, ValueNetwork(seen), num_epochs=3, **options)
    else:
        critic = CriticNetwork((seen, spec), joint_fc_layer_params=(32, 32))
        agent = agents.SacAgent(*both, critic, actor, adam, adam, adam, initial_log_alpha=-3)
    train(agent, env, *{"reinforce": (100, 16), "ppo": (40, 24), "sac": (500, 2)}[kind])
    np.testing.assert_allclose(greedy_actions(agent), [[1], [3]], atol=0.6)


@pytest.mark.parametrize(
    ("layers", "make_optimizer"),
    [
        (keras.layers, lambda: tf.compat.v1.train.AdamOptimizer(0.1)),
        (keras.layers, lambda: tf_keras.optimizers.Adam(0.1)),
        (tf_keras.layers, lambda: keras.optimizers.Adam(0.1)),
    ],
)
def test_a_checkpoint_resumes_training_exactly(layers, make_optimizer, tmp_path):
    def start():
        network = Sequential([layers.Dense(4, "tanh"), layers.Dense(3)])
        agent = tasks.dqn(network, make_optimizer(), gamma=0.5, target_update_period=2)
        buffer = replay_buffers.TFUniformReplayBuffer(OBSERVATION, 1)
        return agent, buffer, common.Checkpointer(tmp_path, agent=agent, buffer=buffer)

    def three_losses(agent):
        return [float(agent.train(tasks.experience(agent)).loss) for _ in range(3)]

    agent, buffer, checkpointer = start()
    three_losses(agent)
    buffer.add_batch([[1.0, 2.0]])
    checkpointer.save(agent.train_step_counter)
    resumed, buffer, checkpointer = start()
    assert checkpointer.checkpoint_exists
    assert resumed.train_step_counter.numpy() == 3
    assert buffer.gather_all().numpy().tolist() == [[[1, 2]]]
    assert three_losses(resumed) == three_losses(agent)


def test_a_checkpoint_of_tf_agents_is_refused(tmp_path):
    tf.train.CheckpointManager(tf.train.Checkpoint(step=tf.Variable(1)), tmp_path, 1).save()
    with pytest.raises(tfl.UserError, match="those of TF-Agents cannot be read"):
        common.Checkpointer(tmp_path, step=tf.Variable(0))


def test_a_step_of_ones_own_runs_under_tf_function():
    env = environments.TFPyEnvironment(tasks.Count())
    agent = tasks.dqn()
    buffer = replay_buffers.TFUniformReplayBuffer(agent.collect_data_spec, 1)

    @tf.function
    def step():
        before = env.current_time_step()
        chosen = agent.collect_policy.action(before)
        buffer.add_batch(trajectories.from_transition(before, chosen, env.step(chosen.action)))
        if buffer.num_frames() > 2:
            agent.train(buffer.get_next(4, 2)[0])

    for _ in range(6):
        step()
    assert buffer.gather_all().reward.numpy().tolist() == [[1, 2, 3, 0, 1, 2]]
    assert agent.train_step_counter.numpy() == 4


def test_a_learning_rate_that_is_a_python_function_stays_live():
    rate = [0.0]
    agent = tasks.dqn(optimizer=tf.compat.v1.train.GradientDescentOptimizer(lambda: rate[0]))
    losses = []
    for rate[0] in (0.0, 0.1, 0.1):
        losses.append(float(agent.train(tasks.experience(agent), weights=[1, 1, 1, 1]).loss))
    assert losses[0] == losses[1] != losses[2]


def test_summaries_are_written(tmp_path):
    agent = tasks.dqn(debug_summaries=True, summarize_grads_and_vars=True)
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        agent.train(tasks.experience(agent))
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["tensors"]
    assert {"Losses/total_loss", "Losses/td_loss", "Debug/td_error"} <= set(tags)
    assert sum(tag.startswith("Gradients/") for tag in tags) == 4


def test_bad_experience_is_explained():
    agent = tasks.dqn()
    steps = tasks.experience(agent)
    with pytest.raises(tfl.UserError, match="Sample with num_steps=2"):
        agent.train(tasks.experience(agent, length=3))
    with pytest.raises(tfl.UserError, match="experience, _ = next"):
        agent.train((steps, ()))
    with pytest.raises(tf.errors.InvalidArgumentError, match="infinite or NaN"):
        agent.train(steps._replace(reward=steps.reward * np.nan))


def test_ppo_takes_experience_that_was_preprocessed():
    def make(**options):
        tf_keras.utils.set_random_seed(0)
        networks = ActorDistributionNetwork(OBSERVATION, CHOICE), ValueNetwork(OBSERVATION)
        sgd = tf_keras.optimizers.SGD(0.0)
        return agents.PPOClipAgent(TIME_STEP, CHOICE, sgd, *networks, num_epochs=1, **options)

    usual, early = make(), make(compute_value_and_advantage_in_train=False)
    steps = tasks.experience(usual, length=3)
    values, _ = early.collect_policy.apply_value_network(steps.observation, steps.step_type)
    predicted = steps._replace(policy_info=steps.policy_info | {"value_prediction": values})
    loss = early.train(early.preprocess_sequence(predicted)).loss
    assert float(loss) == pytest.approx(float(usual.train(steps).loss))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: agents.PPOClipAgent(TIME_STEP, CHOICE, kl_cutoff_coef=1), "kl_cutoff_coef"),
        (lambda: environments.TFPyEnvironment(tasks.Count(), isolation=True), "isolation"),
        (lambda: replay_buffers.TFUniformReplayBuffer(CHOICE, 1, table_fn=dict), "table_fn"),
        (lambda: tasks.dqn(boltzmann_temperature=1.0), "epsilon_greedy"),
        (lambda: tasks.dqn(keras.layers.Dense(3)), "q_network must be a Network"),
        (lambda: tasks.dqn(Sequential([keras.layers.Dense(4)])), r"shapes \[\(3,\)\]"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(make, name):
    with pytest.raises(tfl.UserError, match=name):
        make()

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.compat import tasks
from tests.compat.tasks import CHOICE, OBSERVATION, TIME_STEP, rows
from tfagents_lite.compat import policies, specs, trajectories
from tfagents_lite.compat.networks import Sequential
from tfagents_lite.compat.networks.q_rnn_network import QRnnNetwork
from tfagents_lite.compat.policies import policy_loader, random_py_policy, random_tf_policy
from tfagents_lite.compat.policies.scripted_py_policy import ScriptedPyPolicy


def fixed_values():
    """Whatever it sees, its values are log 1, log 2 and log 5."""
    bias = tf_keras.initializers.Constant(np.log([1, 2, 5]))
    return Sequential([tf_keras.layers.Dense(3, None, True, "zeros", bias)])


def shares(policy, time_step=None):
    actions = policy.action(time_step or rows(3000)).action.numpy()
    return pytest.approx(np.bincount(actions, minlength=3) / len(actions), abs=0.04)


@pytest.fixture(autouse=True)
def seeded():
    tf.random.set_seed(0)


def test_epsilon_may_be_a_function_of_python_state():
    epsilon = [0.0]
    policy = tasks.dqn(fixed_values(), epsilon_greedy=lambda: epsilon[0]).collect_policy
    assert shares(policy) == [0, 0, 1]
    epsilon[0] = 0.6
    assert shares(policy) == [0.2, 0.2, 0.6]


def test_boltzmann_exploration_and_its_log_probabilities():
    options = {"epsilon_greedy": None, "boltzmann_temperature": 0.5, "emit_log_probability": True}
    policy = tasks.dqn(fixed_values(), **options).collect_policy
    expected = np.array([1, 4, 25]) / 30
    assert shares(policy) == expected
    step = policy.action(rows(20))
    np.testing.assert_allclose(np.exp(step.info.log_probability), expected[step.action], 1e-5)


def test_a_mask_rules_out_greedy_and_random_actions():
    spec = trajectories.time_step_spec((OBSERVATION, tf.TensorSpec((3,), tf.int32)))
    options = {"observation_and_action_constraint_splitter": tuple, "epsilon_greedy": 0.5}
    agent = tasks.dqn(fixed_values(), time_step=spec, **options)
    steps = rows(3000)
    masked = steps._replace(observation=(steps.observation, np.int32([[1, 1, 0]] * 3000)))
    assert shares(agent.collect_policy, masked) == [0.25, 0.75, 0]


def test_a_splitter_may_ask_the_environment_for_its_mask():
    legal = [1, 1, 0]
    splitter = lambda observation: (observation, tf.constant(legal))  # noqa: E731
    policy = tasks.dqn(fixed_values(), observation_and_action_constraint_splitter=splitter).policy
    assert policy.action(rows()).action == 1
    legal[1] = 0
    assert policy.action(rows()).action == 0


def test_a_subclass_runs_its_python_on_every_call_and_is_clipped():
    class Rising(policies.TFPolicy):
        calls = 0

        def _action(self, time_step, policy_state, seed):
            self.calls += 1
            return trajectories.PolicyStep(tf.constant([self.calls]))

    policy = Rising(TIME_STEP, CHOICE)
    assert [int(policy.action(rows()).action[0]) for _ in range(3)] == [1, 2, 2]


def test_random_policies_cover_their_bounds():
    spec = specs.BoundedTensorSpec((2,), tf.int64, [-1, 5], [0, 7])
    on_tensors = random_tf_policy.RandomTFPolicy(TIME_STEP, spec, emit_log_probability=True)
    on_arrays = random_py_policy.RandomPyPolicy(TIME_STEP, spec, seed=0)
    for policy in (on_tensors, on_arrays):
        actions = np.asarray(policy.action(rows(200)).action)
        assert [set(column) for column in actions.T] == [{-1, 0}, {5, 6, 7}]
    assert np.exp(on_tensors.action(rows()).info.log_probability) == pytest.approx(1 / 6)


def test_a_script_is_followed():
    policy = ScriptedPyPolicy(None, CHOICE, [(2, 1), (0, 0), (1, 2)])
    step, actions = trajectories.PolicyStep(state=policy.get_initial_state()), []
    for _ in range(3):
        step = policy.action(None, step.state)
        actions.append(step.action)
    assert actions == [1, 1, 2]


def test_a_recurrent_policy_is_saved_with_its_state_and_restarts_it(tmp_path):
    network = QRnnNetwork(OBSERVATION, CHOICE, None, None, None, None, (3,), None)
    agent = tasks.dqn(network)
    saver = policies.PolicySaver(agent.policy, train_step=agent.train_step_counter)
    saver.save(tmp_path / "policy")
    saved = tf.saved_model.load(str(tmp_path / "policy"))
    first = tf.nest.map_structure(tf.constant, rows(2))
    later = first._replace(step_type=tf.constant([0, 1]))
    state = saved.action(first, saved.get_initial_state(2)).state
    after = saved.action(later, state).state
    np.testing.assert_allclose(after, agent.policy.action(later, state).state, atol=1e-6)
    assert np.isclose(after[0], state[0]).all(axis=1).tolist() == [True, False]
    inputs = saved.signatures["action"].structured_input_signature[1]
    assert "0/observation" in {spec.name for spec in inputs.values()}

    network.variables[-1].assign([0, 9, 0])
    agent.train_step_counter.assign(7)
    saver.save_checkpoint(tmp_path / "later")
    loaded = policy_loader.load(tmp_path / "policy", tmp_path / "later")
    assert loaded.action(tasks.Count().reset(), loaded.get_initial_state()).action == 1
    assert (loaded.get_train_step(), loaded.action_spec.maximum) == (7, 2)


def test_a_policy_with_stacked_lstms_is_traced_once():
    calls = []
    counting = tf_keras.layers.Lambda(lambda values: (calls.append(1), values)[1])
    network = QRnnNetwork(OBSERVATION, CHOICE, counting, lstm_size=(2, 2))
    policy = policies.q_policy.QPolicy(TIME_STEP, CHOICE, network)
    state = policy.action(rows(), policy.get_initial_state(1)).state
    calls.clear()
    policy.action(rows(), state)
    assert not calls

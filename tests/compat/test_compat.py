import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.compat.environments import Cards, Desk, Order, Quote, Rows
from tfagents_lite.compat import array_spec, utils, wrappers
from tfagents_lite.compat import time_step as ts
from tfagents_lite.compat.array_spec import ArraySpec, BoundedArraySpec
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.specs import BoxSpec, DiscreteSpec, from_space

FILE = "tests/compat/environments.py"


def always(action):
    return lambda observation: action


@pytest.mark.parametrize("make", [Cards, Desk, Rows, lambda: wrappers.TimeLimit(Cards(), 2)])
def test_sound_environments_pass_validation(make):
    utils.validate_py_environment(make(), episodes=5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quote": Quote(np.zeros(2), True)}, r'\["quote"\].price has dtype float64, but its spec'),
        ({"quote": Quote(np.float32([1]), True)}, r"price has shape \(1,\), but its spec has \(2,"),
        ({"quote": Quote([0.0, 0.0], True)}, "price is a list, not a NumPy array"),
        ({"day": [np.array(4)]}, r'\["day"\]\[0\] holds 4, but its spec allows 0 to 3'),
        ({"day": []}, r'\["day"\] is \[\], but its spec is a sequence of 1'),
        ({"night": 1}, r'observation\["night"\] has no spec'),
    ],
)
def test_validation_names_the_leaf(change, message):
    class Wrong(Desk):
        def _seen(self):
            return super()._seen() | (change if self.day == 2 else {})

    with pytest.raises(ValueError, match=f"Wrong at step 2 .*{message}"):
        utils.validate_py_environment(Wrong())


def test_validation_keeps_to_a_mask():
    env = Cards()
    env._step = lambda action: ts.termination(np.int32([-int(action != 1)]), 0)
    utils.validate_py_environment(env, 20, lambda observation: (observation, [0, 1]))
    with pytest.raises(ValueError, match="holds -1"):
        utils.validate_py_environment(env, 20)


def test_training_names_the_leaf():
    class Wrong(Desk):
        def _seen(self):
            return super()._seen() | {"day": [np.zeros(2)]}

    with pytest.raises(tfl.EnvError, match=r'Wrong .*observation\["day"\]\[0\] has shape \(2,\)'):
        tfl.evaluate("random", Wrong, episodes=1)


def test_actions_arrive_in_the_form_of_their_spec_and_cover_it():
    env = Desk()
    agent = tfl.PPO(env.time_step_spec(), env.action_spec())
    batch = tfl.Collector(env, agent.policy).collect(90)
    assert not batch.terminated.any()
    assert all(array_spec.check_arrays_nest(order, env.action_spec()) for order in env.orders)
    assert all(type(order) is Order and type(order.extras["limit"]) is list for order in env.orders)
    assert {order.side for order in env.orders} == {-1, 0, 1}
    assert {order.sizes[1] for order in env.orders} == {10, 11, 12}
    assert env.step(agent.policy.act(env.reset().observation)[0]).is_mid()


def test_a_last_step_terminates_only_with_a_discount_of_zero():
    assert tfl.Collector(Cards, always(1)).collect(2).terminated.tolist() == [True, True]
    limited = wrappers.TimeLimit(Cards(goal=999), duration=4)
    assert not tfl.Collector(limited, always(0)).collect(8).terminated.any()
    assert tfl.evaluate(always(0), limited, episodes=2).lengths == [4, 4]


def test_global_generators_follow_the_seed_and_are_left_as_they_were():
    def returns(seed):
        return tfl.evaluate("random", Cards, episodes=30, seed=seed).returns

    np.random.seed(1)
    random.seed(1)
    expected = np.random.rand(), random.random()
    np.random.seed(1)
    random.seed(1)
    first = returns(0)
    assert (np.random.rand(), random.random()) == expected
    assert first == returns(0) != returns(1)


@pytest.mark.parametrize("make", [lambda: Cards(goal=999), Desk])
def test_a_run_resumes_exactly(make, tmp_path):
    def train(steps):
        env = make()
        config = tfl.SACConfig(warmup_steps=1000, collect_steps=20, hidden=())
        agent = tfl.SAC(env.observation_spec(), env.action_spec(), config)
        return tfl.train(agent, make, steps=steps, num_envs=2, root_dir=tmp_path, progress=False)

    train(20)
    assert train(40).exact


def test_an_evaluation_on_the_same_object_does_not_leak_into_a_training_episode():
    env = wrappers.TimeLimit(Cards(goal=999), duration=6)
    with tfl.Collector(env, always(0)) as collector:
        collector.collect(3)
        tfl.evaluate(always(0), env, episodes=1)
        assert collector.collect(6).steps == 6
        assert collector.returns == [0]


@pytest.mark.parametrize(
    ("env", "lengths"), [(Rows(), [1, 2, 3]), (Rows((2, 2), restarts_rows=False), [2, 2])]
)
def test_a_batch_gives_each_rows_own_episodes(env, lengths):
    result = tfl.evaluate(always(6), env, episodes=2 * len(lengths))
    assert sorted(result.returns) == sorted(6 * length for length in 2 * lengths)


def test_a_row_that_goes_on_after_its_end_is_refused():
    with pytest.raises(tfl.EnvError, match="Row 0 of the batch went on after its end"):
        tfl.evaluate("random", Rows(restarts_rows=False), episodes=3)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "_step must return a TimeStep, but returned None"),
        (ts.restart([0]), "started a new episode, though none had ended"),
        (ts.transition([0], [1, 2]), "not one number"),
    ],
)
def test_a_wrong_step_is_explained(result, message):
    env = Cards()
    env._step = lambda action: result
    with pytest.raises(tfl.EnvError, match=message):
        tfl.evaluate("random", env, episodes=1)


def test_a_class_in_a_file_takes_arguments_and_both_kinds_of_wrapper():
    theirs = 'tfagents_lite.compat.wrappers:TimeLimit {"duration": 5}'
    factory = EnvFactory(f"{FILE}:Cards", {"goal": 999}, [theirs, "FlattenObservation"])
    assert tfl.evaluate(always(0), factory, episodes=1).lengths == [5]


def test_info_methods_and_pictures_show_through(tmp_path):
    env = make_adapter(wrappers.TimeLimit(Desk(), 9))
    assert env.reset(0)[0].info == {"day": 0}
    assert env.call("get_info") == {"day": 0}
    assert tfl.record_video("random", f"{FILE}:Desk", tmp_path / "desk.gif").path.exists()


def test_workers_give_the_same_steps():
    def rewards(workers):
        with tfl.Collector(f"{FILE}:Cards", "random", num_envs=2, num_workers=workers) as collector:
            return collector.collect(40).rewards.tolist()

    assert rewards(0) == rewards(1)


def test_it_needs_no_tensorflow():
    code = (
        "import sys\n"
        "from tfagents_lite.compat import utils\n"
        "from tfagents_lite.environments.adapter_factory import make_adapter\n"
        "from tfagents_lite.environments.factory import EnvFactory\n"
        f"env = make_adapter(EnvFactory('{FILE}:Desk'))\n"
        "env.reset(0)\n"
        "utils.validate_py_environment(env.env.env)\n"
        "print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("spec", "root", "expected"),
    [
        (BoundedArraySpec((), np.int32, 2, 4), "action", DiscreteSpec(3, start=2)),
        (BoundedArraySpec([1], tf.int64, 0, 1), "action", DiscreteSpec([2])),
        (ArraySpec((), bool), "action", DiscreteSpec(2)),
        (BoundedArraySpec((), np.int32, 2, 4), "observation", BoxSpec((), np.int32, 2, 4)),
        (BoundedArraySpec((2,), np.float32, 0), "action", BoxSpec((2,), low=0)),
        (BoundedArraySpec((), np.int8, 0, np.inf), "observation", BoxSpec((), np.int8, 0, 127)),
        (tf.TensorSpec([2, 3]), "observation", BoxSpec((2, 3))),
        (tf.TensorSpec([8, 8], tf.uint8), "observation", BoxSpec((8, 8), np.uint8, 0, 255)),
    ],
)
def test_array_specs_serve_as_spaces(spec, root, expected):
    assert from_space({"x": spec}, root) == {"x": expected}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tf.TensorSpec([None, 4]), "open shape"),
        (tf.TensorSpec(None), "open shape"),
        (tf.TensorSpec([], tf.string), "not numbers"),
    ],
)
def test_a_spec_that_cannot_serve_is_refused_by_name(spec, message):
    with pytest.raises(tfl.UserError, match=rf'observation\["x"\] .*{message}'):
        from_space({"x": spec}, "observation")

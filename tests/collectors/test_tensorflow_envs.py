import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.collectors.test_calls_and_infos import open_pool, through_a_file
from tests.tasks import UNIT
from tfagents_lite.collectors import compiled_loop
from tfagents_lite.environments.examples.compiled_control import CartPole, Pendulum, State


class Clock(tfl.TensorFlowEnv):
    """Shows and pays its step number. Row 0 terminates after 2 steps, and others are cut at 3."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)
    wage = 1.0

    def reset(self, count, seed):
        time = tf.zeros([count], tf.int64)
        return {"time": time}, tf.zeros([count, 1])

    def step(self, state, action, seed):
        state["time"] += 1
        time = tf.cast(state["time"], tf.float32)
        terminated = (time == 2) & (tf.range(len(time)) == 0)
        info = {"profit": 10 * time + tf.cast(action, tf.float32)}
        return state, time[:, None], self.wage * time, terminated, time == 3, info

    def set_wage(self, wage):
        self.wage = wage


class Nested(tfl.TensorFlowEnv):
    """Forbids one choice at random, and pays -1 if that or a number out of bounds is taken."""

    observation_space = spaces.Dict(
        number=spaces.Discrete(3, start=5), noise=UNIT, action_mask=spaces.MultiBinary(3)
    )
    action_space = spaces.Dict(choice=spaces.Discrete(3, start=5), amount=spaces.Box(2, 3, (1,)))

    def reset(self, count, seed):
        first, second = tf.unstack(tf.random.split(seed))
        forbidden = tf.random.stateless_uniform([count], first, 5, 8, tf.int64)
        observation = {
            "number": forbidden,
            "noise": tf.random.stateless_uniform([count, 2], second),
            "action_mask": tf.one_hot(forbidden - 5, 3) == 0,
        }
        return forbidden, observation

    def step(self, state, action, seed):
        is_wrong = (action["choice"] == state) | (tf.abs(action["amount"][:, 0] - 2.5) > 0.5)
        state, observation = self.reset(len(state), seed)
        return state, observation, -tf.cast(is_wrong, tf.float32), state == 5, False


def make_agent(kind, env, **settings):
    config = getattr(tfl, f"{kind}Config")(hidden=(8,), **settings)
    return getattr(tfl, kind)(env.observation_space, env.action_space, config)


@pytest.fixture
def compilations(monkeypatch):
    made = []
    make = compiled_loop.CompiledLoop.__init__
    monkeypatch.setattr(
        compiled_loop.CompiledLoop, "__init__", lambda *a: made.append(1) or make(*a)
    )
    return made


@pytest.mark.parametrize(("kind", "name"), [(CartPole, "CartPole-v1"), (Pendulum, "Pendulum-v1")])
def test_the_shipped_environments_follow_gymnasiums_step_by_step(kind, name):
    ours = kind()
    theirs = gym.make(name)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    bodies, times, actions, expected, starts = [], [], [], [], []
    for episode in range(8):
        seen, _ = theirs.reset(seed=episode)
        starts.append(theirs.unwrapped.state)
        for time in range(1000):
            action = theirs.action_space.sample()
            if kind is CartPole and episode < 2:  # Balances to the limit, or drifts off the track.
                action = int(seen @ [0.05, 0.2, 3, 1] + 0.4 * episode > 0)
            bodies.append(theirs.unwrapped.state)
            times.append(time)
            actions.append(action)
            seen, *outcome, _ = theirs.step(action)
            expected.append((seen, *outcome, theirs.unwrapped.state))
            if any(outcome[1:]):
                break
    state = State(tf.constant(np.float32(bodies)), tf.constant(times))
    state, *found = ours.step(state, tf.constant(np.array(actions)), None)
    for own, reference in zip([*found, state.body], zip(*expected), strict=True):
        np.testing.assert_allclose(np.float32(own), np.float32(reference), atol=1e-4)
    assert np.any(found[-1])
    reach = [0.05] * 4 if kind is CartPole else [np.pi, 1]
    assert (np.abs(starts) <= reach).all()
    bodies = ours.reset(2000, tf.constant([1, 2]))[0].body.numpy()
    np.testing.assert_allclose([-bodies.min(axis=0), bodies.max(axis=0)], [reach] * 2, rtol=0.01)


@pytest.mark.parametrize("policy", ["random", "network"])
def test_a_collection_is_the_batch_of_any_other_environment(policy):
    policy = make_agent("DQN", Clock) if policy == "network" else policy
    collector = tfl.Collector(Clock, policy, num_envs=2)
    first = collector.collect(8)
    assert collector.returns == [3, 3, 6]
    assert first.reward.to_list() == [[1, 2], [1, 2], [1, 2, 3], [1]]
    assert first.frames.observation[0].ravel().tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 2, 3, 0, 1]
    assert first.terminated.tolist() == [True, True, False, False]
    assert first.truncated.tolist() == [False, False, True, False]
    both = tfl.SequenceBatch.concatenate([first, collector.collect(8)]).stitch()
    assert sorted(both.lengths) == [2, 2, 2, 2, 2, 3, 3]


def test_nests_masks_and_memory_act_as_the_policy_does_outside():
    agent = make_agent("PPO", Nested, memory="gru", memory_size=4, feed_previous=True)
    batch = tfl.Collector(Nested, agent, num_envs=4).collect(200)
    assert not batch.rewards.any()
    assert set(batch.action["choice"].flat_values.numpy()) == {5, 6, 7}
    forbidden = batch.frames.observation[1]
    np.testing.assert_array_equal(batch.frames.illegal, np.eye(3)[forbidden])
    assert not batch.initial_state.any()
    episode = batch[int(batch.lengths.argmax())]
    for step in range(episode.steps):
        noise, number = (column[step] for column in episode.frames.observation)
        seen = {"noise": noise, "number": number + 5, "action_mask": np.arange(3) != number}
        memory = agent.policy.act(seen, episode.frames.memory[step], reward=0)[1]
        np.testing.assert_allclose(memory[:4], episode.frames.memory[step + 1, :4], atol=1e-5)


def test_evaluation_takes_scripts_and_info_keys():
    result = tfl.evaluate(lambda seen: int(seen[0] == 2), Clock, episodes=3, info_keys=["profit"])
    assert (result.returns, result.lengths) == ([3, 6, 6], [2, 3, 3])
    assert result.infos == {"profit": [20, 31, 31]}


def test_a_call_takes_effect_and_compiles_again_only_if_it_must(compilations, tmp_path):
    def rewards(pool):
        pool.start(1)
        return pool.finish().batches[""].rewards.tolist()

    policy = make_agent("DQN", Clock).policy
    pool, resumed = (open_pool(Clock) for _ in range(2))
    for own in (pool, resumed):
        own.add_policy("network", policy, records=False)
    assert rewards(pool) == [1]
    pool.call_envs("set_wage", 5.0)
    assert resumed.restore(through_a_file(pool.state(), tmp_path)) is None
    assert rewards(pool) == rewards(resumed) == [10]
    compilations.clear()
    for _ in range(2):
        tfl.evaluate(policy, Clock, episodes=2)
    assert len(compilations) == 1


def test_a_run_resumes_exactly_and_evaluations_leave_it_alone(tmp_path):
    def train(steps, folder, **options):
        agent = make_agent("DQN", env, memory="gru", memory_size=4, collect_steps=16)
        options |= {"steps": steps, "num_envs": 2, "root_dir": tmp_path / folder}
        assert tfl.train(agent, env, progress=False, **options).exact
        return agent.replay.sample(500).to_batch().state()

    env = CartPole()
    train(48, "broken")
    whole = train(112, "whole", eval_every=32, eval_episodes=2)
    np.testing.assert_equal(train(112, "broken"), whole)
    assert whole["ends"].any()
    assert whole["frames"][-1].any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda s, o, *r: (s, o[:, 0], *r), r"observation has shape \(2,\), not \(2, 1\)"),
        (lambda s, o, *r: (s, o / 0 * 0, *r), "in its steps 1 to 2: observation holds NaN"),
        (lambda s, o, r, *x: (s, o, r / [1, 0] * 0, *x), "reward is NaN in row 1"),
        (lambda s, o, r, *x: (s, o, r[:, None], *x), r"reward has shape \(2, 1\), not \(2,\)"),
        (lambda s, *r: ({"time": 3}, *r), r'state\["time"\] is 3, not a tensor'),
        (lambda s, *r: ({"time": s["time"][0]}, *r), r"shape \(\), but needs .* the 2 rows"),
        (lambda s, *r: ({"time": s["time"] / 2}, *r), "is int64 .* after reset, but float64"),
        (lambda s, o, *r: (s, o + tf.random.normal([2, 1]), *r), "step draws without its seed"),
        (lambda *r: r[:4], r"step must return \(state, observation, reward"),
        (lambda s, o, *r: o.numpy(), "while it was traced: it raised AttributeError"),
    ],
)
def test_a_faulty_environment_is_named(fault, message):
    class Faulty(Clock):
        def step(self, *arguments):
            return fault(*super().step(*arguments))

    with pytest.raises(tfl.EnvError, match=f"^Faulty .*{message}"):
        tfl.Collector(Faulty, "random", num_envs=2).collect(4)


class Frozen(Clock):
    def __init__(self, value):
        self.value, self.rng, self.calls = value, np.random.default_rng(0), itertools.count()

    def step(self, *arguments):
        state, observation, reward, *rest = super().step(*arguments)
        return state, observation, reward + self.value(self), *rest


@pytest.mark.parametrize(
    "value",
    [
        lambda env: np.random.uniform(),
        lambda env: float(np.random.uniform() < 1e-9),  # A rare event: all traces are equal.
        lambda env: float(random.random() < 1e-9),
        lambda env: float(env.rng.random() < 1e-9),
        lambda env: np.random.default_rng().random(),
        lambda env: next(env.calls),
    ],
)
def test_a_value_that_tracing_would_freeze_is_refused(value):
    with pytest.raises(tfl.EnvError, match="step uses a value that differs from call to call"):
        tfl.Collector(Frozen(value), "random").collect(1)


def test_what_is_drawn_once_on_purpose_may_stay():
    def bonus(env):
        if not hasattr(env, "bonus"):
            env.bonus = env.rng.uniform(1, 2)
        return tf.cond(tf.constant(True), lambda: env.bonus, lambda: 0.0)

    env = Frozen(bonus)
    assert tfl.Collector(env, "random").collect(1).rewards == pytest.approx([1 + env.bonus])


def test_what_does_not_combine_is_refused():
    with pytest.raises(tfl.UserError, match=r"Clock is a TensorFlowEnv.*Leave out num_workers"):
        tfl.Collector(Clock, "random", num_envs=2, num_workers=2)
    with pytest.raises(tfl.UserError, match="one policy plays all rows"):
        tfl.Collector(Clock, {"0": "random", "1": "random"}, num_envs=2).collect(2)


def test_an_operation_that_xla_lacks_runs_in_plain_tensorflow(caplog):
    class Demand(Clock):
        def step(self, state, action, seed):
            state, observation, _, *rest = super().step(state, action, seed)
            return state, observation, tf.random.stateless_poisson([len(action)], seed, 9.0), *rest

    assert 8 < tfl.Collector(Demand, "random", num_envs=50).collect(200).rewards.mean() < 10
    assert "StatelessRandomPoisson" in caplog.text

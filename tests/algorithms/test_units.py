"""Every agent learns a task in any units of reward and observation, and shows values in those."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT, Quiz, inputs_of

TWO, LINE = spaces.Discrete(2), spaces.Box(-1, 1, (1,))
ANY = spaces.Box(-np.inf, np.inf, (2,))
SMALL = {"hidden": (16,), "batch_size": 32, "learning_rate": 0.01}
REPLAY = SMALL | {"warmup_steps": 128, "train_every": 1}
AGENTS = {
    "DQN": (TWO, REPLAY),
    "PPO": (TWO, SMALL | {"rollout_steps": 128}),
    "SAC": (LINE, REPLAY),
    "TD3": (LINE, REPLAY),
    "IQL": (TWO, SMALL),
    "LinearBandit": (TWO, {}),
}
powers = st.integers(-4, 4).map(lambda power: 10.0**power)


def task(action_space, pay, scale, shift):
    """The best action follows the first number's sign, and pays `pay`. The second is noise."""

    def ask(rng):
        sign = rng.choice([-1, 1])
        seen = [scale * (sign * rng.uniform(0.5, 1) + shift), rng.normal()]
        if action_space is TWO:
            return np.float32(seen), lambda action: pay * (action == (sign > 0))
        return np.float32(seen), lambda action: pay * (1 - (action[0] - sign / 2) ** 2)

    return Quiz(ANY, action_space, ask)


@pytest.mark.parametrize("name", AGENTS)
@settings(max_examples=1)
@given(pay=powers, scale=powers, shift=st.sampled_from([-1e4, 100.0, 0.0]))
@example(pay=1e-4, scale=1e-4, shift=1e4)
@example(pay=1e4, scale=1e4, shift=-100.0)
@pytest.mark.slow(but=["DQN", "PPO", "SAC"])
def test_units_do_not_matter(name, pay, scale, shift):
    action_space, config = AGENTS[name]
    env = task(action_space, pay, scale, shift)
    agent = getattr(tfl, name)(ANY, action_space, config)
    if name == "IQL":
        tfl.train_offline(agent, tfl.record("random", env, steps=500), updates=400, progress=False)
    else:
        tfl.train(agent, env, steps=768, progress=False)
    assert tfl.evaluate(agent, env, episodes=50).mean_return / pay > 0.95
    shown = agent.policy.inspect([[scale * (0.75 + shift), 0]])
    assert np.max(shown.get("q_values", shown.get("value"))) / pay == pytest.approx(1, abs=0.35)


def regret(pay, scale, shift, points):
    """The wrong picks among three arms, of which the one nearest to the context pays most."""
    wrong = []
    arms = spaces.Sequence(spaces.Box(-np.inf, np.inf, (1,)), stack=True)
    space = spaces.Dict(context=ANY, **({"arms": arms} if points else {}))

    def ask(rng):
        context, features = rng.uniform(-1, 1, 2), np.array([[-1.0], [0.2], [1.0]])
        means, noise = features[:, 0] * context[0], 0.3 * rng.normal()
        seen = {"context": scale * (context + shift), "arms": scale * features}

        def reward(action):
            wrong.append(means[action] < means.max())
            return pay * (means[action] + noise)

        return {key: np.float32(seen[key]) for key in space}, reward

    config = {"point_at": ("action:arms",)} if points else {}
    actions = spaces.Dict(action=spaces.Discrete(3))
    env = Quiz(space, actions, lambda rng: _on_leaf(*ask(rng)))
    tfl.train(tfl.LinearBandit(space, actions, config), env, steps=640, progress=False)
    return sum(wrong)


def _on_leaf(seen, reward):
    return seen, lambda action: reward(action["action"])


@pytest.mark.parametrize("points", [False, True])
def test_a_bandits_regret_is_the_same_in_any_units(points):
    plain = regret(1, 1, 0, points)
    assert plain < 100
    for units in ((1e-4, 1e-4, 1e3), (1e4, 1e4, -1e3)):
        assert regret(*units, points) == pytest.approx(plain, abs=25)


def test_a_loaded_agent_measures_a_new_tasks_rewards_afresh(tmp_path):
    agent, scales = tfl.DQN(ANY, TWO, REPLAY), []
    for pay in (1e4, 1):
        tfl.train(agent, task(TWO, pay, 1, 0), steps=256, progress=False)
        scales.append(agent.agent_core.reward_scale / pay)
        agent.save(tmp_path)
        agent = tfl.load(tmp_path)
    assert scales[1] == pytest.approx(scales[0], rel=0.5)


def test_the_reward_scale_on_numbers_worked_by_hand():
    agent = tfl.DQN(UNIT, TWO, {"hidden": (), "discount": 0.75})  # A horizon of 4.
    seen, ended = np.zeros((32, 2)), np.ones(32, bool)

    def scale_after(rewards):
        agent.train(tfl.Experience(seen, np.zeros(32, int), rewards, seen, ended, ~ended))
        return agent.agent_core.reward_scale

    assert scale_after(np.zeros(32)) == 1
    assert scale_after(np.eye(32)[0] * 8) == pytest.approx(4)  # Half of the largest; else 2.
    assert scale_after(np.full(32, 10.0)) == pytest.approx(12)  # sqrt(4 * (4 + 4 + 100) / 3)


@pytest.mark.parametrize("shape", [(3,), (8, 8, 1)])
@pytest.mark.parametrize(("largest", "read_as"), [(10, 1.0), (51, 0.2)])
def test_small_codes_are_not_divided_by_255(shape, largest, read_as):
    space = spaces.Box(0, 255, shape, np.uint8)

    def encoder():
        return keras.layers.Flatten()

    agent = tfl.DQN(space, TWO, {"hidden": ()}, network=encoder)
    seen, ended = np.uint8([np.zeros(shape), np.full(shape, largest)]), np.ones(2, bool)
    agent.train(tfl.Experience(seen, [0, 0], [0, 0], seen, ended, ~ended))
    read = inputs_of(agent, seen).observation.numpy()
    assert read[1].max() == pytest.approx(read_as if len(shape) > 1 else 1)  # Or standardised.

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from tfagents_lite.environments import examples
from tfagents_lite.environments.examples import graph_colouring, trading
from tfagents_lite.errors import UserError


def make(name, **kwargs):
    examples.register()
    return gymnasium.make(f"tfagents_lite/{name}-v0", **kwargs)


def play(env, controller, seed):
    """Returns the observations and rewards of an episode. A controller sees all observations."""
    env.action_space.seed(seed + 10_000)  # The same seed would tie the actions to the task.
    observations, rewards, done = [env.reset(seed=seed)[0]], [], False
    while not done:
        action = controller(env, observations)
        assert env.action_space.contains(action)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        done = terminated or truncated
    return observations, rewards


def mean_return(env, controller, episodes):
    return np.mean([sum(play(env, controller, seed)[1]) for seed in range(episodes)])


def act_randomly(env, seen):
    mask = seen[-1].get("action_mask") if isinstance(seen[-1], dict) else None
    return env.action_space.sample(mask=mask)


def push_with_the_car(env, seen):
    return tuple(2 if velocity >= 0 else 0 for _, velocity in seen[-1])


def swing_up(env, seen):
    cos, sin, speed = seen[-1][0]
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    torque = -10 * sin - 2 * speed if cos > 0.85 else missing_energy * speed
    torque = np.clip(torque, -2, 2)
    if isinstance(env.action_space[1], gymnasium.spaces.Discrete):
        coarse = round(torque / 2)
        return np.float32([torque - coarse]), coarse + 1
    return np.float32([torque / 2]), np.float32([torque / 2])


def balance(env, seen):
    position, angle = seen[-1]
    velocity, spin = (seen[-1] - seen[-2:][0]) / 0.02
    return int(0.03 * position + 0.1 * velocity + 2 * angle + 0.2 * spin > 0)


def follow_the_signal(env, seen):
    orders = [trading.BUY if signal > 0 else trading.SELL for signal in seen[-1]["signal"]]
    return {
        asset: order if mask[order] else trading.HOLD
        for (asset, mask), order in zip(seen[-1]["action_mask"].items(), orders)
    }


def hit_the_target(env, seen):
    return {"lane": seen[-1]["lane"], "aim": seen[-1]["target"]}


def follow_the_ball(env, seen):
    image = seen[-1][:, :, 0]
    ball, paddle = image[:-1].max(axis=0).argmax(), np.flatnonzero(image[-1]).mean()
    return int(np.sign(ball - paddle)) + 1


def recall_the_cue(env, seen):
    return int(seen[0].argmax())


# Name, arguments, controller, episodes, its lowest mean return, and random play's highest.
TASKS = [
    ("TwoAgentMountainCar", {}, push_with_the_car, 5, -100, -190),
    ("TwoAgentPendulum", {}, swing_up, 5, -250, -900),
    ("TwoAgentPendulum", {"mixed": True}, swing_up, 5, -250, -900),
    ("CartPoleNoVelocity", {}, balance, 5, 500, 50),
    ("Trading", {}, follow_the_signal, 10, 65, 10),
    ("Trading", {"assets": 1}, follow_the_signal, 10, 30, 10),
    ("Hybrid", {}, hit_the_target, 100, 0.999, 0.2),
    ("Catch", {}, follow_the_ball, 100, 1, -0.1),
    ("Cue", {}, recall_the_cue, 100, 1, 0.65),
]


@pytest.mark.parametrize("name, kwargs, controller, episodes, good, poor", TASKS)
def test_a_controller_solves_the_task_and_random_play_does_not(
    name, kwargs, controller, episodes, good, poor
):
    env = make(name, **kwargs)
    assert mean_return(env, controller, episodes) >= good
    assert mean_return(env, act_randomly, episodes) <= poor


@pytest.mark.parametrize("name, kwargs", [task[:2] for task in TASKS])
def test_episodes_stay_in_the_space_and_replay_from_their_seed(name, kwargs):
    used = make(name, **kwargs)
    episodes = [play(used, act_randomly, seed) for seed in range(4)]
    assert all(used.observation_space.contains(each) for seen, _ in episodes for each in seen)
    assert data_equivalence(play(make(name, **kwargs), act_randomly, 3), episodes[3], exact=True)
    assert not all(data_equivalence(seen[0], episodes[0][0][0]) for seen, _ in episodes)


def test_registering_is_silent_and_lazy_and_no_task_imports_tensorflow():
    program = """
import sys, warnings, gymnasium
from tfagents_lite.environments import examples
with warnings.catch_warnings(action="error"):
    examples.register()
    examples.register()
print([name for name in sys.modules if name.startswith(examples.__name__ + ".")])
for env_id in list(gymnasium.registry):
    if env_id.startswith("tfagents_lite/"):
        gymnasium.make(env_id).reset()
from tfagents_lite.environments.examples import graph_colouring
print("tensorflow" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    assert output.split() == [b"[]", b"False"]


@pytest.mark.parametrize("name", ["TwoAgentMountainCar", "TwoAgentPendulum", "Catch"])
def test_rendering_shows_the_state(name):
    if name != "Catch":
        pytest.importorskip("pygame")
    with make(name, render_mode="rgb_array") as env:
        env.reset(seed=0)
        first = env.render()
        play(env, act_randomly, 0)
        assert first.dtype == np.uint8 and first.shape[0] >= 200 and first.shape[2] == 3
        assert not np.array_equal(first, env.render())


@pytest.mark.parametrize(
    "pushes, total", [((2, 2), 2), ((1, 2), 1), ((0, 2), 0), ((0, 1), -1), ((0, 0), -2)]
)
def test_pushes_add_up(pushes, total):
    env, coasting = make("TwoAgentMountainCar"), gymnasium.make("MountainCar-v0")
    env.reset(seed=0)
    coasting.reset(seed=0)
    velocity = env.step(pushes)[0][0][1]
    assert velocity - coasting.step(1)[0][1] == pytest.approx(0.001 * total, abs=1e-8)


@pytest.mark.parametrize(
    "mixed, action, total",
    [(False, ([0.5], [1.0]), 1.5), (False, ([5.0], [-0.5]), 0.5), (True, ([0.25], 0), -0.75)],
)
def test_torques_are_limited_and_add_up(mixed, action, total):
    env, original = make("TwoAgentPendulum", mixed=mixed), gymnasium.make("Pendulum-v1")
    env.reset(seed=0)
    original.reset(seed=0)
    observations, reward, *_ = env.step(action)
    expected, expected_reward, *_ = original.step(np.array([total]))
    np.testing.assert_array_equal(observations, [expected, expected])
    assert reward == expected_reward


def test_cartpole_shows_position_and_angle():
    position, _, angle, _ = gymnasium.make("CartPole-v1").reset(seed=0)[0]
    assert make("CartPoleNoVelocity").reset(seed=0)[0].tolist() == [position, angle]


@pytest.mark.parametrize("opening", [trading.HOLD, trading.BUY, trading.SELL])
def test_trading_refuses_exactly_the_masked_order(opening):
    env = make("Trading", assets=1)
    for order in range(4):
        env.reset(seed=0)
        mask = env.step({"asset_0": opening})[0]["action_mask"]["asset_0"]
        assert mask.sum() == 3
        if mask[order]:
            env.step({"asset_0": order})
        else:
            with pytest.raises(UserError, match=r"asset_0.*illegal"):
                env.step({"asset_0": order})


@pytest.mark.parametrize("fixed", [{"lane": 0}, {"aim": np.float32([0.0])}])
def test_one_leaf_does_not_solve_the_hybrid_task(fixed):
    score = mean_return(make("Hybrid"), lambda env, seen: hit_the_target(env, seen) | fixed, 200)
    assert 0.25 < score < 0.5


def test_the_cue_shows_once_and_is_asked_for_after_the_delay():
    seen, rewards = play(make("Cue", delay=2), recall_the_cue, 0)
    assert seen[0][:2].sum() == 1
    np.testing.assert_array_equal(seen[1:], [[0, 0, 0], [0, 0, 1], [0, 0, 0]])
    assert rewards == [0, 0, 1]


def test_bad_arguments_are_named():
    with pytest.raises(UserError, match="assets"):
        make("Trading", assets=0)
    with pytest.raises(UserError, match="delay"):
        make("Cue", delay=0)
    with pytest.raises(UserError, match="min_nodes"):
        graph_colouring.env(max_nodes=4)


def colour_randomly(player, observation, random):
    return random.choice(np.flatnonzero(observation["action_mask"]))


def colour_the_most_constrained_node(player, observation, random):
    nodes = observation["graph"].nodes
    taken, picked, degree = nodes[:, 3:6], nodes[:, 6], nodes[:, 7]
    if player == "colour":
        return taken[picked.argmax()].argmin()
    return ((1 + taken.sum(axis=1) + degree) * observation["action_mask"][: len(nodes)]).argmax()


def play_colouring(env, controller, seed):
    """Returns (player, observation, reward) for every turn, dead ones included."""
    random = np.random.default_rng(seed + 10_000)
    env.reset(seed=seed)
    turns = []
    for player in env.agent_iter():
        observation, reward, terminated, _, _ = env.last()
        turns.append((player, observation, reward))
        env.step(None if terminated else controller(player, observation, random))
    return turns


def colouring_return(turns, player):
    return sum(reward for mover, _, reward in turns if mover == player)


def test_colouring_charges_both_players_once_for_each_conflict():
    env, sizes = graph_colouring.env(), set()
    for seed in range(30):
        turns = play_colouring(env, colour_randomly, seed)
        nodes, edges, links = turns[-1][1]["graph"]
        sizes.add(len(nodes))
        assert [player for player, _, _ in turns] == ["node", "colour"] * (len(nodes) + 1)
        assert all(env.observation_space(player).contains(seen) for player, seen, _ in turns)
        assert sorted(links.tolist()) == sorted(links[:, ::-1].tolist())
        colours = nodes[:, :3].argmax(axis=1)
        conflicts = sum(colours[a] == colours[b] for a, b in links if a < b)
        assert colouring_return(turns, "node") == colouring_return(turns, "colour") == -conflicts
        assert edges.sum() == 2 * conflicts
    assert sizes == set(range(6, 13))


def test_good_colouring_beats_random_colouring():
    env = graph_colouring.env()
    good, poor = (
        np.mean([colouring_return(play_colouring(env, each, seed), "node") for seed in range(30)])
        for each in (colour_the_most_constrained_node, colour_randomly)
    )
    assert good > -0.5 and poor < -5


def test_colouring_replays_from_its_seed():
    used = graph_colouring.env()
    play_colouring(used, colour_randomly, 0)
    first, second = (play_colouring(e, colour_randomly, 1) for e in (used, graph_colouring.env()))
    assert data_equivalence(first, second, exact=True)


@pytest.mark.parametrize("node", [0, 11, -1])
def test_colouring_refuses_a_coloured_or_absent_node(node):
    env = graph_colouring.env(min_nodes=6, max_nodes=6)
    env.reset(seed=0)
    env.step(0)
    env.step(0)
    with pytest.raises(UserError, match=r"only \[1, 2, 3, 4, 5\] are legal"):
        env.step(node)

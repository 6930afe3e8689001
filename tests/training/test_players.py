import functools
import gc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tfagents_lite as tfl
from tests.algorithms.test_learning import every_agent, score
from tests.collectors.test_workers import TIC_TAC_TOE, board_spaces
from tests.tasks import UNIT, Party, Quiz, ThreeMoves, spaces_of
from tfagents_lite.training.metrics import Means

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
PAIR = spaces.Tuple([UNIT, UNIT])


@every_agent
@pytest.mark.parametrize("sharing", ["shared", "separate"])
def test_one_slots_observation_never_changes_anothers_action(kind, sharing):
    options = {"multiagent_networks": sharing, "memory": "lstm", "feed_previous": True}
    action = spaces.Discrete(40) if kind == "DQN" else UNIT
    agent = getattr(tfl, kind)(
        PAIR, spaces.Tuple([action] * 2), getattr(tfl, f"{kind}Config")(**options)
    )

    def episode(other):
        state, actions = None, []
        for own in np.linspace(-9, 9, 5):
            action, state = agent.policy.act(([own, 1.0], [other, own]), state, reward=0.0)
            actions.append(action)
        return np.array(actions)

    first, second = episode(-9.0), episode(9.0)
    np.testing.assert_array_equal(first[:, 0], second[:, 0])
    assert not np.array_equal(first[:, 1], second[:, 1])


@every_agent
@pytest.mark.slow(but=["DQN", "PPO"])
def test_slots_learn_from_one_shared_reward_with_masks_of_their_own(kind):
    slot = spaces.Dict(wanted=TWO, action_mask=spaces.MultiBinary(3))

    def ask(rng):
        wanted = rng.integers(2, size=2)
        seen = tuple({"wanted": own, "action_mask": [1, 1, 0]} for own in wanted)
        return seen, lambda action: -9 if 2 in action else np.mean(action == wanted)

    env = functools.partial(Quiz, spaces.Tuple([slot] * 2), spaces.Tuple([THREE] * 2), ask)
    assert score(kind, env, 1500, multiagent_networks="shared") == 1


@pytest.mark.parametrize("kind", ["PPO", "SAC"])
@pytest.mark.slow(but=["PPO"])
def test_a_discrete_and_a_continuous_slot_have_their_own_widths(kind):
    env = functools.partial(gym.make, "tfagents_lite/TwoAgentPendulum-v0", mixed=True)
    config = getattr(tfl, f"{kind}Config")
    own = config(multiagent_networks="separate", multiagent_hidden=((5,), (7, 9)))
    agent = getattr(tfl, kind)(*spaces_of(env), own)
    assert np.isfinite(agent.train(tfl.Collector(env, agent.policy).collect(16)).loss)
    assert {(3, 5), (3, 7), (7, 9)} <= {array.shape for array in agent.get_weights()}
    with pytest.raises(tfl.UserError, match="Slot 0 and slot 1 cannot share a network: action is"):
        getattr(tfl, kind)(*spaces_of(env), config(multiagent_networks="shared"))


def test_each_policy_has_its_own_algorithm_and_some_do_not_learn(tmp_path):
    agents = {
        "early": tfl.DQN(TWO, TWO, tfl.DQNConfig(warmup_steps=50, train_every=8, discount=0)),
        "../host": tfl.PPO(THREE, THREE, tfl.PPOConfig(rollout_steps=64, learning_rate=5e-3)),
        "late": lambda observation: observation,
        "benched": tfl.PPO(TWO, TWO, tfl.PPOConfig(rollout_steps=64)),
    }

    def policy_for(player):
        return "../host" if player == "host" else player

    root = tmp_path / "run"
    run = tfl.train(agents, Party, steps=1600, policy_for=policy_for, root_dir=root, progress=False)
    assert {"early/train/q", "../host/train/kl", "late/episode/return"} <= run.history[-1].keys()
    assert agents["benched"].counters.gradient_steps == 0
    assert list(tmp_path.iterdir()) == [root]
    loaded = tfl.load(root) | {"late": agents["late"]}
    result = tfl.evaluate(loaded, Party, episodes=5, policy_for=policy_for)
    assert result.player_returns == {"early": [2] * 5, "late": [3] * 5, "host": [4] * 5}
    frozen = {"early": loaded["early"].policy, "late": "random", "host": loaded["../host"]}
    before = loaded["early"].get_weights()
    tfl.train(frozen, Party, steps=64, progress=False)
    assert all(map(np.array_equal, before, loaded["early"].get_weights()))


def test_players_whose_spaces_differ_cannot_share_a_policy():
    with pytest.raises(tfl.UserError, match="does not fit player 'host' of party"):
        tfl.train(tfl.PPO(TWO, TWO), Party, steps=1)


@pytest.mark.slow
def test_a_central_critic_explains_what_no_player_sees():
    def value_loss(state_space):
        config = tfl.PPOConfig(
            rollout_steps=64, learning_rate=1e-2, normalize_rewards=False, gae_lambda=1
        )
        agent = tfl.PPO(THREE, THREE, config, state_space=state_space)
        policies = {"early": "random", "late": "random", "host": agent}
        run = tfl.train(policies, Party, steps=2048, log_every=256, progress=False)
        return run.history[-1]["host/train/value_loss"]

    # The return to come depends on the time, which only state() holds.
    assert value_loss(Party.state_space) < 0.2 < 0.8 < value_loss(None)


def test_metrics_merge_by_name_and_count():
    means = Means()
    means.add({"loss": 1, "kl": 5}, count=3)
    means.add({"extra": 7, "loss": 5})
    means.add({"loss": 99}, count=0)
    assert means.take() == {"loss": 2, "kl": 5, "extra": 7}


def test_evaluation_never_counts_the_opponent():
    agent = tfl.PPO(spaces.Discrete(4), TWO)
    policy = agent.policy
    both = tfl.evaluate(policy, ThreeMoves, episodes=4, opponent="random")
    assert (both.returns, both.win_rate) == ([1, -1, 1, -1], 0.5)
    assert tfl.evaluate(policy, ThreeMoves, episodes=2, opponent=policy, seat=1).mean_return == -1
    assert tfl.evaluate({"a": policy, "b": "random"}, ThreeMoves, episodes=2).mean_return == 1
    assert tfl.evaluate({"a": policy, "b": agent}, ThreeMoves, episodes=2).mean_return == -1
    assert tfl.evaluate(policy, ThreeMoves, episodes=2).mean_return == 0


def test_self_play_alternates_seats_and_adds_snapshots_without_compiling():
    agent = tfl.PPO(
        spaces.Discrete(4), TWO, tfl.PPOConfig(memory="lstm", rollout_steps=30, epochs=1)
    )
    compilations = []

    def run_with(**settings):
        self_play, watch = tfl.SelfPlay(min_games=10, pool_size=2, **settings), compilations.append
        callbacks = [lambda run: watch(agent.compilations)]
        return tfl.train(
            agent, ThreeMoves, steps=300, self_play=self_play, callbacks=callbacks, progress=False
        )

    run = run_with(win_rate=0.5)  # The first seat always wins.
    assert run.history[-1]["self_play/win_rate"] == 0.5
    assert (run.history[-1]["self_play/opponents_added"], len(run.opponents)) == (5, 2)
    assert run_with(win_rate=0.7, max_interval=150).history[-1]["self_play/opponents_added"] == 2
    assert len(set(compilations)) == 1


class Duel(ParallelEnv):
    """One move each, and the higher of 50 numbers wins."""

    metadata = {"name": "duel"}  # noqa: RUF012
    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return TWO

    def action_space(self, agent):
        return spaces.Discrete(50)

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        self.agents, lead = [], float(np.sign(actions["a"] - actions["b"]))
        return {"a": 0, "b": 0}, {"a": lead, "b": -lead}, {"a": True, "b": True}, {}, {}


def duellist(number):
    config = {"hidden": (), "dueling": False, "learning_rate": 0, "warmup_steps": 0}
    config["collect_steps"] = 4
    agent = tfl.DQN(TWO, spaces.Discrete(50), config | {"epsilon_start": 0, "epsilon_end": 0})
    agent.variables[1].assign(9 * np.eye(50)[number])
    return agent


def test_wins_over_the_random_player_earn_only_the_first_snapshot():
    pool = tfl.SelfPlay(
        win_rate=0.6, min_games=20, snapshot_epsilon=0
    )  # It draws against its snapshots.
    run = tfl.train(duellist(49), Duel, steps=400, self_play=pool, progress=False)
    assert run.history[-1]["self_play/win_rate"] > 0.7
    assert len(run.opponents) == 1


@pytest.mark.parametrize(("opponents", "share"), [("uniform", 1 / 3), ("hard", 0.87)])
def test_hard_opponents_are_met_more_often(opponents, share):
    met = []

    def invite(run):
        if run.steps == 4:
            run.add_policy("strong", lambda observation: met.append("strong") or 49)
            run.add_policy("weak", lambda observation: 0)

    pool = tfl.SelfPlay(win_rate=1, min_games=5000, opponents=opponents)
    tfl.train(duellist(48), Duel, steps=1500, self_play=pool, callbacks=[invite], progress=False)
    assert len(met) / 1500 == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(("epsilon", "win_rate"), [(0, 0.5), (0.4, 0.5 + 0.4 * 0.49)])
def test_snapshots_move_at_random_as_often_as_they_are_told(epsilon, win_rate):
    pool = tfl.SelfPlay(win_rate=0.9, min_games=20, snapshot_epsilon=epsilon)
    run = tfl.train(duellist(49), Duel, steps=1200, self_play=pool, progress=False)
    assert run.history[-1]["self_play/win_rate_vs_pool"] == pytest.approx(win_rate, abs=0.04)
    with pytest.raises(tfl.UserError, match="not for PPO"):
        agent = tfl.PPO(TWO, spaces.Discrete(50))
        tfl.train(agent, Duel, steps=1, self_play=tfl.SelfPlay(snapshot_epsilon=0.1))


def test_self_play_learns_to_beat_a_random_player():
    config = tfl.PPOConfig(rollout_steps=64, batch_size=128, epochs=4, learning_rate=3e-3)
    agent = tfl.PPO(*board_spaces(), config)
    pool = tfl.SelfPlay(max_interval=4000)
    tfl.train(agent, TIC_TAC_TOE, steps=16000, num_envs=8, self_play=pool, progress=False)
    assert tfl.evaluate(agent, TIC_TAC_TOE, episodes=200, opponent="random").win_rate > 0.72


def test_compilations_and_memory_level_off_as_epsilon_and_the_players_change():
    config = tfl.DQNConfig(
        hidden=(), replay_size=500, train_every=20, collect_steps=20, epsilon_steps=10_000
    )
    agent, samples = tfl.DQN(TWO, TWO, config), []

    def sample(run):
        if run.steps in (2_000, 10_000):
            gc.collect()
            samples.append((agent.compilations, len(gc.get_objects())))

    policies = {"guests": agent, "host": "random"}
    policy_for = {"early": "guests", "late": "guests", "host": "host"}
    tfl.train(
        policies, Party, steps=10_000, policy_for=policy_for, callbacks=[sample], progress=False
    )
    (early_programs, early_objects), (late_programs, late_objects) = samples
    assert early_programs == late_programs == 1
    assert late_objects - early_objects < 400  # Fewer than one for each collection.

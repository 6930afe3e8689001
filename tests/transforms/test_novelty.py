import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled, spaces_of
from tfagents_lite.specs.interface import Interface

TWO = spaces.Discrete(2)


def episode(space, *observations):
    interface, steps = Interface(space, TWO), len(observations) - 1
    frames = [interface.frame(seen, None, np.zeros(0, np.float32)) for seen in observations]
    actions, rewards = np.zeros((steps, 1), np.float32), np.zeros(steps, np.float32)
    sequence = map(np.array, ([0, steps], [7], [0], [1]))  # Splits, episode, offset and end.
    return tfl.SequenceBatch(interface, interface.stack(frames), actions, rewards, *sequence)


def paid(space, *observations, **options):
    return tfl.NoveltyBonus(1, **options)(episode(space, *observations)).rewards.tolist()


def test_it_pays_for_first_visits_and_forgets_them_with_the_episode():
    bonus, steps = tfl.NoveltyBonus(0.5), episode(spaces.Discrete(3), 0, 1, 0, 1, 2)
    for _ in range(2):
        assert bonus(steps.with_rewards([0, 0, 3, 3])).rewards.tolist() == [0.5, 0, 3, 3.5]
        assert bonus.take_metrics() == {"episode/bonus": [1.0]}
    assert bonus.take_metrics() == {"episode/bonus": []}


@given(
    st.lists(st.lists(st.integers(0, 2), max_size=11), min_size=2, max_size=9), st.integers(1, 4)
)
def test_parts_of_any_padding_and_a_restored_state_pay_as_the_whole_episode(sets, length):
    sets = [tuple(own) for own in [*sets, *sets]]
    space = spaces.Sequence(spaces.Discrete(3))
    state, rewards = tfl.NoveltyBonus(1).state(), []
    for first in range(0, len(sets) - 1, length):
        part = episode(space, *sets[first : first + length + 1])
        part.offsets[:], part.ends[:] = first, 0
        bonus = tfl.NoveltyBonus(1)
        bonus.restore(state)
        rewards += bonus(part).rewards.tolist()
        state = bonus.state()
    assert rewards == [float(own not in sets[:i]) for i, own in enumerate(sets) if i]


def test_real_numbers_count_by_cells_of_their_range_or_of_their_deviation():
    places = [0], [9], [11], [19], [21], [91], [100]
    assert paid(spaces.Box(0, 100, (1,)), *places, bins=10) == [0, 1, 0, 1, 1, 0]
    # The deviation is about 1,000 times larger in the second, and the cells with it.
    for scale in (1, 1024):
        places = scale * np.float32([[0], [0.2], [4], [4.3], [8]])
        assert paid(spaces.Box(-np.inf, np.inf, (1,)), *places, bins=12) == [0, 1, 0, 1]


def test_only_the_named_leaves_count():
    space = spaces.Dict(clock=spaces.Discrete(9), body=spaces.Dict(x=TWO, y=TWO))
    seen = [{"clock": i, "body": {"x": i % 2, "y": i // 3}} for i in range(4)]
    assert paid(space, *seen) == [1, 1, 1]
    assert paid(space, *seen, leaves="body") == [1, 0, 1]
    assert paid(space, *seen, leaves=["body/y"]) == [0, 0, 1]
    with pytest.raises(tfl.UserError, match=r"'bod', not one of.*body/x"):
        paid(space, *seen, leaves=["bod"])


def test_it_says_when_everything_is_new(caplog):
    env = functools.partial(Sampled, spaces.Box(-1, 1, (9,)), UNIT)
    tfl.NoveltyBonus()(tfl.Collector(env, "random").collect(2000))
    assert "only for staying alive" in caplog.text


class Lock(gym.Env):
    """Each of twelve places has one way on, and two back to the start. Only the last pays."""

    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place = self.place + 1 if action == self.place**2 // 2 % 3 else 0
        self.time += 1
        return self.place, float(self.place == 12), self.place == 12, self.time == 16, {}


@pytest.mark.slow(but=["PPO-0.05"])
@pytest.mark.parametrize("bonus", [0.05, 0])
@pytest.mark.parametrize("kind", ["PPO", "DQN"])
def test_the_bonus_opens_a_lock_and_is_reported_apart_from_the_return(kind, bonus):
    config = {"hidden": (32,), "learning_rate": 5e-3, "discount": 0.9}
    config |= {"rollout_steps": 32, "entropy_cost": 0.01} if kind == "PPO" else {"epsilon_end": 0.2}
    agent = getattr(tfl, kind)(*spaces_of(Lock), config, transforms=[tfl.NoveltyBonus(bonus)])
    run = tfl.train(agent, Lock, steps=8_000, num_envs=8, progress=False)
    row = run.history[-1]
    assert row["episode/return"] <= 1
    assert row["episode/return"] * 12 * bonus <= row["episode/bonus"] + 1e-9 <= 12 * bonus + 1e-6
    assert tfl.evaluate(agent, Lock, episodes=1).mean_return == (bonus > 0)


def test_an_agent_that_a_callback_added_keeps_its_bonus_or_the_resume_says_so(tmp_path):
    def run(folder, bonus, steps):
        def make(size):
            return tfl.DQN(
                *spaces_of(Lock), {"collect_steps": 4}, transforms=[tfl.NoveltyBonus(size)]
            )

        def add(run):
            if run.steps == 4:
                run.add_policy("new", make(bonus), lambda player: "new")

        root = tmp_path / folder
        return tfl.train({"old": make(1)}, Lock, steps=steps, root_dir=root, callbacks=[add])

    run("same", 1, 40)
    assert run("same", 1, 80).history[-1]["new/episode/bonus"] >= 1
    run("other", 2, 8)
    with pytest.raises(tfl.UserError, match="Pass the policy 'new' again"):
        run("other", 2, 16)


@pytest.mark.slow
def test_one_bonus_that_several_seeds_share_starts_each_afresh(tmp_path):
    def stored_state(folder, seeds):
        make = functools.partial(
            tfl.DQN, *spaces_of("CartPole-v1"), transforms=[tfl.NoveltyBonus()]
        )
        tfl.train_seeds(make, "CartPole-v1", seeds=seeds, steps=20, root_dir=tmp_path / folder)
        agent = tfl.load(tmp_path / folder / "1", transforms=[tfl.NoveltyBonus()])
        return agent.transforms[0].state()["moments"]["observation"].tolist()

    assert stored_state("both", [0, 1]) == stored_state("alone", [1])


def test_a_resume_with_another_bonus_is_refused(tmp_path):
    def run(bonus):
        agent = tfl.DQN(*spaces_of(Lock), transforms=[tfl.NoveltyBonus(bonus)])
        tfl.train(agent, Lock, steps=8, root_dir=tmp_path, progress=False)

    run(0.5)
    with pytest.raises(tfl.UserError, match=r"NoveltyBonus\(0.25.* but was"):
        run(0.25)

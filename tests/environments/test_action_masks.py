"""Every way in which a user may offer a mask: it is used, or the user is told."""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

import tfagents_lite as tfl
from tfagents_lite.storage.migrations import FORMAT_3

SEEN = spaces.Box(0, 1, (1,))
FLAGS = spaces.MultiBinary(3)


class OneLegal(gym.Env):
    """One of three actions is legal, another on each step. It pays 1, and the others 0."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(x=SEEN)

    def observe(self):
        return {}

    def inform(self):
        return {}

    def legal(self):
        return np.arange(3) == self.time % 3

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"x": [0.0], **self.observe()}, self.inform()

    def step(self, action):
        reward = float(self.legal()[action])
        self.time += 1
        return {"x": [0.0], **self.observe()}, reward, self.time == 20, False, self.inform()


def offering(declared=None, **members):
    space = spaces.Dict(x=SEEN, **declared or {})
    return type("Offering", (OneLegal,), {"observation_space": space, **members})


def in_info(form, key="action_mask"):
    return offering(inform=lambda self: {key: form(self.legal())})


def in_observation(key, declared=None):
    return offering(declared, observe=lambda self: {key: self.legal()})


def nested(*keys, size=3):
    return offering(
        {key: spaces.Dict(action_mask=spaces.MultiBinary(size)) for key in keys},
        observe=lambda self: {key: {"action_mask": np.resize(self.legal(), size)} for key in keys},
    )


def sets_attribute(self):
    self.action_mask = self.legal()
    return {}


USED = {
    "undeclared": in_observation("action_mask"),
    "plural_undeclared": in_observation("action_masks"),
    "plural_declared": in_observation("action_masks", {"action_masks": FLAGS}),
    "nested": nested("agent"),
    "info_beside_two_nested": type(
        "Offering", (nested("a", "b"),), {"inform": lambda self: {"action_mask": self.legal()}}
    ),
    "beside_one_of_another_size": offering(
        {
            "ours": spaces.Dict(action_mask=FLAGS),
            "theirs": spaces.Dict(action_mask=spaces.MultiBinary(1)),
        },
        observe=lambda self: {
            "ours": {"action_mask": self.legal()},
            "theirs": {"action_mask": [1]},
        },
    ),
    "plural_in_info": in_info(list, "action_masks"),
    "singular_method": offering(action_mask=OneLegal.legal),
    "property": offering(action_masks=property(OneLegal.legal)),
    "attribute": offering(inform=sets_attribute),
    "under_wrappers": lambda: gym.wrappers.TimeLimit(offering(inform=sets_attribute)(), 99),
    "tensor": in_info(tf.constant),
    "list_of_tensors": in_info(lambda mask: [tf.constant(flag) for flag in mask]),
    "series": in_info(lambda mask: pd.Series(mask, ["buy", "hold", "sell"], object)),
    "table": in_info(lambda mask: pd.DataFrame([mask])),
    "info_before_a_stale_attribute": offering(
        inform=lambda self: {"action_mask": self.legal()}, action_mask=[1, 0, 0]
    ),
}


@pytest.mark.parametrize("form", USED)
def test_a_mask_is_used(form, caplog):
    assert tfl.evaluate("random", USED[form], episodes=2, greedy=False).returns == [20, 20]
    assert not caplog.text


class Doubled(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(6)

    def action(self, action):
        return action // 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (in_info(list, "legal_actions"), 'info["legal_actions"] of Offering looks like'),
        (in_info(list, "mask"), 'info["mask"]'),
        (in_info(lambda mask: {"action_mask": mask}, "extra"), 'info["extra"]["action_mask"]'),
        (in_observation("valid_actions", {"valid_actions": FLAGS}), 'observation["valid_actions"]'),
        (offering(get_action_mask=OneLegal.legal), "The method get_action_mask"),
        (offering(action_mask=lambda self, state: None), "The method action_mask"),
        (offering(invalid_action_mask=[0, 0, 0]), "The attribute invalid_action_mask"),
        (lambda: Doubled(USED["singular_method"]()), "The method action_mask"),
    ],
)
def test_a_doubtful_mask_gets_one_warning_with_the_cure(env, message, caplog):
    tfl.Collector(env, "random", num_envs=2).collect(100)
    assert caplog.text.count(message) == 1
    assert 'info["action_mask"]' in caplog.text


def for_a_box(kind):
    return type("Offering", (kind,), {"action_space": spaces.Box(0, 2, (), int)})


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (nested("ours", "theirs"), 'observation["ours"] and observation["theirs"] each hold'),
        (nested("other", size=4), 'observation["other"]["action_mask"] cannot be used'),
        (for_a_box(in_info(np.array)), "has no discrete actions"),
        (for_a_box(in_observation("action_mask", {"action_mask": FLAGS})), "no discrete actions"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused_except_in_an_older_run(
    env, message, is_vector, caplog
):
    source = gym.vector.SyncVectorEnv([env] * 2) if is_vector else env
    with pytest.raises(tfl.UserError, match=re.escape(message)):
        tfl.evaluate("random", source, episodes=1)
    assert tfl.evaluate("random", source, episodes=1, legacy=FORMAT_3).lengths == [20]
    assert caplog.text.count(message) == 1


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Taxi-v4", "pettingzoo:classic/tictactoe-v3", in_info(len, "mask")]
)
def test_ordinary_environments_get_no_warning(env, caplog):
    tfl.Collector(env, "random").collect(5)
    assert not caplog.text


@pytest.mark.parametrize(
    ("form", "cure"),
    [
        (np.flatnonzero, "If it lists the legal actions"),
        (lambda mask: {0, 2}, "If it lists the legal actions"),
        (lambda mask: np.where(mask, 0, -np.inf), "added to logits"),
        (lambda mask: dict(enumerate(mask)), "in the order of the choices"),
        (lambda mask: lambda: mask, "what the function returns"),
        (lambda mask: "100", "needs 3 entries of 0 or 1"),
        (lambda mask: [1, None, 0], "needs 3 entries of 0 or 1"),
        (lambda mask: [], "needs 3 entries of 0 or 1"),
    ],
)
def test_a_mask_in_another_form_is_refused_with_the_cure(form, cure):
    with pytest.raises(tfl.EnvError, match=cure):
        tfl.evaluate("random", in_info(form), episodes=1)


def test_a_policy_reads_nested_masks_by_the_keys_of_its_action_and_keeps_them_as_inputs():
    part = spaces.Dict(x=SEEN, action_mask=FLAGS)
    actions = spaces.Dict(arm=spaces.Discrete(3), leg=spaces.Discrete(3))
    policy = tfl.RandomPolicy(spaces.Dict(arm=part, leg=part), actions)
    seen = {
        "arm": {"x": [0], "action_mask": [0, 0, 1]},
        "leg": {"x": [0], "action_mask": [0, 1, 0]},
    }
    assert all(policy.act(seen, greedy=False)[0] == {"arm": 2, "leg": 1} for _ in range(20))
    assert "arm/action_mask" in policy.interface.observation.names


class Pair(ParallelEnv):
    """Each player has its own legal action, which pays 1."""

    def __init__(self, form):
        self.metadata = {}
        self.render_mode = None
        self.possible_agents = ["a", "b"]
        self.form = form
        if form == "method_of_a_player":
            self.action_mask = lambda agent: self.legal()[agent]
        if form == "method_of_all":
            self.action_masks = self.legal

    def observation_space(self, agent):
        return spaces.Dict(x=SEEN)

    def action_space(self, agent):
        return OneLegal.action_space

    def legal(self):
        return {agent: np.arange(3) == (self.time + i) % 3 for i, agent in enumerate("ab")}

    def views(self):
        seen = {agent: {"x": [0.0]} for agent in "ab"}
        infos = {agent: {"who": agent} for agent in "ab"}
        for agent, mask in self.legal().items():
            if self.form in ("observation", "info"):
                (seen if self.form == "observation" else infos)[agent]["action_mask"] = mask
        if self.form == "beside_the_infos":
            infos["action_mask"] = self.legal()
        if self.form == "attribute":
            self.action_masks = self.legal()
        return seen, infos

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        self.time = 0
        return self.views()

    def step(self, actions):
        rewards = {agent: float(self.legal()[agent][actions[agent]]) for agent in "ab"}
        self.time += 1
        over = dict.fromkeys("ab", self.time == 20)
        self.agents = [] if self.time == 20 else self.agents
        seen, infos = self.views()
        return seen, rewards, over, dict.fromkeys("ab", False), infos


FORMS = ["observation", "info", "method_of_a_player", "method_of_all", "attribute"]


@pytest.mark.parametrize(
    "env",
    [*map(Pair, [*FORMS, "beside_the_infos"]), *(parallel_to_aec(Pair(form)) for form in FORMS)],
)
def test_each_player_gets_its_own_mask(env):
    result = tfl.evaluate("random", env, episodes=1, greedy=False)
    assert result.player_returns == {"a": [20], "b": [20]}

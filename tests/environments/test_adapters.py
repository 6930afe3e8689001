"""What all adapters do alike."""

import gymnasium as gym
import pytest
from gymnasium import wrappers
from pettingzoo.utils import parallel_to_aec

import tfagents_lite as tfl
from tests.environments.test_action_masks import Pair
from tfagents_lite.environments.adapter_factory import make_adapter


@pytest.mark.parametrize("wrap", [lambda env: env, parallel_to_aec])
def test_each_player_gets_its_own_info(wrap):
    env = make_adapter(wrap(Pair("observation")))
    steps = env.reset(0)
    seen = list(steps)
    while waiting := [step.player for step in steps if not step.end]:
        steps = env.step(dict.fromkeys(waiting, 0))
        seen += steps
    assert all(step.info["who"] == "ab"[step.player] for step in seen)
    assert sum(bool(step.end) for step in seen) == 2


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (lambda: gym.make("CartPole-v1").unwrapped, lambda env: wrappers.TimeLimit(env, 9)),
        (lambda: Pair("info"), lambda env: env),
        (lambda: Pair("info"), parallel_to_aec),
    ],
)
def test_a_call_reaches_through_wrappers(make, wrap):
    inner = make()
    inner.level = 3
    inner.add = lambda a, b: a + b
    env = make_adapter(wrap(inner))
    assert env.call("add", 1, 2) == 3
    with pytest.raises(tfl.UserError, match="no method named 'subtract'"):
        env.call("subtract")
    with pytest.raises(tfl.UserError, match=r"level of .* is 3, not a method"):
        env.call("level", 4)

"""`rollout.evaluate` tells functions apart by what they are bound to, and compiles each once."""

import functools
import itertools

import pytest

import tfagents_lite as tfl
from algorithms.reinforce import Reinforce
from tests.tasks import Counter, spaces_of
from tfagents_lite.learners import rollout_functions


def value(critic, inputs, action):
    return {"value": critic(inputs)}


BINDINGS = {
    "closure": lambda critic: lambda inputs, action: value(critic, inputs, action),
    "default": lambda critic: lambda inputs, action, own=critic: value(own, inputs, action),
    "partial": lambda critic: functools.partial(value, critic),
}


def agent_with(evaluate):
    class TwoCritics(Reinforce):
        def __init__(self, build, config):
            super().__init__(build, config)
            self.other = build.value()

        def prepare(self, rollout):
            evaluate(self, rollout)
            return super().prepare(rollout)

    return tfl.Agent(TwoCritics, *spaces_of(Counter), {"hidden": (), "learning_rate": 0.0})


@pytest.mark.parametrize("binding", BINDINGS)
def test_functions_over_two_critics_give_each_its_own_values(binding):
    found = []

    def evaluate(algorithm, rollout):
        for critic in (algorithm.baseline, algorithm.other):
            found.append(rollout.evaluate(BINDINGS[binding](critic))[0]["value"].tolist())

    agent, batch = agent_with(evaluate), tfl.record("random", Counter, episodes=1)
    agent.train(batch)
    compilations = agent.compilations
    agent.train(batch)
    assert found[0] != found[1]
    assert agent.compilations == compilations


def test_a_closure_over_an_ever_new_value_is_refused(monkeypatch):
    monkeypatch.setattr(rollout_functions, "MAX_FUNCTIONS", 2)

    def evaluate(algorithm, rollout):
        for scale in itertools.islice(itertools.count(1.0), 3):
            rollout.evaluate(lambda inputs, _, scale=scale: {"v": scale * algorithm.other(inputs)})

    with pytest.raises(tfl.UserError, match="new in each rollout"):
        agent_with(evaluate).train(tfl.record("random", Counter, episodes=1))

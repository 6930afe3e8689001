"""Each agent's losses are those that TF-Agents 0.19 gave. `make tf-agents` measures them again."""

import json

import pytest

from benchmarks import tf_agents_cases, tf_agents_losses

AGREED = json.loads(tf_agents_losses.AGREED.read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", tf_agents_cases.CASES)
@pytest.mark.slow(but=[case for case in AGREED if case not in ("sac, lstm", "clipped ppo, lstm")])
def test_three_updates_have_the_losses_of_tf_agents(case):
    losses = tf_agents_cases.losses("tfagents_lite.compat", case)
    assert losses == pytest.approx(AGREED[case], abs=tf_agents_losses.TOLERANCE)

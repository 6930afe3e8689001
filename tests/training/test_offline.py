"""`train_offline`: its loop, its held-out episodes, its resume and its flags."""

import dataclasses
import json
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.tasks import Counter, same_weights, spaces_of
from tfagents_lite import parts
from tfagents_lite.bin import train as train_program

CARTPOLE = "CartPole-v1"
SMALL = {"hidden": (8,), "batch_size": 16}
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def logs():
    return tfl.record("random", CARTPOLE, steps=400)


class Tally(tfl.Algorithm):
    """Learns the mean reward, and counts its updates in a variable of its own."""

    def __init__(self, build, config):
        self.updates = build.variable(0, "updates", trainable=False)
        self.guess = build.variable(0, "guess")
        self.optimizer = build.optimizer(self.guess)
        self.actor = build.policy()

    def feed(self):
        return parts.Replay.of(self.config)

    def act(self, inputs, noise):
        return parts.Decision(self.actor(inputs).sample(noise))

    def update(self, steps, context):
        self.updates.assign_add(1)
        self.optimizer.minimize(steps.mean(tf.square(self.guess - steps.reward)), context)
        return parts.Update({"reward": steps.mean(steps.reward), "progress": context.progress})


class GrowingBonus(tfl.Transform):
    calls = 0

    def __call__(self, batch):
        self.calls += 1
        return batch.with_rewards(batch.rewards + self.calls)

    def state(self):
        return {"calls": self.calls}

    def restore(self, state):
        self.calls = state["calls"]


def without_times(history):
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in history]


def test_a_users_algorithm_takes_exactly_its_updates_and_none_on_held_out_episodes(tmp_path):
    two = tfl.record("random", Counter, episodes=2).with_rewards([1, 1, 1, 5, 5, 5])
    agent = tfl.Agent(Tally, *spaces_of(Counter), SMALL | {"learning_rate": 0.1})
    run = tfl.train_offline(
        agent,
        two,
        updates=230,
        validation_share=0.5,
        log_every=70,
        best_metric="validation/loss",
        root_dir=tmp_path,
        **QUIET,
    )
    assert [row["step"] for row in run.history] == [70, 140, 210, 230]
    assert agent.algorithm.updates.numpy() == agent.counters.gradient_steps == 230
    assert (agent.steps, agent.compilations) == (0, 2)
    assert run.history[0]["train/progress"] == pytest.approx(34.5 / 230)
    last = run.history[-1]
    assert {last["train/reward"], last["validation/reward"]} == {1, 5}
    assert agent.algorithm.guess.numpy() == pytest.approx(last["train/reward"], abs=0.01)
    assert last["validation/loss"] == pytest.approx(16, abs=0.1)
    best = min(run.history, key=lambda row: row["validation/loss"])
    kept = tfl.load(tmp_path, best=True, algorithm=Tally)
    assert kept.counters.gradient_steps == best["step"]


def test_a_run_stopped_within_a_burst_goes_on_as_an_unbroken_one(logs, tmp_path):
    config = SMALL | {"prioritized": True, "n_step": 2, "final_learning_rate": 1e-4}
    options = {"updates": 260, "validation_share": 0.2, "log_every": 130, **QUIET}
    whole, parted = (
        tfl.DQN(*spaces_of(CARTPOLE), config, transforms=[GrowingBonus()]) for _ in range(2)
    )
    unbroken = tfl.train_offline(whole, logs, **options)

    def stop(run):
        if run.steps == 130:
            run.stop()

    tfl.train_offline(parted, logs, root_dir=tmp_path, callbacks=[stop], **options)
    assert not same_weights(whole, parted)
    resumed = tfl.train_offline(parted, logs, root_dir=tmp_path, checkpoint_every=7, **options)
    assert resumed.exact and same_weights(whole, parted)
    for ours, theirs in zip(*map(without_times, (resumed.history, unbroken.history)), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)

    with pytest.raises(tfl.UserError, match="data is '400 steps with checksum"):
        tfl.train_offline(parted, logs.with_rewards(-logs.rewards), root_dir=tmp_path, **options)
    with pytest.raises(tfl.UserError, match="data is None but was '400 steps"):
        tfl.train(parted, CARTPOLE, steps=10, root_dir=tmp_path, **QUIET)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": tfl.PPO}, "PPO is on-policy"),
        ({"data": "logs.zip"}, "SequenceBatch.load reads a file"),
        ({"data": lambda logs: logs[:0]}, "no steps in data"),
        ({"data": lambda _: tfl.record("random", Counter, steps=3)}, "do not fit"),
        ({"data": lambda logs: logs[0], "validation_share": 0.1}, "has only one"),
        ({"steps": 5}, "no option 'steps'"),
        ({"updates": 0}, "updates takes a whole number"),
        ({"eval_every": 5}, "need an environment"),
        ({"eval_env": "Pendulum-v1"}, "eval_env: The policy does not fit"),
        ({"best_metric": "validation/loss"}, "needs a validation_share"),
    ],
)
def test_what_cannot_work_is_refused_before_any_update(logs, changes, message):
    options = {"kind": tfl.BC, "data": logs, "updates": 5} | changes
    agent, data = options.pop("kind")(*spaces_of(CARTPOLE), SMALL), options.pop("data")
    with pytest.raises(tfl.UserError, match=message):
        tfl.train_offline(agent, data(logs) if callable(data) else data, **options, **QUIET)
    assert not agent.counters.gradient_steps


def test_demonstrations_fill_their_share_of_each_batch():
    shown = tfl.record("random", Counter, episodes=2).with_extras(unused=np.ones(6))
    shown = shown.with_rewards(np.full(6, 101))
    config = dataclasses.make_dataclass("Config", [("warmup_steps", int, 2)])
    kind = type("Eager", (Tally,), {"config_type": config})
    agent = tfl.Agent(kind, *spaces_of(Counter), SMALL)

    def mean_reward(**options):
        run = tfl.train(agent, lambda: Counter([1]), steps=6, **options, **QUIET)
        return run.history[-1]["train/reward"]

    assert mean_reward(demonstrations=shown) == 26
    assert mean_reward() == 1


def test_a_run_with_demonstrations_resumes_exactly(logs, tmp_path):
    config = SMALL | {"prioritized": True, "warmup_steps": 16, "schedule_steps": 96}
    whole, parted = (
        tfl.DQN(*spaces_of(CARTPOLE), config, transforms=[GrowingBonus()]) for _ in range(2)
    )
    options = {"demonstrations": logs, "demonstration_share": 0.5, **QUIET}
    tfl.train(whole, CARTPOLE, steps=96, **options)
    for steps in (48, 96):
        tfl.train(parted, CARTPOLE, steps=steps, root_dir=tmp_path, **options)
    assert same_weights(whole, parted)
    with pytest.raises(tfl.UserError, match="demonstrations is None but was '400 steps"):
        tfl.train(parted, CARTPOLE, steps=128, root_dir=tmp_path, **QUIET)


def test_the_command_line_goes_from_logs_to_live(logs, tmp_path, monkeypatch):
    def call(*arguments):
        for name in train_program.FLAGS:
            train_program.FLAGS[name].unparse()
        monkeypatch.setattr(sys, "argv", ["tfagents-train", "--noprogress", *arguments])
        train_program.FLAGS(sys.argv)
        train_program._train([])

    monkeypatch.chdir(tmp_path)
    logs.save("logs.zip")
    offline = ["--agent=bc", "--data=logs.zip", "--updates=20", "--hidden=8", "--root_dir=bc"]
    call(*offline, "--seeds=3", f"--env={CARTPOLE}", "--validation_share=0.2")
    row = json.loads((tmp_path / "bc/3/metrics.jsonl").read_text())
    assert row["step"] == 20 and row.keys() > {"eval/return", "validation/loss", "train/loss"}

    live = [f"--env={CARTPOLE}", "--steps=8", "--root_dir=live"]
    call("--agent=sac", "--init_from=bc/3", "--demonstrations=logs.zip", *live)
    seen = logs.frames.observation[0][:20]
    cloned, started = (tfl.load(folder).policy.inspect(seen) for folder in ("bc/3", "live"))
    np.testing.assert_allclose(started["probabilities"], cloned["probabilities"], atol=1e-6)

    with pytest.raises(tfl.UserError, match="Use --updates"):
        call(*offline, "--steps=5")
    with pytest.raises(tfl.UserError, match="--updates needs --data"):
        call(*live, "--updates=5")

import errno
import functools
import json
import os
import signal
import zipfile

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite as tfl
from tests.collectors.test_workers import TIC_TAC_TOE, board_spaces
from tests.tasks import UNIT, Counter, Party, Sampled, same_weights, spaces_of
from tfagents_lite.data.replay import ring

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
CART = "CartPole-v1"
train = functools.partial(tfl.train, progress=False)


class Crash(Exception):
    pass


def crash_at(step, error=Crash):
    def callback(run):
        if run.steps >= step:
            raise error

    return callback


def small_dqn(**options):
    settings = {"hidden": (), "warmup_steps": 20, "collect_steps": 20, "dueling": False} | options
    return tfl.DQN(*spaces_of(CART), tfl.DQNConfig(**settings))


def dropout_network():
    return keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.5)])


def add_a_policy(run):
    if run.steps == 40:
        newcomer = tfl.PPO(TWO, TWO, tfl.PPOConfig(rollout_steps=50, hidden=()), seed=5)
        run.add_policy("new", newcomer, {"early": "early", "late": "new", "host": "host"})
        snapshot = run.agents["early"].policy.snapshot()
        run.add_policy("old", snapshot, {"early": "old", "late": "new", "host": "host"})


OFF_POLICY = {"hidden": (8,), "warmup_steps": 30, "train_every": 10, "batch_size": 8}
CASES = {
    "dqn_prioritized_with_dropout": lambda: {
        "agent": tfl.DQN(
            *spaces_of(CART),
            tfl.DQNConfig(prioritized=True, n_step=3, replay_size=70, **OFF_POLICY),
            network=dropout_network,
            optimizer=keras.optimizers.Adam,
        ),
        "env": CART,
    },
    "sac_with_memory_workers_and_overlap": lambda: {
        "agent": tfl.SAC(
            UNIT,
            UNIT,
            tfl.SACConfig(
                memory="gru",
                memory_size=4,
                feed_previous=True,
                sequence_length=2,
                share_network=True,
                burn_in=0,
                **OFF_POLICY,
            ),
        ),
        "env": functools.partial(Sampled, UNIT, UNIT, lengths=(5, 30)),
        "num_workers": 2,
        "overlap": True,
    },
    "ppo_with_memory_in_self_play": lambda: {
        "agent": tfl.PPO(
            *board_spaces(),
            tfl.PPOConfig(memory="lstm", memory_size=4, rollout_steps=10, final_learning_rate=0),
        ),
        "env": TIC_TAC_TOE,
        "self_play": tfl.SelfPlay(max_interval=40, opponents="hard"),
        "num_workers": 2,
    },
    "several_policies_and_a_callback": lambda: {
        "agent": {
            "early": tfl.DQN(TWO, TWO, tfl.DQNConfig(**OFF_POLICY)),
            "late": lambda observation: observation,
            "host": tfl.PPO(THREE, THREE, tfl.PPOConfig(rollout_steps=35, hidden=())),
        },
        "env": Party,
        "callbacks": [add_a_policy],
    },
}


def rows(root):
    lines = map(json.loads, (root / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in lines]


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_equals_an_unbroken_one(case, tmp_path):
    def run(root, *callbacks):
        options = CASES[case]()
        options["callbacks"] = [*options.get("callbacks", []), *callbacks]
        every = {"log_every": 30, "checkpoint_every": 100}
        return train(steps=300, num_envs=2, root_dir=tmp_path / root, **every, **options)

    unbroken = run("unbroken")
    with pytest.raises(KeyboardInterrupt):  # As a kill does, it falls back to a checkpoint.
        run("broken", crash_at(170, KeyboardInterrupt))
    if case == "sac_with_memory_workers_and_overlap":
        with pytest.raises(Crash):  # A callback's error writes one, with a collection under way.
            run("broken", crash_at(230))
    resumed = run("broken")
    assert resumed.exact
    assert all(same_weights(agent, resumed.agents[n]) for n, agent in unbroken.agents.items())
    for ours, theirs in zip(unbroken.opponents, resumed.opponents, strict=True):
        np.testing.assert_array_equal(ours.parameters().weights, theirs.parameters().weights)
    assert rows(tmp_path / "broken") == rows(tmp_path / "unbroken")
    board = EventAccumulator(str(tmp_path / "broken/tensorboard")).Reload()
    steps = [event.step for event in board.Tensors("time/seconds")]
    assert steps == [row["step"] for row in unbroken.history]


def test_a_small_replay_and_adam_survive_three_round_trips(tmp_path):
    options = {"replay_size": 4, "warmup_steps": 3, "train_every": 1, "collect_steps": 1}
    options |= {"schedule_steps": 20, "final_learning_rate": 0}
    unbroken = small_dqn(**options)
    train(unbroken, CART, steps=7)
    for steps in (6, 6, 6, 6, 7):
        agent = small_dqn(**options)
        train(agent, CART, steps=steps, root_dir=tmp_path)
        assert (len(agent.replay), agent.counters.gradient_steps) == (4, steps - 3)
    assert same_weights(agent, unbroken)
    assert all(map(np.array_equal, agent.state()["optimizer"], unbroken.state()["optimizer"]))


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_leaves_a_checkpoint(number, error, tmp_path):
    with pytest.raises(error):
        train(
            small_dqn(),
            CART,
            steps=999,
            root_dir=tmp_path,
            callbacks=[lambda _: signal.raise_signal(number)],
        )
    assert tfl.load(tmp_path).steps == 20
    assert rows(tmp_path) == []


def test_an_environment_that_does_not_repeat_makes_the_resume_inexact(tmp_path, caplog):
    def env():
        noise = np.random.default_rng().normal(size=4).astype(np.float32)
        return gym.wrappers.TransformObservation(gym.make(CART), lambda seen: seen + noise, None)

    for make, root in ((lambda: env, "noisy"), (lambda: gym.make(CART), "ready-made")):
        train(small_dqn(), make(), steps=20, root_dir=tmp_path / root)
        run = train(small_dqn(warmup_steps=20), make(), steps=40, root_dir=tmp_path / root)
        assert (run.exact, run.steps) == (False, 40)
    assert caplog.text.count("The resume is not exact") == 2


@pytest.fixture
def root(tmp_path):
    """A run with checkpoints at 60, 80 and 100 that has not learned yet, so nothing compiles."""
    train(idle(), CART, steps=100, root_dir=tmp_path, checkpoint_every=20)
    return tmp_path


def idle(**options):
    return small_dqn(warmup_steps=10**6, **options)


def checkpoints(root):
    return sorted((root / "checkpoints").glob("*.zip"))


@pytest.mark.parametrize("damage", ["cut", "flipped", "chunk"])
def test_a_damaged_checkpoint_is_reported_and_the_one_before_used(damage, root, caplog):
    newest = checkpoints(root)[-1]
    if damage == "chunk":
        name = zipfile.ZipFile(newest).read("tree.json").decode().split('.zip"')[0][-32:]
        newest = root / "checkpoints/replay" / f"{name}.zip"
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data[:100] if damage == "cut" else data)
    seen = []
    train(idle(), CART, steps=100, root_dir=root, callbacks=[lambda run: seen.append(run.steps)])
    assert seen == [100]
    assert "is damaged" in caplog.text
    assert len(checkpoints(root)) == 3


def test_a_run_whose_checkpoints_are_all_damaged_is_not_overwritten(root):
    for path in checkpoints(root):
        path.write_bytes(b"")
    with pytest.raises(tfl.UserError, match=r"No checkpoint .* is whole"):
        train(idle(), CART, steps=200, root_dir=root)
    assert rows(root)


def test_a_full_disk_leaves_the_last_checkpoint(root, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "writestr", full)
        with pytest.raises(tfl.UserError, match="No space left"):
            train(idle(), CART, steps=120, root_dir=root)
    assert not list(root.rglob("*.tmp"))
    assert train(idle(), CART, steps=100, root_dir=root).agents[""].steps == 100


def test_a_diverged_update_is_never_saved(root):
    def poison(run):
        run.agents[""].trainable_variables[1].assign([np.nan, 0])

    with pytest.raises(tfl.DivergedError):
        train(idle(), CART, steps=120, root_dir=root, callbacks=[poison])
    assert tfl.load(root).steps == 100


def test_a_second_run_in_the_same_folder_is_refused(root):
    def intrude(_):
        train(idle(), CART, steps=200, root_dir=root)

    with pytest.raises(tfl.UserError, match="Another process is training"):
        train(idle(), CART, steps=200, root_dir=root, callbacks=[intrude])


def test_another_run_is_refused_with_the_difference_named(root):
    before = (root / "metrics.jsonl").read_bytes()
    for agent, env, options, message in [
        (idle(discount=0.5), CART, {}, "discount is 0.5 but was 0.99"),
        (idle(), CART, {"num_envs": 2}, "num_envs is 2 but was 1"),
        (idle(), CART, {"seed": 3}, "seed is 3 but was 0"),
        (tfl.PPO(*spaces_of(CART)), CART, {}, "kind is 'ppo' but was 'dqn'"),
        (tfl.DQN(*spaces_of(Counter), idle().config), Counter, {}, r"observation is Box\(0.0, inf"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            train(agent, env, steps=200, root_dir=root, **options)
    assert (root / "metrics.jsonl").read_bytes() == before


def test_loading_needs_the_same_network_again(tmp_path):
    def dense(*arguments):
        return lambda: tf_keras.layers.Dense(*arguments)

    agent = tfl.PPO(UNIT, UNIT, network=dense(3, "tanh"))
    agent.save(tmp_path)
    assert same_weights(agent, tfl.load(tmp_path, network=dense(3, "tanh")))
    for network, message in [
        (None, "custom network"),
        (dense(4), r"\(2, 4\)"),
        (dense(3, "relu"), "other features"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            tfl.load(tmp_path, network=network)


def test_a_newer_format_is_refused(root):
    with zipfile.ZipFile(checkpoints(root)[-1], "w") as archive:
        archive.writestr("tree.json", '{"format": 99}')
    with pytest.raises(tfl.UserError, match="has format 99"):
        tfl.load(root)


def test_full_parts_of_the_replay_are_written_once(tmp_path, monkeypatch):
    monkeypatch.setattr(ring, "CHUNK_BYTES", 1000)
    written = []
    monkeypatch.setattr(
        ring.Ring,
        "_between",
        lambda self, a, b, read=ring.Ring._between: written.append(b - a) or read(self, a, b),
    )
    train(idle(replay_size=1000), CART, steps=2000, root_dir=tmp_path, checkpoint_every=200)
    assert sum(written) < 2 * 2000 * 1.4  # Steps and frames; whole copies would be 2 * 8,000.
    stored = sum(path.stat().st_size for path in (tmp_path / "checkpoints/replay").iterdir())
    assert stored < 1.5 * 1400 * (37 + 16) * 1.5


def test_evaluation_keeps_the_best_agent_and_leaves_training_alone(tmp_path):
    plain, evaluated = small_dqn(), small_dqn()
    train(plain, CART, steps=200)
    run = train(evaluated, CART, steps=200, root_dir=tmp_path, eval_every=40, eval_episodes=2)
    assert same_weights(plain, evaluated)
    best = max(run.history, key=lambda row: (row["eval/return"], row["step"]))
    assert tfl.load(tmp_path, best=True).steps == best["step"]


def test_without_a_folder_each_call_trains_more():
    agent = idle()
    first, second = (train(agent, CART, steps=100) for _ in range(2))
    assert (agent.steps, len(agent.replay)) == (200, 200)
    assert first.history[0]["episode/return"] != second.history[0]["episode/return"]


def test_a_chunk_that_all_checkpoints_share_costs_the_replay_but_not_the_run(root, caplog):
    for path in (root / "checkpoints/replay").iterdir():
        path.write_bytes(b"")
    run = train(idle(), CART, steps=120, root_dir=root)
    assert (run.exact, run.agents[""].steps, len(run.agents[""].replay)) == (False, 120, 20)
    assert "the replay starts empty" in caplog.text
    assert train(idle(), CART, steps=120, root_dir=root).exact


def test_tensorflows_own_checkpoint_holds_an_agent(tmp_path):
    saved, fresh = (tfl.PPO(UNIT, UNIT, network=dropout_network, seed=seed) for seed in (1, 2))
    saved.count(7)
    fresh.policy.act([1.0, 1.0])
    tf.train.Checkpoint(agent=fresh).read(tf.train.Checkpoint(agent=saved).write(tmp_path / "a"))
    assert (same_weights(saved, fresh), fresh.steps) == (True, 7)
    np.testing.assert_array_equal(fresh.policy.act([1.0, 1.0])[0], saved.policy.act([1.0, 1.0])[0])

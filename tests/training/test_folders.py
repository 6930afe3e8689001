"""Nothing in a root_dir is lost, and what is read from it is what was written last."""

import errno
import fcntl
import functools
import json
import math
import os
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import psutil
import pytest
import tf_keras
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary import Writer

import tfagents_lite as tfl
from tests.tasks import same_weights, spaces_of
from tests.training.test_resume import CART, Crash, checkpoints, crash_at, idle, rows, train
from tfagents_lite.experiments.grouping import find_experiments
from tfagents_lite.runtime.device import CPU, Device
from tfagents_lite.storage.stored_runs import read_run
from tfagents_lite.training import run as run_module


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def board_events(root, name="time/seconds"):
    return EventAccumulator(str(root / "tensorboard")).Reload().Tensors(name)


@pytest.mark.parametrize("name", ["best.zip", "metrics.jsonl", "run.json", "lock"])
def test_a_users_file_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}\n')
    with pytest.raises(tfl.UserError, match=name):
        train(idle(), CART, steps=20, root_dir=tmp_path, eval_every=20)
    assert (tmp_path / name).read_text() == '{"mine": 1}\n'


def test_a_users_other_files_survive_a_run_and_its_resume(tmp_path):
    writer = Writer(str(tmp_path / "tensorboard"))
    writer.add_scalar("mine", 1.0, 1)
    writer.close()
    (tmp_path / "checkpoints/replay").mkdir(parents=True)
    (tmp_path / "checkpoints/notes.tmp").write_text("mine")
    (tmp_path / "checkpoints/replay/games.zip").write_text("mine")
    before = contents(tmp_path)
    for steps in (20, 40):
        train(idle(), CART, steps=steps, root_dir=tmp_path)
    assert before.items() <= contents(tmp_path).items()


def test_saving_does_not_replace_another_programs_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        archive.writestr("policy.pth", "theirs")
    with pytest.raises(tfl.UserError, match="was not written by"):
        idle().save(tmp_path)
    train(idle(), CART, steps=20, root_dir=tmp_path)
    assert tfl.load(tmp_path).steps == 20


@pytest.mark.parametrize("eval_every", [None, 20])
def test_a_run_without_its_checkpoints_is_set_aside(eval_every, tmp_path, caplog):
    root = tmp_path / "run"
    train(idle(), CART, steps=60, root_dir=root, eval_every=eval_every)
    shutil.rmtree(root / "checkpoints")
    before = set(contents(root).values()) - {b""}
    train(idle(), CART, steps=20, root_dir=root)
    assert before == set(contents(root / "earlier/1").values())
    assert "earlier/1" in caplog.text
    assert [row["step"] for row in rows(root)] == [20]
    assert [experiment.runs for experiment in find_experiments(tmp_path)] == [[root]]


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path):
    def run(step):
        kill = crash_at(step, KeyboardInterrupt)
        return train(idle(), CART, steps=60, root_dir=tmp_path, log_every=20, callbacks=[kill])

    with pytest.raises(KeyboardInterrupt):
        run(60)
    assert len(rows(tmp_path)) == 2
    run(99)
    assert [row["step"] for row in rows(tmp_path)] == [20, 40, 60]
    assert [event.step for event in board_events(tmp_path)] == [20, 40, 60]
    assert not (tmp_path / "earlier").exists()


def test_load_gives_what_was_written_last(tmp_path):
    root = tmp_path / "run"
    veteran = idle()
    veteran.count(10_000)
    veteran.save(root)
    agent = idle()
    train(agent, CART, steps=20, root_dir=root)
    assert tfl.load(root).steps == 20

    agent.set_weights([weights + 1 for weights in agent.get_weights()])
    agent.save(root)
    os.utime(root / "agent.zip", (0, 0))  # As a copy or a sync may leave it.
    assert same_weights(tfl.load(root), agent)
    assert read_run(root)["identity"]["env"]["name"] == CART


def test_a_tilde_is_the_home_folder_and_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    train(idle(), CART, steps=20, root_dir="~/run")
    idle().save("~/saved")
    assert [tfl.load(name).steps for name in ("~/run", "~/saved")] == [20, 0]
    for url in ("gs://bucket/run", Path("s3://bucket/run")):
        for use in (lambda url: train(idle(), CART, steps=20, root_dir=url), idle().save, tfl.load):
            with pytest.raises(tfl.UserError, match="only local paths"):
                use(url)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_an_environment_that_changes_directory_does_not_move_the_run(tmp_path, monkeypatch):
    def wanderer():
        os.chdir(tmp_path / "assets")
        return gym.make(CART)

    (tmp_path / "assets").mkdir()
    monkeypatch.chdir(tmp_path)
    train(idle(), wanderer, steps=20, root_dir="run")
    assert checkpoints(tmp_path / "run")
    assert not list((tmp_path / "assets").iterdir())


def test_a_callbacks_error_leaves_a_checkpoint_of_that_step(tmp_path):
    seen = []
    callbacks = [crash_at(60), lambda run: seen.append(run.steps)]
    with pytest.raises(Crash):
        train(idle(), CART, steps=100, root_dir=tmp_path, callbacks=callbacks)
    assert tfl.load(tmp_path).steps == 60
    assert train(idle(), CART, steps=100, root_dir=tmp_path, callbacks=callbacks[1:]).exact
    assert seen == [20, 40, 60, 80, 100]


def test_an_environments_error_leaves_an_agent_and_the_resume_exact(tmp_path):
    class Fragile(gym.Wrapper):
        steps_left = 70

        def step(self, action):
            Fragile.steps_left -= 1
            assert Fragile.steps_left != 0
            return super().step(action)

    def run(folder):
        options = {"root_dir": tmp_path / folder, "checkpoint_every": 40}
        return train(idle(), lambda: Fragile(gym.make(CART)), steps=100, **options)

    with pytest.raises(tfl.EnvError):
        run("broken")
    assert tfl.load(tmp_path / "broken").steps == 60
    assert run("broken").exact
    run("unbroken")
    assert rows(tmp_path / "broken") == rows(tmp_path / "unbroken")
    assert tfl.load(tmp_path / "broken").steps == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_env": "CartPol-v1"}, "eval_env: Cannot make CartPol-v1"),
        ({"eval_env": "Acrobot-v1"}, "eval_env: The policy does not fit"),
        ({"callbacks": print}, "callbacks takes a list"),
        ({"callbacks": [None]}, "callbacks takes a list"),
        ({"best_metric": "eval/profit"}, "info_keys adds others"),
        ({"info_keys": [3]}, "info_keys takes names"),
        ({"info_keys": ["return"]}, "a metric 'return' of its own"),
    ],
)
def test_a_mistake_is_refused_before_the_first_step(options, message):
    agent = idle()
    with pytest.raises(tfl.UserError, match=message):
        train(agent, CART, steps=100, eval_every=100, **options)
    assert agent.steps == 0


@pytest.mark.parametrize("values", [{"step": 7}, {"time/seconds": 1}, {3: 1}, {"a": "high"}, 0.5])
def test_what_cannot_be_logged_is_refused(values):
    with pytest.raises(tfl.UserError, match=r"run\.log"):
        train(idle(), CART, steps=20, callbacks=[lambda run: run.log(values)])


def test_nan_and_infinity_are_written_as_valid_json(tmp_path):
    callbacks = [lambda run: run.log({"nan": np.nan, "infinite": np.inf, "one": np.float32(1)})]
    train(idle(), CART, steps=20, root_dir=tmp_path, callbacks=callbacks)
    row = json.loads((tmp_path / "metrics.jsonl").read_text(), parse_constant=pytest.fail)
    assert (row["nan"], row["infinite"], row["one"]) == (None, None, 1)
    assert math.isnan(train(idle(), CART, steps=40, root_dir=tmp_path).history[0]["nan"])


def test_rows_reach_closed_files_at_once_and_keep_their_times(tmp_path):
    def look(run):
        held = [Path(file.path) for file in psutil.Process().open_files()]
        assert [path.name for path in held if path.is_relative_to(tmp_path)] == ["lock"]
        if run.history:
            assert len(board_events(tmp_path)) == len(run.history)

    train(idle(), CART, steps=60, root_dir=tmp_path, log_every=20, callbacks=[look])
    before = [event.wall_time for event in board_events(tmp_path)]
    train(idle(), CART, steps=80, root_dir=tmp_path)
    assert [event.wall_time for event in board_events(tmp_path)][:3] == before


def test_a_file_system_without_locks_is_explained(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(tfl.UserError, match="lock=False"):
        train(idle(), CART, steps=20, root_dir=tmp_path)
    assert train(idle(), CART, steps=20, root_dir=tmp_path, lock=False).steps == 20


def test_runs_that_differ_only_in_their_code_are_separate_experiments(tmp_path):
    def curriculum(run):
        pass

    def run(seed, activation="relu", optimizer=keras.optimizers.SGD, callbacks=()):
        network = functools.partial(keras.layers.Dense, 2, activation)
        agent = tfl.DQN(*spaces_of(CART), config, network=network, optimizer=optimizer, seed=seed)
        train(agent, CART, steps=20, root_dir=tmp_path / str(seed), callbacks=callbacks)

    config = {"hidden": (), "warmup_steps": 10**6, "collect_steps": 20}
    run(0)
    run(1)
    run(2, activation="tanh")
    run(3, optimizer=keras.optimizers.Adam)
    run(4, callbacks=[curriculum])
    run(5, optimizer=lambda: tf_keras.optimizers.SGD(0.1))
    run(6, optimizer=lambda: tf_keras.optimizers.SGD(0.2))
    assert [len(experiment.runs) for experiment in find_experiments(tmp_path)] == [2] + [1] * 5


@pytest.mark.parametrize(
    ("first", "second", "exact"),
    [
        (CPU, CPU, True),
        (Device("a GPU (A)", True), Device("a GPU (A)", True), True),
        (Device("a GPU (A)", False), Device("a GPU (A)", False), False),
        (Device("a GPU (A)", True), Device("a GPU (B)", True), False),
        (Device("a GPU (A)", True), CPU, False),
    ],
)
def test_the_device_is_named_and_decides_exactness(
    first, second, exact, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "tfagents_lite")
    for steps, device in ((20, first), (40, second)):
        monkeypatch.setattr(run_module, "current_device", lambda device=device: device)
        run = tfl.train(idle(), CART, steps=steps, root_dir=tmp_path)
        assert f"Training on {device.name}." in caplog.text
    assert run.exact == exact

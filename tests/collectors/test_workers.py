import contextlib
import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import types

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, same_weights, spaces_of
from tfagents_lite.collectors.workers import transport
from tfagents_lite.user_warnings import warn_once

TIC_TAC_TOE = "pettingzoo:classic/tictactoe-v3"


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def board_spaces():
    board = spaces.Box(0, 1, (3, 3, 2), np.int8)
    return spaces.Dict(observation=board, action_mask=spaces.MultiBinary(9)), spaces.Discrete(9)


CASES = {
    "ppo_with_memory": (
        lambda: tfl.PPO(
            *spaces_of("Pendulum-v1"), tfl.PPOConfig(memory="lstm", rollout_steps=32, epochs=1)
        ),
        "Pendulum-v1",
        {},
    ),
    "dqn_on_sets_with_overlap": (
        lambda: tfl.DQN(
            spaces.Sequence(UNIT),
            spaces.Discrete(3),
            tfl.DQNConfig(warmup_steps=200, collect_steps=60),
        ),
        functools.partial(Sampled, spaces.Sequence(UNIT), spaces.Discrete(3), "info"),
        {"overlap": True},
    ),
    "sac_in_self_play_through_tensorflow": (
        lambda: tfl.SAC(
            *board_spaces(),
            tfl.SACConfig(hidden=(8,), warmup_steps=50, train_every=30, acting="tensorflow"),
        ),
        TIC_TAC_TOE,
        {"self_play": tfl.SelfPlay(max_interval=100)},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow(but=["ppo_with_memory"])
def test_the_result_does_not_depend_on_the_number_of_workers(case):
    make_agent, env, options = CASES[case]
    alone, spread = make_agent(), make_agent()
    for agent, workers in ((alone, 0), (spread, 2)):
        tfl.train(agent, env, steps=400, num_envs=3, num_workers=workers, progress=False, **options)
    assert alone.counters.gradient_steps > 0
    assert same_weights(alone, spread)


def test_overlap_keeps_the_ratio_of_updates_to_steps():
    config = tfl.DQNConfig(warmup_steps=40, collect_steps=20, hidden=())
    agent = tfl.DQN(*spaces_of(Counter), config)
    tfl.train(agent, Counter, steps=200, num_workers=1, overlap=True, progress=False)
    assert agent.counters.gradient_steps == (200 - 40) / 4


def test_a_worker_imports_no_tensorflow_and_knows_ids_registered_here():
    class Local(Counter):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, float("tensorflow" in sys.modules), *rest

    gym.register("OnlyHere-v0", entry_point=Local)
    agent = tfl.PPO(*spaces_of(Counter), tfl.PPOConfig(memory="lstm"))
    with tfl.Collector("OnlyHere-v0", agent.policy, num_envs=2, num_workers=2) as collector:
        assert collector.collect(8).rewards.tolist() == [0] * 8
    assert tfl.Collector("OnlyHere-v0", agent.policy).collect(1).rewards.tolist() == [1]


def failing(act, once_file=None):
    class Failing(Counter):
        def step(self, action):
            if self.time == 2 and not (once_file and once_file.exists()):
                if once_file:
                    once_file.touch()
                act()
            return super().step(action)

    return Failing


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: 1 / 0, r"(?s)Making the environment raised ZeroDivisionError.*in <lambda>"),
        (failing(lambda: 1 / 0), r"(?s)at its step 3 .*ZeroDivisionError.*in step.*in <lambda>"),
        (failing(lambda: os._exit(7)), "exited with code 7. max_restarts=1 is used up"),
    ],
    ids=["when_built", "at_step_3", "exits"],
)
def test_a_workers_fault_reaches_the_user(env, message):
    with (
        pytest.raises(tfl.UserError, match=message),
        tfl.Collector(env, "random", num_workers=1, max_restarts=1) as collector,
    ):
        collector.collect(5)


@pytest.mark.parametrize(
    "act", [lambda: os._exit(1), lambda: time.sleep(999)], ids=["dies", "hangs"]
)
def test_a_lost_worker_is_replaced_and_the_run_goes_on(act, tmp_path, caplog):
    env, policy = failing(act, tmp_path / "once"), tfl.PPO(*spaces_of(Counter)).policy
    with tfl.Collector(env, policy, num_workers=1, worker_timeout=3) as collector:
        assert [collector.collect(2).steps for _ in range(3)] == [2, 2, 2]
    assert caplog.text.count("is replaced") == 1


SCRIPT = """
import gymnasium as gym, time
import tfagents_lite as tfl

class Stuck(gym.Wrapper):
    def step(self, action):
        print("stuck", flush=True)
        time.sleep(999)

make = lambda: Stuck(gym.make("CartPole-v1"))
with tfl.Collector(make, "random", num_envs=2, num_workers=2) as collector:
    collector.collect(2)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow(but=["9"])
def test_no_worker_outlives_its_parent(number):
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE) as parent:
        try:
            assert b"stuck" in parent.stdout.readline()
            workers = psutil.Process(parent.pid).children()
            assert len(workers) == 2
            assert not any(worker.net_connections("inet") for worker in workers)
            parent.send_signal(number)
            parent.wait(30)
        finally:
            parent.kill()
    _, alive = psutil.wait_procs(workers, timeout=15)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


@pytest.mark.parametrize("child", ["multiprocessing", "shell"])
def test_a_death_is_seen_at_once_although_a_child_lives_on(child, tmp_path):
    def die():
        if child == "shell":
            os.system(f"sleep 999 & echo $! > {tmp_path}/child")
        else:
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[999])
            process.start()
            (tmp_path / "child").write_text(str(process.pid))
        os._exit(7)

    with (
        pytest.raises(tfl.UserError, match="exited with code 7"),
        tfl.Collector(failing(die), "random", num_workers=1, max_restarts=0, worker_timeout=9) as c,
    ):
        c.collect(5)
    with contextlib.suppress(psutil.NoSuchProcess):
        orphan = psutil.Process(int((tmp_path / "child").read_text()))
        _, alive = psutil.wait_procs([orphan], timeout=0.5)
        assert not alive or orphan.status() == psutil.STATUS_ZOMBIE


def test_workers_see_no_gpu_and_their_prints_and_warnings_arrive(capfd, caplog, monkeypatch):
    def make():
        print("devices:", os.environ["CUDA_VISIBLE_DEVICES"], end=";")
        warn_once("A worker's advice.")
        return gym.make("CartPole-v1")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    warn_once.cache_clear()
    tfl.Collector(make, "random", num_envs=2, num_workers=2).close()
    assert capfd.readouterr().out.count("-1") == 2
    assert caplog.text.count("A worker's advice.") == 1


def test_windows_is_refused_clearly(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(tfl.UserError, match="On Windows, use WSL"):
        patch.setattr(transport, "sys", types.SimpleNamespace(platform="win32"))
        tfl.Collector(Counter, "random", num_workers=1)

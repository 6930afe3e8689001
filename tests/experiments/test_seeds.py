import functools
import json
import logging
import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import psutil
import pytest

import tfagents_lite as tfl
from tests.tasks import same_weights, spaces_of
from tests.training.test_resume import CART, rows, train
from tfagents_lite.experiments.job_process import JobLostError
from tfagents_lite.experiments.jobs import Job, run_jobs
from tfagents_lite.experiments.seeds import train_seeds
from tfagents_lite.runtime import memory_maps

IDLE = tfl.DQNConfig(hidden=(), warmup_steps=10**6, collect_steps=20)
make_idle = functools.partial(tfl.DQN, *spaces_of(CART), IDLE)

# As in a notebook, the functions belong to `__main__`, which has no guard.
SCRIPT = """
import sys
import time
import gymnasium as gym
import tfagents_lite as tfl
from tfagents_lite.experiments.seeds import train_seeds

def make_env():
    return gym.make("CartPole-v1")

def make_agent(seed):
    config = tfl.DQNConfig(hidden=(), warmup_steps=20, collect_steps=20, dueling=False)
    return tfl.DQN(make_env().observation_space, make_env().action_space, config, seed=seed)

def wait_to_be_killed(run):
    while run.steps == 60:
        time.sleep(1)

train_seeds(
    make_agent, make_env, seeds=[3, 4], steps=100, root_dir=sys.argv[1], parallel=2,
    checkpoint_every=20, callbacks=[wait_to_be_killed],
)
"""


@pytest.mark.slow
def test_seeds_side_by_side_survive_a_kill_and_equal_a_seed_alone(tmp_path):
    killed = subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path / "seeds"])
    try:
        while len(list(tmp_path.glob("seeds/*/checkpoints/step-*40.zip"))) < 2:
            assert killed.poll() is None
            time.sleep(0.05)
        children = psutil.Process(killed.pid).children()
    finally:
        killed.kill()
        killed.wait()
    _, alive = psutil.wait_procs(children, timeout=3)
    assert len(children) == 2 and all(p.status() == psutil.STATUS_ZOMBIE for p in alive)

    config = tfl.DQNConfig(hidden=(), warmup_steps=20, collect_steps=20, dueling=False)
    make_agent = functools.partial(tfl.DQN, *spaces_of(CART), config)
    train_seeds(make_agent, CART, seeds=[4], steps=100, root_dir=tmp_path / "seeds")
    alone = make_agent(seed=4)
    train(alone, CART, steps=100)
    assert same_weights(alone, tfl.load(tmp_path / "seeds/4"))
    assert [tfl.load(tmp_path / "seeds/3").steps, len(rows(tmp_path / "seeds/4"))] == [40, 1]


def test_a_process_that_dies_costs_only_its_job(caplog):
    def talk(ask):
        logging.getLogger("tfagents_lite").warning("Hello.")
        return ask(20) + 2

    def die(ask):
        if not os.fork():  # A simulator's process, which holds all that its parent had open.
            time.sleep(600)
        os.kill(os.getpid(), signal.SIGKILL)

    outcomes = {}
    works = {
        "dies": die,
        "raises": lambda ask: 1 / 0,
        "talks": talk,
    }
    record = outcomes.__setitem__
    jobs = [Job(n, w, functools.partial(record, n), lambda x: 2 * x) for n, w in works.items()]
    run_jobs(jobs, parallel=2)
    assert isinstance(outcomes["dies"], JobLostError)
    assert "in <lambda>" in outcomes["raises"].__notes__[0]
    assert outcomes["talks"] == 42
    assert "talks: Hello." in caplog.text


@pytest.mark.skipif(not memory_maps.MAPS_LIMIT.exists(), reason="Only Linux has this limit.")
def test_no_job_goes_to_a_process_that_has_compiled_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_maps, "MAPS_LIMIT", tmp_path / "limit")
    rooms = iter([10**6, 10**6, 0, 0, 10**6, 0])
    pids = []

    def finish(pid):
        pids.append(pid)
        memory_maps.MAPS_LIMIT.write_text(str(next(rooms)))

    memory_maps.MAPS_LIMIT.write_text(str(next(rooms)))
    run_jobs([Job("job", lambda _: os.getpid(), finish)] * 5, parallel=1)
    here, still_here, child, next_child, same_child = pids
    assert here == still_here == os.getpid()
    assert len({here, child, next_child}) == 3 and same_child == next_child


def test_each_seed_has_its_own_callbacks_and_a_diverged_one_stops_no_other(tmp_path):
    calls = []

    def count(run):
        calls.append(run.steps)
        run.log({"calls": len(calls)})
        if run.agents[""].seed == 0:
            raise tfl.DivergedError("It diverged.")

    with pytest.raises(tfl.DivergedError, match="Seed 0 failed"):
        train_seeds(make_idle, CART, seeds=range(3), steps=20, root_dir=tmp_path, callbacks=[count])
    assert [rows(tmp_path / seed)[0]["calls"] for seed in "12"] == [1, 1]
    assert json.loads((tmp_path / "2/run.json").read_text())["seed"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 5}, "several numbers"),
        ({"seeds": [1, 1]}, "different numbers"),
        ({"seed": 1}, "not both"),
        ({"env": gym.make(CART)}, "makes its own env"),
        ({"make_agent": lambda: None}, r"function of \(seed=\)"),
        ({"make_agent": "ppo"}, r"function of \(seed=\)"),
        ({"parallel": 0}, "parallel takes"),
        ({"stpes": 3}, "no option 'stpes'"),
    ],
)
def test_a_mistake_is_explained(changes, message, tmp_path):
    arguments = {"make_agent": make_idle, "env": CART, "seeds": [0], "steps": 20}
    with pytest.raises(tfl.UserError, match=message):
        train_seeds(root_dir=tmp_path, **arguments | changes)

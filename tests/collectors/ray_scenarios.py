"""Scenarios that need a real Ray. test_ray.py runs each in a network namespace of its own."""

import contextlib
import fcntl
import functools
import ipaddress
import json
import logging.handlers
import multiprocessing
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import cloudpickle
import numpy as np
import pytest

import tfagents_lite as tfl
from tests import tasks
from tfagents_lite.collectors.workers.ray_cluster import RayCluster
from tfagents_lite.collectors.workers.transport import WorkerLost
from tfagents_lite.errors import UserError
from tfagents_lite.experiments.ray_jobs import ray_processes

CUE = "tfagents_lite/Cue-v0"


class Echo:
    def __init__(self):
        self.calls = 0

    def handle(self, message):
        self.calls += 1
        if message == b"fork and exit":
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
            os._exit(1)
        if message == b"hang":
            time.sleep(600)
        if message != b"describe":
            return message
        description = {
            "calls": self.calls,
            "pid": os.getpid(),
            "node": sys.modules["ray"].get_runtime_context().get_node_id(),
            "directory": os.getcwd(),
            "path": sys.path,
            "tensorflow": "tensorflow" in sys.modules,
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
        return json.dumps(description).encode()


def call(worker, message, timeout=60):
    worker.send(message)
    return worker.receive(timeout)


def describe(worker):
    return json.loads(call(worker, b"describe"))


def bring_loopback_up():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "Run this in a network namespace of its own: unshare -rn"
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def assert_only_loopback_was_used():
    # Nothing else has a route here, and the kernel counts each attempt to find one.
    names, values = map(str.split, Path("/proc/net/snmp").read_text().splitlines()[:2])
    assert values[names.index("OutNoRoutes")] == "0"
    with contextlib.suppress(FileNotFoundError):
        counters = dict(map(str.split, Path("/proc/net/snmp6").read_text().splitlines()))
        assert counters["Ip6OutNoRoutes"] == "0"


def assert_listeners_are_on_loopback():
    listeners = []
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A":
                words = np.frombuffer(bytes.fromhex(row[1].split(":")[0]), ">u4")
                address = ipaddress.ip_address(words.astype("=u4").tobytes())
                listeners.append(getattr(address, "ipv4_mapped", None) or address)
    assert listeners and all(address.is_loopback for address in listeners), listeners


def other_processes():
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == os.readlink("/proc/self/ns/net"):
                found.add(int(process.name))
    return found - {os.getpid()}


def wait_until(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def two_nodes():
    """Yields an address, and a function that kills the second node."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    nodes = Cluster(shutdown_at_exit=True)
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    with mock.patch.object(Node, "start_api_server"):
        nodes.add_node(resources={"TPU": 0}, no_monitor=True, _system_config=quick)
    second = nodes.add_node(resources={"TPU": 0})
    try:
        yield nodes.address, lambda: nodes.remove_node(second, allow_graceful=False)
    finally:
        nodes.shutdown()


def private_ray():
    import ray

    terminations = []
    signal.signal(signal.SIGTERM, lambda *_: terminations.append(1))
    environment = dict(os.environ)

    first = RayCluster("local", 1, Echo)
    sys.path.append(os.path.abspath("added_later"))
    second = RayCluster("local", 3, Echo)
    workers = [first.start_worker()] + [second.start_worker() for _ in range(3)]
    descriptions = [describe(worker) for worker in workers]
    assert len({description["pid"] for description in descriptions}) == 4
    assert descriptions[-1]["directory"] == os.getcwd()
    assert sys.path[-1] in descriptions[-1]["path"]
    assert not descriptions[-1]["tensorflow"]
    assert descriptions[-1]["gpus"] == "-1"
    assert_listeners_are_on_loopback()
    with pytest.raises(UserError, match="still using the Ray at 'local'"):
        RayCluster("auto", 1, Echo)

    first.close()
    first.close()
    worker = workers[-1]
    large = os.urandom(3_000_000)
    assert call(worker, large) == large

    with pytest.raises(WorkerLost, match="died"):
        call(worker, b"fork and exit", timeout=20)
    worker.restart()
    fresh = describe(worker)
    assert fresh["calls"] == 1

    with pytest.raises(WorkerLost, match=r"did not answer within 0\.2 s"):
        call(worker, b"hang", timeout=0.2)
    worker.restart()
    wait_until(lambda: fresh["pid"] not in other_processes())

    os.kill(describe(worker)["pid"], signal.SIGKILL)
    for _ in range(2):  # Killed between calls, it stays lost instead of coming back empty.
        worker.send(b"hello")
        with pytest.raises(WorkerLost, match="died"):
            worker.receive(30)

    signal.raise_signal(signal.SIGTERM)
    second.close()
    signal.raise_signal(signal.SIGTERM)
    assert len(terminations) == 2
    assert dict(os.environ) == environment
    assert not ray.is_initialized()
    wait_until(lambda: not other_processes(), seconds=3)

    with contextlib.closing(RayCluster("local", 1, Echo)) as third:
        assert call(third.start_worker(), b"again") == b"again"


def interruptible_parent():
    cluster = RayCluster("local", 1, Echo)
    worker = cluster.start_worker()
    describe(worker)
    try:
        print("ready", flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        print(describe(worker)["calls"], flush=True)
    call(worker, b"hang")


def signals():
    command = [sys.executable, __file__, "interruptible_parent"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as parent:
        assert parent.stdout.readline() == "ready\n"
        os.killpg(parent.pid, signal.SIGINT)  # As a terminal does.
        assert parent.stdout.readline() == "2\n"
        time.sleep(0.3)
        parent.kill()
    wait_until(lambda: not other_processes())


def bad_addresses():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        start = time.monotonic()
        with pytest.raises(UserError, match=f"{address}.*refused"):
            RayCluster(address, 1, Echo)
        server.listen()
        with pytest.raises(UserError, match="no Ray node runs on this machine"):
            RayCluster(address, 1, Echo)
    for malformed in ["", "locl", "127.0.0.1:port", "127.0.0.1:99999"]:
        with pytest.raises(UserError, match="HOST:PORT"):
            RayCluster(malformed, 1, Echo)
    assert time.monotonic() - start < 15


def joined_cluster():
    with two_nodes() as (address, kill_second_node):
        import ray

        with contextlib.closing(RayCluster(address, 2, Echo)) as cluster:
            workers = [cluster.start_worker() for _ in range(2)]
            for _ in range(6):  # One pair could spread by chance.
                for worker in workers:
                    worker.restart()
                descriptions = [describe(worker) for worker in workers]
                assert len({description["node"] for description in descriptions}) == 2
            assert_listeners_are_on_loopback()
            kill_second_node()
            pids = {description["pid"] for description in descriptions}
            wait_until(lambda: pids - other_processes())
            # Until Ray has noticed, it may place a replacement on the dead node.
            wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1, seconds=60)
            lost = 0
            for worker in workers:
                try:
                    assert describe(worker)["calls"] == 2
                except WorkerLost:
                    lost += 1
                    worker.restart()
                    assert describe(worker)["calls"] == 1
            assert lost == 1
        assert not ray.is_initialized()

        ray.init(address)
        with pytest.raises(UserError, match=r"already called ray\.init"):
            RayCluster("local", 1, Echo)
        with contextlib.closing(RayCluster("auto", 1, Echo)) as cluster:
            pid = describe(cluster.start_worker())["pid"]
        assert ray.is_initialized()
        wait_until(lambda: pid not in other_processes())

        with contextlib.closing(RayCluster("auto", 1, Echo)) as cluster:
            ray.shutdown()
            with pytest.raises(UserError, match=r"ray\.shutdown\(\) was called"):
                cluster.start_worker()


def train_recurrent_ppo(**options):
    import gymnasium

    config = tfl.PPOConfig(
        memory="lstm",
        memory_size=32,
        hidden=(32,),
        rollout_steps=32,
        batch_size=128,
        learning_rate=3e-3,
    )
    env = gymnasium.make(f"tfagents_lite.environments:{CUE}")
    agent = tfl.PPO(env.observation_space, env.action_space, config, seed=0)
    tfl.train(agent, CUE, num_envs=8, progress=False, **options)
    return agent


def learning_through_node_loss():
    log = logging.handlers.BufferingHandler(capacity=10_000)
    log.setLevel(logging.WARNING)
    logging.getLogger("tfagents_lite").addHandler(log)
    steps = [0]
    with two_nodes() as (address, kill_second_node):

        def kill_early(run):
            if steps[-1] < 2000 <= run.steps:
                kill_second_node()
            steps.append(run.steps)

        agent = train_recurrent_ppo(
            steps=12_000, num_workers=2, ray_address=address, callbacks=[kill_early]
        )
    assert steps[-1] >= 12_000
    assert any("replaced" in record.getMessage() for record in log.buffer)
    assert tfl.evaluate(agent.policy, CUE, episodes=50).mean_return > 0.9


def same_weights():
    alone = train_recurrent_ppo(steps=1024, num_workers=0)
    on_ray = train_recurrent_ppo(steps=1024, num_workers=2, ray_address="local")
    for expected, found in zip(alone.get_weights(), on_ray.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


def seeds_through_node_loss():
    folder, cart = Path.cwd(), "CartPole-v1"
    config = tfl.DQNConfig(hidden=(4,), warmup_steps=20, collect_steps=20)
    make_agent = functools.partial(tfl.DQN, *tasks.spaces_of(cart))
    options = {"seeds": [3, 4], "steps": 120, "checkpoint_every": 40, "progress": False}

    def wait_for_the_kill(run):
        with open(folder / f"steps of {run.agents[''].seed}", "a") as file:
            print(run.steps, file=file)
        while run.steps == 60 and not (folder / "killed").exists():
            time.sleep(0.1)

    def steps_taken():
        return sorted(path.read_text().split() for path in folder.glob("steps of *"))

    def kill_midway():
        wait_until(lambda: [len(steps) for steps in steps_taken()] == [3, 3], seconds=120)
        assert_listeners_are_on_loopback()
        before = other_processes()
        kill_second_node()
        wait_until(lambda: len(before - other_processes()) >= 3)  # Raylet, actor and job.
        time.sleep(2)
        (folder / "killed").touch()

    def train_seeds(root, **more):
        return tfl.train_seeds(
            functools.partial(make_agent, config), cart, root_dir=root, **options | more
        )

    with two_nodes() as (address, kill_second_node):
        threading.Thread(target=kill_midway, daemon=True).start()
        on_ray = train_seeds("on_ray", cluster=address, callbacks=[wait_for_the_kill])
        unbroken = ["20", "40", "60", "80", "100", "120"]
        assert steps_taken() == [[*unbroken[:3], *unbroken[2:]], unbroken]
        train_seeds("on_ray", cluster=address, callbacks=[wait_for_the_kill], steps=140, seeds=[3])
        assert sum(map(len, steps_taken())) == 14
    for steps, seeds in ((120, [3, 4]), (140, [3])):
        train_seeds("local", steps=steps, seeds=seeds)
    for run in on_ray:
        assert tasks.same_weights(tfl.load(run), tfl.load(Path("local", run.name)))


def search_on_a_cluster():
    make_agent = functools.partial(tfl.DQN, *tasks.spaces_of("CartPole-v1"))
    config = tfl.DQNConfig(hidden=(), warmup_steps=10**6, collect_steps=20)
    options = {"steps": 40, "eval_every": 20, "eval_episodes": 2, "trials": 2, "check_seeds": 0}
    options |= {"config": config, "space": {"discount": (0.5, 0.9)}, "progress": False}
    on_ray = tfl.tune(make_agent, "CartPole-v1", root_dir="on_ray", cluster="local", **options)
    local = tfl.tune(make_agent, "CartPole-v1", root_dir="local", **options)
    assert on_ray.trials == local.trials and all(trial.evaluations for trial in local.trials)

    with ray_processes("local", Path("unshared").absolute(), 1) as (_, new_process):
        (marker,) = Path("unshared").iterdir()
        marker.rename("elsewhere")
        (process := new_process()).start("job", b"")
        while not (message := process.receive()):
            time.sleep(0.1)
        Path("elsewhere").rename(marker)
    assert "storage that all nodes share" in str(cloudpickle.loads(message)[1])


if __name__ == "__main__":
    bring_loopback_up()
    globals()[sys.argv[1]]()
    assert_only_loopback_was_used()

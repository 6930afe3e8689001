"""Most tests turn the compile cache and XLA's optimisation off. These run as users do."""

import os
import subprocess
import sys

import pytest

from tfagents_lite.runtime import compile_cache, tensorflow_defaults

TRAINING = """
import hashlib
import gymnasium as gym
import tfagents_lite as tfl

env = gym.make("CartPole-v1")
agent = tfl.DQN(env.observation_space, env.action_space, {"hidden": (), "warmup_steps": 8})
tfl.train(agent, "CartPole-v1", steps=40, progress=False)
print(hashlib.sha256(b"".join(w.tobytes() for w in agent.get_weights())).hexdigest())
"""


def users_environment(cache, **more):
    ours = ("XLA_FLAGS", "TF_XLA_FLAGS")
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return kept | {"TFAGENTS_CACHE": str(cache), **more}


def python(*arguments, env):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_released_results_hold_with_optimised_code(tmp_path):
    cases = "ppo_memory or sac_branches or dqn_network"
    test = ["tests/storage/test_recorded_results.py", "-k", cases, "--noconftest", "-q"]
    assert "3 passed" in python("-m", "pytest", *test, env=users_environment(tmp_path))


@pytest.mark.slow
def test_the_cache_is_used_survives_damage_and_changes_no_result(tmp_path):
    cache = tmp_path / "my cache"
    # With the cache off, this also shows that a user without PyTorch may have it as Keras' backend.
    plain = python("-c", TRAINING, env=users_environment("off", KERAS_BACKEND="torch"))

    def entries():
        assert python("-c", TRAINING, env=users_environment(cache)) == plain
        return {path: path.stat().st_mtime_ns for path in cache.glob("xla/*/*")}

    first = entries()
    assert first
    assert entries() == first
    for path in first:
        data = bytearray(path.read_bytes())
        data[-len(data) // 3] ^= 1
        path.write_bytes(data)
        damaged = path.stat().st_mtime_ns
    assert min(entries().values()) > damaged


def test_the_cache_keeps_to_its_size_and_clears_up_after_kills(tmp_path, monkeypatch):
    private, shared = tmp_path / f"process-here-{os.getpid()}-00000000", tmp_path / "shared"
    killed = tmp_path / "process-here-4194000-00000000"
    for folder in (private, shared, killed):
        folder.mkdir()
    for name, value in {"_private": private, "_shared": shared, "MOST_BYTES": 25}.items():
        monkeypatch.setattr(compile_cache, name, value)
    monkeypatch.setattr(compile_cache.socket, "gethostname", lambda: "here")
    for age in range(4):
        path = private / f"xla_compile_cache__{age}__XLA_CPU_JIT.pb"
        path.write_bytes(bytes(10))
        os.utime(path, (100 - age, 100 - age))
    compile_cache.publish()
    assert sorted(path.name.split("__")[1] for path in shared.iterdir()) == ["0", "1"]
    assert not killed.exists()


def test_folders_of_other_hosts_count_and_go_once_they_are_abandoned(tmp_path, monkeypatch):
    names = ("shared", f"process-here-{os.getpid()}", "process-busy-1", "process-gone-1")
    shared, private, busy, gone = folders = [tmp_path / f"{name}-00000000" for name in names]
    for folder in folders:
        folder.mkdir()
    for name, value in {"_private": private, "_shared": shared, "MOST_BYTES": 25}.items():
        monkeypatch.setattr(compile_cache, name, value)
    monkeypatch.setattr(compile_cache, "_known", set())
    for age, (folder, device) in enumerate([(private, "CPU"), (busy, "CPU"), (busy, "GPU")]):
        path = folder / f"xla_compile_cache__{age}__XLA_{device}_JIT.pb"
        path.write_bytes(bytes(10))
        os.utime(path, (100 - age, 100 - age))
    os.utime(gone, (0, 0))
    compile_cache.publish()
    kept = sorted(path.name.split("__")[1] for path in tmp_path.glob("*/*"))
    assert kept == ["0", "0", "1"]  # Two links to one file count once.
    assert not gone.exists()


def test_a_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "xla").mkdir()
    (tmp_path / "xla").chmod(0o777)
    monkeypatch.setenv("TFAGENTS_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", "--mine")
    compile_cache.enable()
    assert os.environ["TF_XLA_FLAGS"] == "--mine"


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("--xla_dump_to=x", "--xla_cpu_prefer_vector_width=512 --xla_dump_to=x"),
        ("--xla_cpu_prefer_vector_width=128", "--xla_cpu_prefer_vector_width=128"),
    ],
)
def test_a_users_xla_flags_and_ours_both_apply(own, expected, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", own)
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    for _ in range(2):  # A worker applies them again.
        tensorflow_defaults.apply()
    assert (os.environ["XLA_FLAGS"], os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]) == (expected, "true")

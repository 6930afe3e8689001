"""Real Ray, in a network namespace that has only loopback.

The assertions are in ray_scenarios.py. Every scenario also fails if anything in it tried to reach
an address beyond loopback.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("ray_scenarios.py")
ROOT = Path(__file__).parents[2]
UNSHARE = ["unshare", "-rn"]


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if os.environ.get("CI"):
        return
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("Ray is tested in a network namespace, and `unshare -rn` does not work here")


@pytest.fixture
def run(tmp_path):
    def run(scenario):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        # Without bytecode, each of Ray's many processes would compile Ray anew.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        path = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        # Ray keeps its token in the home directory.
        environment |= {"PYTHONPATH": os.pathsep.join(path), "HOME": str(tmp_path)}
        return subprocess.run(
            [*UNSHARE, sys.executable, SCENARIOS, scenario],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )

    return run


def test_private_ray_carries_calls_reports_losses_and_leaves_no_trace(run):
    result = run("private_ray")
    assert result.returncode == 0, result.stdout
    assert result.stdout == ""


@pytest.mark.slow
def test_actors_outlive_ctrl_c_but_not_their_parent(run):
    result = run("signals")
    assert result.returncode == 0, result.stdout


def test_a_bad_address_is_a_prompt_error_with_the_cause(run):
    result = run("bad_addresses")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_workers_spread_over_a_joined_cluster_and_move_off_a_dead_node(run):
    result = run("joined_cluster")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_recurrent_ppo_learns_although_a_node_is_killed(run):
    result = run("learning_through_node_loss")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_private_ray_gives_the_same_weights_as_no_workers(run):
    result = run("same_weights")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_seeds_on_a_cluster_equal_local_ones_although_a_node_is_killed(run):
    result = run("seeds_through_node_loss")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_a_search_on_a_cluster_equals_a_local_one_and_needs_shared_storage(run):
    result = run("search_on_a_cluster")
    assert result.returncode == 0, result.stdout

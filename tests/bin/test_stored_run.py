"""How tfagents-eval and tfagents-export rebuild a run's environment and code."""

import functools
import json

import tfagents_lite as tfl
from tests.bin.flags import IDLE, SHOP
from tests.training.shop import Shop
from tests.training.test_callbacks import idler


def test_stored_code_is_shown_and_never_imported(call, tmp_path):
    network, env = "--network=networks/deep_mlp.py:build", "--env=tests.tasks:Counter"
    root = f"--root_dir={tmp_path}/run"
    call("train", "--agent=dqn", "--steps=8", "--hidden=", root, network, env)
    assert env in call("eval", root)
    assert network in call("eval", root, env)
    assert network in call("export", root, f"--output={tmp_path}/policy")
    assert call("eval", root, env, network).startswith("mean return 6")
    call("export", root, network, f"--output={tmp_path}/policy.tflite")
    assert (tmp_path / "policy.tflite").read_bytes()[4:8] == b"TFL3"


def test_an_evaluation_takes_the_runs_arguments_and_wrappers(call, tmp_path):
    def profit(*flags):
        shown = call("eval", root, SHOP, "--info_keys=profit", "--episodes=1", "--json", *flags)
        return shown if shown.startswith("error") else json.loads(shown)["infos"]["profit"][0]

    root = f"--root_dir={tmp_path}/plain"
    kwargs = '--env_kwargs={"price": 100, "lengths": [5]}'
    call("train", SHOP, *IDLE, root, kwargs, '--env_wrappers=TimeLimit {"max_episode_steps": 4}')
    assert profit() == 400
    assert profit('--env_kwargs={"price": 2}') == 8
    assert profit("--env_wrappers=") == 500
    assert profit("--env_kwargs={}") == 30

    root = f"--root_dir={tmp_path}/code"
    wrapper = "--env_wrappers=gymnasium:Wrapper"
    call("train", SHOP, *IDLE, root, kwargs, wrapper)
    assert profit().endswith(f"add {wrapper}")
    assert profit(wrapper) == 500

    tfl.train(idler(), functools.partial(Shop, 7), steps=6, root_dir=tmp_path / "python")
    root = f"--root_dir={tmp_path}/python"
    assert "was Shop(price=7)" in profit()
    assert profit('--env_kwargs={"price": 7}') == 21
    assert "price is not given but was 7" in call("train", SHOP, *IDLE, root)

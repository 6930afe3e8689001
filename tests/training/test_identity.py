"""A stored run is the authority on what it is."""

import dataclasses
import functools
import math
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, same_weights, spaces_of
from tests.training.shop import Shop
from tests.training.test_callbacks import idler
from tests.training.test_resume import checkpoints, train
from tfagents_lite.experiments.grouping import find_experiments
from tfagents_lite.storage import archive
from tfagents_lite.storage.stored_runs import read_run
from tfagents_lite.training import provenance

TWO = spaces.Discrete(2)
partial = functools.partial


@dataclasses.dataclass
class Town:
    demand: float
    neighbour: object = None


def in_a_circle(demand):
    town = Town(demand)
    town.neighbour = town
    return town


def closure(price):
    def make():
        return Shop(price)

    return make


def differences(before, now):
    return "; ".join(provenance.env_differences(*map(provenance.describe_env, (before, now))))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: partial(Shop, price=n),
        lambda n: partial(Shop, n),
        lambda n: partial(Shop, price=[math.nan, np.float32(n)]),
        lambda n: partial(Shop, price={"bread": n, "clock": object()}),
        lambda n: partial(Shop, price=np.arange(1000) * n),
        lambda n: partial(Shop, price=pd.DataFrame({"day": "Monday", "sold": range(n, n + 99)})),
        lambda n: partial(Shop, price=pd.Timedelta(days=n)),
        lambda n: partial(Shop, price=Path(f"{n}.csv")),
        lambda n: partial(Shop, price=in_a_circle(n)),
        closure,
        lambda price: lambda: Shop(price),
        lambda n: lambda price=n: Shop(price),
        lambda n: eval("lambda: Shop(price)", {"price": n}),
    ],
)
def test_what_a_function_is_given_is_recorded(make):
    assert differences(make(1), make(1)) == ""
    assert differences(make(1), make(100)).startswith("price is ")


def test_a_function_is_known_by_its_name_and_a_lambda_by_its_code():
    assert differences(Shop, Counter) == 'the environment is "Counter" but was "Shop"'
    assert "100" in differences(lambda: Shop(1), lambda: Shop(100))
    assert "Wrapper" in differences(lambda: Shop(), lambda: gym.Wrapper(Shop()))


def test_a_programs_other_settings_are_no_part_of_its_environment():
    def make(options):
        return lambda: Shop(options["price"])

    assert differences(make({"price": 1, "steps": 6}), make({"price": 1, "steps": 12})) == ""


def test_another_environment_is_refused_by_train_and_train_seeds(tmp_path):
    def seeds(price):
        env = partial(Shop, price=price)
        tfl.train_seeds(make_agent, env, seeds=[0], steps=6, root_dir=tmp_path, progress=False)

    make_agent = partial(tfl.DQN, *spaces_of(Shop), idler().config)
    seeds(1)
    seeds(1)
    before = (tmp_path / "0/run.json").read_text()
    with pytest.raises(tfl.UserError, match="price is 100 but was 1"):
        seeds(100)
    with pytest.raises(tfl.UserError, match="price is not given but was 1"):
        train(idler(), Shop(), steps=12, root_dir=tmp_path / "0")
    assert (tmp_path / "0/run.json").read_text() == before


def as_format_3(root):
    (path,) = checkpoints(root)
    tree = archive.read(path)
    del tree["identity"]["began_in"], tree["identity"]["env_function"]
    tree["held"][""] = idler().held_steps()  # An empty replay needs no chunks.
    archive.write(path, tree)


def test_new_seeds_in_a_folder_of_format_3_begin_as_the_others_did(tmp_path):
    make_agent = partial(tfl.DQN, *spaces_of(Shop), idler().config)
    tfl.train_seeds(make_agent, Shop, seeds=[1], steps=6, root_dir=tmp_path, progress=False)
    as_format_3(tmp_path / "1")
    tfl.train_seeds(make_agent, Shop, seeds=[0, 1], steps=6, root_dir=tmp_path, progress=False)
    assert read_run(tmp_path / "0")["identity"]["began_in"] == 3


def test_a_run_of_format_3_warns_of_another_environment(tmp_path, caplog):
    train(idler(), partial(Shop, price=1), steps=6, root_dir=tmp_path)
    as_format_3(tmp_path)
    train(idler(), partial(Shop, price=1), steps=6, root_dir=tmp_path)
    assert "This is not the run" not in caplog.text
    assert train(idler(), partial(Shop, price=100), steps=12, root_dir=tmp_path).steps == 12
    assert 'is "Shop(price=100)" but was "Shop(price=1)"' in caplog.text


def test_experiments_are_told_apart_by_their_data_evaluations_and_agents_seeds(tmp_path):
    def run(name, lengths=(3,), seed=0, **options):
        agent = tfl.DQN(*spaces_of(Shop), idler().config, seed=seed)
        env = partial(Shop, lengths=lengths)
        train(agent, env, steps=6, seed=0, root_dir=tmp_path / name, **options)

    run("a")
    run("b", seed=1)
    run("c", lengths=(2,))
    run("d", eval_env=partial(Shop, price=2))
    assert [len(experiment.runs) for experiment in find_experiments(tmp_path)] == [2, 1, 1]


def test_a_comparison_knows_what_the_runs_took_for_a_cost(tmp_path):
    options = {"info_keys": ["profit"], "best_metric": "eval/profit", "lower_is_better": True}
    train(idler(), Shop, steps=6, eval_every=6, root_dir=tmp_path, **options)
    result = tfl.compare({"run": tmp_path, "rule": 100}, metric="eval/profit")
    assert result.contests["run", "rule"].gain.value == 70
    assert not tfl.compare(tmp_path).lower_is_better


class Lever(gym.Env):
    observation_space, action_space = UNIT, TWO

    def __init__(self, pays=(0, 1)):
        self.pays = pays

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.pays[action], True, False, {}


@pytest.mark.parametrize(("pays", "best_step", "score"), [((1, 2), 12, 2), ((300, 200), 6, 300)])
def test_the_stored_best_is_scored_again_on_a_resume(pays, best_step, score, tmp_path):
    def run(steps, pays, *callbacks):
        config = tfl.DQNConfig(hidden=(), dueling=False, warmup_steps=99, collect_steps=6)
        agent = prefer(tfl.DQN(UNIT, TWO, config), 0)
        options = {"eval_env": partial(Lever, pays), "eval_every": 6, "callbacks": callbacks}
        return train(agent, Lever, steps=steps, root_dir=tmp_path, **options)

    def prefer(agent, action):
        agent.trainable_variables[-1].assign(np.eye(2, dtype=np.float32)[action])
        return agent

    first = run(6, (100, 0), lambda run: prefer(run.agents[""], 1))
    assert read_run(tmp_path, best=True)["score"] == 100
    second = run(12, pays)
    assert same_weights(first.agents[""], second.agents[""])
    assert second.history[-1]["eval/return"] == pays[1]
    assert tfl.load(tmp_path, best=True).steps == best_step
    assert read_run(tmp_path, best=True)["score"] == score


def test_an_eval_env_alone_is_played_at_the_end():
    run = train(idler(), Shop, steps=16, log_every=6, eval_env=partial(Shop, lengths=(2,)))
    assert [row.get("eval/length") for row in run.history] == [None, None, 2]


def test_bc_is_not_trained_on_its_own_play():
    with pytest.raises(tfl.UserError, match="train_offline"):
        train(tfl.BC(*spaces_of(Shop), {"hidden": ()}), Shop, steps=6)


def test_each_file_of_a_run_opens(tmp_path):
    root = tmp_path / "run"
    train(idler(), Shop, steps=18, root_dir=root, eval_every=12, checkpoint_every=6)
    idler().save(tmp_path)
    moved = shutil.copy(root / "best.zip", tmp_path / "champion.zip")
    paths = [root / "best.zip", moved, checkpoints(root)[0], tmp_path / "agent.zip"]
    assert [tfl.load(path).steps for path in paths] == [12, 12, 6, 0]

    tfl.record("random", Shop, episodes=1).save(tmp_path / "logs.zip")
    for path, best, message in [
        (tmp_path / "logs.zip", False, "holds no agent"),
        (root / "run.json", False, "holds no agent"),
        (checkpoints(root)[0], True, "not a run's best agent"),
        (tmp_path / "nowhere", True, "does not exist"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            tfl.load(path, best=best)


def test_an_agent_that_was_trained_with_masks_needs_one(tmp_path):
    settings = {"hidden": (), "warmup_steps": 8, "collect_steps": 8, "batch_size": 4}
    agent = tfl.DQN(UNIT, spaces.Discrete(3), settings)
    agent.policy.act([0, 0])
    train(agent, partial(Sampled, UNIT, spaces.Discrete(3), "method"), steps=16, root_dir=tmp_path)
    policy = tfl.load(tmp_path).policy
    for use, seen in [
        (policy.act, [1, 0]),
        (policy.snapshot().act, [1, 0]),
        (policy.act_batch, [[1, 0]]),
        (policy.inspect, [[1, 0]]),
    ]:
        with pytest.raises(tfl.UserError, match="mask=True if all are legal"):
            use(seen)
    values = policy.inspect([[1, 0]], mask=True)["q_values"][0]
    assert np.isfinite(values).all() and policy.act([1, 0], mask=True)[0] == values.argmax()
    assert policy.act([1, 0], mask=np.eye(3)[values.argmin()])[0] == values.argmin()


def test_the_suffix_picks_the_exports_format(tmp_path):
    agent = idler()
    tfl.export(agent, tmp_path / "policy.tflite")
    assert (tmp_path / "policy.tflite").read_bytes()[4:8] == b"TFL3"
    for name, options in (("policy.h5", {}), ("other.tflite", {"format": "saved_model"})):
        with pytest.raises(tfl.UserError, match="LiteRT"):
            tfl.export(agent, tmp_path / name, **options)
        assert not (tmp_path / name).exists()

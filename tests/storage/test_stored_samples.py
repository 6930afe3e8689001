"""What a release stored must open in every later one. Never change or regenerate a sample.

For a new format, `python -m tests.storage.test_stored_samples` writes a new folder beside them.
"""

import functools
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import tfagents_lite as tfl
from tests.parts.test_own_algorithms import Average, Doubling
from tests.tasks import UNIT, Counter, Party, Sampled, ThreeMoves, spaces_of
from tfagents_lite.environments.examples.bit_flipping import BitFlipping
from tfagents_lite.environments.examples.compiled_control import CartPole
from tfagents_lite.environments.examples.job_shop import JobShop
from tfagents_lite.environments.examples.offers import Offers
from tfagents_lite.storage.archive import FORMAT

HERE = Path(__file__).parent
TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
EVERY_KIND = spaces.Dict(
    graph=spaces.Graph(UNIT, TWO),
    items=spaces.Sequence(spaces.MultiBinary(2)),
    rest=spaces.Tuple([spaces.Text(2, charset="ab"), spaces.OneOf([UNIT, TWO])]),
)
SEEN = {
    "graph": spaces.GraphInstance(np.eye(2, dtype=np.float32), np.array([1]), np.array([[0, 1]])),
    "items": ([1, 0],),
    "rest": ("ab", (1, 1)),
}


class Blinking(gym.Env):
    observation_space, action_space = spaces.Box(0, 255, (2, 4, 64), np.uint8), TWO

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._stack(), {}

    def step(self, action):
        self.time += 1
        return self._stack(), 1.0, self.time == 5, False, {}

    def _stack(self):
        return np.uint8([np.full((4, 64), self.time + i) for i in range(2)])


def half_frozen():
    layers = [tf_keras.layers.Dense(2, trainable=False), tf_keras.layers.Dense(2)]
    return tf_keras.Sequential(layers)


def unfreeze(run):
    run.agents[""].networks["q"].layers[0].trainable = run.steps >= 12


def added_in_format_2(replay, logs):
    own = tfl.Agent(Average, *spaces_of(Counter), {"warmup_steps": 4}, transforms=[Doubling()])
    sets = spaces.Sequence(UNIT)
    return {
        "own_algorithm": (own, Counter, {}),
        "demonstrations": (tfl.DQN(*spaces_of(Counter), replay), Counter, {"demonstrations": logs}),
        "compiled": (tfl.DQN(*spaces_of(CartPole), replay), CartPole, {"num_envs": 2}),
        "bandit": (tfl.LinearBandit(*spaces_of(Counter), {"collect_steps": 6}), Counter, {}),
        "sets": (tfl.DQN(sets, TWO, replay | {"warmup_steps": 99}), lambda: Sampled(sets, TWO), {}),
        "unfrozen": (
            tfl.DQN(UNIT, TWO, replay | {"train_every": 2}, q_network=half_frozen),
            lambda: Sampled(UNIT, TWO),
            {"callbacks": [unfreeze]},
        ),
    }


def added_in_format_3(replay):
    def bits():
        return BitFlipping(5)

    def team():
        return tfl.Team(Party())

    goals = tfl.DQN(*spaces_of(bits), replay | {"hindsight": 2}, transforms=[tfl.NoveltyBonus()])
    mixed = replay | {"mixer": "qmix", "multiagent_networks": "separate"}
    crossq = replay | {"batch_norm": True, "quantiles": 3, "policy_delay": 2, "gradient_steps": 2}
    return {
        "goals": (goals, bits, {}),
        "mixer": (tfl.DQN(*spaces_of(team), mixed, state_space=Party.state_space), team, {}),
        "crossq": (tfl.SAC(*spaces_of(Counter), crossq), Counter, {}),
        "td3": (tfl.TD3(UNIT, UNIT, replay), lambda: Sampled(UNIT, UNIT), {}),
        "hard_opponents": (
            tfl.DQN(spaces.Discrete(4), TWO, replay),
            ThreeMoves,
            {"self_play": tfl.SelfPlay(max_interval=9, opponents="hard")},
        ),
    }


def added_in_format_4(replay):
    def bits():
        return BitFlipping(5)

    quick = replay | {"collect_steps": 6}
    pictures = tfl.DQN(Blinking.observation_space, TWO, quick, network=half_frozen)
    return {
        "dqn": (tfl.DQN(*spaces_of(Counter), quick), functools.partial(Counter, (4,)), {}),
        "sac": (tfl.SAC(UNIT, UNIT, quick), lambda: Sampled(UNIT, UNIT), {}),
        "ppo": (tfl.PPO(*spaces_of(Counter), {"hidden": (3,), "rollout_steps": 6}), Counter, {}),
        "bandit": (tfl.LinearBandit(*spaces_of(Counter), {"collect_steps": 6}), Counter, {}),
        "pictures": (pictures, Blinking, {}),
        "goals": (tfl.DQN(*spaces_of(bits), quick | {"hindsight": 2}), bits, {}),
    }


def added_in_format_5(replay):
    def shop():
        return JobShop(jobs=2, machines=2)

    quick = replay | {"collect_steps": 6}
    started = tfl.warm_start(tfl.DQN, tfl.DQN(*spaces_of(Counter), quick), quick)
    return {
        "cost_limits": (
            tfl.DQN(*spaces_of(Offers), quick | {"cost_limits": {"fuel": 6}}),
            Offers,
            {},
        ),
        "depends_on": (
            tfl.DQN(*spaces_of(shop), quick | {"depends_on": ("machine:job",)}),
            shop,
            {},
        ),
        "warm_start": (started, Counter, {}),
    }


def runs(root, version):
    """Trains the sample runs, or resumes them if they are there."""
    small = {"hidden": (3,), "batch_size": 4}
    replay = small | {"replay_size": 8, "warmup_steps": 4, "train_every": 6}
    players = {
        "early": tfl.DQN(TWO, TWO, tfl.DQNConfig(prioritized=True, **replay)),
        "late": tfl.SAC(TWO, TWO, tfl.SACConfig(**replay)),
        "host": tfl.PPO(THREE, THREE, tfl.PPOConfig(rollout_steps=12, **small)),
    }
    config = tfl.PPOConfig(memory="lstm", memory_size=2, rollout_steps=10, epochs=1, **small)
    waiting = tfl.DQNConfig(hidden=(), dueling=False, replay_size=8)
    cases = {
        "players": (players, Party, {}),
        "self_play": (
            tfl.PPO(spaces.Discrete(4), TWO, config),
            ThreeMoves,
            {"self_play": tfl.SelfPlay(max_interval=9)},
        ),
        "stacks": (tfl.DQN(Blinking.observation_space, TWO, waiting), Blinking, {}),
    }
    found = {}
    if version == 3:  # All else is as in format 2.
        cases = added_in_format_3(replay)
    if version == 4:
        cases = added_in_format_4(replay)
    if version == 5:
        cases = added_in_format_5(replay)
    if version == 2:
        logs = tfl.SequenceBatch.load(root / "logs.zip")
        cases |= added_in_format_2(replay, logs)
        iql = tfl.IQL(*spaces_of(Counter), small | {"prioritized": True})
        found["offline"] = tfl.train_offline(
            iql, logs, updates=4, root_dir=root / "offline", progress=False
        )
    return found | {
        name: tfl.train(agent, env, steps=18, root_dir=root / name, progress=False, **options)
        for name, (agent, env, options) in cases.items()
    }


def total(arrays):
    return float(sum(np.abs(array.astype(np.float64)).sum() for array in arrays))


def total_of(transform):
    return transform.steps if hasattr(transform, "steps") else int(transform.state()["sizes"].sum())


def contents(run):
    found = {"steps": run.steps, "exact": run.exact}
    found["pool"] = total(policy.parameters().weights for policy in run.opponents)
    for name, agent in run.agents.items():
        found[f"{name} weights"] = total(agent.get_weights())
        found[f"{name} optimizer"] = total(agent.state()["optimizer"])
        if agent.transforms:
            found[f"{name} transform"] = total_of(agent.transforms[0])
        if agent.agent_core.hindsight:
            found[f"{name} held"] = total(agent.agent_core.hindsight.state()["held"][0]["frames"])
        if penalty := agent.agent_core.cost_penalty:
            found[f"{name} multiplier"] = penalty.multipliers["fuel"]
        if len(getattr(agent, "replay", ())):
            found[f"{name} replay"] = total(agent.replay.sample(20).to_batch().frames.columns())
    return found


def exported_action(path):
    act = Interpreter(model_path=str(path)).get_signature_runner()
    return act(observation=np.float32([[0.5, -1]]))["action"][0].tolist()


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_sample_opens_whole(version, tmp_path):
    sample = shutil.copytree(HERE / f"format_{version}", tmp_path / "sample")
    expected = json.loads((sample / "expected.json").read_text())
    for name, run in runs(sample, version).items():
        assert contents(run) == pytest.approx(expected[name])
    action, _ = tfl.load(sample / "saved").policy.act(SEEN)
    np.testing.assert_allclose(action, expected["saved"], rtol=1e-3)
    np.testing.assert_allclose(
        exported_action(sample / "policy.tflite"), expected["export"], rtol=1e-3
    )


if __name__ == "__main__":
    folder = HERE / f"format_{FORMAT}"
    folder.mkdir()
    tfl.record("random", Counter, episodes=3).save(folder / "logs.zip")
    results = {name: contents(run) for name, run in runs(folder, FORMAT).items()}
    saved = tfl.PPO(EVERY_KIND, UNIT, tfl.PPOConfig(hidden=(), share_network=True))
    saved.save(folder / "saved")
    tfl.export(
        tfl.PPO(UNIT, UNIT, tfl.PPOConfig(hidden=())), folder / "policy.tflite", format="litert"
    )
    results["saved"] = saved.policy.act(SEEN)[0].tolist()
    results["export"] = exported_action(folder / "policy.tflite")
    (folder / "expected.json").write_text(json.dumps(results, indent=1) + "\n")
    for name in results.keys() - {"saved", "export"}:
        shutil.rmtree(folder / name / "tensorboard")  # Its file names hold the machine's name.
        (folder / name / "lock").unlink(missing_ok=True)

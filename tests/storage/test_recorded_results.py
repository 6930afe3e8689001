"""What release 0.1.0 computed must still be computed: its actions, and its updates after a resume.

`recorded/` was written by running this file under commit 1302572, with the folder as its argument.
Never regenerate it. Only the released interface may be used here.
"""

import functools
import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Party, Sampled, ThreeMoves, draw_mask

RECORDED = Path(__file__).parent / "recorded"
STORED_STEPS, RESUMED_STEPS = 48, 96
TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
CHOICES = spaces.Dict(gear=THREE, lamps=spaces.MultiBinary(2))
MIXED = spaces.Dict(gear=spaces.MultiDiscrete([3, 2]), push=spaces.Box(0, 4, (2,)))
NESTED = spaces.Dict(at=spaces.Discrete(3, start=1), items=spaces.Sequence(UNIT), x=UNIT)
PAIR = spaces.Tuple([UNIT, UNIT])
IDS = spaces.Box(0, 9, (2,), np.int64)

SMALL = {"hidden": (5,), "batch_size": 8, "learning_rate": 3e-3, "memory_size": 3}
ROLLOUTS = SMALL | {"rollout_steps": 12, "epochs": 2, "sequence_length": 4, "entropy_cost": 0.05}
REPLAY = SMALL | {"warmup_steps": 16, "train_every": 8, "gradient_steps": 2, "tau": 0.3}
ONE_STEP_WINDOWS = REPLAY | {"sequence_length": 1, "burn_in": 2, "n_step": 2}
FADING = {"final_learning_rate": 1e-4, "schedule_steps": 200}


def batch_norm(flavour):
    layers = flavour.layers
    dense = functools.partial(layers.Dense, 4, kernel_regularizer="l2", use_bias=False)
    return lambda: flavour.Sequential([dense(), layers.BatchNormalization(momentum=0.8)])


def embedding():
    """Normalised ids are shifted into range, as a user of that release had to."""
    layers = tf_keras.layers
    shift = layers.Lambda(lambda ids: tf.clip_by_value(2 * ids + 5, 0, 9))
    return tf_keras.Sequential([shift, layers.Embedding(10, 3)])


def alone(kind, observation, action, settings, masks=None, **factories):
    def make():
        config = getattr(tfl, f"{kind}Config")(**settings)
        agent = getattr(tfl, kind)(observation, action, config, seed=3, **factories)
        env = functools.partial(Sampled, observation, action, masks, (2, 12))
        return {"agent": agent, "env": env, "num_envs": 2}

    return make


def three_players():
    host = tfl.PPO(THREE, THREE, tfl.PPOConfig(**ROLLOUTS), state_space=Party.state_space)
    early, late = (tfl.DQN(TWO, TWO, tfl.DQNConfig(**REPLAY), seed=seed) for seed in (1, 2))
    return {"agent": {"early": early, "late": late, "host": host}, "env": Party}


def self_play():
    agent = tfl.PPO(spaces.Discrete(4), TWO, tfl.PPOConfig(**ROLLOUTS))
    return {"agent": agent, "env": ThreeMoves, "self_play": tfl.SelfPlay(max_interval=20)}


DQN_OPTIONS = {"quantiles": 3, "prioritized": True, "n_step": 3, "target_update_interval": 3}
CASES = {
    "dqn": alone("DQN", NESTED, CHOICES, REPLAY | DQN_OPTIONS | FADING, "info"),
    "dqn_network": alone(
        "DQN",
        UNIT,
        THREE,
        REPLAY | {"double": False, "normalize_observations": True},
        network=batch_norm(keras),
        optimizer=lambda: keras.optimizers.RMSprop(3e-3),
    ),
    "dqn_memory": alone(
        "DQN", UNIT, THREE, ONE_STEP_WINDOWS | {"memory": "gru", "feed_previous": True}
    ),
    "dqn_windows": alone("DQN", UNIT, THREE, REPLAY | {"memory": "lstm", "sequence_length": 4}),
    "ppo": alone("PPO", UNIT, MIXED, ROLLOUTS | FADING | {"final_clip": 0.05}, "info"),
    "ppo_network": alone(
        "PPO", UNIT, THREE, ROLLOUTS | {"share_network": True}, network=batch_norm(tf_keras)
    ),
    "ppo_ids": alone("PPO", IDS, TWO, ROLLOUTS, network=embedding),
    "ppo_memory": alone("PPO", UNIT, MIXED, ROLLOUTS | {"memory": "lstm", "feed_previous": True}),
    "ppo_slots": alone(
        "PPO", PAIR, spaces.Tuple([UNIT, THREE]), ROLLOUTS | {"multiagent_networks": "separate"}
    ),
    "sac_network": alone(
        "SAC", UNIT, UNIT, REPLAY | {"prioritized": True}, network=batch_norm(tf_keras)
    ),
    "sac_branches": alone("SAC", UNIT, MIXED, REPLAY | {"max_joint_actions": 2}, "info"),
    "sac_choices": alone("SAC", UNIT, THREE, REPLAY),
    "sac_memory": alone("SAC", UNIT, UNIT, ONE_STEP_WINDOWS | {"memory": "lstm"}),
    "players": three_players,
    "self_play": self_play,
}
# These act as they did, and resume, but their updates had a fault. `corrected.json` holds their
# weights under commit 3ed8ba6, whose corrections other tests work by hand.
CORRECTED = {
    "dqn_windows": "windows covered an episode's steps unevenly",
    "sac_choices": "the value was min(E Q1, E Q2), not E min(Q1, Q2)",
}


def train(case, root, steps):
    return tfl.train(**CASES[case](), steps=steps, root_dir=root, progress=False)


def actions(run, case):
    """Each agent's greedy actions and memories along five fixed observations."""
    env, found = CASES[case]()["env"](), {}
    for name, agent in run.agents.items():
        pair = (env.observation_space, env.action_space)
        observation_space, action_space = (own(name) if callable(own) else own for own in pair)
        observation_space.seed(0)
        rng, state, arrays = np.random.default_rng(0), None, []
        for _ in range(5):
            seen, mask = observation_space.sample(), draw_mask(action_space, rng)
            action, state = agent.policy.act(seen, state, mask=mask, reward=0.5)
            arrays += [np.ravel(leaf) for leaf in (*tf.nest.flatten(action), state)]
        found[name] = np.concatenate(arrays)
    return found


def weights(run):
    return {
        name: np.concatenate([array.ravel() for array in agent.get_weights()])
        for name, agent in run.agents.items()
    }


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=2e-3, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow(
    but=["dqn_network", "ppo_memory", "ppo_ids", "sac_network", "players", "self_play"]
)
def test_a_released_run_acts_and_goes_on_as_it_did(case, tmp_path):
    root = shutil.copytree(RECORDED / case, tmp_path / case)
    expected = json.loads((RECORDED / f"{case}.json").read_text())
    assert_close(actions(train(case, root, STORED_STEPS), case), expected["actions"])
    resumed = train(case, root, RESUMED_STEPS)
    assert (resumed.exact, resumed.steps) == (True, RESUMED_STEPS)
    if case in CORRECTED:
        expected["weights"] = json.loads((RECORDED / "corrected.json").read_text())[case]
    assert_close(weights(resumed), expected["weights"])


def record(folder):
    for case in CASES:
        root, scratch = folder / case, folder / "scratch"
        found = {"actions": actions(train(case, root, STORED_STEPS), case)}
        resumed = train(case, shutil.copytree(root, scratch), RESUMED_STEPS)
        found["weights"] = weights(resumed)
        text = json.dumps(found, default=lambda array: [float(f"{x:.6g}") for x in array])
        (folder / f"{case}.json").write_text(text + "\n")
        shutil.rmtree(scratch)
        shutil.rmtree(root / "tensorboard")  # Its file names hold the machine's name.
        (root / "lock").unlink(missing_ok=True)


if __name__ == "__main__":
    record(Path(sys.argv[1]))

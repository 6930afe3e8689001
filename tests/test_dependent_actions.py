"""`depends_on` from end to end. The environments refuse an illegal combination."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, spaces_of
from tfagents_lite.environments.examples import job_shop
from tfagents_lite.policies.export.exported_policy import ExportedPolicy

MACHINES = np.array([[1, 1, 0, 1], [0, 1, 1, 1], [1, 0, 1, 1]])


class Forced(gym.Env):
    """The mask leaves one job, which is not observed. Its machine and its speed follow from it.

    A policy that does not know the job takes the right machine two times in three at best.
    """

    observation_space = UNIT

    def __init__(self, has_speed=False):
        leaves = {"job": spaces.Discrete(3), "machine": spaces.Discrete(4)}
        self.action_space = spaces.Dict(
            leaves | {"speed": spaces.Box(-1, 1)} if has_speed else leaves
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.job = self.np_random.integers(3)
        self.legal = MACHINES * (np.arange(3) == self.job)[:, None]
        return np.float32(self.np_random.uniform(-1, 1, 2)), {
            "action_mask": {"machine": self.legal}
        }

    def step(self, action):
        assert self.legal[action["job"], action["machine"]], action
        miss = abs(action["speed"][0] - 0.6 * (self.job - 1)) if "speed" in action else 0
        return np.zeros(2, np.float32), (action["machine"] == self.job) - miss, True, False, {}


def config_for(has_speed, **config):
    pairs = ("machine:job", "speed:job") if has_speed else ("machine:job",)
    return {"depends_on": pairs, "hidden": (16,), "learning_rate": 1e-2} | config


REPLAY = {"warmup_steps": 200, "batch_size": 32}


@pytest.mark.parametrize("kind", ["DQN", "PPO", "SAC", "TD3", "LinearBandit"])
@pytest.mark.slow(but=["DQN"])
def test_a_later_leaf_learns_to_follow_the_earlier_one(kind):
    has_speed = kind not in ("DQN", "LinearBandit")
    env = functools.partial(Forced, has_speed)
    config = {"PPO": {"rollout_steps": 256}, "LinearBandit": {"hidden": ()}}.get(kind, REPLAY)
    agent = getattr(tfl, kind)(*spaces_of(env), config_for(has_speed, **config))
    tfl.train(agent, env, steps=5000 if kind == "PPO" else 2000, progress=False)
    assert tfl.evaluate(agent.policy, env, episodes=60).mean_return > 0.85


@pytest.mark.slow(but=["BC"])
@pytest.mark.parametrize("kind", ["BC", "IQL"])
def test_a_script_is_recorded_with_its_tables_and_copied(kind, tmp_path):
    def expert(observation, mask):
        job = mask[:3].argmax()
        return {"job": job, "machine": job, "speed": np.float32([0.6 * (job - 1)])}

    env = functools.partial(Forced, has_speed=True)
    tfl.record(expert, env, episodes=200).save(tmp_path / "steps")
    steps = tfl.SequenceBatch.load(tmp_path / "steps")
    agent = getattr(tfl, kind)(*spaces_of(env), config_for(True, batch_size=32))
    tfl.train_offline(agent, steps, updates=300, progress=False)
    assert tfl.evaluate(agent.policy, env, episodes=60).mean_return > 0.85
    tuned = tfl.warm_start(tfl.SAC if kind == "BC" else tfl.PPO, agent)
    assert tfl.evaluate(tuned.policy, env, episodes=60).mean_return > 0.85


def test_a_random_policy_is_legal_without_being_told():
    policy = tfl.RandomPolicy(*spaces_of(Forced))
    assert 0.2 < tfl.evaluate(policy, Forced, episodes=200).mean_return < 0.45
    mask = {"machine": MACHINES * [[1], [0], [1]]}
    actions = [policy.act([0, 0], mask=mask)[0] for _ in range(100)]
    played = {(action["job"], action["machine"]) for action in actions}
    assert played == set(zip(*np.nonzero(mask["machine"])))


@pytest.mark.slow(but=["onnx"])
@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_memory_pointing_inspection_storage_and_exports(format, tmp_path):
    env = functools.partial(job_shop.JobShop, jobs=3, machines=3, operations=2)
    config = {"depends_on": ("machine:job",), "point_at": ("job:jobs",), "hidden": (4,)}
    config |= {"memory": "gru", "memory_size": 2, "sequence_length": 2, "warmup_steps": 30}
    tfl.train(tfl.DQN(*spaces_of(env), config), env, steps=256, root_dir=tmp_path, progress=False)
    agent = tfl.DQN(*spaces_of(env))
    tfl.train(
        agent, env, steps=256, root_dir=tmp_path, progress=False
    )  # It takes the stored pairs.

    observation, info = env().reset(seed=0)
    legal = info["action_mask"]["machine"]
    action, _ = agent.policy.act(observation, mask=info["action_mask"])
    batch = {"jobs": [observation["jobs"]], "shop": observation["shop"][None]}
    shown = agent.policy.inspect(batch, mask={"machine": legal[None]})["q_values"]
    np.testing.assert_array_equal(np.isfinite(shown["machine"][0]), legal[action["job"]])

    path = tmp_path / {"litert": "policy.tflite", "onnx": "policy.onnx"}.get(format, "policy")
    tfl.export(agent, path, format=format)
    policies = (agent.policy, ExportedPolicy(path, lambda: None))
    returns = [tfl.evaluate(p, env, episodes=5).mean_return for p in policies]
    assert returns[0] == returns[1]


class Pair(gym.Env):
    """Two `Forced` tasks side by side, whose tables are in the observation."""

    def __init__(self):
        self.parts = [Forced(), Forced()]
        masks = spaces.Dict(machine=spaces.MultiBinary([3, 4]))
        self.observation_space = spaces.Tuple([spaces.Dict(seen=UNIT, action_mask=masks)] * 2)
        self.action_space = spaces.Tuple([part.action_space for part in self.parts])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        starts = [part.reset(seed=int(self.np_random.integers(999))) for part in self.parts]
        self.seen = tuple({"seen": seen} | info for seen, info in starts)
        return self.seen, {}

    def step(self, action):
        reward = sum(part.step(chosen)[1] for part, chosen in zip(self.parts, action))
        return self.seen, reward, True, False, {}


def vector_of_forced():
    return gym.vector.SyncVectorEnv([functools.partial(Forced, has_speed=True)] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["qmix", "crossq_in_a_vector_env"])
def test_other_networks_and_environments_stay_legal(case):
    config = {"hidden": (4,), "warmup_steps": 16, "batch_size": 8}
    if case == "qmix":
        env, config = Pair, config | {"multiagent_networks": "shared", "mixer": "qmix"}
        agent = tfl.DQN(*spaces_of(env), config_for(False, **config))
    else:
        env, config = vector_of_forced, config | {"batch_norm": True, "quantiles": 3}
        agent = tfl.SAC(UNIT, Forced(True).action_space, config_for(True, **config))
    before = agent.get_weights()
    tfl.train(agent, env, steps=200, progress=False)
    assert not all(map(np.array_equal, before, agent.get_weights()))


class Compiled(tfl.TensorFlowEnv):
    """Pays -1 for an illegal pair."""

    masks = spaces.Dict(machine=spaces.MultiBinary([3, 4]))
    observation_space = spaces.Dict(seen=UNIT, action_mask=masks)
    action_space = Forced().action_space

    def reset(self, count, seed):
        job = tf.random.stateless_uniform([count], seed, 0, 3, tf.int32)
        legal = tf.one_hot(job, 3)[..., None] * MACHINES
        return legal, {"seen": tf.zeros([count, 2]), "action_mask": {"machine": legal > 0}}

    def step(self, state, action, seed):
        pairs = tf.stack([action["job"], action["machine"]], axis=1)
        reward = tf.gather_nd(state, pairs, batch_dims=1) - 1
        return *self.reset(len(state), seed), reward, reward < 1, False


@pytest.mark.slow
def test_a_compiled_environments_tables_are_read():
    agent = tfl.DQN(Compiled.observation_space, Compiled.action_space, config_for(False))
    batch = tfl.Collector(Compiled, agent, num_envs=8).collect(64)
    assert not batch.rewards.any()
    assert len(np.unique(batch.actions, axis=0)) == MACHINES.sum()


@pytest.mark.slow
def test_minari_keeps_the_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = tfl.record("random", functools.partial(Forced, has_speed=True), episodes=4)
    steps.to_minari("forced-v0")
    read = tfl.SequenceBatch.from_minari("forced-v0")
    assert read.interface.action.depends_on == ("machine:job",)
    here, layout = steps.frame_of_step, steps.interface.action
    given = [layout.illegal_given(b.frames.illegal[here], b.actions) for b in (steps, read)]
    np.testing.assert_array_equal(*given)


def test_a_replay_takes_steps_with_plain_masks_but_not_tables_that_nobody_reads():
    class Plain(Forced):
        def reset(self, **options):
            observation, _ = super().reset(**options)
            return observation, {
                "action_mask": {"job": np.arange(3) == self.job, "machine": [0, 0, 0, 1]}
            }

    tables, plain = (tfl.record("random", env, steps=4) for env in (Forced, Plain))
    replay = tfl.ReplayBuffer(9)
    replay.add(tables)
    replay.add(plain)
    assert len(replay) == 8
    replay = tfl.ReplayBuffer(9)
    replay.add(plain)
    with pytest.raises(tfl.UserError, match=r"their masks need depends_on=\('machine:job',\)"):
        replay.add(tables)


def test_the_job_shops_rewards_add_up_to_its_makespan_and_its_rules_rank_as_usual():
    shop = job_shop.JobShop()

    def play(job_rule, seed):
        observation, _ = shop.reset(seed=seed)
        first_estimate, is_over, rewards, energy = observation["shop"][-3:-1].sum(), False, [], 0
        while not is_over:
            assert shop.observation_space.contains(observation)
            action = job_shop.dispatch(shop, job_rule, "earliest end")
            observation, reward, is_over, _, info = shop.step(action)
            rewards.append(reward)
            energy += info["energy"]
        assert len(rewards) == 40 and energy > info["makespan"]
        assert first_estimate - sum(rewards) == pytest.approx(info["makespan"])
        return info["makespan"]

    most, least = (sum(play(f"{w} work remaining", s) for s in range(5)) for w in ("most", "least"))
    assert most < least

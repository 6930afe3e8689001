import ast
import dataclasses
import functools
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests import documented_api
from tests.tasks import UNIT, Counter, Sampled, same_weights, spaces_of
from tfagents_lite import parts
from tfagents_lite.importing import import_function

REINFORCE = "algorithms/reinforce.py:Reinforce"
PAPERS = [Path("algorithms/reinforce.py"), Path("algorithms/vtrace.py")]
PAPERS += [Path(f"tfagents_lite/algorithms/{name}.py") for name in ("dqn", "ppo", "sac", "td3")]
TWO = spaces.Discrete(2)
train = functools.partial(tfl.train, progress=False)


@pytest.mark.parametrize("path", PAPERS, ids=lambda path: path.stem)
def test_an_algorithm_uses_only_documented_names(path):
    manual = documented_api.as_text()
    files = [path, *path.parent.glob(f"{path.stem}_critics.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not any(name.name.startswith("tfagents_lite.") for name in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tfagents_lite"):
            if node.module.endswith(f".{path.stem}_critics"):
                continue
            assert node.module == "tfagents_lite"
            assert {name.name for name in node.names} <= set(tfl.__all__)
    own = {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    own |= {"config", "shape", "items", "insert"}
    for node in nodes:
        owner = ast.unparse(node.value) if isinstance(node, ast.Attribute) else "tf"
        if owner not in ("tf", "np", "math", "dataclasses") and not owner.endswith("config"):
            assert node.attr in own or is_named(node.attr, manual), node.attr


def is_named(name, text):
    return any(f"{before}{name}{after}" in text for before in "`." for after in "`(")


def test_reinforce_is_short_and_learns_cartpole():
    assert len(PAPERS[0].read_text().splitlines()) <= 90
    agent = tfl.Agent(import_function(REINFORCE), *spaces_of("CartPole-v1"))

    def stop_when_good(run):  # Its score swings, so no fixed step suits every CPU.
        if any(row.get("eval/return", 0) > 450 for row in run.history):
            run.stop()

    options = {"eval_every": 10_000, "eval_episodes": 10, "callbacks": [stop_when_good]}
    train(agent, "CartPole-v1", steps=150_000, num_envs=2, **options)
    assert tfl.evaluate(agent.policy, "CartPole-v1", episodes=10, seed=7).mean_return > 400


@pytest.mark.slow
def test_reinforce_gets_memory_workers_resume_flags_and_export(tmp_path):
    def run(program, *flags, check=True):
        command = [sys.executable, "-m", f"tfagents_lite.bin.{program}", *flags]
        return subprocess.run(command, check=check, capture_output=True, text=True)

    algorithm, cue = import_function(REINFORCE), "tfagents_lite/Cue-v0"
    settings = {"memory": "lstm", "memory_size": 16, "rollout_steps": 33, "sequence_length": 5}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += [f"--agent={REINFORCE}", f"--env={cue}", f"--root_dir={tmp_path}", "--num_envs=4"]
    run("train", *flags, "--steps=1000", "--num_workers=2")
    resumed, unbroken = (tfl.Agent(algorithm, *spaces_of(cue), settings) for _ in range(2))
    assert train(resumed, cue, steps=12_000, num_envs=4, root_dir=tmp_path).exact
    train(unbroken, cue, steps=12_000, num_envs=4)
    assert same_weights(resumed, unbroken)

    refused = run("eval", f"--root_dir={tmp_path}", check=False)
    assert "has the algorithm Reinforce" in refused.stderr
    scored = run(
        "eval", f"--root_dir={tmp_path}", f"--agent={REINFORCE}", "--json", "--episodes=50"
    )
    assert json.loads(scored.stdout)["mean_return"] == 1
    tfl.export(tfl.load(tmp_path, algorithm=algorithm), tmp_path / "policy.tflite", format="litert")
    for other in (None, Average):
        with pytest.raises(tfl.UserError, match="has the algorithm Reinforce"):
            tfl.load(tmp_path, algorithm=other)


@dataclasses.dataclass
class AverageConfig:
    widths: tuple[int, ...] = (3,)
    warmup_steps: int = 4


class Average(tfl.Algorithm):
    """Two optimizers, a model of its own with a target, and a variable."""

    config_type = AverageConfig

    def __init__(self, build, config):
        self.model = build.model(lambda: keras.layers.Dense(1))
        self.slow = build.target(self.model)
        self.mean = build.variable(0.0, "mean")
        self.optimizers = [
            build.optimizer(self.model),
            build.optimizer(self.mean, learning_rate=0.1),
        ]

    def feed(self):
        return parts.Replay.of(self.config)

    def act(self, inputs, noise):
        value = self.slow(inputs)[:, 0]
        return parts.Decision(tf.cast(value > self.mean, tf.int32), {"value": value})

    def update(self, steps, context):
        error = self.model(steps.inputs)[:, 0] - steps.reward
        self.optimizers[0].minimize(steps.mean(error**2), context)
        self.optimizers[1].minimize(steps.mean((self.mean - steps.extras["double"]) ** 2), context)
        self.slow.update(0.5)
        return parts.Update({"draw": tf.random.stateless_uniform((), context.seed())})


class Doubling(tfl.Transform):
    def __init__(self):
        self.steps = 0

    def __call__(self, batch):
        self.steps += batch.steps
        return batch.with_extras(double=2 * batch.reward).with_rewards(batch.rewards + self.steps)

    def state(self):
        return {"steps": self.steps}

    def restore(self, state):
        self.steps = state["steps"]


def test_any_networks_optimizers_and_transforms_resume_exactly(tmp_path):
    def run(steps, root, transforms):
        agent = tfl.Agent(Average, *spaces_of(Counter), AverageConfig(), transforms=transforms)
        return agent, train(agent, Counter, steps=steps, root_dir=root, log_every=1)

    unbroken, whole = run(150, None, [Doubling()])
    run(70, tmp_path, [Doubling()])
    resumed, _ = run(150, tmp_path, [Doubling()])
    assert same_weights(resumed, unbroken)
    assert resumed.transforms[0].steps == 150
    assert resumed.algorithm.mean.numpy() == pytest.approx(4, abs=0.3)
    assert whole.history[-1]["episode/return"] == 6
    assert len({row["train/draw"] for row in whole.history[-9:]}) == 9
    assert tfl.load(tmp_path, algorithm=Average).config.widths == (3,)
    with pytest.raises(tfl.UserError, match=r"transforms is \[\] but was \['Doubling'\]"):
        run(160, tmp_path, [])


def test_a_transform_changes_what_a_released_agent_learns():
    config = tfl.PPOConfig(hidden=(), rollout_steps=64, learning_rate=0.05)

    def pay_for_zeros(batch):
        return batch.with_rewards(tf.cast(batch.action == 0, tf.float32))

    agent = tfl.PPO(*spaces_of(Counter), config, transforms=[pay_for_zeros])
    train(agent, Counter, steps=640)
    assert agent.policy.inspect([[0.0], [2.0]])["probabilities"][:, 0].min() > 0.9


def faulty(**methods):
    class Faulty(tfl.Algorithm):
        def __init__(self, build, config):
            self.actor = build.policy()
            self.optimizer = build.optimizer(self.actor)
            methods.get("build", lambda _: None)(self)

        def feed(self):
            return parts.Rollouts(steps=4)

        def act(self, inputs, noise):
            return methods.get("act", parts.Decision)(self.actor(inputs).sample(noise))

        def update(self, steps, context):
            self.optimizer.minimize(methods["loss"](steps, self.actor(steps.inputs)), context)
            return parts.Update()

    return Faulty


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"build": lambda own: setattr(own, "x", tf.Variable(0.0, name="x"))}, "holds 'x:0'"),
        ({"build": lambda own: setattr(own, "x", keras.layers.Dense(1))}, "build.model"),
        ({"act": lambda action: action}, "must return a Decision"),
        ({"act": lambda action: parts.Decision({"a": action})}, "nested like the action"),
        ({"loss": lambda steps, policy: policy.entropy()}, "A loss is one number"),
        ({"loss": lambda steps, policy: steps.mean(steps.reward)}, "does not depend on"),
        (
            {"loss": lambda steps, policy: steps.mean(policy.entropy()[:, None])},
            "one value for each",
        ),
        ({"loss": lambda steps, policy: steps.next_inputs}, "rollout.evaluate"),
        ({"loss": lambda steps, policy: steps.mean(policy)}, "A distribution is no action"),
    ],
)
def test_a_slip_in_an_algorithm_is_named(methods, message):
    with pytest.raises(tfl.UserError, match=message):
        agent = tfl.Agent(faulty(**methods), UNIT, TWO, {"hidden": ()})
        seen = np.zeros((2, 2))
        agent.train(tfl.Experience(seen, [0, 1], [1, 1], seen, [1, 1], [0, 0]))


class Delayed(tfl.Algorithm):
    """A deterministic actor that moves at every second step."""

    def __init__(self, build, config):
        super().__init__(build, config)
        self.actor = build.policy(squashed=True)
        self.critic = build.critic()
        self.actor_optimizer = build.optimizer(self.actor)
        self.critic_optimizer = build.optimizer(self.critic)

    def feed(self):
        return parts.Replay()

    def act(self, inputs, noise):
        return parts.Decision(self.actor(inputs).shifted(0.1 * noise.normal + [0.0, 0.5, 9.0]))

    def update(self, steps, context):
        action = self.actor(steps.inputs).mode()
        value = steps.mean(self.critic(steps.inputs, action).of(action))
        self.critic_optimizer.minimize(value, context)
        self.delay(-value, context, self.critic_optimizer.steps % 2 == 0)
        return parts.Update()

    def delay(self, loss, context, is_due):
        self.actor_optimizer.minimize(loss, context, when=is_due)


def test_an_optimizer_waits_for_its_condition_and_noise_reaches_every_leaf():
    space = spaces.Dict(a=spaces.Box(-2, 2, (2,)), b=spaces.Box(0, 1, (1,)))
    agent = tfl.Agent(Delayed, UNIT, space, {"hidden": ()})
    for variable in agent.algorithm.actor.variables:
        variable.assign(tf.zeros_like(variable))
    action, _ = agent.policy.act([0, 0])
    assert (action["a"].tolist(), action["b"].tolist()) == ([0, 1], [1])

    batch = tfl.Collector(Sampled(UNIT, space), "random").collect(4)
    biases = []
    for _ in range(3):
        agent.train(batch)
        biases.append(agent.algorithm.actor.variables[-1].numpy().tolist())
    assert not any(biases[0])
    assert biases[0] != biases[1] == biases[2]

    class Branching(Delayed):
        def delay(self, loss, context, is_due):
            tf.cond(is_due, lambda: self.actor_optimizer.minimize(loss, context), lambda: None)

    with pytest.raises(tfl.UserError, match="Give it when="):
        tfl.Agent(Branching, UNIT, space, {"hidden": ()}).train(batch)
    with pytest.raises(tfl.UserError, match=r"tfl.Agent\(Delayed"):
        Delayed(UNIT, space)

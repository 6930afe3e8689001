"""The speed workloads, and each toolkit's agent for them, built from one set of settings."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from benchmarks import envs
from benchmarks.common import Stopwatch
from benchmarks.pinned import PINNED

ENDLESS = 10**9
REJAX_STEPS_PER_CALL = 2**15


@dataclasses.dataclass(frozen=True)
class Workload:
    agent: str
    make_env: Callable[[], Any]
    config: dict[str, Any]  # In our names; `peer_model` translates them.
    num_envs: int = 1
    peers: tuple[str, ...] = ("sb3", "sbx")


_ALL = dict(learning_rate=3e-4, discount=0.99, normalize_observations=False)
_PPO = dict(
    _ALL,
    hidden=(64, 64),
    activation="tanh",
    gae_lambda=0.95,
    clip=0.2,
    entropy_cost=0.0,
    max_gradient_norm=0.5,
    normalize_rewards=False,
)
_REPLAY = dict(
    _ALL, activation="relu", replay_size=100_000, warmup_steps=256, n_step=1, prioritized=False
)
_DQN = dict(
    _REPLAY,
    batch_size=64,
    double=False,
    dueling=False,
    # Constant, because a random action costs the peers less than a greedy one.
    epsilon_start=0.05,
    epsilon_end=0.05,
    target_update_interval=128,
    max_gradient_norm=10.0,
)
_DQN_SMALL = dict(_DQN, hidden=(64, 64), train_every=4, gradient_steps=1)
_SAC = dict(_REPLAY, hidden=(256, 256), batch_size=256, tau=0.005, max_gradient_norm=None)
_LSTM = dict(_PPO, hidden=(64,), memory="lstm", memory_size=64, sequence_length=32)
_PPO_16 = dict(_PPO, rollout_steps=128, batch_size=512, epochs=4)
_PPO_1024 = dict(_PPO, rollout_steps=32, batch_size=4096, epochs=1)
_PIXELS = dict(hidden=(), activation="relu")  # Only the default convolutions and their dense layer.

WORKLOADS = {
    "sac-small": Workload(
        "SAC",
        envs.unit_pendulum,
        dict(_SAC, hidden=(64, 64), batch_size=100, train_every=1, gradient_steps=1),
        peers=("rltools",),
    ),
    "ppo-small": Workload(
        "PPO",
        envs.unit_pendulum,
        dict(_PPO, activation="relu", rollout_steps=1024, batch_size=256, epochs=2),
        num_envs=4,
        peers=("rltools",),
    ),
    "ppo-1": Workload(
        "PPO", envs.cartpole, dict(_PPO, rollout_steps=2048, batch_size=64, epochs=10)
    ),
    "ppo-16": Workload("PPO", envs.cartpole, _PPO_16, num_envs=16),
    "dqn-small": Workload("DQN", envs.cartpole, _DQN_SMALL),
    "dqn-small-prioritized": Workload(
        "DQN", envs.cartpole, dict(_DQN_SMALL, prioritized=True), peers=()
    ),
    "dqn-burst": Workload(
        "DQN", envs.cartpole, dict(_DQN, hidden=(256, 256), train_every=256, gradient_steps=128)
    ),
    "sac": Workload("SAC", envs.pendulum, dict(_SAC, train_every=1, gradient_steps=1)),
    "ppo-lstm": Workload(
        "PPO",
        envs.cartpole_without_velocities,
        dict(_LSTM, rollout_steps=32, batch_size=256, epochs=20),
        num_envs=8,
        peers=("sb3",),
    ),
    "ppo-pixels": Workload(
        "PPO",
        envs.Pixels,
        dict(_PPO, **_PIXELS, share_network=True, rollout_steps=128, batch_size=256, epochs=4),
        num_envs=8,
    ),
    "dqn-pixels": Workload(
        "DQN", envs.Pixels, dict(_DQN_SMALL, **_PIXELS, batch_size=32, replay_size=10_000)
    ),
    "ppo-vector": Workload("PPO", envs.vector_cartpole, _PPO_1024),
    "ppo-compiled": Workload("PPO", envs.compiled_cartpole, _PPO_1024, 1024, peers=("rejax",)),
    "ppo-compiled-16": Workload("PPO", envs.compiled_cartpole, _PPO_16, 16, peers=("rejax",)),
}

_PEER_NAMES = {
    "learning_rate": "learning_rate",
    "discount": "gamma",
    "batch_size": "batch_size",
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "gae_lambda": "gae_lambda",
    "clip": "clip_range",
    "entropy_cost": "ent_coef",
    "replay_size": "buffer_size",
    "warmup_steps": "learning_starts",
    "train_every": "train_freq",
    "gradient_steps": "gradient_steps",
    "epsilon_start": "exploration_initial_eps",
    "epsilon_end": "exploration_final_eps",
    "tau": "tau",
}


def our_agent(workload: Workload) -> Any:
    import tfagents_lite as tfl

    config = getattr(tfl, f"{workload.agent}Config")(**PINNED[workload.agent] | workload.config)
    env = workload.make_env()
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    spaces = (getattr(env, f"{prefix}{kind}_space") for kind in ("observation", "action"))
    return getattr(tfl, workload.agent)(*spaces, config, seed=0)


def peer_env(workload: Workload) -> Any:
    """The workload's environments as the `VecEnv` that Stable-Baselines3 and SBX take."""
    from stable_baselines3.common.env_util import make_vec_env

    from benchmarks.peer_vector import ArrayVecEnv

    env = workload.make_env()
    if isinstance(env, gym.vector.VectorEnv):
        return ArrayVecEnv(env)
    return make_vec_env(workload.make_env, workload.num_envs)


def peer_model(workload: Workload, side: str, env: Any) -> Any:
    """Returns the model of "sb3" or "sbx" for a vector environment.

    The activations and gradient clipping above are the peers' defaults, except that SBX's DQN
    cannot clip.
    """
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    config = workload.config
    settings = {theirs: config[ours] for ours, theirs in _PEER_NAMES.items() if ours in config}
    settings.update(seed=0, device="cpu", policy_kwargs={"net_arch": list(config["hidden"])})
    if "target_update_interval" in config:  # The peers count it in environment steps.
        settings["target_update_interval"] = (
            config["target_update_interval"] * config["train_every"] // config["gradient_steps"]
        )
    has_pixels = len(env.observation_space.shape) == 3
    policy = "CnnPolicy" if has_pixels else "MlpPolicy"
    if side == "sbx":
        import sbx

        if has_pixels and workload.agent == "DQN":  # There it sizes the convolutions' dense layer.
            settings["policy_kwargs"]["net_arch"] = [512]
        return getattr(sbx, workload.agent)(policy, env, **settings)
    if "memory" in config:
        import sb3_contrib

        settings["policy_kwargs"]["lstm_hidden_size"] = config["memory_size"]
        return sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, **settings)
    return getattr(stable_baselines3, workload.agent)(policy, env, **settings)


def time_peer(model: Any, stopwatch: Stopwatch) -> None:
    """Trains a peer's model until the stopwatch is done."""
    from stable_baselines3.common.callbacks import BaseCallback

    class Done(Exception):
        pass

    class Timer(BaseCallback):
        def _on_rollout_start(self) -> None:  # The first hook after an update.
            if stopwatch.tick(model.num_timesteps):
                raise Done

        def _on_step(self) -> bool:
            return True

    with contextlib.suppress(Done):
        model.learn(ENDLESS, callback=Timer())


def time_rejax(workload: Workload, stopwatch: Stopwatch) -> None:
    """Trains Rejax's PPO, without evaluations, until the stopwatch is done."""
    import jax
    import rejax

    config = workload.config
    cycle_steps = workload.num_envs * config["rollout_steps"]
    ppo = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": config["hidden"], "activation": config["activation"]},
        num_envs=workload.num_envs,
        num_steps=config["rollout_steps"],
        num_minibatches=cycle_steps // config["batch_size"],
        num_epochs=config["epochs"],
        learning_rate=config["learning_rate"],
        gamma=config["discount"],
        gae_lambda=config["gae_lambda"],
        clip_eps=config["clip"],
        ent_coef=config["entropy_cost"],
        max_grad_norm=config["max_gradient_norm"],
    )
    # Rejax compiles a whole run. Many cycles a call keep the cost of calls out of its figure too.
    cycles = max(REJAX_STEPS_PER_CALL // cycle_steps, 1)
    train = jax.jit(lambda s: jax.lax.fori_loop(0, cycles, lambda _, s: ppo.train_iteration(s), s))
    state = ppo.init_state(jax.random.PRNGKey(0))

    def call() -> int:
        nonlocal state
        state = jax.block_until_ready(train(state))
        return cycles * cycle_steps

    stopwatch.repeat(call)


def time_rltools(workload: Workload, stopwatch: Stopwatch) -> None:
    """Trains RLtools' SAC or PPO until the stopwatch is done. Its first run compiles C++.

    It cannot clip gradients.
    """
    import rltools

    config = workload.config
    settings = {
        "enable_evaluation": False,
        "interface_name": "benchmark",
        "STEP_LIMIT": ENDLESS,
        "GAMMA": config["discount"],
        "OPTIMIZER_ALPHA": config["learning_rate"],
        "N_ENVIRONMENTS": workload.num_envs,
        "EPISODE_STEP_LIMIT": workload.make_env().spec.max_episode_steps,
    }
    for network in ("ACTOR", "CRITIC"):
        settings[f"{network}_HIDDEN_DIM"] = config["hidden"][0]
        settings[f"{network}_NUM_LAYERS"] = len(config["hidden"]) + 1
        settings[f"{network}_ACTIVATION_FUNCTION"] = config["activation"].upper()
    if workload.agent == "SAC":
        for network in ("ACTOR", "CRITIC"):
            settings[f"{network}_BATCH_SIZE"] = config["batch_size"]
            settings[f"{network}_POLYAK"] = 1 - config["tau"]
        settings["REPLAY_BUFFER_CAP"] = config["replay_size"]
        settings["N_WARMUP_STEPS"] = config["warmup_steps"]
    else:
        settings["ON_POLICY_RUNNER_STEPS_PER_ENV"] = config["rollout_steps"]
        settings["BATCH_SIZE"] = config["batch_size"]
        settings["N_EPOCHS"] = config["epochs"]
        settings["LAMBDA"] = config["gae_lambda"]
        settings["EPSILON_CLIP"] = config["clip"]
        settings["ACTION_ENTROPY_COEFFICIENT"] = config["entropy_cost"]
    state = getattr(rltools, workload.agent)(workload.make_env, **settings).State(0)
    cycle_steps = workload.num_envs * config.get("rollout_steps", 1)

    def cycle() -> int:
        state.step()
        return cycle_steps

    stopwatch.repeat(cycle)

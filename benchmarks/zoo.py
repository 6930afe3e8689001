"""Stable-Baselines3 with the settings published by RL Baselines3 Zoo.

Source: hyperparams/{ppo,dqn,sac}.yml in https://github.com/DLR-RM/rl-baselines3-zoo.
"""

import time
from typing import Any

import gymnasium as gym

from benchmarks.common import Result

SETTINGS: dict[str, dict[str, Any]] = {
    "ppo_cartpole": dict(
        algorithm="PPO",
        env="CartPole-v1",
        steps=100_000,
        num_envs=8,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        ent_coef=0.0,
        linear_decay=dict(learning_rate=1e-3, clip_range=0.2),
    ),
    "dqn_cartpole": dict(
        algorithm="DQN",
        env="CartPole-v1",
        steps=50_000,
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        gamma=0.99,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs=dict(net_arch=[256, 256]),
    ),
    "dqn_acrobot": dict(
        algorithm="DQN",
        env="Acrobot-v1",
        steps=100_000,
        learning_rate=6.3e-4,
        batch_size=128,
        buffer_size=50_000,
        learning_starts=0,
        gamma=0.99,
        target_update_interval=250,
        train_freq=4,
        gradient_steps=-1,
        exploration_fraction=0.12,
        exploration_final_eps=0.1,
        policy_kwargs=dict(net_arch=[256, 256]),
    ),
    "sac_pendulum": dict(algorithm="SAC", env="Pendulum-v1", steps=20_000, learning_rate=1e-3),
}


def episode_seeds(name: str, episodes: int, eval_seed: int) -> Result:
    """The seeds that our evaluation resets with. Other starts move Pendulum's score by 15."""
    import tfagents_lite as tfl

    seeds = []

    class NoteSeeds(gym.Wrapper[Any, Any, Any, Any]):
        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    env = NoteSeeds(gym.make(SETTINGS[name]["env"]))
    tfl.evaluate("random", env, episodes=episodes, seed=eval_seed)
    return {"seeds": seeds[:episodes]}


def train_and_evaluate(name: str, seed: int, eval_seeds: list[int]) -> Result:
    """Runs in the peers' interpreter. `trained_at` is on the clock that all processes share."""
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    settings = dict(SETTINGS[name])
    algorithm, env_id, steps = (settings.pop(key) for key in ("algorithm", "env", "steps"))
    env = make_vec_env(env_id, settings.pop("num_envs", 1), seed=seed)
    for key, start in settings.pop("linear_decay", {}).items():
        settings[key] = lambda remaining, start=start: remaining * start
    model = getattr(sb3, algorithm)("MlpPolicy", env, seed=seed, device="cpu", **settings)
    model.learn(steps)
    trained_at, cpu_seconds = time.monotonic(), time.process_time()
    eval_env, returns = make_vec_env(env_id), []
    for eval_seed in eval_seeds:
        eval_env.seed(eval_seed)
        returns.append(float(evaluate_policy(model, eval_env, n_eval_episodes=1)[0]))
    return {
        "trained_at": trained_at,
        "cpu_seconds": cpu_seconds,  # Well under the wall time if the core was shared.
        "steps": steps,
        "returns": returns,
        "version": sb3.__version__,
    }

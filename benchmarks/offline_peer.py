"""d3rlpy's side of benchmarks/offline.py. It runs in an environment of its own."""

import time
from statistics import fmean
from typing import Any

from benchmarks.common import Result

UPDATES_IN_A_CYCLE = 100


class CpuClock:
    """Counts updates per CPU second, after the first cycles, which compile and warm up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._start: tuple[float, int] | None = None
        self.rate: float | None = None

    def tick(self, updates: int) -> bool:
        """Takes the updates so far. Returns whether the timing is done."""
        now = time.process_time()
        if self._start is None:
            if updates >= 2 * UPDATES_IN_A_CYCLE:
                self._start = now, updates
        elif now - self._start[0] >= self._seconds:
            self.rate = (updates - self._start[1]) / (now - self._start[0])
        return self.rate is not None


def _training(agent: str, config: Result, path: str, seed: int, updates: int) -> tuple[Any, Any]:
    """Returns the learner, and an iterator that takes one cycle of updates at a time."""
    import d3rlpy
    import numpy as np
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    logs = np.load(path)
    timeouts = np.zeros(logs["reward"].shape)
    timeouts[:, -1] = 1
    flat = [logs[name].reshape(timeouts.size, -1) for name in ("observation", "action", "reward")]
    dataset = d3rlpy.dataset.MDPDataset(
        *flat,
        terminals=np.zeros(timeouts.size),
        timeouts=timeouts.ravel(),
        action_space=d3rlpy.ActionSpace.CONTINUOUS,
    )
    encoder = d3rlpy.models.VectorEncoderFactory(config["hidden"])
    shared = {
        "batch_size": config["batch_size"],
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
        "action_scaler": d3rlpy.preprocessing.MinMaxActionScaler(np.array([-2.0]), np.array([2.0])),
    }
    if agent == "BC":
        settings = d3rlpy.algos.BCConfig(
            learning_rate=config["learning_rate"], encoder_factory=encoder, **shared
        )
    else:
        unit = np.sqrt(np.square(logs["reward"]).mean() / (1 - config["discount"]))  # As ours.
        settings = d3rlpy.algos.IQLConfig(
            reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(float(1 / unit)),
            actor_learning_rate=config["learning_rate"],
            critic_learning_rate=config["learning_rate"],
            actor_encoder_factory=encoder,
            critic_encoder_factory=encoder,
            value_encoder_factory=encoder,
            gamma=config["discount"],
            tau=config["tau"],
            expectile=config["expectile"],
            weight_temp=config["inverse_temperature"],
            max_weight=config["max_weight"],
            **shared,
        )
    learner = settings.create()
    cycles = learner.fitter(
        dataset,
        n_steps=updates,
        n_steps_per_epoch=UPDATES_IN_A_CYCLE,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        save_interval=updates,
    )
    return learner, cycles


def learn(
    agent: str, config: Result, path: str, seed: int, updates: int, episode_seeds: list[int]
) -> Result:
    import gymnasium
    import numpy as np

    learner, cycles = _training(agent, config, path, seed, updates)
    for _ in cycles:
        pass
    envs = [gymnasium.make("Pendulum-v1") for _ in episode_seeds]
    seen = [env.reset(seed=own)[0] for env, own in zip(envs, episode_seeds)]
    returns = np.zeros(len(envs))
    for _ in range(envs[0].spec.max_episode_steps):
        steps = [env.step(action) for env, action in zip(envs, learner.predict(np.array(seen)))]
        seen = [step[0] for step in steps]
        returns += [step[1] for step in steps]
    return {"score": fmean(returns)}


def rate(agent: str, config: Result, path: str, seconds: float) -> Result:
    _, cycles = _training(agent, config, path, 0, 10**9)
    clock = CpuClock(seconds)
    for cycle, _ in cycles:
        if clock.tick(cycle * UPDATES_IN_A_CYCLE):
            break
    return {"rate": clock.rate}

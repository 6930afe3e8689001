"""A flexible job shop, whose action is a job and then a machine that can do its next operation.

tfl.PPOConfig(depends_on=("machine:job",), point_at=("job:jobs",))
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import UserError, check_count

DURATIONS = (1, 20)  # Drawn for each operation on each machine, and scaled by the machine's pace.
CAPABLE = 0.6  # The probability that a machine can do an operation.
SOFTNESS = 0.2  # Of the estimate of the makespan, as a share of the work left for each machine.
NEVER = 1e6


class JobShop(gymnasium.Env):
    """Schedules a new random instance in each episode, to finish it as early as possible.

    A job is a fixed order of operations, each of which only some machines can do. An action
    queues a job's next operation on a machine, where it starts once both are free. The mask in
    `info` is a table, [jobs, machines]. It also rules out a pair that could not start before
    another has ended, which never loses the best schedule (Giffler and Thompson 1960).

    Each reward is the fall in an estimate of the makespan, so an episode's return is the first
    estimate minus the makespan. The last `info` holds "makespan", and every one the step's
    "energy". Machine 0 is the fastest and uses the most energy, and the last is the thriftiest.

    Args:
        jobs: The number of jobs.
        machines: The number of machines.
        operations: The number of operations in each job.
    """

    def __init__(self, jobs: int = 8, machines: int = 4, operations: int = 5) -> None:
        for name, count in {"jobs": jobs, "machines": machines, "operations": operations}.items():
            check_count(name, count)
        self._shape = (jobs, operations, machines)
        self._pace = np.linspace(0.8, 1.2, machines)
        self.power = self._pace**-3
        self.action_space = spaces.Dict(
            job=spaces.Discrete(jobs), machine=spaces.Discrete(machines)
        )
        job = spaces.Box(-np.inf, np.inf, (3 * machines + 7,))
        self.observation_space = spaces.Dict(
            jobs=spaces.Sequence(job, stack=True), shop=spaces.Box(-np.inf, np.inf, (machines + 3,))
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        rng, (jobs, _, machines) = self.np_random, self._shape
        durations = np.ceil(rng.uniform(*DURATIONS, self._shape) * self._pace)
        draws = rng.random(self._shape)
        durations *= (draws < CAPABLE) | (draws == draws.min(axis=2, keepdims=True))
        # [jobs, operations + 1, machines], with 0 where a machine cannot, and after the last.
        self._durations = np.pad(durations, [(0, 0), (0, 1), (0, 0)])
        shortest = np.where(durations > 0, durations, NEVER).min(axis=2)
        self._work_from = np.pad(shortest[:, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])
        self._done = np.zeros(jobs, int)
        self.job_free = np.zeros(jobs)
        self.machine_free = np.zeros(machines)
        return self._observe()

    def step(self, action: dict[str, int]) -> tuple[Any, float, bool, bool, dict]:
        job, machine = action["job"], action["machine"]
        if not self.legal[job, machine]:
            raise UserError(f"The mask rules out job {job} on machine {machine}.")
        duration = self.durations[job, machine]
        self.job_free[job] = self.machine_free[machine] = self.starts[job, machine] + duration
        self._done[job] += 1
        estimate = self._estimate
        observation, info = self._observe()
        info["energy"] = float(duration * self.power[machine])
        if is_over := not self.operations_left.any():
            info["makespan"] = float(self.machine_free.max())
        return observation, float(estimate - self._estimate), is_over, False, info

    def _observe(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Times count from the earliest possible start, and not from the episode's."""
        jobs = np.arange(len(self._done))
        self.durations = self._durations[jobs, self._done]  # Of each job's next operation.
        self.work_left = self._work_from[jobs, self._done]
        self.operations_left = self._shape[1] - self._done
        self.starts = np.maximum(self.job_free[:, None], self.machine_free)
        is_capable = self.durations > 0
        starts = np.where(is_capable, self.starts, NEVER)
        ends = starts + self.durations
        first_start, first_end = starts.min(axis=1), ends.min(axis=1)
        self.legal = legal = starts < first_end.min()
        now = min(first_start.min(), self.machine_free.max())

        # A soft maximum of lower bounds, which hardens as the work runs out.
        load = self.work_left.sum() / len(self.machine_free)
        load_bound, job_bounds = self.machine_free.mean() + load, self.job_free + self.work_left
        bounds, softness = np.append(job_bounds, load_bound), SOFTNESS * load + 1e-9
        top = bounds.max()
        self._estimate = top + softness * np.log(np.exp((bounds - top) / softness).sum())

        # What a pair costs the shop: the machine's wait, and its time beyond the fastest one's.
        shortest = np.where(is_capable, self.durations, NEVER).min(axis=1)
        waste = ends - self.machine_free - shortest[:, None]
        by_machine = [legal, legal * waste, legal * (ends - first_end[:, None])]
        by_job = [
            first_start - now,
            first_end - now,
            np.where(legal, waste, NEVER).min(axis=1),
            shortest,
            self.work_left - self.work_left.max(),
            self.operations_left,
            first_start + self.work_left - self._estimate,
        ]
        features = np.concatenate([*by_machine, np.array(by_job).T], axis=1)
        features[~legal.any(axis=1), :-3] = 0
        features[self.operations_left == 0] = 0
        totals = [load_bound - now, self._estimate - load_bound, self.operations_left.sum()]
        shop = np.concatenate([self.machine_free - now, totals])
        observation = {"jobs": features.astype(np.float32), "shop": shop.astype(np.float32)}
        return observation, {"action_mask": {"machine": legal}}


# Dispatching rules. The lowest number goes first. A job rule also gets each job's duration.
JOB_RULES: dict[str, Callable[[JobShop, np.ndarray], np.ndarray]] = {
    "first in, first out": lambda shop, durations: shop.job_free,
    "shortest operation": lambda shop, durations: durations,
    "longest operation": lambda shop, durations: -durations,
    "most work remaining": lambda shop, durations: -shop.work_left,
    "least work remaining": lambda shop, durations: shop.work_left,
    "most operations remaining": lambda shop, durations: -shop.operations_left,
}
MACHINE_RULES: dict[str, Callable[[JobShop], np.ndarray]] = {
    "shortest duration": lambda shop: shop.durations,
    "earliest start": lambda shop: shop.starts + shop.durations / NEVER,
    "earliest end": lambda shop: shop.starts + shop.durations,
}


def dispatch(shop: JobShop, job_rule: str, machine_rule: str) -> dict[str, int]:
    """Returns the action of a pair of rules, among the jobs that can start the soonest.

    Args:
        shop: The environment, without wrappers.
        job_rule: A key of `JOB_RULES`.
        machine_rule: A key of `MACHINE_RULES`.
    """
    # A job waits for the machine that its rule prefers, unless all jobs would have to.
    for allowed in (shop.durations > 0, shop.legal):
        machines = np.where(allowed, MACHINE_RULES[machine_rule](shop), np.inf).argmin(axis=1)
        pairs = np.arange(len(machines)), machines
        if shop.legal[pairs].any():
            break
    starts = np.where(shop.legal[pairs], shop.starts[pairs], np.inf)
    priority = JOB_RULES[job_rule](shop, shop.durations[pairs])
    job = np.where(starts == starts.min(), priority, np.inf).argmin()
    return {"job": int(job), "machine": int(machines[job])}

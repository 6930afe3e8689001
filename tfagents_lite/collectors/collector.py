"""Collection for users who write their own loop."""

import dataclasses
import itertools
from typing import Any, Self

from tfagents_lite.collectors.lineup import SOLE, PolicyFor, by_name, cast, make_lineup
from tfagents_lite.collectors.pool import MAX_RESTARTS, WORKER_TIMEOUT, RunnerPool
from tfagents_lite.errors import check_count

_serial = itertools.count()


class Collector:
    """Explores with a policy, or a dict of them. Episodes go on from one `collect` to the next."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        num_envs: int = 1,
        seed: int = 0,
        policy_for: PolicyFor = None,
        num_workers: int = 0,
        ray_address: str | None = None,
        worker_timeout: float = WORKER_TIMEOUT,
        max_restarts: int = MAX_RESTARTS,
    ) -> None:
        given = by_name(policy)
        # Collectors with one seed may feed one replay, which must tell their episodes apart.
        self._salt = next(_serial) << 32
        self._runners = runners = RunnerPool(
            env, num_envs, seed, num_workers, ray_address, worker_timeout, max_restarts
        )
        self.returns: list[float] = []  # Of the episodes that ended in the last `collect`.
        try:
            runners.seating = [[make_lineup(runners.info, list(given), policy_for)]]
            for name, own in cast(given, runners.info, runners.seating[0]).items():
                own.refresh()
                runners.add_policy(name, own, records=True)
        except BaseException:
            self.close()
            raise

    def collect(self, steps: int) -> Any:
        """Takes `steps` steps in all, rounded up to a multiple of `num_envs`.

        Returns a `SequenceBatch`, or a dict of them for a dict of policies.
        """
        self._runners.start(-(-check_count("steps", steps) // self._runners.num_envs))
        batches, episodes, taken = self._runners.finish()
        for policy in set(self._runners.policies.values()):
            policy.count(taken)
        self.returns = [result.total for episode in episodes for result in episode]
        for name, batch in batches.items():
            batches[name] = dataclasses.replace(batch, episodes=batch.episodes ^ self._salt)
        return batches.get(SOLE, batches)

    def close(self) -> None:
        """Closes the workers, and the environments that it made."""
        self._runners.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

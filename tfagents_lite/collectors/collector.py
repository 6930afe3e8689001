"""Collection for users who write their own loop."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, Self

from tfagents_lite.collectors.extras import ExtrasRequest
from tfagents_lite.collectors.policy_mapping import (
    DEFAULT_POLICY,
    PolicyFor,
    map_players,
    name_policies,
    resolve_policies,
)
from tfagents_lite.collectors.pool import MAX_RESTARTS, WORKER_TIMEOUT, RunnerPool
from tfagents_lite.collectors.results import check_info_keys
from tfagents_lite.errors import check_count
from tfagents_lite.transforms.goal_columns import has_goals

_serial = itertools.count()


class Collector:
    """Explores with a policy, or a dict of them. Episodes go on from one `collect` to the next.

    Args:
        env: An id, a function or class that makes an environment, or a ready-made environment.
        policy: An agent, a policy, a function of the observation or "random"; or a dict of those.
        num_envs: Environments that are stepped together. A vector environment has its own size.
        seed: Seeds the environments and the exploration.
        policy_for: With a dict of policies, a dict or function from a player's id to a policy's
            name. Without it, each player gets the policy of its own name.
        num_workers: Processes that share the environments. With 0, they run in this one.
        ray_address: Runs the workers on Ray: "local", "auto" or a cluster's address.
        worker_timeout: Seconds that a worker may take for one collection.
        max_restarts: How often lost workers are replaced.
        info_extras: Keys of one number in every step's `info`, to keep in `batch.extras`.

    Attributes:
        returns: The return of each player whose episode ended in the last `collect`.
    """

    def __init__(
        self,
        env: object,
        policy: object,
        *,
        num_envs: int = 1,
        seed: int = 0,
        policy_for: PolicyFor = None,
        num_workers: int = 0,
        ray_address: str | None = None,
        worker_timeout: float = WORKER_TIMEOUT,
        max_restarts: int = MAX_RESTARTS,
        info_extras: Iterable[str] = (),
    ) -> None:
        given = name_policies(policy)
        self.returns: list[float] = []
        # Collectors with one seed may feed one replay, which must tell their episodes apart.
        self._salt = next(_serial) << 32
        self._runners = runners = RunnerPool(
            env, num_envs, seed, num_workers, ray_address, worker_timeout, max_restarts
        )
        try:
            mapping = map_players(runners.env_spec, list(given), policy_for)
            runners.matchups = [[mapping]]
            for name, resolved in resolve_policies(given, runners.env_spec, [mapping]).items():
                resolved.refresh()
                runners.add_policy(name, resolved, records=True)
            # The steps may be meant for hindsight, whichever policy gathers them.
            keeps_infos = any(has_goals(each.interface) for each in runners.policies.values())
            runners.extras = ExtrasRequest(check_info_keys(info_extras, "info_extras"), keeps_infos)
        except BaseException:
            self.close()
            raise

    def collect(self, steps: int) -> Any:
        """Returns a `SequenceBatch`, or a dict of them for a dict of policies.

        Args:
            steps: Environment steps in all, rounded up to a multiple of `num_envs`.
        """
        self._runners.start(-(-check_count("steps", steps) // self._runners.num_envs))
        collected = self._runners.finish()
        for policy in set(self._runners.policies.values()):
            policy.count(collected.steps)
        self.returns = [result.total for episode in collected.episodes for result in episode]
        batches = {
            name: dataclasses.replace(batch, episodes=batch.episodes ^ self._salt)
            for name, batch in collected.batches.items()
        }
        return batches.get(DEFAULT_POLICY, batches)

    def close(self) -> None:
        """Closes the workers, and the environments that it made."""
        self._runners.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

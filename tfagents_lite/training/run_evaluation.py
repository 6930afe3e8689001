"""The evaluations that a run makes of its own policies."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY, map_players, resolve_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import Evaluation, evaluate
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.training.policy_set import PolicySet
from tfagents_lite.training.settings import RunSettings

_SEED_OFFSET = 2**40  # Evaluations play other episodes than training does.


@contextlib.contextmanager
def checking_eval_env(eval_env: Any, legacy: LegacyBehavior) -> Iterator[EnvironmentSpec]:
    """Yields the spec of `eval_env`, to check it before training. Errors within then name it."""
    try:
        with contextlib.closing(RunnerPool(eval_env, legacy=legacy)) as runners:
            info = runners.env_spec
        yield info
    except UserError as error:
        error.args = (f"eval_env: {error}",)
        raise


def check_fits(
    eval_env: Any, policy_set: PolicySet, trained_in: EnvironmentSpec, legacy: LegacyBehavior
) -> None:
    with checking_eval_env(eval_env, legacy) as info:
        by_player = dict(zip(trained_in.players, policy_set.mapping))
        policy_for = (
            None if list(policy_set.given) == [DEFAULT_POLICY] or policy_set.pool else by_player
        )
        resolve_policies(
            policy_set.given, info, [map_players(info, list(policy_set.given), policy_for)]
        )


def evaluate_policy_set(
    policy_set: PolicySet,
    trained_in: EnvironmentSpec,
    env: Any,
    settings: RunSettings,
    seed: int,
    legacy: LegacyBehavior,
    only: str | None = None,
) -> Evaluation:
    """Evaluates the policies of an online run, or `only` one agent beside the others."""
    players: dict[str, Any]
    if policy_set.pool:
        players = {"policy": next(iter(policy_set.agents.values())), "opponent": "random"}
    elif list(policy_set.given) == [DEFAULT_POLICY]:
        players = {"policy": policy_set.given[DEFAULT_POLICY]}
    else:
        # `evaluate` takes no empty name, which a lone agent keeps when a callback adds others.
        names = {name: f"policy {name}" for name in policy_set.given}
        given = dict(policy_set.given)
        if only is not None:  # Beside an agent, a plain policy counts as an opponent.
            given |= {name: each.policy for name, each in policy_set.agents.items() if name != only}
        players = {
            "policy": {names[name]: item for name, item in given.items()},
            "policy_for": {
                p: names[name] for p, name in zip(trained_in.players, policy_set.mapping)
            },
        }
    return play(players, env, settings, seed, legacy)


def play(
    players: dict[str, Any], env: Any, settings: RunSettings, seed: int, legacy: LegacyBehavior
) -> Evaluation:
    """Calls `evaluate`. `players` holds the arguments of `evaluate` that say who plays."""
    return evaluate(
        legacy=legacy,
        env=env,
        episodes=settings.eval_episodes,
        seed=seed + _SEED_OFFSET,
        info_keys=settings.info_keys,
        info_sums=settings.info_sums,
        **players,
    )

"""The evaluations that a run makes of its own policies."""

import contextlib
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfagents_lite.collectors.lineup import SOLE, cast, make_lineup
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.errors import UserError
from tfagents_lite.storage.archive import FORMAT
from tfagents_lite.training.evaluation import Evaluation, evaluate_in_format
from tfagents_lite.training.settings import RunSettings

if TYPE_CHECKING:
    from tfagents_lite.training.roster import Roster

_SEED_OFFSET = 2**40  # Evaluations play other episodes than training does.


@contextlib.contextmanager
def checking(eval_env: Any, began_in: int = FORMAT) -> Iterator[EnvInfo]:
    """For refusing now what would fail at the first evaluation. Errors within name `eval_env`."""
    try:
        with contextlib.closing(RunnerPool(eval_env, began_in=began_in)) as runners:
            info = runners.info
        yield info
    except UserError as error:
        error.args = (f"eval_env: {error}",)
        raise


def check_fits(
    eval_env: Any, roster: "Roster", trained_in: EnvInfo, began_in: int = FORMAT
) -> None:
    with checking(eval_env, began_in) as info:
        by_player = dict(zip(trained_in.players, roster.lineup))
        policy_for = None if list(roster.given) == [SOLE] or roster.pool else by_player
        cast(roster.given, info, [make_lineup(info, list(roster.given), policy_for)])


def evaluate_roster(
    roster: "Roster",
    trained_in: EnvInfo,
    env: Any,
    settings: RunSettings,
    seed: int,
    began_in: int = FORMAT,
) -> Evaluation:
    """Plays the same episodes every time."""
    players: dict[str, Any]
    if roster.pool:
        players = {"policy": next(iter(roster.agents.values())), "opponent": "random"}
    elif list(roster.given) == [SOLE]:
        players = {"policy": roster.given[SOLE]}
    else:
        # `evaluate` takes no empty name, which a lone agent keeps when a callback adds others.
        names = {name: f"policy {name}" for name in roster.given}
        players = {
            "policy": {names[name]: item for name, item in roster.given.items()},
            "policy_for": {p: names[name] for p, name in zip(trained_in.players, roster.lineup)},
        }
    return play(players, env, settings, seed, began_in)


def play(
    players: dict[str, Any], env: Any, settings: RunSettings, seed: int, began_in: int = FORMAT
) -> Evaluation:
    """`players` holds the arguments of `evaluate` that say who plays."""
    return evaluate_in_format(
        began_in,
        env=env,
        episodes=settings.eval_episodes,
        seed=seed + _SEED_OFFSET,
        info_keys=settings.info_keys,
        **players,
    )


def as_metrics(result: Evaluation) -> dict[str, float]:
    metrics = {"eval/return": result.mean_return, "eval/length": statistics.fmean(result.lengths)}
    if result.win_rate is not None:
        metrics["eval/win_rate"] = result.win_rate
    for key, values in result.infos.items():
        if values:
            metrics[f"eval/{key}"] = sum(values) / len(values)
    return metrics

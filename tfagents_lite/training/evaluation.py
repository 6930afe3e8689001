"""Plays episodes without learning."""

import contextlib
import dataclasses
import logging
import statistics
from collections.abc import Sequence
from typing import Any

from tfagents_lite.collectors.driver import EpisodeResult, Seating
from tfagents_lite.collectors.lineup import SOLE, PolicyFor, by_name, cast, make_lineup
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.policies.policy import NetworkPolicy

LONGEST_EPISODE = 110_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # Per episode, the mean over the evaluated players.
    lengths: list[int]
    player_returns: dict[Any, list[float]]  # Opponents included.
    outcomes: list[float]  # Against opponents: 1 for a win, 0.5 for a draw, 0 for a loss.

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def win_rate(self) -> float | None:
        return statistics.fmean(self.outcomes) if self.outcomes else None


def outcome(ours: Sequence[EpisodeResult], theirs: Sequence[EpisodeResult]) -> float:
    gap = statistics.fmean(r.total for r in ours) - max(r.total for r in theirs)
    return 0.5 if gap == 0 else float(gap > 0)


def evaluate(
    policy: Any,
    env: Any,
    *,
    episodes: int,
    seed: int = 0,
    greedy: bool = True,
    policy_for: PolicyFor = None,
    opponent: Any = None,
    seat: int | None = None,
) -> Evaluation:
    """Evaluates a policy, or a dict of them with `policy_for`.

    With `opponent` (a policy, a function or "random"), one policy takes the player numbered
    `seat`, or each in turn, and the opponent all others. In a dict, frozen policies beside an
    agent count as opponents, and so do random and scripted ones beside a network.
    """
    check_count("episodes", episodes)
    given = by_name(policy)
    runners = RunnerPool(env, seed=seed)
    with contextlib.closing(runners):
        info = runners.info
        if opponent is None and seat is None:
            runners.seating = [[make_lineup(info, list(given), policy_for)]]
        else:
            runners.seating = _against(info, given, opponent, seat)
            given |= {f"opponent {i}": opponent for i in range(len(info.players))}
        lineups = [options[0] for options in runners.seating]
        playing = {name: given[name] for lineup in lineups for name in lineup}
        policies = cast(playing, info, lineups)
        networks = [name for name, own in policies.items() if isinstance(own, NetworkPolicy)]
        agents = [name for name, item in playing.items() if hasattr(item, "policy")]
        evaluated = [SOLE] if SOLE in policies else agents or networks or list(policies)
        for name, own in policies.items():
            own.refresh()
            runners.add_policy(name, own, records=False, greedy=greedy)
        return _summarize(_play(runners, episodes), evaluated, info)


def _against(info: EnvInfo, given: dict[str, Any], opponent: Any, seat: int | None) -> Seating:
    players = range(len(info.players))
    if SOLE not in given or opponent is None or len(players) < 2 or info.is_vector:
        raise UserError(
            "opponent and seat need one policy, an opponent, and a game of several players."
        )
    if seat is not None and seat not in players:
        raise UserError(f"seat is {seat!r}, but {info.name} has seats 0 to {players[-1]}.")
    seats = players if seat is None else [seat]
    return [[[SOLE if i == own else f"opponent {i}" for i in players]] for own in seats]


def _play(runners: RunnerPool, count: int) -> list[list[EpisodeResult]]:
    # A vector's environments each play a fixed share, or short episodes would be favoured.
    owed = [len(range(i, count, runners.num_envs)) for i in range(runners.num_envs)]
    game, episodes = runners.links[0].runner.games[0], []
    while any(owed):
        runners.start(1)
        for episode in runners.finish().episodes:
            row = episode[0].player if runners.info.is_vector else 0
            if owed[row]:
                owed[row] -= 1
                episodes.append(episode)
        if game.episode_steps >= LONGEST_EPISODE * (count if runners.info.is_vector else 1):
            logging.getLogger("tfagents_lite").warning(
                f"An episode was cut off after {LONGEST_EPISODE:,} steps. Give it a time limit."
            )
            game.end(runners.seating)
    return episodes


def _summarize(
    episodes: list[list[EpisodeResult]], evaluated: list[str], info: EnvInfo
) -> Evaluation:
    summary = Evaluation([], [], {}, [])
    for episode in episodes:
        ours = [result for result in episode if result.policy in evaluated]
        theirs = [result for result in episode if result.policy not in evaluated]
        if ours:
            summary.returns.append(statistics.fmean(result.total for result in ours))
            summary.lengths.append(max(result.length for result in ours))
        if ours and theirs:
            summary.outcomes.append(outcome(ours, theirs))
        for result in sorted(episode):
            summary.player_returns.setdefault(info.players[result.player], []).append(result.total)
    return summary

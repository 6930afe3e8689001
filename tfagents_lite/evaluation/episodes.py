"""Plays episodes without learning."""

import contextlib
import dataclasses
import functools
import logging
import statistics
from collections.abc import Hashable, Iterable, Mapping, Sequence

from tfagents_lite.collectors.driver import Matchups
from tfagents_lite.collectors.policy_mapping import (
    DEFAULT_POLICY,
    PolicyFor,
    map_players,
    name_policies,
    resolve_policies,
)
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.collectors.results import EpisodeResult, check_info_keys
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.policies.policy import NetworkPolicy, Policy, RandomPolicy, ScriptedPolicy
from tfagents_lite.specs.information_states import needs_observation_tensor
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior

MAX_EPISODE_STEPS = 110_000
# A `TensorFlowEnv` plays this many episodes side by side, and this many steps in a call.
MAX_COMPILED_ROWS = 1024
COMPILED_STEPS = 50
OVER_LIMIT = "eval/over_limit"
FINAL_OVER_LIMIT = "final/over_limit"


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Args:
        returns: For each episode, the mean return of the evaluated players.
        lengths: For each episode, the most steps that an evaluated player took.
        player_returns: Each player's returns, by its id. Opponents are included.
        outcomes: For each episode against opponents: 1 for a win, 0.5 for a draw, 0 for a loss.
        infos: For each of `info_keys`, and for `is_success` if it appeared, the last value in each
            episode that had one. For `info_sums` and costs, each episode's sum. Of several
            evaluated players, it is their mean.
        cost_limits: The limits that the policy was trained to keep.
    """

    returns: list[float]
    lengths: list[int]
    player_returns: dict[Hashable, list[float]]
    outcomes: list[float]
    infos: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    cost_limits: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return statistics.fmean(self.returns)

    @property
    def win_rate(self) -> float | None:
        """The mean of `outcomes`, or None without opponents."""
        return statistics.fmean(self.outcomes) if self.outcomes else None


def outcome(ours: Sequence[EpisodeResult], theirs: Sequence[EpisodeResult]) -> float:
    """Returns 1 if our players' mean return beats the best opponent's, 0.5 for a draw, or 0."""
    gap = statistics.fmean(r.total for r in ours) - max(r.total for r in theirs)
    return 0.5 if gap == 0 else float(gap > 0)


def evaluate(
    policy: object,
    env: object,
    *,
    episodes: int,
    seed: int = 0,
    greedy: bool = True,
    policy_for: PolicyFor = None,
    opponent: object = None,
    seat: int | None = None,
    info_keys: Iterable[str] = (),
    info_sums: Iterable[str] = (),
    max_episode_steps: int | None = None,
    legacy: LegacyBehavior = NO_LEGACY,
) -> Evaluation:
    """Evaluates a policy: plays episodes without learning, and reports their returns.

    Args:
        policy: An agent, a policy, a function of the observation or "random"; or a dict of those.
            In a dict, frozen policies beside an agent count as opponents, and so do random and
            scripted ones beside a network.
        env: An id, a function or class that makes an environment, or a ready-made environment.
        episodes: How many episodes to play.
        seed: Seeds the environment, and whatever the policies draw.
        greedy: Whether networks take their best action, or draw one as in training.
        policy_for: With a dict of policies, a dict or function from a player's id to a policy's
            name. Without it, each player gets the policy of its own name.
        opponent: A policy, a function or "random", which takes all seats but one.
        seat: The number of the player that `policy` is against `opponent`. Unset: each in turn.
        info_keys: Entries of the environment's `info` to report in the result's `infos`.
        info_sums: Entries of which each episode's sum is reported there. A policy's `cost_limits`
            are reported unasked.
        max_episode_steps: Ends an episode after this many steps, and counts its return so far.
            In a turn-based game, every player's move is a step.
        legacy: Leave it out. A run that an older release began passes how it reads `env`.
    """
    check_count("episodes", episodes)
    if max_episode_steps is not None:
        check_count("max_episode_steps", max_episode_steps)
    given = name_policies(policy)
    rows = min(episodes, MAX_COMPILED_ROWS)
    limits = cost_limits_of(given.values())
    sums = (*check_info_keys(info_sums, "info_sums"), *limits)
    open_runners = functools.partial(RunnerPool, env, seed=seed, compiled_rows=rows, info_sums=sums)
    with contextlib.ExitStack() as stack:
        runners = open_runners(info_keys=info_keys, legacy=legacy)
        stack.callback(runners.close)
        if _need_observation_tensor([*given.values(), opponent], runners.env_spec):
            runners.close()
            runners = open_runners(
                info_keys=runners.info_keys, legacy=legacy._replace(observation_tensors=True)
            )
            stack.callback(runners.close)
        info = runners.env_spec
        if opponent is None and seat is None:
            runners.matchups = [[map_players(info, list(given), policy_for)]]
        else:
            runners.matchups = _matchups_against(info, given, opponent, seat)
            given |= {f"opponent {i}": opponent for i in range(len(info.players))}
        mappings = [options[0] for options in runners.matchups]
        playing = {name: given[name] for mapping in mappings for name in mapping}
        policies = resolve_policies(playing, info, mappings)
        networks = [name for name, each in policies.items() if isinstance(each, NetworkPolicy)]
        agents = [name for name, item in playing.items() if hasattr(item, "policy")]
        evaluated = (
            [DEFAULT_POLICY] if DEFAULT_POLICY in policies else agents or networks or list(policies)
        )
        for name, player in policies.items():
            player.refresh()
            runners.add_policy(name, player, records=False, greedy=greedy)
        if max_episode_steps and info.is_vector:
            played = _play_in_rounds(runners, episodes, max_episode_steps)
        else:
            played = _play(runners, episodes, max_episode_steps)
        runners.warn_of_missing_info_keys(but=limits)  # A cost of 0 is no slip.
        result = _summarize(played, evaluated, info, (*runners.info_keys, *sums))
        return dataclasses.replace(result, cost_limits=limits)


def cost_limits_of(players: Iterable[object]) -> dict[str, float]:
    """Returns the `cost_limits` of the agents and policies among `players`."""
    policies = [getattr(player, "policy", player) for player in players]
    sources = [policy.source for policy in policies if isinstance(policy, NetworkPolicy)]
    return {name: limit for source in sources for name, limit in source.cost_limits.items()}


def over_limits(result: Evaluation, limits: Mapping[str, float], standard_errors: float) -> float:
    """Returns the largest share by which a mean cost, plus a margin, passes its limit; else 0."""
    worst = 0.0
    for name, limit in limits.items():
        costs = result.infos[name]
        error = statistics.stdev(costs) / len(costs) ** 0.5 if len(costs) > 1 else 0
        excess = statistics.fmean(costs) + standard_errors * error - limit
        worst = max(worst, excess / (abs(limit) or 1))
    return round(worst, 5)  # A sum of rounded costs may pass a limit that it equals.


def final_over_limit(row: Mapping[str, float]) -> float | None:
    """Returns the largest excess of any agent in a run's final check, if the row has that."""
    return max((x for name, x in row.items() if name.endswith(FINAL_OVER_LIMIT)), default=None)


def _need_observation_tensor(players: list[object], info: EnvironmentSpec) -> bool:
    """An OpenSpiel game shows networks the one of its two tensors on which they were trained."""
    policies = [getattr(player, "policy", player) for player in players]
    needs = {
        needs_observation_tensor(policy.interface.observation_spec, info.spaces[0][0])
        for policy in policies
        if isinstance(policy, Policy) and not isinstance(policy, RandomPolicy | ScriptedPolicy)
    }
    if len(needs) > 1:
        raise UserError(
            "One policy reads the game's observation tensor and another its information state, "
            "but all players of a game see the same kind. Evaluate each against a third."
        )
    return any(needs)


def _matchups_against(
    info: EnvironmentSpec, given: dict[str, object], opponent: object, seat: int | None
) -> Matchups:
    players = range(len(info.players))
    if DEFAULT_POLICY not in given or opponent is None or len(players) < 2 or info.is_vector:
        raise UserError(
            "opponent and seat need one policy, an opponent, and a game of several players."
        )
    if seat is not None and seat not in players:
        raise UserError(f"seat is {seat!r}, but {info.name} has seats 0 to {players[-1]}.")
    seats = players if seat is None else [seat]
    return [[[DEFAULT_POLICY if i == ours else f"opponent {i}" for i in players]] for ours in seats]


def _play(runners: RunnerPool, count: int, max_steps: int | None) -> list[list[EpisodeResult]]:
    # A vector's environments each play a fixed share, or short episodes would be favoured.
    remaining = [len(range(i, count, runners.num_envs)) for i in range(runners.num_envs)]
    episodes = []
    while any(remaining):
        runners.start(COMPILED_STEPS if runners.is_compiled else 1)
        for episode in runners.finish().episodes:
            row = episode[0].player if runners.env_spec.is_vector else 0
            if remaining[row]:
                remaining[row] -= 1
                episodes.append(episode)
        if runners.cut_off(max_steps or MAX_EPISODE_STEPS) and not max_steps:
            logging.getLogger("tfagents_lite").warning(
                f"An episode was cut off after {MAX_EPISODE_STEPS:,} steps. Give it a time limit."
            )
    return episodes


def _play_in_rounds(runners: RunnerPool, count: int, max_steps: int) -> list[list[EpisodeResult]]:
    """Plays a vector environment under a step limit, with one episode of each row in a round.

    Its rows can only be reset together. Counting their later episodes would favour short ones.
    """
    rows = runners.num_envs
    most = COMPILED_STEPS if runners.is_compiled else 1
    stride = max(n for n in range(1, most + 1) if max_steps % n == 0)
    episodes: list[list[EpisodeResult]] = []
    ended: dict[int, list[EpisodeResult]] = {}
    steps, was_reset = 0, False
    while len(episodes) < count:
        runners.start(stride)
        results = runners.finish().episodes
        if was_reset:  # The results then begin with what the reset cut off, one for each row.
            episodes += [ended.get(row, results[row]) for row in range(rows)]
            results, ended, steps = results[rows:], {}, 0
        for episode in results:
            ended.setdefault(episode[0].player, episode)
        steps += stride
        was_reset = (steps == max_steps or len(ended) == rows) and runners.cut_off(0)
    return episodes[:count]


def _summarize(
    episodes: list[list[EpisodeResult]],
    evaluated: list[str],
    info: EnvironmentSpec,
    info_keys: Sequence[str],
) -> Evaluation:
    summary = Evaluation([], [], {}, [], {key: [] for key in info_keys})
    for episode in episodes:
        ours = [result for result in episode if result.policy in evaluated]
        theirs = [result for result in episode if result.policy not in evaluated]
        if ours:
            summary.returns.append(statistics.fmean(result.total for result in ours))
            summary.lengths.append(max(result.length for result in ours))
        if ours and theirs:
            summary.outcomes.append(outcome(ours, theirs))
        for key in dict.fromkeys(key for result in ours for key in result.infos):
            values = [result.infos[key] for result in ours if key in result.infos]
            summary.infos.setdefault(key, []).append(sum(values) / len(values))
        for result in sorted(episode, key=lambda result: result.player):
            summary.player_returns.setdefault(info.players[result.player], []).append(result.total)
    return summary


def as_metrics(result: Evaluation) -> dict[str, float]:
    """Returns an evaluation's means, under the `eval/` names that a run logs."""
    metrics = {"eval/return": result.mean_return, "eval/length": statistics.fmean(result.lengths)}
    if result.win_rate is not None:
        metrics["eval/win_rate"] = result.win_rate
    if result.cost_limits:
        metrics[OVER_LIMIT] = over_limits(result, result.cost_limits, standard_errors=1)
    for key, values in result.infos.items():
        if values:
            metrics[f"eval/{key}"] = sum(values) / len(values)
    return metrics

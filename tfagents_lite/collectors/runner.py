"""Some of a run's environments, stepped together in one process."""

from typing import Any, NamedTuple

from tfagents_lite.collectors.acting import ActingPlan, ActingPolicy
from tfagents_lite.collectors.driver import EnvDriver, EpisodeResult, Seating
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.environments.making import is_ready_made, open_environment
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Parameters


class News(NamedTuple):
    """What has changed since a rollout last heard from the learner."""

    seats: dict[str, ActingPlan]
    parameters: dict[str, Parameters]
    seating: Seating


class Runner:
    def __init__(self) -> None:
        self.games: list[EnvDriver] = []
        self._seats: dict[str, ActingPolicy] = {}
        self._owns_envs = False

    def open(self, source: Any, envs: range, seed: int, first_episode: int) -> EnvInfo:
        self._seed, self._envs, self._owns_envs = seed, envs, not is_ready_made(source)
        for index in envs:
            self.games.append(EnvDriver(open_environment(source), index, seed, self._seats))
            self.games[-1].episode = first_episode - 1
        if len({id(game.env.env) for game in self.games}) < len(envs):
            raise UserError("The env function must return a new environment on every call.")
        return self.games[0].env.info

    def _hear(self, news: News) -> None:
        for name, plan in news.seats.items():
            self._seats[name] = ActingPolicy(name, plan, self._seed, self._envs)
        for name, parameters in news.parameters.items():
            self._seats[name].actor.load(parameters)

    def run(
        self, news: News, first_tick: int, ticks: int
    ) -> tuple[dict[str, dict[str, Any]], list[list[EpisodeResult]]]:
        """Steps every environment `ticks` times. Returns the batches' fields and the results."""
        self._hear(news)
        games, seats, seating = self.games, self._seats.values(), news.seating
        for game in games:
            if not game.is_running:
                game.begin(seating)
        for tick in range(first_tick, first_tick + ticks):
            for seat in seats:
                seat.decide(tick)
            for game in games:
                game.step(tick, seating)
        fragments: dict[ActingPolicy, list[Any]] = {seat: [] for seat in seats if seat.records}
        results = []
        for game in games:
            game.cut()
            for seat, fragment in game.fragments:
                fragments[seat].append(fragment)
            results += game.results
            game.fragments, game.results = [], []
        batches = {
            seat.name: SequenceBatch.from_fragments(
                seat.interface, own, seat.traits.memory_size
            ).state()
            for seat, own in fragments.items()
        }
        return batches, results

    def state(self) -> list[dict[str, Any]]:
        return [game.state() for game in self.games]

    def restore(self, news: News, states: list[dict[str, Any]]) -> list[str | None]:
        self._hear(news)
        return [game.restore(states[game.index], self._owns_envs) for game in self.games]

    def close(self) -> None:
        while self.games:
            if not (game := self.games.pop()).is_borrowed and self._owns_envs:
                game.env.env.close()

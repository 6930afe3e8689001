"""What is the same in driving any environment that has many rows."""

import abc

import numpy as np

from tfagents_lite.collectors.driver import Driver, Seating
from tfagents_lite.collectors.grid import Figure, Grid, Harvest, Ledger, figures_at
from tfagents_lite.collectors.results import EpisodeResult


class BatchedDriver(Driver):
    """Each row plays episodes of its own, and counts as one seat of a lineup."""

    _ledger: Ledger
    _owners: np.ndarray  # Which of the runner's policies plays each row's running episode.
    _figures: dict[str, Figure]
    _lineup: list[str] | None = None

    def collect(self, first_tick: int, ticks: int, seating: Seating) -> Harvest:
        if not self.is_running:
            self.begin(seating)
        grid = self._play(first_tick, ticks, self._seated(seating))
        harvest = self._ledger.enter(grid, list(self._policies.values()))
        episodes = self.results + harvest.episodes
        self.results = []
        return Harvest(harvest.batches, episodes)

    def begin(self, seating: Seating) -> None:
        seed = self._count_reset()
        self._ledger = Ledger(len(self.env.spec.players), self._key)
        self._owners = self._seated(seating)
        self._figures = {}
        try:
            self._reset(seed)
        except Exception as error:
            self.abandon()
            raise self._fault(error, "at the reset") from error

    @abc.abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abc.abstractmethod
    def _play(self, first_tick: int, ticks: int, seated: np.ndarray) -> Grid:
        """A row passes to the policy that is `seated` there when its next episode starts."""

    def _seated(self, seating: Seating) -> np.ndarray:
        """Each row's policy, by its place among the runner's."""
        lineup = self._choose_lineup(seating)
        if lineup is not self._lineup:
            places = {name: place for place, name in enumerate(self._policies)}
            self._lineup = lineup
            self._lineup_places = np.array([places[name] for name in lineup], np.int32)
        return self._lineup_places

    def cut_off(self, longest: int, seating: Seating) -> bool:
        ledger = self._ledger
        rows = np.flatnonzero(ledger.lengths >= longest)
        if not len(rows):
            return False
        names = list(self._policies)
        for row, infos in zip(rows.tolist(), figures_at(self._figures, rows)):
            total = float(ledger.totals[row])
            length = int(ledger.lengths[row])
            self.results.append(
                [EpisodeResult(row, names[self._owners[row]], total, length, infos)]
            )
        self.begin(seating)
        return True

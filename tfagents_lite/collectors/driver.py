"""One environment, played episode after episode."""

import collections
import hashlib
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.collectors.acting import ActingPolicy, Episode
from tfagents_lite.data.batch import RUNNING, TRUNCATED, Fragment
from tfagents_lite.environments.base import Environment, Event
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.policies.policy import check_pointed

LONGEST_PLAYBACK = 30_000
DIGEST_EVERY = 8  # A playback is compared at every eighth step, and at its end.
LARGEST_FLOAT32 = 3e38

# Episodes take the outer entries in turn, and draw one of its lineups: a policy for each player.
Seating = list[list[list[str]]]

# Which game last reset an environment, by its id. Users often train and evaluate on one object.
_last_user: "weakref.WeakValueDictionary[int, EnvDriver]" = weakref.WeakValueDictionary()


class EpisodeResult(NamedTuple):
    """How an episode went for one player."""

    player: int
    policy: str
    total: float
    length: int


def _as_reward(reward: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise UserError(f"reward is {reward!r:.60}, not one number.") from None
    if not -LARGEST_FLOAT32 < value < LARGEST_FLOAT32:
        raise UserError(f"reward is {'NaN' if value != value else 'infinite'} ({value}).")
    return value


def _digest(stream: Episode, digest: int) -> int:
    for array in (*stream.frame.observation, stream.frame.illegal):
        digest = zlib.crc32(array.data, digest)
    return digest


class EnvDriver:
    """Keeps the running episode's actions, so that the episode can be rebuilt from its seed."""

    def __init__(
        self, env: Environment, index: int, seed: int, seats: dict[str, ActingPolicy]
    ) -> None:
        self.env, self.index, self._seed, self._seats = env, index, seed, seats
        self.episode = -1
        self._waiting: list[Episode] = []
        self.started = False
        self.is_borrowed = id(env.env) in _last_user
        self.fragments: list[tuple[ActingPolicy, Fragment]] = []
        self.results: list[list[EpisodeResult]] = []  # One list for each finished episode.

    @property
    def is_running(self) -> bool:
        """False before the first episode, and after someone else has played the environment."""
        return self.started and _last_user.get(id(self.env.env)) is self

    def begin(self, seating: Seating) -> None:
        self._withdraw()
        self.episode += 1
        key = f"{self._seed}/{self.index}/{self.episode}".encode()
        self._key = int.from_bytes(hashlib.blake2b(key, digest_size=7).digest(), "little")
        lineups = seating[(self.episode + self.index) % len(seating)]
        self._lineup = lineups[(self._key >> 31) % len(lineups)]
        self._streams: dict[int, Episode] = {}
        self._waiting = []
        self._finished: list[EpisodeResult] = []
        self._log: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        self._steps = self._digest = self._joined = 0
        self.started, _last_user[id(self.env.env)] = True, self
        try:
            self._observe(self.env.reset(self._key % 2**31))
            if not self._waiting:
                raise UserError("reset left no player to act.")
        except Exception as error:
            raise self._fault(error, "at the reset") from error

    def step(self, tick: int, seating: Seating) -> None:
        """Plays the decisions that the waiting streams were given."""
        self._steps += 1
        try:
            actions = {}
            for stream in self._waiting:
                interface, action = stream.seat.interface, stream.decision
                if stream.seat.traits.points:
                    check_pointed(interface, action)
                if stream.seat.traits.memory_size:
                    size = interface.action.size
                    action, stream.state = action[:size].copy(), action[size:]
                stream.actions.append(action)
                actions[stream.player] = interface.action.decode(action)
            self._waiting = []
            self._observe(self.env.step(actions))
        except Exception as error:
            where = f"at its step {tick + 1} (step {self._steps} of an episode)"
            raise self._fault(error, where) from error
        if not self._waiting and not self.env.info.is_vector:
            self.end(seating)

    def end(self, seating: Seating) -> None:
        """Closes the episode, even if players are still in it, and starts the next."""
        for stream in list(self._streams.values()):
            self._close(stream, TRUNCATED)
        if self._finished:
            self.results.append(self._finished)
        self.begin(seating)

    def _withdraw(self) -> None:
        for stream in self._waiting:
            if stream in stream.queue:
                stream.queue.remove(stream)

    def _fault(self, error: Exception, where: str) -> EnvError:
        what = str(error) if isinstance(error, UserError) else f"it raised {error!r}."
        return EnvError(f"{self.env.info.name} (environment {self.index}) {where}: {what}")

    def _observe(self, events: list[Event]) -> None:
        central = None
        for player, observation, mask, reward, end, _ in events:
            stream = self._streams.get(player) or self._join(player)
            seat = stream.seat
            interface = seat.interface
            try:
                if reward.__class__ is not float or not -LARGEST_FLOAT32 < reward < LARGEST_FLOAT32:
                    reward = _as_reward(reward)
                if end and observation is None:
                    frame = stream.frame
                else:
                    frame = interface.frame(observation, mask, stream.state, end != RUNNING)
                    if interface.central and seat.records:
                        central = central or interface.central.store(self.env.env.state())
                        frame = frame._replace(central=central)
            except UserError as error:
                players = self.env.info.players
                raise (
                    UserError(f"for {players[player]!r}, {error}") if players[1:] else error
                ) from None
            stream.total += reward
            if stream.frames:  # What a player earns before its first move follows no action.
                stream.rewards.append(reward)
                if seat.traits.feeds_reward:
                    stream.state[-1] = reward
            stream.frame = frame
            stream.frames.append(frame)
            if not self._steps % DIGEST_EVERY:
                self._digest = _digest(stream, self._digest)
            if end:
                self._close(stream, end)
            else:
                stream.seen = observation
                self._waiting.append(stream)
                stream.queue.append(stream)

    def _join(self, player: int) -> Episode:
        self._joined += 1
        seat = self._seats[self._lineup[player]]
        self._streams[player] = Episode(seat, self.index, player, self._key + self._joined)
        return self._streams[player]

    def _close(self, stream: Episode, end: int) -> None:
        del self._streams[stream.player]
        self._hand_over(stream, end)
        result = EpisodeResult(stream.player, stream.seat.name, stream.total, stream.offset)
        if self.env.info.is_vector:
            self.results.append([result])
        else:
            self._finished.append(result)

    def _hand_over(self, stream: Episode, end: int) -> None:
        if stream.rewards:
            fragment = stream.cut(end)
            if self._steps <= LONGEST_PLAYBACK:
                self._log[stream.player] += fragment.actions
            if stream.seat.records:
                self.fragments.append((stream.seat, fragment))

    def cut(self) -> None:
        """Moves the running episode's complete steps to `fragments`."""
        for stream in self._streams.values():
            self._hand_over(stream, RUNNING)

    @property
    def episode_steps(self) -> int:
        return self._steps

    def state(self) -> dict[str, Any]:
        """Call between collections."""
        if not self.is_running or self._steps > LONGEST_PLAYBACK:
            return {"episode": self.episode, "steps": self._steps if self.is_running else None}
        actions = dict(self._log)
        for player, stream in self._streams.items():  # A move may still await its outcome.
            actions[player] = actions.get(player, []) + stream.actions
        return {
            "episode": self.episode,
            "steps": self._steps,
            "lineup": self._lineup,
            "fingerprint": self._fingerprint(),
            "actions": [[player, np.array(rows)] for player, rows in actions.items()],
            "memories": [
                np.array([stream.frame.memory, stream.state]) for stream in self._streams.values()
            ],
        }

    def _fingerprint(self) -> list[list[float]]:
        return [[_digest(stream, self._digest), stream.total] for stream in self._streams.values()]

    def restore(self, state: dict[str, Any], can_rebuild: bool) -> str | None:
        """Plays the stored episode back. If that fails, says why; a new episode then follows."""
        problem = None
        if state["steps"] is None:
            pass
        elif not can_rebuild or self.env.info.is_vector:
            problem = "a ready-made or vector environment cannot be rebuilt"
        elif state["steps"] > LONGEST_PLAYBACK:
            problem = f"an episode is longer than {LONGEST_PLAYBACK:,} steps"
        elif not self._play_back(state):
            self.started = False
            problem = "an environment gave other observations for the same seed and actions"
        self.episode, self.fragments, self.results = state["episode"], [], []
        return problem

    def _play_back(self, state: dict[str, Any]) -> bool:
        self.episode, seating = state["episode"] - 1, [[state["lineup"]]]
        self.begin(seating)
        actions = {player: collections.deque(rows) for player, rows in state["actions"]}
        for tick in range(state["steps"]):
            self._withdraw()
            for stream in self._waiting:
                if self.episode != state["episode"] or not actions.get(stream.player):
                    return False
                stream.decision = np.concatenate([actions[stream.player].popleft(), stream.state])
            try:
                self.step(tick, seating)
            except EnvError:  # The old actions may be illegal in an episode that went otherwise.
                return False
            self.cut()
            self.fragments = []
        if self._fingerprint() != state["fingerprint"]:
            return False
        for stream, (before, after) in zip(self._streams.values(), state["memories"]):
            stream.frame = stream.frames[0] = stream.frame._replace(memory=before.copy())
            stream.state = after.copy()
        return True

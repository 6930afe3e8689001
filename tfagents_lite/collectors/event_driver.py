"""One environment of one or several players, played episode after episode."""

import collections
import itertools
import zlib
from typing import Any

import numpy as np

from tfagents_lite.collectors.acting import Episode
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Driver, DriverContext, Seating
from tfagents_lite.collectors.results import LARGEST_REWARD, EpisodeResult, as_reward
from tfagents_lite.data.batch import RUNNING, TERMINATED, TRUNCATED, Fragment
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.environments.base import PlayerStep, UnbatchedAdapter
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.policies.policy import check_pointed
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame

LONGEST_PLAYBACK = 30_000
DIGEST_EVERY = 8  # A playback is compared at every eighth step, and at its end.


def _digest(frame: Frame, digest: int) -> int:
    for array in frame.observation:
        digest = zlib.crc32(array, digest)
    return zlib.crc32(frame.illegal, digest)


class EventDriver(Driver):
    """Keeps the running episode's actions, so that the episode can be rebuilt from its seed."""

    env: UnbatchedAdapter

    def __init__(self, env: UnbatchedAdapter, index: int, context: DriverContext) -> None:
        super().__init__(env, index, context)
        self.fragments: dict[str, list[Fragment]] = collections.defaultdict(list)  # By policy.
        self._waiting: list[Episode] = []
        self._was_reset = False
        self._call_steps: dict[int, int] = {}  # When each call came, if in this episode.
        self._steps = 0

    def begin(self, seating: Seating) -> None:
        self._withdraw()
        seed = self._count_reset()
        self._lineup = self._choose_lineup(seating)
        self._episodes: dict[int, Episode] = {}  # By player.
        self._waiting = []
        self._finished: list[EpisodeResult] = []
        self._played: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        self._call_steps = {}
        self._steps = 0
        self._digest = 0
        self._joined = 0
        self._was_reset = True
        try:
            self._observe(self.env.reset(seed))
            if not self._waiting:
                raise UserError("reset left no player to act.")
        except Exception as error:
            raise self._fault(error, "at the reset") from error

    def step(self, tick: int, seating: Seating) -> None:
        """Plays the decisions that the waiting players were given."""
        self._steps += 1
        try:
            actions = {}
            for episode in self._waiting:
                policy = episode.policy
                action = episode.decision
                if policy.policy_spec.points:
                    check_pointed(policy.interface, action)
                if policy.policy_spec.memory_size:
                    size = policy.recorded_size
                    episode.memory = action[size:]
                    action = action[:size].copy()
                episode.actions.append(action)
                actions[episode.player] = policy.interface.action.decode(action)
            self._waiting = []
            self._observe(self.env.step(actions))
        except Exception as error:
            raise self.step_fault(error, tick) from error
        if not self._waiting:
            self.end(seating)

    def step_fault(self, error: Exception, tick: int, unheard_steps: int = 0) -> EnvError:
        step = self._steps + unheard_steps
        return self._fault(error, f"at its step {tick + 1} (step {step} of an episode)")

    @property
    def sole_episode(self) -> Episode:
        """The running episode of an environment that has one player."""
        return self._waiting[0]

    def hear_of_steps(self, actions: np.ndarray, frames: Frame) -> None:
        """Takes over the `sole_episode` after someone else has played and handed over its steps.

        `frames` has the frame after each of the `actions`.
        """
        first_digested = -(self._steps + 1) % DIGEST_EVERY
        self._steps += len(actions)
        if self._steps <= LONGEST_PLAYBACK:
            self._played[0].extend(actions)
            columns = (*frames.observation, frames.illegal)
            for step in range(first_digested, len(actions), DIGEST_EVERY):
                for column in columns:
                    self._digest = zlib.crc32(column[step, ...], self._digest)
        episode = self.sole_episode
        episode.frame = frames.map(lambda column: column[-1, ...].copy())
        episode.frames = [episode.frame]
        episode.memory = episode.frame.memory

    def cut_off(self, longest: int, seating: Seating) -> bool:
        is_too_long = self._steps >= longest
        if is_too_long:
            self.end(seating)
        return is_too_long

    def end(self, seating: Seating) -> None:
        """Closes the episode, even if players are still in it, and starts the next."""
        for episode in list(self._episodes.values()):
            self._close(episode, TRUNCATED)
        if self._finished:
            self.results.append(self._finished)
        self.begin(seating)

    def _withdraw(self) -> None:
        """Takes the waiting players out of their policies' queues."""
        for episode in self._waiting:  # They queue in this order, so each is found at once.
            if episode in episode.queue:
                episode.queue.remove(episode)

    def _observe(self, events: list[PlayerStep]) -> None:
        central = None
        for player, observation, mask, reward, end, info in events:
            episode = self._episodes.get(player) or self._join(player)
            policy = episode.policy
            interface = policy.interface
            try:
                if reward.__class__ is not float or not -LARGEST_REWARD < reward < LARGEST_REWARD:
                    reward = as_reward(reward)
                if end and observation is None:
                    frame = episode.frame
                else:
                    frame = interface.frame(observation, mask, episode.memory, end != RUNNING)
                    if interface.central and policy.records:
                        # Nothing is learned of what follows a termination, and there may be none.
                        if end == TERMINATED and episode.frames:
                            frame = frame._replace(central=episode.frame.central)
                        else:
                            central = central or interface.central.store(self.env.state())
                            frame = frame._replace(central=central)
                if info:
                    self._watcher.read(info, episode.infos)
                    is_wanted = self._extras.is_used or ENV_DISCOUNT in info
                    if is_wanted and episode.frames and policy.records:
                        episode.extras[len(episode.rewards)] = self._extras.read(info)
            except UserError as error:
                players = self.env.spec.players
                if len(players) == 1:
                    raise
                raise UserError(f"for {players[player]!r}, {error}") from None
            episode.total += reward
            if episode.frames:  # What a player earns before its first move follows no action.
                episode.rewards.append(reward)
                if policy.policy_spec.feeds_reward:
                    previous_step.set_reward(episode.memory, reward)
            episode.frame = frame
            episode.frames.append(frame)
            if not self._steps % DIGEST_EVERY:
                self._digest = _digest(frame, self._digest)
            if end:
                self._close(episode, end)
            else:
                episode.observation = observation
                self._waiting.append(episode)
                episode.queue.append(episode)

    def _join(self, player: int) -> Episode:
        self._joined += 1
        policy = self._policies[self._lineup[player]]
        self._episodes[player] = Episode(policy, self.index, player, self._key + self._joined)
        return self._episodes[player]

    def _close(self, episode: Episode, end: int) -> None:
        del self._episodes[episode.player]
        self._hand_over(episode, end)
        result = EpisodeResult(
            episode.player, episode.policy.name, episode.total, episode.offset, episode.infos
        )
        self._finished.append(result)

    def _hand_over(self, episode: Episode, end: int) -> None:
        if episode.rewards:
            fragment = episode.cut(end)
            if self._steps <= LONGEST_PLAYBACK:
                self._played[episode.player] += fragment.actions
            if episode.policy.records:
                self.fragments[episode.policy.name].append(fragment)

    def cut(self) -> None:
        """Moves the running episode's complete steps to `fragments`."""
        for episode in self._episodes.values():
            self._hand_over(episode, RUNNING)

    def call(self, call: EnvCall, number: int) -> list[object]:
        results = super().call(call, number)
        if self._steps <= LONGEST_PLAYBACK:
            self._call_steps[number] = self._steps
        return results

    def _call(self, call: EnvCall) -> list[object]:
        if not self._was_reset:  # A method may read what only a reset sets.
            self._was_reset = True
            self.env.reset(self.index)
        return [self.env.call(call.name, *call.arguments())]

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            "episode": self.resets - 1,
            "steps": self._steps if self.is_running else None,
        }
        if not self.is_running or self._steps > LONGEST_PLAYBACK:
            return state
        actions = dict(self._played)
        for player, episode in self._episodes.items():  # A move may still await its outcome.
            actions[player] = actions.get(player, []) + episode.actions
        return state | {
            "lineup": self._lineup,
            "fingerprint": self._fingerprint(),
            "actions": [[player, np.array(rows)] for player, rows in actions.items()],
            "memories": [np.array([e.frame.memory, e.memory]) for e in self._episodes.values()],
            "call_steps": np.array(list(self._call_steps.items()), np.int64),
        }

    def _fingerprint(self) -> list[list[float]]:
        return [[_digest(e.frame, self._digest), e.total] for e in self._episodes.values()]

    def restore(self, state: dict[str, Any], calls: CallHistory, is_new: bool) -> str | None:
        problem = None
        if state["steps"] is None:
            pass
        elif not is_new:
            problem = "a ready-made environment cannot be rebuilt"
        elif state["steps"] > LONGEST_PLAYBACK:
            problem = f"an episode is longer than {LONGEST_PLAYBACK:,} steps"
        else:
            # A call that failed in a later environment is in no history.
            call_steps = {n: step for n, step in state["call_steps"] if n < len(calls)}
            problem = self.catch_up(itertools.islice(calls, len(calls) - len(call_steps)))
            if not self._play_back(state, calls, call_steps):
                self.abandon()
                problem = "an environment gave other observations for the same seed and actions"
        failed_call = self.catch_up(calls)
        self.resets = state["episode"] + 1
        self.fragments.clear()
        self.results = []
        return problem or failed_call

    def _play_back(
        self, state: dict[str, Any], calls: CallHistory, call_steps: dict[int, int]
    ) -> bool:
        self.resets = state["episode"]
        seating = [[state["lineup"]]]
        self.begin(seating)
        actions = {player: collections.deque(rows) for player, rows in state["actions"]}
        owed = collections.deque((n, call) for n, call in enumerate(calls) if n in call_steps)
        try:
            for step in range(state["steps"] + 1):
                while owed and call_steps[owed[0][0]] == step:
                    number, call = owed.popleft()
                    self.call(call, number)
                if step < state["steps"] and not self._step_again(actions, seating):
                    return False
        except EnvError:  # The old actions may be illegal in an episode that went otherwise.
            return False
        if self._fingerprint() != state["fingerprint"]:
            return False
        for episode, (before, after) in zip(self._episodes.values(), state["memories"]):
            episode.frame = episode.frames[0] = episode.frame._replace(memory=before.copy())
            episode.memory = after.copy()
        return True

    def _step_again(
        self, actions: dict[int, collections.deque[np.ndarray]], seating: Seating
    ) -> bool:
        """Plays each waiting player's next stored action. Says whether the episode goes on."""
        self._withdraw()
        for episode in self._waiting:
            if not actions.get(episode.player):
                return False
            episode.decision = np.concatenate([actions[episode.player].popleft(), episode.memory])
        resets = self.resets
        self.step(self._steps, seating)
        self.cut()
        self.fragments.clear()
        return self.resets == resets

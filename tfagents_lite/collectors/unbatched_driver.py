"""Plays one environment of one or several players, episode after episode."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.collectors.acting import ActingPolicy, Episode
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Driver, DriverContext, Matchups
from tfagents_lite.collectors.results import LARGEST_REWARD, EpisodeResult, as_reward
from tfagents_lite.collectors.shortcut import STORED, Shortcut, make_shortcut
from tfagents_lite.collectors.step_buffer import IDLE
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.base import PlayerStep, UnbatchedAdapter
from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.policies.policy import check_pointed
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.masks import MASK_NAMES

LONGEST_PLAYBACK = 30_000
DIGEST_EVERY = 8  # A playback is compared at every eighth step, and at its end.

StoredActions = dict[int, collections.deque[np.ndarray]]  # By player.


class UnbatchedDriver(Driver):
    """Keeps the running episode's actions, so that a resume can play it again from its seed."""

    env: UnbatchedAdapter

    def __init__(self, env: UnbatchedAdapter, index: int, context: DriverContext) -> None:
        super().__init__(env, index, context)
        self._gymnasium = env if isinstance(env, GymnasiumAdapter) else None
        self._episodes: dict[int, Episode] = {}  # By player.
        self._waiting: list[Episode] = []  # Those whose players must act.
        self._shortcut: Shortcut | None = None
        self._read_keys = frozenset(
            {*self._infos.keys, *self._infos.summed, *MASK_NAMES, ENV_DISCOUNT}
        )
        self._was_reset = False
        self._call_steps: dict[int, int] = {}  # When each call came, if in this episode.
        self._steps = 0

    def abandon(self) -> None:
        super().abandon()
        for episode in self._waiting:
            episode.stop_waiting()
        for episode in self._episodes.values():
            episode.policy.episodes.discard(episode)
        self._episodes = {}
        self._waiting = []
        self._shortcut = None

    def begin(self, matchups: Matchups) -> None:
        self.abandon()
        seed = self._count_reset()
        self._policy_names = self._choose_policies(matchups)
        self._finished: list[EpisodeResult] = []
        self._played: dict[int, list[np.ndarray]] = {}  # By player, [steps, action] for each cut.
        self._call_steps = {}
        self._steps = 0
        self._digest = 0
        self._next_digested = 0  # The step whose frame `_update_digest` takes next.
        self._joined = 0
        self._was_reset = True
        try:
            self._observe(self.env.reset(seed))
            if not self._waiting:
                raise UserError("reset left no player to act.")
        except Exception as error:
            self.abandon()
            raise self._fault(error, "at the reset") from error

    def step(self, tick: int, matchups: Matchups) -> None:
        """Plays the actions that the policies have chosen, and stores what follows."""
        self._steps += 1
        try:
            if self._shortcut is None:
                self._observe(self.env.step(self._take_actions()))
            elif (result := self._shortcut()) is STORED:
                return
            else:
                assert self._gymnasium
                self._take_actions()
                self._observe(self._gymnasium.read_step(result))
        except Exception as error:
            raise self._step_fault(error, tick) from error
        if not self._waiting:
            self._end(matchups)

    def check_observation(self, tick: int) -> None:
        """Refuses the latest observation, if the shortcut has stored one that is not finite."""
        if self._shortcut:
            (episode,) = self._waiting
            try:
                episode.policy.interface.observation.store(_latest_frame(episode).observation[0])
            except UserError as error:
                raise self._step_fault(error, tick) from error

    def _step_fault(self, error: Exception, tick: int) -> EnvError:
        return self._fault(error, f"at its step {tick + 1} (step {self._steps} of an episode)")

    def _take_actions(self) -> dict[int, Any]:
        """Returns each waiting player's action, and gives the player the memory that follows it."""
        actions = {}
        for episode in self._waiting:
            policy, block = episode.policy, episode.block
            if policy.policy_spec.points:
                check_pointed(policy.interface, block.decisions[episode.row])
            if policy.policy_spec.memory_size:
                episode.memory = block.decisions[episode.row, policy.recorded_size :]
            actions[episode.player] = block.actions[episode.row]
            episode.stop_waiting()
        self._waiting = []
        return actions

    def _observe(self, steps: list[PlayerStep]) -> None:
        """Checks and stores what the environment shows its players."""
        self._central: Sequence[np.ndarray] = ()  # The environment's `state()`, once it is read.
        for step in steps:
            episode = self._episodes.get(step.player) or self._join(step.player)
            try:
                self._store(episode, step)
            except UserError as error:
                players = self.env.spec.players
                if len(players) == 1:
                    raise
                raise UserError(f"for {players[step.player]!r}, {error}") from None
            if step.end:
                self._close(episode, step.end)
            else:
                self._waiting.append(episode)
                episode.block.slots[episode.row] = episode.slots[-1]
                episode.block.observations[episode.row] = step.observation
        if self._shortcut is None and self._gymnasium and self._waiting:
            self._shortcut = make_shortcut(
                self._gymnasium, self._waiting[0], self._read_keys, self._extras
            )

    def _store(self, episode: Episode, step: PlayerStep) -> None:
        _, observation, mask, reward, end, info = step
        policy = episode.policy
        buffer = policy.buffer
        if reward.__class__ is not float or not -LARGEST_REWARD < reward < LARGEST_REWARD:
            reward = as_reward(reward)
        episode.total += reward
        # What a player earns before its first move follows no action.
        previous = episode.slots[-1] if episode.slots else IDLE
        if previous != IDLE:
            buffer.rewards[previous] = reward
            if policy.policy_spec.feeds_reward:
                previous_step.set_reward(episode.memory, reward)
        if end and observation is None:
            slot = previous
        else:
            frame = policy.interface.frame(observation, mask, episode.memory, end != RUNNING)
            if policy.interface.central and policy.records:
                frame = frame._replace(central=self._read_central(policy, previous, end))
            slot = buffer.add_frame(frame)
        episode.slots.append(slot)
        if not self._gymnasium and not self._steps % DIGEST_EVERY:
            self._digest = buffer.checksum(slot, self._digest)
        if info:
            self._infos.read(info, episode.infos)
            if previous != IDLE:
                if self._infos.summed:
                    self._infos.add_up(info, episode.infos)
                if policy.records and (self._extras.names or ENV_DISCOUNT in info):
                    buffer.write_extras(previous, self._extras.read(info))

    def _read_central(self, policy: ActingPolicy, previous: int, end: int) -> Sequence[np.ndarray]:
        # Nothing is learned of what follows a termination, and there may be no state then.
        if end == TERMINATED and previous != IDLE:
            return policy.buffer.frame_at(previous).central
        assert policy.interface.central
        self._central = self._central or policy.interface.central.store(self.env.state())
        return self._central

    def _join(self, player: int) -> Episode:
        self._joined += 1
        policy = self._policies[self._policy_names[player]]
        episode = Episode(policy, self.index, player, self._key + self._joined)
        episode.infos = dict.fromkeys(self._infos.summed, 0.0)
        policy.episodes.add(episode)
        self._episodes[player] = episode
        return episode

    def _close(self, episode: Episode, end: int) -> None:
        del self._episodes[episode.player]
        episode.policy.episodes.discard(episode)
        self._cut(episode, end)
        result = EpisodeResult(
            episode.player, episode.policy.name, episode.total, episode.offset, episode.infos
        )
        self._finished.append(result)

    def _end(self, matchups: Matchups) -> None:
        """Closes the episode, even if players are still in it, and starts the next."""
        for episode in list(self._episodes.values()):
            self._close(episode, TRUNCATED)
        if self._finished:
            self.results.append(self._finished)
        self.begin(matchups)

    def cut_off(self, longest: int, matchups: Matchups) -> bool:
        is_too_long = self._steps >= longest
        if is_too_long:
            self._end(matchups)
        return is_too_long

    def cut(self) -> None:
        """Makes sequences of the running episodes' complete steps."""
        if self._next_digested <= self._steps:
            self._update_digest()
        for episode in self._episodes.values():
            self._cut(episode, RUNNING)

    def _cut(self, episode: Episode, end: int) -> None:
        if steps := episode.slots[:-1]:
            is_over = end and self._gymnasium  # With several players, others may still play on.
            if not is_over and self._steps <= LONGEST_PLAYBACK:
                actions = episode.policy.buffer.actions.take(steps, axis=0)
                self._played.setdefault(episode.player, []).append(actions)
            episode.cut(end)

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
        for player, episode in self._episodes.items():
            pending = [] if episode in self._waiting else episode.slots  # A move without outcome.
            last = episode.policy.buffer.actions.take(pending, axis=0)
            actions[player] = [*actions.get(player, []), last]
        memories = [[_latest_frame(e).memory, e.memory] for e in self._episodes.values()]
        return state | {
            "lineup": self._policy_names,
            "fingerprint": self._fingerprint(),
            "actions": [[player, np.concatenate(parts)] for player, parts in actions.items()],
            "memories": [np.array(pair) for pair in memories],
            "call_steps": np.array(list(self._call_steps.items()), np.int64),
        }

    def _fingerprint(self) -> list[list[float]]:
        self._update_digest()
        return [
            [episode.policy.buffer.checksum(episode.slots[-1], self._digest), episode.total]
            for episode in self._episodes.values()
        ]

    def _update_digest(self) -> None:
        """A sole player's frames wait for a cut: an episode that ends before it needs no digest."""
        while self._gymnasium and self._next_digested <= self._steps:
            episode = self._episodes[0]
            slot = episode.slots[self._next_digested - episode.offset]
            self._digest = episode.policy.buffer.checksum(slot, self._digest)
            self._next_digested += DIGEST_EVERY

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
                self._drop_sequences()
                problem = "an environment gave other observations for the same seed and actions"
        failed_call = self.catch_up(calls)
        self.resets = state["episode"] + 1
        self.results = []
        return problem or failed_call

    def _play_back(
        self, state: dict[str, Any], calls: CallHistory, call_steps: dict[int, int]
    ) -> bool:
        """Plays the stored episode again. Says whether it went as before."""
        self.resets = state["episode"]
        self.begin([[state["lineup"]]])
        actions = {player: collections.deque(rows) for player, rows in state["actions"]}
        owed = collections.deque((n, call) for n, call in enumerate(calls) if n in call_steps)
        try:
            for step in range(state["steps"] + 1):
                while owed and call_steps[owed[0][0]] == step:
                    number, call = owed.popleft()
                    self.call(call, number)
                if step < state["steps"] and not self._step_again(actions):
                    return False
        except EnvError:  # One of the calls failed.
            return False
        if self._fingerprint() != state["fingerprint"]:
            return False
        for episode, (before, after) in zip(self._episodes.values(), state["memories"]):
            _latest_frame(episode).memory[:] = before
            episode.memory = after.copy()
        return True

    def _step_again(self, actions: StoredActions) -> bool:
        """Plays each waiting player's next stored action. Says whether the episode goes on."""
        decoded = {}
        for episode in self._waiting:
            policy, stored = episode.policy, actions.get(episode.player)
            if not stored or len(stored[0]) != policy.recorded_size:
                return False
            action = policy.buffer.actions[episode.slots[-1]] = stored.popleft()
            decoded[episode.player] = policy.interface.action.decode(action)
            episode.stop_waiting()
        self._waiting = []
        self._steps += 1
        try:
            self._observe(self.env.step(decoded))
        except Exception:  # The old actions may be illegal in an episode that went otherwise.
            return False
        if not self._waiting:
            return False
        self.cut()
        self._drop_sequences()
        return True

    def _drop_sequences(self) -> None:
        for policy in self._policies.values():
            policy.drop_sequences()


def _latest_frame(episode: Episode) -> Frame:
    return episode.policy.buffer.frame_at(episode.slots[-1])

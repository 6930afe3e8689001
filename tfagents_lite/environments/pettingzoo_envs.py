"""PettingZoo environments, parallel and turn-based."""

from collections.abc import Hashable, Mapping
from typing import Any

from tfagents_lite.data.batch import RUNNING, TERMINATED, ending
from tfagents_lite.environments.action_masks import MaskFinder
from tfagents_lite.environments.base import Environment, EnvironmentSpec, Event, name_of
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_KEY, mask_entry


class _Players(Environment):
    def __init__(self, env: Any, simultaneous: bool) -> None:
        super().__init__(env)
        self._players = list(env.possible_agents)
        self._index = {player: i for i, player in enumerate(self._players)}
        spaces = [(env.observation_space(p), env.action_space(p)) for p in self._players]
        state_space = getattr(env, "state_space", None)
        self.info = EnvironmentSpec(name_of(env), self._players, spaces, state_space, simultaneous)
        self._masks = MaskFinder(env, self.info)

    def _event(
        self, player: Hashable, observation: Any, reward: Any, end: int, info: Mapping[str, Any]
    ) -> Event:
        index = self._index[player]
        # The environment's methods may no longer know a player who has finished.
        mask = mask_entry(info) if end else self._masks.find(index, observation, info)
        return Event(index, observation, mask, reward, end, info)


class ParallelEnvironment(_Players):
    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=True)

    def reset(self, seed: int | None, **options: Any) -> list[Event]:
        observations, infos = self.env.reset(seed=seed, **options)
        return [
            self._event(player, observations[player], 0, RUNNING, _own_info(infos, player))
            for player in self.env.agents
        ]

    def step(self, actions: dict[int, Any]) -> list[Event]:
        named = {self._players[i]: action for i, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(named)
        present = dict.fromkeys(self.env.agents)
        events = []
        for player in named | present:
            end = ending(terminated.get(player), truncated.get(player))
            if player not in named and end:
                continue
            end = end or (RUNNING if player in present else TERMINATED)
            observation = observations.get(player) if end else observations[player]
            reward = rewards.get(player, 0)
            events.append(self._event(player, observation, reward, end, _own_info(infos, player)))
        return events


def _own_info(infos: Mapping[Any, Any], player: Hashable) -> Mapping[str, Any]:
    """Some environments put all the players' masks in one entry beside the players' infos."""
    info = infos.get(player) or {}
    masks = mask_entry(infos)
    if masks is None:
        return info
    return {MASK_KEY: masks.get(player) if isinstance(masks, Mapping) else masks, **info}


class TurnEnvironment(_Players):
    """One step is one move. Finished players are stepped out in between."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=False)
        self._owed: dict[Hashable, Any] = {}

    def reset(self, seed: int) -> list[Event]:
        self.env.reset(seed=seed)
        self._owed = {}
        return self._until_a_move()

    def step(self, actions: dict[int, Any]) -> list[Event]:
        self.env.step(*actions.values())
        # Not from `last()`: some games add the final rewards to it again on every dead turn.
        for player, reward in self.env.rewards.items():
            self._owed[player] = self._owed.get(player, 0) + reward
        return self._until_a_move()

    def _until_a_move(self) -> list[Event]:
        env = self.env
        events = []
        while env.agents:
            player = env.agent_selection
            observation, _, terminated, truncated, info = env.last()
            end = ending(terminated, truncated)
            events.append(self._event(player, observation, self._owed.pop(player, 0), end, info))
            if not end:
                break
            env.step(None)
            if len(events) > len(self._players):
                raise UserError(f"step(None) must remove the finished {player!r} from agents.")
        return events

"""PettingZoo environments, parallel and turn-based."""

from typing import Any

from tfagents_lite.data.batch import RUNNING, TERMINATED, ending
from tfagents_lite.environments.base import EnvInfo, Environment, Event, name_of
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_KEY


class _Players(Environment):
    def __init__(self, env: Any, simultaneous: bool) -> None:
        super().__init__(env)
        self._players = list(env.possible_agents)
        self._index = {player: i for i, player in enumerate(self._players)}
        spaces = [(env.observation_space(p), env.action_space(p)) for p in self._players]
        state_space = getattr(env, "state_space", None)
        self.info = EnvInfo(name_of(env), self._players, spaces, state_space, simultaneous)


class ParallelEnvironment(_Players):
    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=True)

    def reset(self, seed: int) -> list[Event]:
        observations, infos = self.env.reset(seed=seed)
        return [
            Event(self._index[p], observations[p], infos.get(p, {}).get(MASK_KEY), 0, RUNNING)
            for p in self.env.agents
        ]

    def step(self, actions: dict[int, Any]) -> list[Event]:
        named = {self._players[i]: action for i, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(named)
        present, events = dict.fromkeys(self.env.agents), []
        for player in named | present:
            end = ending(terminated.get(player), truncated.get(player))
            if player not in named and end:
                continue
            end = end or (RUNNING if player in present else TERMINATED)
            observation = observations.get(player) if end else observations[player]
            mask = infos.get(player, {}).get(MASK_KEY)
            events.append(
                Event(self._index[player], observation, mask, rewards.get(player, 0), end)
            )
        return events


class TurnEnvironment(_Players):
    """One step is one move. Finished players are stepped out in between."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=False)
        self._owed: dict[Any, Any] = {}

    def reset(self, seed: int) -> list[Event]:
        self.env.reset(seed=seed)
        self._owed = {}
        return self._until_a_move()

    def step(self, actions: dict[int, Any]) -> list[Event]:
        self.env.step(*actions.values())
        # Not from `last()`: Shimmy adds the final rewards to it again on every dead turn.
        for player, reward in self.env.rewards.items():
            self._owed[player] = self._owed.get(player, 0) + reward
        return self._until_a_move()

    def _until_a_move(self) -> list[Event]:
        env, events = self.env, []
        while env.agents:
            player = env.agent_selection
            observation, _, terminated, truncated, info = env.last()
            end, reward = ending(terminated, truncated), self._owed.pop(player, 0)
            events.append(Event(self._index[player], observation, info.get(MASK_KEY), reward, end))
            if not end:
                break
            env.step(None)
            if len(events) > len(self._players):
                raise UserError(f"step(None) must remove the finished {player!r} from agents.")
        return events

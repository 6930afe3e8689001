"""The adapters for PettingZoo's parallel and turn-based (AEC) environments."""

from collections.abc import Hashable, Mapping
from typing import Any

from tfagents_lite.data.sequences import RUNNING, TERMINATED, ending
from tfagents_lite.environments.action_masks import MaskFinder
from tfagents_lite.environments.base import EnvironmentSpec, PlayerStep, UnbatchedAdapter, name_of
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_KEY, mask_entry


class _PettingZooAdapter(UnbatchedAdapter):
    def __init__(self, env: Any, simultaneous: bool) -> None:
        super().__init__(env)
        self._players = list(env.possible_agents)
        self._index = {player: i for i, player in enumerate(self._players)}
        spaces = [(env.observation_space(p), env.action_space(p)) for p in self._players]
        state_space = getattr(env, "state_space", None)
        self.spec = EnvironmentSpec(name_of(env), self._players, spaces, state_space, simultaneous)
        self._masks = MaskFinder(self)

    def _player_step(
        self, player: Hashable, observation: Any, reward: Any, end: int, info: Mapping[str, Any]
    ) -> PlayerStep:
        index = self._index[player]
        # The environment's methods may no longer know a player who has finished.
        mask = mask_entry(info) if end else self._masks.find(index, observation, info)
        return PlayerStep(index, observation, mask, reward, end, info)


class ParallelEnvAdapter(_PettingZooAdapter):
    """Steps a `ParallelEnv`, whose players may join and leave during an episode."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=True)

    def reset(self, seed: int | None, **options: Any) -> list[PlayerStep]:
        observations, infos = self.env.reset(seed=seed, **options)
        return [
            self._player_step(player, observations[player], 0, RUNNING, _player_info(infos, player))
            for player in self.env.agents
        ]

    def step(self, actions: dict[int, Any]) -> list[PlayerStep]:
        by_id = {self._players[i]: action for i, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(by_id)
        present = dict.fromkeys(self.env.agents)
        steps = []
        for player in by_id | present:
            end = ending(terminated.get(player), truncated.get(player))
            if player not in by_id and end:
                continue
            end = end or (RUNNING if player in present else TERMINATED)
            observation = observations.get(player) if end else observations[player]
            reward = rewards.get(player, 0)
            steps.append(
                self._player_step(player, observation, reward, end, _player_info(infos, player))
            )
        return steps


def _player_info(infos: Mapping[Any, Any], player: Hashable) -> Mapping[str, Any]:
    """A player's info, with its mask if the environment keeps all masks in one shared entry."""
    info = infos.get(player) or {}
    masks = mask_entry(infos)
    if masks is None:
        return info
    return {MASK_KEY: masks.get(player) if isinstance(masks, Mapping) else masks, **info}


class AECEnvAdapter(_PettingZooAdapter):
    """Steps an `AECEnv` one move at a time, and does the `step(None)` of finished players."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, simultaneous=False)
        self._pending_rewards: dict[Hashable, Any] = {}

    def reset(self, seed: int) -> list[PlayerStep]:
        self.env.reset(seed=seed)
        self._pending_rewards = {}
        return self._advance_to_next_move()

    def step(self, actions: dict[int, Any]) -> list[PlayerStep]:
        self.env.step(*actions.values())
        # Not from `last()`: some games add the final rewards to it again on every dead turn.
        for player, reward in self.env.rewards.items():
            self._pending_rewards[player] = self._pending_rewards.get(player, 0) + reward
        return self._advance_to_next_move()

    def _advance_to_next_move(self) -> list[PlayerStep]:
        env = self.env
        steps = []
        while env.agents:
            player = env.agent_selection
            observation, _, terminated, truncated, info = env.last()
            end = ending(terminated, truncated)
            steps.append(
                self._player_step(
                    player, observation, self._pending_rewards.pop(player, 0), end, info
                )
            )
            if not end:
                break
            env.step(None)
            if len(steps) > len(self._players):
                raise UserError(f"step(None) must remove the finished {player!r} from agents.")
        return steps

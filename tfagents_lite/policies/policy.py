"""Policies: what acts in an environment."""

import abc
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Actor, Parameters, RandomActor, ScriptedActor
from tfagents_lite.policies.noise import draw_noise
from tfagents_lite.specs.frames import Traits
from tfagents_lite.specs.interface import Interface

NO_WEIGHTS = np.zeros(0, np.float32)


def check_pointed(interface: Interface, decision: np.ndarray) -> None:
    """A network marks with -1 a choice for which masks and elements left nothing."""
    if decision[: interface.action.components].min() < 0:
        raise UserError("An action must point at an element, but no legal element exists.")


class Policy(abc.ABC):
    def __init__(self, interface: Interface, seed: int = 0, traits: Traits | None = None) -> None:
        self.interface = interface
        self.traits = traits or Traits()
        self._rng = np.random.default_rng([seed, 1])

    @abc.abstractmethod
    def actor(self, rows: int) -> Actor:
        """Returns a new actor that decides for `rows` frames at a time."""

    def parameters(self, greedy: bool = False) -> Parameters:
        return Parameters(NO_WEIGHTS, 0.0)

    def count(self, steps: int) -> None:  # noqa: B027
        """Is told of the environment steps that it explored."""

    def refresh(self) -> None:  # noqa: B027
        """Reads the weights again, in case variables were assigned by hand."""

    @functools.cached_property
    def _single(self) -> Actor:
        return self.actor(1)

    def act(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        *,
        greedy: bool = True,
        mask: Any = None,
        reward: float | None = None,
    ) -> tuple[Any, Any]:
        """Returns the action for one observation, and the state to pass with the next one.

        `state=None` starts an episode. `reward` is the one that followed the previous action.
        """
        interface = self.interface
        frame = interface.frame(observation, mask, self._state(state, reward))
        self._single.load(self.parameters(greedy))
        noise = self._noise(greedy)
        decision = self._single.decide(interface.stack([frame]), noise, [observation])[0]
        if self.traits.points:
            check_pointed(interface, decision)
        if not greedy:
            self.count(1)
        size = interface.action.size
        return interface.action.decode(decision), decision[size:] if self.traits.memory_size else ()

    def _noise(self, greedy: bool) -> np.ndarray:
        return draw_noise(self._rng, self.interface.action, (1,))

    def _state(self, state: Any, reward: float | None) -> np.ndarray:
        if state is None:
            return self.traits.initial_memory()
        state = np.array(state, np.float32)
        if state.shape != (self.traits.memory_size,):
            expected = (self.traits.memory_size,)
            raise UserError(
                f"state has shape {state.shape}, not {expected}. Pass what act returned."
            )
        if self.traits.feeds_reward:
            if reward is None or not np.isfinite(reward):
                raise UserError("This policy reads the previous reward. Pass a finite reward=.")
            state[-1] = reward
        return state


class RandomPolicy(Policy):
    """Chooses uniformly among the legal actions, even when asked to be greedy."""

    def __init__(self, observation_space: Any, action_space: Any, *, seed: int = 0) -> None:
        super().__init__(Interface(observation_space, action_space), seed)

    def actor(self, rows: int) -> Actor:
        return RandomActor(self.interface)


class ScriptedPolicy(Policy):
    """Calls `script(observation)`, with a flat `mask=` too if it has that parameter."""

    def __init__(
        self, script: Callable[..., Any], observation_space: Any, action_space: Any
    ) -> None:
        super().__init__(Interface(observation_space, action_space))
        self.script = script

    def actor(self, rows: int) -> Actor:
        return ScriptedActor(self.interface, self.script)


class Source(Protocol):
    """The agent behind a policy."""

    interface: Interface
    traits: Traits
    seed: int
    graph: Any

    def exploration(self) -> float: ...

    def count(self, steps: int) -> None: ...


class NetworkPolicy(Policy):
    """Follows an agent's weights or, as a snapshot, keeps the ones it was given."""

    def __init__(self, agent: Source, frozen: Parameters | None = None) -> None:
        super().__init__(agent.interface, agent.seed, agent.traits)
        self.agent, self.frozen = agent, frozen
        self._no_noise = 0 * super()._noise(True)

    def actor(self, rows: int) -> Actor:
        return self.agent.graph.actor(rows)

    def parameters(self, greedy: bool = False) -> Parameters:
        now = self.frozen or Parameters(self.agent.graph.weights(), self.agent.exploration())
        return Parameters(now.weights, 0.0, True) if greedy else now

    def count(self, steps: int) -> None:
        if not self.frozen:
            self.agent.count(steps)

    def refresh(self) -> None:
        self.agent.graph.forget_weights()

    def snapshot(self) -> "NetworkPolicy":
        """Returns a policy that keeps the present weights. Nothing is compiled for it."""
        return NetworkPolicy(self.agent, self.parameters())

    def _noise(self, greedy: bool) -> np.ndarray:
        return self._no_noise if greedy else super()._noise(greedy)

"""Policies: what acts in an environment."""

import abc
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Actor, Parameters, RandomActor, ScriptedActor
from tfagents_lite.policies.noise import draw_noise, noise_size, without_exploring
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame, PolicySpec
from tfagents_lite.specs.interface import Interface

if TYPE_CHECKING:
    from tfagents_lite.policies.acting_graph import ActingGraph

NO_WEIGHTS = np.zeros(0, np.float32)


def check_pointed(interface: Interface, decision: np.ndarray) -> None:
    """A network marks with -1 a choice for which masks and elements left nothing."""
    if decision[..., : interface.action.num_discrete].min() < 0:
        raise UserError("An action must point at an element, but no legal element exists.")


class Policy(abc.ABC):
    """Chooses actions. An agent's is `agent.policy`. Several threads may share one."""

    def __init__(
        self, interface: Interface, seed: int = 0, policy_spec: PolicySpec | None = None
    ) -> None:
        self.interface = interface
        self.policy_spec = policy_spec or PolicySpec()
        self._rng = np.random.default_rng([seed, 1])
        self._single: Actor | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_single": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @abc.abstractmethod
    def actor(self, rows: int) -> Actor:
        """Returns a new actor that decides for `rows` frames at a time."""

    @property
    def needs_mask(self) -> bool:
        return False

    @property
    def infers_dependencies(self) -> bool:
        """Whether it has no network, and would take its `depends_on` from a mask's tables."""
        return False

    def adopt(self, interface: Interface) -> None:
        """Takes the same spaces with another `depends_on`."""
        if interface is not self.interface:
            with self._lock:
                self.interface, self._single = interface, None

    def parameters(self, greedy: bool = False) -> Parameters:
        return Parameters(NO_WEIGHTS, 0.0)

    def count(self, steps: int) -> None:  # noqa: B027
        """Is told of the environment steps that it explored."""

    def refresh(self) -> None:  # noqa: B027
        """Reads the weights again, if it has any."""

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

        Args:
            observation: As the environment gave it.
            state: What the call before returned. None starts an episode.
            greedy: Take the best action. Otherwise explore, which counts as a step of the agent.
            mask: The legal choices, unless the observation holds them. True says that all are
                legal, which an agent that was trained with masks must be told.
            reward: With `feed_previous`, the reward that followed the previous action.
        """
        if self.infers_dependencies:
            self.adopt(self.interface.for_mask(mask))
        interface = self.interface
        policy_spec = self.policy_spec
        frame = interface.frame(
            observation, self._mask(observation, mask), self._memory(state, reward, ())
        )
        with self._lock:
            actor = self._single = self._single or self.actor(1)
            actor.load(self.parameters(greedy))
            noise = self._noise(greedy, 1)
            decision = actor.decide(interface.stack([frame]), noise, [observation])[0]
            if not greedy:
                self.count(1)
        if policy_spec.points:
            check_pointed(interface, decision)
        memory = decision[-policy_spec.memory_size :] if policy_spec.memory_size else ()
        return interface.action.decode(decision), memory

    def act_batch(
        self,
        observations: Any,
        state: np.ndarray | None = None,
        *,
        greedy: bool = True,
        mask: Any = None,
        reward: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """Returns the actions for any number of rows, and the state to pass with the next ones.

        Args:
            observations: A nest like the observation space, with a batch axis on every array.
            state: What the call before returned. None starts all episodes, and a row of zeros one.
            greedy: Take the best actions. Otherwise explore, which counts as steps of the agent.
            mask: The legal choices, with a batch axis, unless the observations hold them.
            reward: With `feed_previous`, the rewards that followed the previous actions.
        """
        if self.infers_dependencies:
            self.adopt(self.interface.for_mask(mask, is_batch=True))
        layout = self.interface.action
        frames = self._frames(observations, state, mask, reward)
        rows = len(frames.illegal)
        with self._lock:
            decisions = self._decide_rows(frames, self._noise(greedy, rows), greedy)
            if not greedy:
                self.count(rows)
        if self.policy_spec.points:
            check_pointed(self.interface, decisions)
        memory = (
            decisions[:, -self.policy_spec.memory_size :] if self.policy_spec.memory_size else ()
        )
        return layout.pack(layout.decode_leaves(decisions)), memory

    def _decide_rows(self, frames: Frame, noise: np.ndarray, greedy: bool) -> np.ndarray:
        return self.actor(len(noise)).decide(frames, noise, ())

    def _noise(self, greedy: bool, rows: int) -> np.ndarray:
        return draw_noise(self._rng, self.interface.action, (rows,))

    def _frames(self, observations: Any, state: Any, mask: Any, reward: Any) -> Frame:
        frames = self.interface.frames(observations, self._mask(observations, mask))
        return frames._replace(memory=self._memory(state, reward, (len(frames.illegal),)))

    def _mask(self, observation: Any, mask: Any) -> Any:
        if mask is None and self.needs_mask and self.interface.masks.find(observation) is None:
            raise UserError(
                "This agent was trained with action masks, but got none. Pass the legal actions "
                "as mask=, or mask=True if all are legal."
            )
        return None if mask is True else mask

    def _memory(self, state: Any, reward: Any, rows: tuple[int, ...]) -> np.ndarray:
        shape = (*rows, self.policy_spec.memory_size)
        if state is None or (isinstance(state, tuple) and not state and not shape[-1]):
            return np.zeros(shape, np.float32)
        memory = np.array(state, np.float32)
        if memory.shape != shape:
            raise UserError(f"state has shape {memory.shape}, not {shape}. Pass what was returned.")
        if self.policy_spec.feeds_reward:
            if reward is None or not np.isfinite(reward).all():
                raise UserError("This policy reads the previous reward. Pass a finite reward=.")
            if np.size(reward) not in (1, *rows):
                raise UserError(f"reward has {np.size(reward)} entries, not one for each row.")
            previous_step.set_reward(memory, np.reshape(reward, -1 if rows else ()))
        return memory


class _PolicyWithoutNetwork(Policy):
    @property
    def infers_dependencies(self) -> bool:
        action = self.interface.action
        return not action.dependencies and action.scales.count(None) > 1


class RandomPolicy(_PolicyWithoutNetwork):
    """Chooses uniformly among the legal actions, even when asked to be greedy.

    Args:
        observation_space: A Gymnasium space, or a nest of specs.
        action_space: The same.
        seed: Seeds `act`. A collector has a seed of its own.
        depends_on: As in an agent's config. Each leaf is then uniform given the earlier ones.
            Unset: it follows from the shapes of the masks, if they allow only one reading.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        seed: int = 0,
        depends_on: Sequence[str] = (),
    ) -> None:
        super().__init__(Interface(observation_space, action_space, None, depends_on), seed)

    def actor(self, rows: int) -> Actor:
        return RandomActor(self.interface)


class ScriptedPolicy(_PolicyWithoutNetwork):
    """Calls `script(observation)`, with a flat `mask=` too if it has that parameter."""

    def __init__(
        self, script: Callable[..., Any], observation_space: Any, action_space: Any
    ) -> None:
        super().__init__(Interface(observation_space, action_space))
        self.script = script

    def actor(self, rows: int) -> Actor:
        return ScriptedActor(self.interface, self.script)


class PolicySource(Protocol):
    """The networks and counters behind a policy."""

    interface: Interface
    policy_spec: PolicySpec
    seed: int
    graph: "ActingGraph"

    @property
    def reward_scale(self) -> float: ...

    @property
    def saw_masks(self) -> bool: ...

    @property
    def cost_limits(self) -> dict[str, float]: ...

    def exploration(self) -> float: ...

    def count(self, steps: int) -> None: ...


class NetworkPolicy(Policy):
    """What `agent.policy` is. It follows the agent's weights; a snapshot keeps its own."""

    def __init__(self, source: PolicySource, frozen: Parameters | None = None) -> None:
        super().__init__(source.interface, source.seed, source.policy_spec)
        self.source = source
        self.graph = source.graph
        self.frozen = frozen
        self._no_noise = np.zeros((1, noise_size(self.interface.action)), np.float32)

    def actor(self, rows: int) -> Actor:
        return self.graph.actor(rows)

    @property
    def needs_mask(self) -> bool:
        """Masked actions were never trained, so their values and probabilities mean nothing."""
        return self.source.saw_masks

    def parameters(self, greedy: bool = False) -> Parameters:
        if greedy:
            return Parameters(self._weights(), 0.0, True)
        return self.frozen or Parameters(self._weights(), self.source.exploration())

    def count(self, steps: int) -> None:
        if not self.frozen:
            self.source.count(steps)

    def refresh(self) -> None:
        """Reads the weights again. Assignments are noticed unasked; raw operations are not."""
        self.graph.weights.forget()

    def snapshot(self) -> "NetworkPolicy":
        """Returns a policy that keeps the present weights. Nothing is compiled for it."""
        return NetworkPolicy(self.source, self.parameters())

    def inspect(
        self,
        observations: Any,
        state: np.ndarray | None = None,
        *,
        mask: Any = None,
        reward: ArrayLike | None = None,
        env_state: Any = None,
    ) -> dict[str, Any]:
        """Returns what the agent makes of a batch of observations, as arrays with a batch axis.

        The dict holds what the agent has of "q_values", "probabilities", "mean" and "std", which
        are nests like the action, and "value". Values are in the units of the environment's reward.
        With a mixer, "slot_values" holds each slot's own Q-values, which have no unit.

        Args:
            observations: A nest like the observation space, with a batch axis on every array.
            state: The state that `act_batch` would be given. None is an episode's start.
            mask: The legal choices, with a batch axis, unless the observations hold them.
            reward: With `feed_previous`, the rewards that followed the previous actions.
            env_state: The environment's `state()` for each row. Without it, the values of a critic
                or mixer that reads one are left out.
        """
        from tfagents_lite.policies.inspection import in_reward_units  # It needs TensorFlow.

        frames = self._frames(observations, state, mask, reward)
        if env_state is not None:
            if not self.interface.central:
                raise UserError("env_state is for an agent that was given a state_space.")
            frames = frames._replace(central=self.interface.central.store_rows(env_state))
        with self.graph.holding(self._weights()):
            shown = self.graph.inspector(frames, is_frozen=bool(self.frozen))
        return in_reward_units(shown, self.source.reward_scale)

    def _weights(self) -> np.ndarray:
        return self.frozen.weights if self.frozen else self.graph.weights.read()

    def _decide_rows(self, frames: Frame, noise: np.ndarray, greedy: bool) -> np.ndarray:
        return self.graph.decide_rows(frames, noise, self.parameters(greedy))

    def _noise(self, greedy: bool, rows: int) -> np.ndarray:
        if greedy and not self.policy_spec.draws:
            return self._no_noise if rows == 1 else self._no_noise.repeat(rows, axis=0)
        noise = super()._noise(greedy, rows)
        return without_exploring(noise) if greedy else noise

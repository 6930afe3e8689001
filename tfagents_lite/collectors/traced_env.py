"""A `TensorFlowEnv`'s two functions as graphs, checked against its contract."""

import contextlib
import functools
import hashlib
import inspect
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.environments.action_masks import unused_masks
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnvAdapter, TensorNest
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.errors import UserError
from tfagents_lite.networks.actions import to_environment
from tfagents_lite.runtime.graphs import operations
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec

SEED = tf.TensorSpec([2], tf.int32)

_DRAWS_UNSEEDED = ("Random", "TruncatedNormal", "Multinomial", "Rng", "Stateful")
_CALLS_OF_FUNCTIONS = ("StatefulPartitionedCall",)
_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")


class EnvState(NamedTuple):
    """All that the environment hands from one step to the next."""

    state: TensorNest
    observation: TensorNest


class StepResult(NamedTuple):
    env_state: EnvState
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    infos: dict[str, tf.Tensor]


class TracedEnv:
    """Holds `reset(seed) -> EnvState` and `step(state, action vectors, seed) -> StepResult`."""

    def __init__(
        self, env: TensorFlowEnvAdapter, interface: Interface, keys: tuple[str, ...]
    ) -> None:
        self.count = env.count
        self._env = env.env
        self._interface = interface
        self._keys = keys
        layout = interface.observation
        for name, leaf in zip(layout.labels, layout.leaves):
            if not isinstance(leaf, BoxSpec | DiscreteSpec):
                raise UserError(
                    f"a TensorFlowEnv's observations are tensors of fixed size, but {name} is "
                    f"{leaf}. Use Box, Discrete, MultiDiscrete or MultiBinary."
                )
        self.reset = _trace("reset", self._checked_reset, SEED)
        self.specs = tf.nest.map_structure(_spec_of, self.reset.structured_outputs)
        actions = tf.TensorSpec([self.count, interface.action.size])
        self.step = _trace("step", self._checked_step, self.specs.state, actions, SEED)
        self.fingerprint = _fingerprint(self.reset) + _fingerprint(self.step)
        faults = [
            self._frozen("reset", self.reset, self._checked_reset, SEED),
            self._frozen("step", self.step, self._checked_step, self.specs.state, actions, SEED),
            *unused_masks(env.spec, self.specs.observation, has_other_mask=False),
        ]
        for fault in filter(None, faults):
            raise_or_warn(fault, env.legacy)

    def _frozen(
        self, name: str, traced: Any, function: Callable[..., Any], *specs: Any
    ) -> str | None:
        """Names a value that Python would compute anew in each call, and the graph holds fixed."""
        for _ in range(2):  # The first trace may also build what the later ones only use.
            generators = _generator_states(self._env)
            earlier, traced = traced, _trace(name, function, *specs)
            # Two draws of a coin may well be equal.
            has_drawn = generators != _generator_states(self._env)
            if not has_drawn and _constants(earlier) == _constants(traced):
                return None
        return (
            f"{name} uses a value that differs from call to call in Python, such as a draw from "
            "np.random or a counter. It is traced once, so every call would get the same value. "
            "Draw with tf.random.stateless_uniform and its like, and keep counters in the state."
        )

    def _checked_reset(self, seed: tf.Tensor) -> EnvState:
        result = _with_autograph(self._env.reset)(self.count, seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UserError("reset must return (state, observation).")
        return self._env_state(*result)

    def _checked_step(self, state: TensorNest, actions: tf.Tensor, seed: tf.Tensor) -> StepResult:
        state = tf.nest.map_structure(tf.identity, state)  # Dicts that it may write into.
        action = to_environment(self._interface.action, actions)
        result = _with_autograph(self._env.step)(state, action, seed)
        if not isinstance(result, tuple) or len(result) not in (5, 6):
            raise UserError("step must return (state, observation, reward, terminated, truncated).")
        state, observation, reward, terminated, truncated, *more = result
        info = more[0] if more else {}
        if not isinstance(info, Mapping):
            raise UserError(f"step's sixth value must be a dict, but is {info!r:.60}.")
        env_state = self._env_state(state, observation)
        for name, first, later in zip(EnvState._fields, self.specs, env_state):
            _check_alike(name, first, later)
        return StepResult(
            tf.nest.pack_sequence_as(self.specs, [t for _, t in _leaves("", env_state)]),
            self._per_row("reward", reward, tf.float32),
            self._per_row("terminated", terminated, tf.bool),
            self._per_row("truncated", truncated, tf.bool),
            {
                key: self._per_row(label("info", (key,)), info[key], tf.float64)
                for key in self._keys
                if key in info
            },
        )

    def _env_state(self, state: TensorNest, observation: TensorNest) -> EnvState:
        env_state = EnvState(() if state is None else state, observation)
        for root, nest in zip(EnvState._fields, env_state):
            for name, value in _leaves(root, nest):
                if not isinstance(value, tf.Tensor | np.ndarray) or value.dtype in (
                    object,
                    tf.string,
                ):
                    raise UserError(f"{name} is {value!r:.60}, not a tensor of numbers.")
                shape = tuple(value.shape) if tf.TensorShape(value.shape) else (None,)
                if shape[:1] != (self.count,) or None in shape:
                    raise UserError(
                        f"{name} has shape {value.shape}, but needs a fixed one that starts with "
                        f"the {self.count} rows."
                    )
        layout = self._interface.observation
        for position, (name, leaf) in enumerate(zip(layout.labels, layout.leaves)):
            found = getattr(layout.pick(observation, position), "shape", "of a nest")
            if found != (self.count, *leaf.shape):
                raise UserError(f"{name} has shape {found}, not {(self.count, *leaf.shape)}.")
        return tf.nest.map_structure(tf.convert_to_tensor, env_state)

    def _per_row(self, name: str, value: Any, dtype: tf.DType) -> tf.Tensor:
        if isinstance(value, bool | int | float):  # A scalar tensor is more likely a slip.
            value = tf.fill([self.count], value)
        tensor = tf.convert_to_tensor(value)
        if tensor.shape != (self.count,):
            raise UserError(f"{name} has shape {tensor.shape}, not ({self.count},).")
        return tf.cast(tensor, dtype)


def _spec_of(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _leaves(name: str, nest: TensorNest) -> Iterator[tuple[str, Any]]:
    """Each leaf with its name, in the order of `tf.nest`."""
    if not isinstance(nest, Mapping | tuple | list):
        yield name, nest
        return
    for key, child in sorted(children(nest), key=lambda pair: pair[0]):
        yield from _leaves(label(name, (key,)), child)


def _check_alike(root: str, first: TensorNest, later: TensorNest) -> None:
    def described(nest: TensorNest) -> dict[str, str]:
        return {name: f"{t.dtype.name} of shape {t.shape}" for name, t in _leaves(root, nest)}

    after_reset = described(first)
    after_step = described(later)
    for name in after_reset | after_step:
        if after_reset.get(name) != after_step.get(name):
            raise UserError(
                f"{name} is {after_reset.get(name, 'absent')} after reset, but "
                f"{after_step.get(name, 'absent')} after step. They must be alike."
            )


def _with_autograph(method: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `len`, `if` and `for` work on tensors, as in any `tf.function` whose source exists."""
    if inspect.ismethod(method) and inspect.isfunction(method.__func__):
        with contextlib.suppress(OSError):
            inspect.getsource(method)
            return functools.partial(tf.autograph.to_graph(method.__func__), method.__self__)
    return method


def _trace(name: str, function: Callable[..., Any], *specs: Any) -> Any:
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    for operation in operations(concrete):
        if operation.startswith(_DRAWS_UNSEEDED) and operation not in _CALLS_OF_FUNCTIONS:
            raise UserError(
                f"{name} draws without its seed ({operation}), so no run would repeat. Use "
                "tf.random.stateless_uniform and its like."
            )
        if operation.startswith(_WRITES):
            raise UserError(
                f"{name} writes to a variable, which no reset or checkpoint would know of. Keep "
                "all that changes in the state."
            )
    return concrete


def _generator_states(env: object) -> bytes:
    """Of the global random generators, and of those that the environment holds."""
    states: list[Any] = [random.getstate()]
    for value in [np.random, *vars(env).values()]:
        if value is np.random or isinstance(value, np.random.RandomState):
            states.append(value.get_state(legacy=False))
        elif isinstance(value, np.random.Generator):
            states.append(value.bit_generator.state)
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            states.append(value.getstate())
    return pickle.dumps(states)  # They hold arrays, which `==` cannot compare.


def _constants(concrete: Any) -> list[bytes]:
    """The numbers that a function holds. Unlike its names, they are the same in every trace."""
    graph = concrete.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    tensors = [node.attr["value"].tensor for node in nodes if node.op == "Const"]
    return sorted(t.SerializeToString() for t in tensors if t.dtype != tf.string)


def _fingerprint(concrete: Any) -> bytes:
    """Equal for two functions only if they compute the same."""
    graph = concrete.graph.as_graph_def()
    content = graph.SerializeToString(deterministic=True)
    for index, function in enumerate(graph.library.function):  # Each trace numbers them anew.
        content = content.replace(function.signature.name.encode(), b"function %d" % index)
    digest = hashlib.blake2b(content)
    digest.update(repr(concrete.structured_outputs).encode())
    for tensor in concrete.captured_inputs:
        is_variable = tensor.dtype == tf.resource
        digest.update(str(id(tensor)).encode() if is_variable else np.asarray(tensor).tobytes())
    return digest.digest()

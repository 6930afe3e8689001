"""Puts around an algorithm's choice all that acting needs: random play, memory and pointing."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.data.extras import ENV_DISCOUNT, ENV_INFO, RANDOM_ACTION
from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.dependent_masks import best_legal, is_stuck
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.network_spec import Slot
from tfagents_lite.networks.ops import join
from tfagents_lite.networks.preprocessor import Preprocessor
from tfagents_lite.networks.tracking import Network
from tfagents_lite.parts.algorithm import Algorithm, Decision
from tfagents_lite.policies.noise import split_noise
from tfagents_lite.policies.policy_function import PolicyFunction, PolicyOutput
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.actions import Noise
from tfagents_lite.specs.frames import Frame, PolicySpec


@dataclasses.dataclass
class AlgorithmPolicyFunction(PolicyFunction):
    algorithm: Algorithm
    preprocessor: Preprocessor
    torsos: list[Network[Any]]
    policy_spec: PolicySpec
    explores_at_random: bool
    mixed_slots: list[Slot]
    has_drawn: bool = False  # Whether a network has asked for a seed.
    extra_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()  # Known once it has been traced.

    def __post_init__(self) -> None:
        self.interface = self.preprocessor.interface
        self._layout = self.interface.action

    def __call__(
        self, frames: Frame, noise: tf.Tensor, exploration: tf.Tensor, with_extras: bool = False
    ) -> PolicyOutput:
        parts = split_noise(noise, self._layout)
        coin = tf.cast(parts.coin[0, 0] * 2**24, tf.int32) if self.policy_spec.draws else 0
        inputs = Inputs(frames, self.preprocessor, SeedStream((coin, 0)))
        decision = self.algorithm.act(inputs, parts)
        if not isinstance(decision, Decision):
            raise UserError(f"act must return a Decision(action), not {decision!r:.60}.")
        action = actions.to_vectors(self._layout, decision.action)
        illegal = self._illegal(inputs)
        extras = _checked_extras(decision.extras, action.shape[0]) if with_extras else {}
        if self.explores_at_random:
            coins = self._coins_by_slot(parts) if self.mixed_slots else parts.coin
            action = tf.where(coins < exploration, self._at_random(parts, illegal), action)
            if extras:
                is_random = tf.cast(coins < exploration, tf.float32)
                extras[RANDOM_ACTION] = tf.reduce_max(is_random, axis=1)
        if with_extras:
            self.extra_shapes = tuple((name, tuple(v.shape[1:])) for name, v in extras.items())
        flat_extras = [tf.reshape(v, [-1, v.shape[1:].num_elements()]) for v in extras.values()]
        memory = self.next_memory(inputs, action)
        if self.policy_spec.points and illegal is not None:
            action = tf.where(is_stuck(self._layout, illegal), -1.0, action)
        self.has_drawn |= inputs.seeds.count > 0
        shown = decision.shown
        return PolicyOutput(
            join([action, *flat_extras, *memory]),
            lambda: dict(shown() if callable(shown) else shown),
        )

    def next_memory(self, inputs: Inputs, action: tf.Tensor) -> list[tf.Tensor]:
        """A critic's memory is stepped too, so that every stored step has its state."""
        remembering = [torso for torso in self.torsos if torso.module.memory_size]
        memory = [part for torso in remembering for part in torso(inputs).memories]
        if self.policy_spec.feeds_reward:
            memory.append(previous_step.encode(self._layout, action))
        return memory

    def _illegal(self, inputs: Inputs) -> tf.Tensor | None:
        pointing = next((torso for torso in self.torsos if torso.module.points), None)
        return pointing(inputs).illegal if pointing else inputs.mask

    def _coins_by_slot(self, noise: Noise) -> tf.Tensor:
        """[N, components]. How high a slot's Gumbel noise peaks is independent of where it does."""
        coins = []
        for slot in self.mixed_slots:
            peak = tf.reduce_max(noise.gumbel[:, slot.options], axis=1, keepdims=True)
            uniform = tf.exp(-slot.action.num_options * tf.exp(-peak))
            coins += [uniform] * slot.action.num_discrete
        return join(coins)

    def _at_random(self, noise: Noise, illegal: tf.Tensor | None) -> tf.Tensor:
        parts = [noise.uniform] if self._layout.num_continuous else []
        if self._layout.sizes:
            parts.insert(0, tf.cast(best_legal(self._layout, noise.gumbel, illegal), tf.float32))
        return join(parts)


def _checked_extras(extras: Any, rows: int | None) -> dict[str, tf.Tensor]:
    """Returns a `Decision`'s extras as float32, sorted by name."""
    if not isinstance(extras, Mapping) or not all(isinstance(name, str) for name in extras):
        raise UserError(f"Decision's extras is a dict of tensors by name, not {extras!r:.60}.")
    checked = {}
    for name in sorted(extras):
        if name in (ENV_DISCOUNT, ENV_INFO, RANDOM_ACTION):
            raise UserError(f"Decision's extras cannot use the reserved name {name!r}. Rename it.")
        shape = extras[name].shape if tf.is_tensor(extras[name]) else tf.TensorShape([])
        if not (shape.rank and shape[:1].is_compatible_with([rows]) and shape[1:].num_elements()):
            raise UserError(
                f"Decision's extras[{name!r}] must be a tensor with a row of fixed size for each "
                f"observation, [N, ...], but is {extras[name]!r:.100}."
            )
        checked[name] = tf.cast(extras[name], tf.float32)
    return checked

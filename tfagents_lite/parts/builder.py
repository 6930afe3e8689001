"""Makes an algorithm's networks to fit the spaces and the user's settings and code."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.heads import arms, custom, default
from tfagents_lite.networks.heads.arms import Arms
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.networks.heads.mixer import MixedHead
from tfagents_lite.networks.heads.q_values import QValues
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.lstm import LSTMCore
from tfagents_lite.networks.memory import Core, built_in_cell, custom_core
from tfagents_lite.networks.network_spec import NetworkSpec, Slot, make_slots
from tfagents_lite.networks.norm_layers import BatchNorm, LayerNorm
from tfagents_lite.networks.preprocessor import Preprocessor
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Network, Part, Target, held_by, with_torsos
from tfagents_lite.networks.user_modules import Factory, UserModule
from tfagents_lite.parts.optimizer import Optimizer, Trained
from tfagents_lite.parts.reward_scale import RewardScale
from tfagents_lite.parts.update_rules import Adam, KerasRule
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.settings.configs import AgentConfig

ROLES = ("q", "actor", "critic")  # The user may give a custom network for each.


@dataclasses.dataclass
class Built:
    """All that a builder has made, in order."""

    networks: list[Network[Any]] = dataclasses.field(default_factory=list)
    torsos: list[Network[Any]] = dataclasses.field(default_factory=list)  # Without targets'.
    actors: list[Network[Any]] = dataclasses.field(default_factory=list)
    targets: list[Target] = dataclasses.field(default_factory=list)
    optimizers: list[Optimizer] = dataclasses.field(default_factory=list)
    users_models: dict[str, Any] = dataclasses.field(default_factory=dict)
    used_factories: set[str] = dataclasses.field(default_factory=set)
    memory_size: int = 0  # Without the previous action and reward.
    reads_central: bool = False
    mixed_slots: list[Slot] = dataclasses.field(default_factory=list)  # If there is a mixer.
    reward_scale: RewardScale | None = None
    actor_delay: int = 0


class Builder:
    """Makes an algorithm's networks, target networks, variables and optimizers.

    An `Algorithm` gets one in its constructor, and must make all of its variables with it, so
    that they are stored. The networks are called on `Inputs`. They read any observation space,
    apply action masks, and are recurrent or act for a team if the agent's settings say so. Where
    the user gave a custom network, that is used. `action_spec` is the nest of the action's specs,
    and `hidden` the widths of the hidden layers.
    """

    def __init__(
        self,
        name: str,
        preprocessor: Preprocessor,
        settings: AgentConfig,
        factories: Mapping[str, Any],
    ) -> None:
        interface, sharing = preprocessor.interface, settings.multiagent_networks
        self.action_spec = interface.action.spec
        self.hidden = settings.hidden
        self.built = Built()
        self._name = name
        self._layout = interface.action
        self._settings = settings
        self._factories = factories
        self._names: collections.Counter[str] = collections.Counter()
        self._network_spec = NetworkSpec(
            interface=interface,
            slots=make_slots(interface, sharing, settings.hidden, settings.multiagent_hidden),
            shared=sharing == "shared",
            hidden=settings.hidden,
            activation=settings.activation,
            encoder=factories["network"],
            core=_core_factory(settings, factories["cell"]),
            feed_previous=settings.feed_previous,
            point_at=dict(pair.split(":") for pair in settings.point_at),
            example=functools.partial(_example, preprocessor),
        )

    @property
    def action_numbers(self) -> int:
        """The number of continuous dimensions of an action."""
        return self._layout.num_continuous

    @property
    def action_choices(self) -> int:
        """The number of discrete dimensions of an action: 1 for `Discrete(5)`, not 5."""
        return self._layout.num_discrete

    @property
    def example(self) -> Inputs:
        """A batch of two observations of zeros, on which the networks made so far can be called."""
        return self._network_spec.example(self.built.memory_size + self._network_spec.previous_size)

    @property
    def example_action(self) -> Any:
        """A batch of two actions of zeros."""
        return actions.from_vectors(self._layout, tf.zeros((2, self._layout.size)))

    def torso(self, role: str = "torso") -> Network[Features] | None:
        """Returns an encoder and its memory, for heads to share or for a model of yours to read.

        Args:
            role: Its name in `agent.networks`. For "q", "actor" or "critic", it returns None if
                the user gave a custom network for that role. The other methods take None too.
        """
        if role in ROLES and self._factories[f"{role}_network"]:
            return None
        self.built.used_factories |= {"network", "cell"}
        return self._add_torso(role, functools.partial(Torso, self._network_spec))

    def policy(
        self,
        torso: Network[Features] | None = None,
        *,
        log_std: float | None = 0.0,
        squashed: bool = False,
        squash_mean: bool | None = False,
        least_log_std: float | None = None,
        orthogonal: bool = False,
        delay: int = 0,
    ) -> Network[ActionDistribution]:
        """Returns the actor: `policy(inputs)` is an `ActionDistribution`.

        Args:
            torso: One to share. Unset: it gets its own.
            log_std: The first log standard deviation of continuous actions, which is then a
                variable. None makes it an output of the network.
            squashed: Keep bounded continuous actions in bounds with tanh, not by clipping.
            squash_mean: Put only their means through tanh. None: unless the actor is the user's.
            least_log_std: A floor on `log_std`, for an actor that may become deterministic.
            orthogonal: Start with orthogonal weights and small outputs.
            delay: Train only the critic for this many updates, then raise the actor's learning rate
                from zero over as many again. Use it when a trained actor gets a new critic.
        """
        self.built.actor_delay = delay
        if users := self._custom("actor", custom.ActorSlot):
            form = default.GaussianOptions(log_std, squashed, bool(squash_mean), least_log_std)
            actor = self._add(lambda made: custom.CustomPolicyHead(made, form), users)
        else:
            form = default.GaussianOptions(
                log_std, squashed, squash_mean is not False, least_log_std
            )
            torso = torso or self.torso("actor")
            actor = self._add(lambda made: default.PolicyHead(made, form, orthogonal), torso)
        self.built.actors.append(actor)
        return actor

    def value(
        self,
        torso: Network[Features] | None = None,
        *,
        orthogonal: bool = False,
        is_critic: bool = True,
    ) -> Network[tf.Tensor]:
        """Returns a state-value network: `value(inputs)` is [N].

        It also reads the environment's `state()`, if the agent has a `state_space`.

        Args:
            torso: One to share. Unset: it gets its own.
            orthogonal: Start with orthogonal weights.
            is_critic: False leaves the user's `critic_network` to a `critic` beside this one.
        """
        self.built.reads_central = True
        if is_critic and (users := self._custom("critic", custom.ValueSlot, sees_all=True)):
            return self._add(custom.CustomValueHead, users)
        torso = torso or self.torso("critic" if is_critic else "value")
        return self._add(lambda made: default.ValueHead(made, orthogonal), torso)

    def q_values(
        self,
        torso: Network[Features] | None = None,
        *,
        dueling: bool = False,
        quantiles: int | None = None,
        max_joint_actions: int = 256,
        mixer: Literal["qmix"] | None = None,
        layer_norm: bool = False,
    ) -> Network[QValues]:
        """Returns a Q-network for discrete actions: `q(inputs)` is a `QValues`.

        Args:
            torso: One to share. Unset: it gets its own.
            dueling: Split Q into a state's value and advantages.
            quantiles: Give this many quantiles of the return.
            max_joint_actions: Most combinations of leaves that get a value each.
            mixer: Mixes the slots' values, reading `state()` if there is one. Unset: their sum.
            layer_norm: Add layer normalization to each hidden layer.
        """
        self._check_discrete()
        norm = self._layer_norm("q_network") if layer_norm else None
        if quantiles and self._factories["q_network"]:
            raise UserError("A q_network gives one value an option. With quantiles, use network=.")
        users = self._custom("q", custom.QSlot)

        def make_head(made: Torso) -> Any:
            if users:
                return custom.CustomQHead(made)
            return default.QHead(made, max_joint_actions, dueling, quantiles or 1, norm)

        torso = users or torso or self.torso("q")
        if not mixer:
            return self._add(make_head, torso)
        if not self._settings.multiagent_networks:
            raise UserError('A mixer needs slots. Set multiagent_networks="shared" or "separate".')
        self.built.reads_central = True
        self.built.mixed_slots = self._network_spec.slots
        return self._add(lambda made: MixedHead(made, make_head(made)), torso)

    def critic(
        self,
        torso: Network[Features] | None = None,
        *,
        max_joint_actions: int = 256,
        quantiles: int | None = None,
        batch_norm: bool = False,
        layer_norm: bool = False,
    ) -> Network[QValues]:
        """Returns a critic of any actions: `critic(inputs, action)` is a `QValues`.

        It reads the action's continuous leaves, and gives a value for every discrete option.

        Args:
            torso: One to share. Unset: it gets its own.
            max_joint_actions: Most combinations of discrete leaves that get a value each.
            quantiles: Give this many quantiles of the return.
            batch_norm: Add batch normalization to each hidden layer. Its statistics come from
                `inputs.with_batch_statistics` or `steps.with_next`.
            layer_norm: Add layer normalization to each hidden layer.
        """
        norm = self._layer_norm("critic_network") if layer_norm else None
        if quantiles and self._factories["critic_network"]:
            raise UserError("A critic_network gives one value. With quantiles, use network=.")
        if users := self._custom("critic", custom.CriticSlot, sees_all=True):
            if batch_norm and not users.has_statistics:
                raise UserError(
                    "No layer is added to a custom critic_network, so with batch_norm it needs "
                    "BatchNormalization layers of its own. Or pass an encoder as network=."
                )
            return self._add(lambda made: custom.CustomCriticHead(made, max_joint_actions), users)
        torso = torso or self.torso("critic")
        options = (max_joint_actions, quantiles or 1, BatchNorm if batch_norm else norm)
        return self._add(lambda made: default.CriticHead(made, *options), torso)

    def arms(self, *, interactions: bool = True) -> Network[Arms]:
        """Returns a contextual bandit's features for each arm: `arms(inputs)` is an `Arms`.

        Without `hidden` layers or a user's `network`, they are the flattened observation.

        Args:
            interactions: Add the products of an arm's features with the context's.
        """
        self._check_discrete()
        network_spec = arms.torso_spec(self._network_spec, self._name)
        self.built.used_factories.add("network")
        torso = self._add_torso("encoder", functools.partial(Torso, network_spec))
        return self._add(lambda made: arms.ArmsHead(made, interactions), torso)

    def model(
        self, factory: Factory, torso: Network[Features] | None = None, *examples: Any
    ) -> Network[Any]:
        """Returns any Keras model or `tf.Module` on a torso: `model(inputs, *arguments)`.

        The model gets the torso's features, [N, F], or a tuple of those and the arguments.

        Args:
            factory: A function that returns a new model.
            torso: One to share. Unset: it gets its own.
            *examples: An example of two rows for each further argument.
        """
        return self._add(lambda made: _OnTorso(factory, made, examples), torso or self.torso())

    def variable(
        self, value: Any, name: str, *, trainable: bool = True, dtype: type = np.float32
    ) -> tf.Variable:
        """Returns a variable that is stored with the agent.

        Args:
            value: Its first value.
            name: For messages.
            trainable: Whether an optimizer that is given it moves it.
            dtype: `np.float64` suits long sums. Acting reads every variable as float32.
        """
        start: np.ndarray = np.asarray(value, dtype)
        return self._add(lambda: tf.Variable(start, name=name, trainable=trainable), None).module

    def reward_scale(
        self, enabled: bool = True, *, size: float = 1.0, floor: float = 0.5
    ) -> RewardScale:
        """Returns a normalizer of replayed rewards. `inspect` shows values in the original unit.

        Args:
            enabled: If false, the unit stays 1 and nothing is stored.
            size: What a typical return comes to in this unit.
            floor: A typical return is at least this share of the largest reward, however rare.
        """
        variable = self.variable if enabled else None
        self.built.reward_scale = RewardScale(variable, self._settings.discount, size, floor)
        return self.built.reward_scale

    def target(self, *networks: Network[Any]) -> Target:
        """Returns target networks: copies that follow the given ones when they are updated.

        Args:
            *networks: They are copied with their torsos.
        """
        copies: dict[Network[Any], Network[Any]] = {}
        for network in with_torsos(networks):
            copies[network] = self._add(network.make, network.torso and copies[network.torso])
            if not network.torso:
                copies[network].module.is_target = True
        self.built.targets.append(Target(networks, copies))
        return self.built.targets[-1]

    def optimizer(
        self,
        *trained: Trained,
        learning_rate: float | None = None,
        epsilon: float = 1e-8,
        leaving: Optimizer | None = None,
    ) -> Optimizer:
        """Returns an optimizer: Adam, or the user's own. An algorithm may have any number.

        Args:
            *trained: Networks, with their torsos, and variables.
            learning_rate: Unset: the config's, with its schedule.
            epsilon: Adam's.
            leaving: Another optimizer, which alone moves the torsos that both reach.
        """
        settings, factory = self._settings, self._factories["optimizer"]
        self.built.used_factories.add("optimizer")
        rule: Any = functools.partial(Adam, epsilon=epsilon)
        if factory:
            rule = functools.partial(KerasRule, factory=factory)
        networks = with_torsos(map(self._network_of, trained))
        networks = [n for n in networks if not leaving or n not in leaving.networks]
        self.built.optimizers.append(
            Optimizer(networks, rule, learning_rate, settings.max_gradient_norm)
        )
        return self.built.optimizers[-1]

    def _layer_norm(self, custom_network: str) -> type[LayerNorm]:
        if self._factories[custom_network]:
            raise UserError(
                f"No layer is added to a custom {custom_network}, so layer_norm cannot apply. "
                "Give it LayerNormalization layers of its own, or pass an encoder as network=."
            )
        return LayerNorm

    def _check_discrete(self) -> None:
        layout = self._layout
        for name, leaf, is_box in zip(layout.labels, layout.leaves, layout.scales):
            if is_box:
                raise UserError(
                    f"{self._name} needs discrete actions, but {name} is {leaf}. "
                    "Use SAC, TD3 or PPO."
                )

    def _network_of(self, item: Trained) -> Network[Any]:
        for network in self.built.networks:
            if item is network or item is network.module:
                return network
        raise UserError(f"An optimizer takes what the builder made, not {item!r:.60}.")

    def _add(self, make: Callable[..., Any], torso: Network[Any] | None) -> Network[Any]:
        self.built.networks.append(Network(make, torso))
        return self.built.networks[-1]

    def _add_torso(self, role: str, make: Callable[[int], Torso]) -> Network[Features]:
        network = self._add(functools.partial(make, self.built.memory_size), None)
        self.built.torsos.append(network)
        self.built.memory_size += network.module.memory_size
        for slot in dict.fromkeys(network.module.slots):
            users = [part for part in held_by(slot) if isinstance(part, UserModule)]
            for user in sorted(users, key=lambda user: user.name == "cell"):
                if user.name != "memory":
                    self._name_model(f"{role}_cell" if user.name == "cell" else role, user.model)
        return network

    def _name_model(self, name: str, model: Any) -> None:
        self._names[name] += 1
        count = self._names[name]
        self.built.users_models[name if count == 1 else f"{name}_{count}"] = model

    def _custom(
        self, role: str, kind: type[custom.CustomSlot], sees_all: bool = False
    ) -> Network[Features] | None:
        """The user's custom network for a role, if there is one, in the place of a torso."""
        name, network_spec = f"{role}_network", self._network_spec
        if not (factory := self._factories[name]):
            return None
        if self._layout.dependencies:
            raise UserError(
                f"No layer is added to a custom {name}, so it cannot follow depends_on. Pass its "
                "hidden layers as network=."
            )
        self.built.used_factories.add(name)
        if sees_all:
            slots = make_slots(network_spec.interface, None, (), None)
            network_spec = dataclasses.replace(network_spec, slots=slots, shared=False)
        make_slot = functools.partial(kind, name, factory)
        torso = self._add_torso(role, lambda offset: Torso(network_spec, offset, make_slot))
        if network_spec.core and not torso.module.memory_size:
            raise UserError(
                f"No layer is added to a custom {name}, so it gets no memory. Give it a "
                "state_size and a memory of its own, or pass an encoder as network=."
            )
        return torso


class _OnTorso(Part):
    def __init__(self, factory: Factory, torso: Torso, examples: tuple[Any, ...]) -> None:
        self.user = UserModule(factory, "model")
        self.examples = examples
        self(torso.example, *examples)

    def __call__(self, features: Features, *arguments: Any) -> Any:
        inputs = (features.vector, *arguments) if arguments else features.vector
        return self.user((inputs,), features.mode)


def _core_factory(settings: AgentConfig, cell: Factory | None) -> Callable[[], Core] | None:
    if cell:
        return lambda: custom_core(cell)
    if settings.memory == "gru":
        return lambda: Core(built_in_cell(tf_keras.layers.GRUCell, settings.memory_size))
    return (lambda: LSTMCore(settings.memory_size)) if settings.memory else None


def _example(preprocessor: Preprocessor, memory_size: int) -> Inputs:
    frames = preprocessor.example()._replace(memory=tf.zeros((2, memory_size)))
    return Inputs(frames, preprocessor, SeedStream())

"""`actor_delay`: a trained actor holds still while its new critic catches up."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.tracking import with_torsos


@contextlib.contextmanager
def delaying_actor(agent_core: AgentCore) -> Iterator[None]:
    """Undoes the actor's step for `actor_delay` updates, and then less and less of it.

    Its optimizer still sees the gradients: Adam would leap if they began late. Single variables,
    such as a temperature, follow the actor and wait with it.
    """
    built = agent_core.built
    if not built.actor_delay:
        yield
        return
    single = [network for network in built.networks if isinstance(network.module, tf.Variable)]
    single = [network for network in single if network.module.trainable]
    variables = [v for n in (*with_torsos(built.actors), *single) for v in n.variables]
    variables = [variable for variable in variables if variable.dtype.is_floating]
    before = [variable.read_value() for variable in variables]
    updates = tf.cast(built.optimizers[0].steps, tf.float32)
    speed = tf.clip_by_value(updates / built.actor_delay - 1, 0.0, 1.0)
    yield
    for variable, start in zip(variables, before):
        variable.assign(start + tf.cast(speed, start.dtype) * (variable - start))

"""Environments that are written in TensorFlow. Importing this does not load TensorFlow."""

import abc
from typing import TYPE_CHECKING, Any

from tfagents_lite.environments.base import EnvAdapter, EnvironmentSpec, name_of
from tfagents_lite.errors import UserError

if TYPE_CHECKING:
    import tensorflow as tf

TensorNest = Any  # A tensor, or dicts and tuples of them.


class TensorFlowEnv(abc.ABC):
    """A batch of environments as two pure functions, which are compiled together with the policy.

    A subclass sets `observation_space` and `action_space`, those of one environment, and defines
    `reset` and `step`. Every tensor has one row for each environment. All that changes belongs in
    the state, which checkpoints hold. The toolkit resets the rows that finish.
    """

    observation_space: Any
    action_space: Any

    @abc.abstractmethod
    def reset(self, count: int, seed: "tf.Tensor") -> tuple[TensorNest, TensorNest]:
        """Starts episodes, and returns `(state, observation)`.

        Args:
            count: The number of rows, as a Python int.
            seed: For one `tf.random.stateless_*` draw. `tf.random.split` makes several of it.
        """

    @abc.abstractmethod
    def step(self, state: TensorNest, action: TensorNest, seed: "tf.Tensor") -> tuple[Any, ...]:
        """Returns `(state, observation, reward, terminated, truncated)`.

        A dict with a number for each row under each key may follow, for `info_keys`.

        Args:
            state: What `reset` or the previous step returned.
            action: A nest like the action space. Floats are float32, and whole numbers int64.
            seed: As in `reset`, and new in every step.
        """

    def close(self) -> None:  # noqa: B027
        """Is called when the toolkit is done with an environment that it made."""


class TensorFlowEnvAdapter(EnvAdapter):
    """Describes a `TensorFlowEnv` with a batch of `count` rows. Collectors compile its steps."""

    env: TensorFlowEnv

    def __init__(self, env: TensorFlowEnv, count: int = 1) -> None:
        super().__init__(env)
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise UserError(f"{name_of(env)} needs an {name}, that of one environment.")
        self.count = count
        spaces = [(env.observation_space, env.action_space)] * count
        self.spec = EnvironmentSpec(name_of(env), list(range(count)), spaces, is_vector=True)

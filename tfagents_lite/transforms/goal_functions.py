"""Calls a goal environment's `compute_reward` and `compute_terminated`, without disturbing it."""

import collections
import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorRewardWrapper

from tfagents_lite.data import infos
from tfagents_lite.env_wrappers import wrapper_chain, wrapper_chain_with_sub_env
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior
from tfagents_lite.transforms.goal_columns import DESIRED
from tfagents_lite.user_warnings import warn_once

SUCCESS_KEYS = ("is_success", "success")
LARGEST_COPY = 10_000  # Entries of an attribute. Larger ones are maps or pictures.

# An achieved and a desired goal, as the environment gives them, and the step's encoded info.
GoalPair = tuple[Any, Any, bytes]
# Returns each pair's reward and whether it ends an episode, or NaN if nothing says: [pairs, 2].
GoalRewardFunction = Callable[[Sequence[GoalPair]], np.ndarray]
Method = Callable[[Any, Any, Any], Any]
_InfoReader = Callable[[bytes], Any]

# An error in a member would end an AsyncVectorEnv, so each method is tried on one made here.
_local_members: weakref.WeakKeyDictionary[AsyncVectorEnv, Any] = weakref.WeakKeyDictionary()


def goal_rewards(
    env: object, pairs: Sequence[GoalPair], legacy: LegacyBehavior = NO_LEGACY
) -> np.ndarray:
    """Asks for one pair at a time, since not every environment takes batches."""
    if isinstance(env, str | type):
        raise UserError(f"hindsight needs an environment that has been made, not {env!r:.60}.")
    read_info = _zeros if legacy.goals_without_info else _recorded_info
    with _restored(wrapper_chain_with_sub_env(env)):
        rewards = _answers(env, "compute_reward", pairs, read_info)
        if rewards is None:
            raise UserError(
                "hindsight needs an environment with "
                "compute_reward(achieved_goal, desired_goal, info)."
            )
        ends = _answers(env, "compute_terminated", pairs, read_info)
    if ends is None:
        ends = np.full(len(pairs), 0 if legacy.goals_without_info else np.nan)
    return np.column_stack([rewards, ends])


def _recorded_info(text: bytes) -> dict[str, Any]:
    info = infos.decode(text)
    for key in dict.keys(info) & SUCCESS_KEYS:
        info[key] = infos.Withheld("which is about the real goal. Tell success from the two goals.")
    return info


def _zeros(_: bytes) -> dict[str, float]:
    return collections.defaultdict(_zero)


def _zero() -> float:
    warn_once("This run began in a release whose hindsight read info as zeros, and goes on so.")
    return 0.0


def _answers(
    env: object, name: str, pairs: Sequence[GoalPair], read_info: _InfoReader
) -> np.ndarray | None:
    """None if the environment lacks the method, or has a stub of it."""
    owner = _owner(env, name)
    if owner is None or not pairs:
        return None if owner is None else np.zeros(0)
    try:
        if isinstance(owner, AsyncVectorEnv):
            ask = _for_members(owner, name, pairs[0], read_info)
        else:
            method = getattr(owner, name)
            ask = functools.partial(_form(method, pairs[0], read_info), method)
        return np.array([ask(achieved, goal, read_info(info)) for achieved, goal, info in pairs])
    except NotImplementedError:
        return None
    except infos.NotRecorded as error:
        raise UserError(f"hindsight cannot relabel: {name} reads {error}") from None
    except UserError:
        raise
    except Exception as error:
        raise EnvError(
            f"{name} must give one number for two goals and a step's info, or for a batch of one "
            f"of each, but it raised {error!r}."
        ) from error


def _singly(method: Method, achieved: Any, desired: Any, info: Any) -> float:
    return float(np.asarray(method(achieved, desired, info)).item())


def _as_batch(method: Method, achieved: Any, desired: Any, info: Any) -> float:
    """As Stable-Baselines3 calls it."""
    batched_info = np.empty(1, object)
    batched_info[0] = info
    return _singly(method, _batch_of_one(achieved), _batch_of_one(desired), batched_info)


def _batch_of_one(goal: Any) -> Any:
    if isinstance(goal, dict):
        return {key: _batch_of_one(part) for key, part in goal.items()}
    return tuple(map(_batch_of_one, goal)) if isinstance(goal, tuple) else np.asarray(goal)[None]


def _form(method: Method, pair: GoalPair, read_info: _InfoReader) -> Callable[..., float]:
    """Whether the method takes single goals or only batches."""
    achieved, desired, info = pair
    try:
        _singly(method, achieved, desired, read_info(info))
    except NotImplementedError:
        raise
    except Exception as error:  # A batch's `info[0]` is no read of a key.
        try:
            _as_batch(method, achieved, desired, read_info(info))
        except infos.NotRecorded:
            raise
        except Exception:
            raise error from None
        return _as_batch
    return _singly


def _for_members(
    vector: AsyncVectorEnv, name: str, pair: GoalPair, read_info: _InfoReader
) -> Callable[..., float]:
    """The members' attributes are out of reach, so a method that sets any is refused."""
    if vector not in _local_members:
        _local_members[vector] = vector.env_fns[0]()
        _local_members[vector].reset(seed=0)
        weakref.finalize(vector, _local_members[vector].close)
    member = _local_members[vector]
    method = member.get_wrapper_attr(name)
    form = _form(method, pair, read_info)
    before = [dict(vars(layer)) for layer in wrapper_chain(member)]
    achieved, _, info = pair
    form(method, achieved, achieved, read_info(info))
    for layer, attributes in zip(wrapper_chain(member), before):
        for key, value in attributes.items():
            if "goal" in key and not np.array_equal(vars(layer)[key], value):
                raise UserError(
                    f"{name} changes the attribute {key}, which hindsight cannot undo in an "
                    "AsyncVectorEnv. Pass the plain environment, with num_envs and num_workers."
                )
    return functools.partial(form, lambda *arguments: vector.call(name, *arguments)[0])


@contextlib.contextmanager
def _restored(objects: Sequence[object]) -> Iterator[None]:
    """Undoes changes of their attributes. AntMaze-v3 draws a new goal when it sees one reached."""
    dicts = [vars(each) for each in objects if hasattr(each, "__dict__")]
    originals = [dict(attributes) for attributes in dicts]
    for attributes in dicts:
        attributes.update({key: _stand_in(value) for key, value in attributes.items()})
    try:
        yield
    finally:
        for attributes, original in zip(dicts, originals):
            attributes.clear()
            attributes.update(original)


def _stand_in(value: object) -> object:
    """A copy of what may be changed in place."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return copy.deepcopy(value)
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= LARGEST_COPY else value
    if isinstance(value, list | dict | set | collections.deque) and len(value) <= LARGEST_COPY:
        return copy.copy(value)
    return value


def _owner(env: object, name: str) -> object | None:
    """The outermost layer that has the method, or else a vector environment's first member."""
    for layer in wrapper_chain_with_sub_env(env):
        if hasattr(layer, name):
            _check_same_goals(env, layer)
            return layer if getattr(layer, name) is not None else None
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            return layer
        is_reward_wrapper = isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper)
        if is_reward_wrapper and name == "compute_reward":
            raise UserError(
                f"{type(layer).__name__} changes rewards, which hindsight's would not match. Give "
                "it a compute_reward, or change them in a transform."
            )
    return None


def _check_same_goals(env: object, inner_env: object) -> None:
    """Goals are stored as the outermost wrapper gives them, and go to its method unchanged."""
    outer, inner = (
        getattr(each, "single_observation_space", None) or getattr(each, "observation_space", None)
        for each in (env, inner_env)
    )
    if not isinstance(outer, spaces.Dict) or not isinstance(inner, spaces.Dict):
        return
    given, wanted = outer.get(DESIRED), inner.get(DESIRED)
    is_same = given == wanted
    if isinstance(given, spaces.Box) and isinstance(wanted, spaces.Box):  # Of any dtypes.
        bounds = [given.low, given.high], [wanted.low, wanted.high]
        is_same = given.shape == wanted.shape and np.allclose(*bounds)
    if given is not None and wanted is not None and not is_same:
        raise UserError(
            f"A wrapper turns goals from {wanted} into {given}, which compute_reward misreads. "
            "Give it a compute_reward, or remove it and set normalize_observations=True."
        )

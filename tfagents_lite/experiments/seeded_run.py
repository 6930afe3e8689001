"""One run among several, with its own seed, agent and callbacks. Sweeps and searches share it."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

import tfagents_lite
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.factory import as_source, is_ready_made
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.experiments.job_process import JobLostError
from tfagents_lite.experiments.jobs import pickled
from tfagents_lite.storage.run_layout import METRICS_FILE
from tfagents_lite.training.settings import checked_callbacks

if TYPE_CHECKING:
    from tfagents_lite.training.run import Run

# These end one run, and the others go on. Any other error is a mistake that all would repeat.
RUN_FAILURES = (DivergedError, JobLostError)


def check_root(root: Path, what: str) -> None:
    """Refuses a single run's folder as the `root_dir` of `what`."""
    if (root / METRICS_FILE).exists():
        raise UserError(f"{root} holds a single run. Use another root_dir for {what}.")


def check_make_agent(make_agent: Callable[..., Any], *parameters: str) -> None:
    """Refuses what cannot be called with some positional parameters and then `seed=`."""
    try:
        inspect.signature(make_agent).bind(*parameters[:-1], seed=0)
    except TypeError as error:
        raise UserError(
            f"make_agent must be a function of ({', '.join(parameters)}) that returns a new agent, "
            f"but {error}."
        ) from None


def shared_options(env: Any, is_parallel: bool, **options: Any) -> dict[str, Any]:
    """Returns arguments of `train` that several runs can use, in any process."""
    options["data" if isinstance(env, SequenceBatch) else "env"] = env
    for name in ["eval_env"] if "data" in options else ["env", "eval_env"]:
        options[name] = as_source(options.get(name))
        if is_ready_made(options[name]):
            raise UserError(
                f"Each run makes its own {name}. Pass an id, or a function that makes one."
            )
    options["callbacks"] = checked_callbacks(options.get("callbacks", ()))
    if is_parallel:
        options["progress"] = False  # Their bars would overwrite each other.
    return options


def train_seed(
    make_agent: Callable[..., Any],
    seed: int,
    folder: Path,
    options: dict[str, Any],
    *more_callbacks: Callable[["Run"], Any],
) -> "Run":
    """Trains a new agent with `shared_options`, online or offline."""
    # The copy includes the variables that a function holds, as sending it to a process does.
    callbacks = cloudpickle.loads(pickled(options["callbacks"], "the callbacks"))
    options = options | {"callbacks": [*callbacks, *more_callbacks]}
    # These names load TensorFlow, which a process that hands out all of its runs never needs.
    train: Any = tfagents_lite.train_offline if "data" in options else tfagents_lite.train
    with _new_agent(make_agent, seed) as agent:
        return train(agent, seed=seed, root_dir=folder, **options)


@contextlib.contextmanager
def _new_agent(make_agent: Callable[..., Any], seed: int) -> Iterator[Any]:
    """Puts its transforms' states back afterwards: a `partial` gives the next run the same."""
    made = make_agent(seed=seed)
    agents = made.values() if isinstance(made, Mapping) else [made]
    transforms = [each for agent in agents for each in getattr(agent, "transforms", ())]
    states = copy.deepcopy([transform.state() for transform in transforms])
    try:
        yield made
    finally:
        for transform, state in zip(transforms, states):
            transform.restore(state)

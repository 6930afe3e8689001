"""`train_offline`: sets up a run that learns from a dataset, and takes it through the loop."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY, resolve_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import fingerprint
from tfagents_lite.environments.factory import as_source
from tfagents_lite.errors import UserError
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.training import loop, prior_run, provenance, run_evaluation
from tfagents_lite.training.offline import OfflineTraining
from tfagents_lite.training.run import Run
from tfagents_lite.training.settings import (
    OfflineSettings,
    checked_callbacks,
    offline_run_settings,
)
from tfagents_lite.training.summary import summarize
from tfagents_lite.training.unset_settings import resolved_for_run


def train_offline(
    agent: Agent,
    data: SequenceBatch,
    *,
    updates: int,
    root_dir: PathLike | None = None,
    seed: int | None = None,
    validation_share: float = 0.0,
    callbacks: Iterable[loop.Callback] = (),
    eval_env: Any = None,
    **options: Any,
) -> Run:
    """Trains an agent on an offline dataset, and returns the `Run`, whose steps are updates.

    Args:
        agent: One whose algorithm learns from a replay buffer, such as `BC` or `IQL`.
        data: The dataset, which takes the place of the replay buffer.
        updates: Gradient steps. With `root_dir` they are the run's total; without it, each call
            takes this many more.
        root_dir: Where metrics and checkpoints go. If it holds a run, that resumes.
        seed: Seeds the sampling, the held-out episodes and evaluations. Unset: the agent's.
        validation_share: The share of the episodes that is held out. Each row of metrics then has
            the algorithm's metrics on those, as `validation/loss` and so on.
        callbacks: Functions that get the `Run` after at most 100 updates and any evaluation.
        eval_env: An environment to evaluate in, every `eval_every` updates or else at the end.
        **options: The run settings of docs/reference/settings.md that are not about collecting,
            such as `eval_every`, `log_every` and `best_metric`. They count updates.
    """
    root = None if root_dir is None else local_path(root_dir, "root_dir")
    prior = options.pop("_prior_run", prior_run.NONE)  # From `train_seeds`.
    offline = OfflineSettings(updates=updates, validation_share=validation_share)
    settings = offline_run_settings(offline, eval_env is not None, seed=seed, **options)
    if not isinstance(agent, Agent):
        raise UserError(f"train_offline takes one agent, not {agent!r:.60}.")
    callbacks = checked_callbacks(callbacks)
    settings.check_best_metric(callbacks)
    source = None if eval_env is None else as_source(eval_env)
    described = provenance.describe_env(source)
    with loop.open_folder(root, settings) as (folder, stored), contextlib.ExitStack() as starting:
        prior = prior_run.of_checkpoint(stored) if stored else prior
        facts = RunFacts(settings.steps, is_offline=True)
        starting.enter_context(
            resolved_for_run({DEFAULT_POLICY: agent}, prior, facts, settings.progress)
        )
        if agent.agent_core.cost_penalty:
            raise UserError(
                "cost_limits needs an environment, in which to measure what the policy costs. An "
                "offline dataset cannot tell. Train without it, then use warm_start and tfl.train."
            )
        if offline.validation_share and agent.agent_core.hindsight:
            raise UserError(
                "hindsight would train on copies of the episodes that validation_share holds."
            )
        dataset = OfflineData(agent.agent_core, data, "data")
        name = "logs" if source is None else _name_if_it_fits(source, agent, prior.legacy)
        seed = agent.seed if settings.seed is None else settings.seed
        # An agent that trains again must not draw the same batches again.
        fresh_seed = seed + (agent.counters.gradient_steps << 64)
        identity = {
            "seed": seed,
            "stream_seed": stored["identity"]["stream_seed"] if stored else fresh_seed,
            **described,
            "environment": name,
            "data": fingerprint(data),
            "began_in": prior.legacy.began_in,
            "validation_share": offline.validation_share,
        }
        run = Run(
            settings, identity, OfflineTraining(settings, agent, dataset, source, identity), folder
        )
        with _goal_rewards(agent, source, prior.legacy):
            run.begin(summarize(identity, run.agents, settings, callbacks), stored)
        starting.close()
        return loop.run_to_end(run, settings, callbacks, "update")


@contextlib.contextmanager
def _goal_rewards(agent: Agent, source: Any, legacy: LegacyBehavior) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if agent.agent_core.hindsight and source is not None:
            runners = RunnerPool(source, legacy=legacy)
            stack.callback(runners.close)
            stack.enter_context(agent.agent_core.using_goal_rewards(runners.goal_rewards))
        yield


def _name_if_it_fits(source: Any, agent: Agent, legacy: LegacyBehavior) -> str:
    with run_evaluation.checking_eval_env(source, legacy) as info:
        resolve_policies({DEFAULT_POLICY: agent}, info, [[DEFAULT_POLICY] * len(info.players)])
    return info.name

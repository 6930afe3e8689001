"""`train`: sets up a run that learns from its own episodes, and takes it through the loop."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms.agents import BC
from tfagents_lite.collectors.policy_mapping import PolicyFor, name_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.factory import as_source
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import cost_limits_of
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.training import loop, prior_run, provenance, run_evaluation
from tfagents_lite.training.demonstrations import Demonstrations
from tfagents_lite.training.online import OnlineTraining
from tfagents_lite.training.policy_set import PolicySet
from tfagents_lite.training.run import Run
from tfagents_lite.training.settings import (
    DemonstrationSettings,
    SelfPlay,
    checked_callbacks,
    run_settings,
)
from tfagents_lite.training.summary import summarize
from tfagents_lite.training.unset_settings import resolved_for_run, resolved_self_play

_CLONES_ITSELF = (
    "BC copies the steps that it is given, and in train those are its own. Give it a dataset with "
    "train_offline, or --data."
)


def train(
    agent: Any,
    env: Any,
    *,
    steps: int,
    num_envs: int = 1,
    num_workers: int = 0,
    root_dir: PathLike | None = None,
    seed: int | None = None,
    policy_for: PolicyFor = None,
    self_play: SelfPlay | None = None,
    callbacks: Iterable[loop.Callback] = (),
    eval_env: Any = None,
    demonstrations: Any = None,
    demonstration_share: float = DemonstrationSettings.demonstration_share,
    **options: Any,
) -> Run:
    """Trains an agent, or a dict of agents and policies, and returns the `Run`.

    Args:
        agent: An agent, or a dict from names to agents, policies, "random" and functions.
        env: An id, a function or class that makes an environment, or one environment.
        steps: Environment steps, rounded up to a whole collection. With `root_dir` they are the
            run's total; without it, each call trains this many more.
        num_envs: Environments that are stepped together.
        num_workers: Processes that share the environments. With 0 they run in this one.
        root_dir: Where metrics and checkpoints go. If it holds a run, that resumes.
        seed: Seeds the environments and exploration. Unset: the agent's.
        policy_for: A function or dict from each player to the name of its policy.
        self_play: Makes the agent play against a pool of its snapshots.
        callbacks: Functions that get the `Run` after every collection, its updates and any
            evaluation.
        eval_env: The environment to evaluate in, every `eval_every` steps or else at the end.
            Unset: `env`.
        demonstrations: A `SequenceBatch`, or a dict of them by policy name, that fills a share of
            every batch that is drawn from a replay buffer.
        demonstration_share: That share, by default 0.25.
        **options: The other run settings of docs/reference/settings.md, such as `eval_every`,
            `info_keys` and `best_metric`.
    """
    root = None if root_dir is None else local_path(root_dir, "root_dir")
    prior = options.pop("_prior_run", prior_run.NONE)  # From `train_seeds` and `tune`.
    settings = run_settings(
        steps=steps, num_envs=num_envs, num_workers=num_workers, seed=seed, **options
    )
    given = name_policies(agent)
    source = as_source(env)
    eval_source = source if eval_env is None else as_source(eval_env)
    callbacks = checked_callbacks(callbacks)
    learners = [item for item in given.values() if isinstance(item, Agent)]
    if not learners:
        raise UserError("train needs at least one agent. A policy alone is frozen.")
    sums = (*settings.info_sums, *cost_limits_of(learners))
    settings = dataclasses.replace(settings, info_sums=sums)
    if self_play is not None and not isinstance(self_play, SelfPlay):
        raise UserError(f"self_play takes a SelfPlay(...), not {self_play!r}.")
    settings.check_best_metric(callbacks)
    if settings.best_source == "validation":
        raise UserError(f"best_metric={settings.best_metric!r} is for train_offline.")
    if settings.eval_every is None and eval_env is not None:
        settings = dataclasses.replace(settings, eval_every=settings.steps)
    if settings.eval_every is None and settings.needs_evaluations:
        raise UserError("best_metric and lower_is_better need eval_every.")
    described = provenance.describe_env(source)  # Before an environment can change its arguments.
    with contextlib.ExitStack() as stack:
        folder, stored = stack.enter_context(loop.open_folder(root, settings))
        prior = prior_run.of_checkpoint(stored) if stored else prior
        if any(isinstance(learner, BC) for learner in learners):
            raise_or_warn(_CLONES_ITSELF, prior.legacy)
        seed = learners[0].seed if settings.seed is None else settings.seed
        # An agent that trains again must not meet the same episodes again.
        stream_seed = (
            stored["identity"]["stream_seed"] if stored else seed + (learners[0].steps << 64)
        )
        runners = RunnerPool(
            source,
            num_envs=settings.num_envs,
            seed=stream_seed,
            num_workers=settings.num_workers,
            ray_address=settings.ray_address,
            worker_timeout=settings.worker_timeout,
            max_restarts=settings.max_restarts,
            info_keys=settings.info_keys,
            info_sums=settings.info_sums,
            legacy=prior.legacy,
        )
        stack.callback(runners.close)
        starting = stack.enter_context(contextlib.ExitStack())
        facts = RunFacts(settings.steps, runners.num_envs, is_self_play=bool(self_play))
        starting.enter_context(resolved_for_run(given, prior, facts, settings.progress))
        self_play = self_play and resolved_self_play(self_play, learners[0], prior)
        demos = Demonstrations(demonstrations, demonstration_share, given)
        policy_set = PolicySet(given, policy_for, self_play, runners)
        if settings.eval_every and eval_source is not source:
            run_evaluation.check_fits(eval_source, policy_set, runners.env_spec, prior.legacy)
        identity = {
            "policy_for": policy_set.mapping,
            "seed": seed,
            "stream_seed": stream_seed,
            **described,
            "environment": runners.env_spec.name,
            "num_envs": runners.num_envs,
            "overlap": settings.overlap,
            "began_in": prior.legacy.began_in,
            "self_play": self_play and dataclasses.asdict(self_play),
        }
        identity |= demos.identity()
        stack.callback(demos.detach)
        training = OnlineTraining(settings, runners, policy_set, eval_source, demos)
        stack.callback(training.close)
        run = Run(settings, identity, training, folder)
        separate_eval_env = None if eval_source is source else eval_source
        run.begin(
            summarize(identity, policy_set.agents, settings, callbacks, separate_eval_env), stored
        )
        starting.close()
        return loop.run_to_end(run, settings, callbacks, "step")

"""Settings of a run. Like the agents' configs, they become flags."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

from tfagents_lite.collectors.pool import MAX_RESTARTS, WORKER_TIMEOUT
from tfagents_lite.collectors.results import SUCCESS_KEY, check_info_keys
from tfagents_lite.errors import UserError
from tfagents_lite.settings.base import Settings, setting, unset

SNAPSHOT_EPSILON = 0.3
DEFAULT_BEST_METRIC = "eval/return"
VALIDATION = "validation/"
_BUILT_IN_METRICS = ("return", "length", "win_rate")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(100_000, "Environment steps of the whole run.", 1)
    seed: int | None = setting(None, "Seeds environments and exploration. Unset: the agent's.")
    num_envs: int = setting(1, "Environments that are stepped together.", 1)
    num_workers: int = setting(0, "Processes that share the environments. 0: none.")
    ray_address: str | None = setting(
        None, "Run the workers on Ray: local, or a cluster's address."
    )
    overlap: bool = setting(False, "With a replay: collect while learning, one collection behind.")
    worker_timeout: float = setting(WORKER_TIMEOUT, "Seconds until a worker counts as hung.", 1e-3)
    max_restarts: int = setting(MAX_RESTARTS, "How often lost workers are replaced.")
    log_every: int = setting(2_000, "Steps between rows of metrics.", 1)
    eval_every: int | None = setting(None, "Steps between evaluations. Unset: none.", 1)
    eval_episodes: int = setting(10, "Episodes of one evaluation.", 1)
    info_keys: tuple[str, ...] = setting(
        (), "Entries of info whose last value in each episode becomes episode/KEY and eval/KEY."
    )
    info_sums: tuple[str, ...] = setting(
        (), "Entries of info whose sum over each episode becomes episode/KEY and eval/KEY."
    )
    best_metric: str = setting(
        DEFAULT_BEST_METRIC,
        "Picks the best agent: an eval/ or validation/ metric, or one that a callback logs.",
    )
    lower_is_better: bool = setting(False, "best_metric is a cost.")
    checkpoint_every: int = setting(20_000, "Steps between checkpoints.", 1)
    keep_checkpoints: int = setting(3, "Latest checkpoints that are kept.", 2)
    progress: bool = setting(True, "Show a progress bar.")
    lock: bool = setting(True, "Lock root_dir. Turn it off where the file system has no locks.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "info_keys", check_info_keys(self.info_keys))
        object.__setattr__(self, "info_sums", check_info_keys(self.info_sums, "info_sums"))
        super().__post_init__()
        if taken := {*self.info_keys, *self.info_sums} & set(_BUILT_IN_METRICS):
            raise UserError(
                f"The run has a metric {min(taken)!r} of its own, so an entry of info cannot have "
                "that name. Rename it."
            )

    @property
    def evaluated_metrics(self) -> list[str]:
        names = (*_BUILT_IN_METRICS, SUCCESS_KEY, *self.info_keys, *self.info_sums)
        return [f"eval/{name}" for name in names]

    @property
    def best_source(self) -> Literal["evaluation", "validation", "callback"]:
        """What gives `best_metric`."""
        if self.best_metric in self.evaluated_metrics:
            return "evaluation"
        return "validation" if self.best_metric.startswith(VALIDATION) else "callback"

    @property
    def needs_evaluations(self) -> bool:
        """Whether the user has said how evaluations are to pick the best agent."""
        has_criterion = self.best_metric != DEFAULT_BEST_METRIC or self.lower_is_better
        return has_criterion and self.best_source == "evaluation"

    def check_best_metric(self, callbacks: list[Any]) -> None:
        if self.best_source == "callback" and not callbacks:
            raise UserError(
                f"best_metric is {self.best_metric!r}, not one of "
                f"{', '.join(self.evaluated_metrics)}. info_keys adds others, and a callback may "
                "log any with run.log."
            )


def is_loss(metric: str) -> bool:
    """Whether a metric is one of an algorithm's losses, for which lower is better."""
    return metric.endswith("loss") and bool({"train", "validation"} & set(metric.split("/")[:-1]))


def checked_callbacks(callbacks: Iterable[Any]) -> list[Any]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise UserError(f"callbacks takes a list of functions, but is {callbacks!r:.80}.")
    return listed


def run_settings(**options: Any) -> RunSettings:
    known = [field.name for field in dataclasses.fields(RunSettings)]
    if unknown := options.keys() - known:
        raise UserError(f"train has no option {min(unknown)!r}. Its options are {known}.")
    return RunSettings(**options)


# The run settings that `train_offline` has no use for. It counts the others' steps in updates.
ONLINE_ONLY_SETTINGS = (
    *("steps", "num_envs", "num_workers", "ray_address"),
    *("overlap", "worker_timeout", "max_restarts"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineSettings(Settings):
    updates: int = setting(10_000, "Gradient steps of the whole run.", 1)
    validation_share: float = setting(
        0.0, "Share of the episodes that is held out, for validation/ metrics.", 0, 0.9
    )


def offline_run_settings(offline: OfflineSettings, has_env: bool, **options: Any) -> RunSettings:
    known = [f.name for f in dataclasses.fields(RunSettings) if f.name not in ONLINE_ONLY_SETTINGS]
    if unknown := options.keys() - known:
        raise UserError(
            f"train_offline has no option {min(unknown)!r}. Beside its arguments it takes {known}."
        )
    settings = RunSettings(steps=offline.updates, **options)
    if settings.best_source == "validation":
        if not offline.validation_share:
            raise UserError(f"best_metric={settings.best_metric!r} needs a validation_share.")
        if is_loss(settings.best_metric):
            settings = dataclasses.replace(settings, lower_is_better=True)
    elif not has_env and settings.needs_evaluations:
        raise UserError('best_metric needs an eval_env, or a name such as "validation/loss".')
    if has_env:
        return dataclasses.replace(settings, eval_every=settings.eval_every or offline.updates)
    if settings.eval_every or settings.info_keys or settings.info_sums:
        raise UserError(
            "eval_every and info_keys need an environment to evaluate in: eval_env, or --env. "
            "Held-out episodes are scored every log_every updates."
        )
    return settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemonstrationSettings(Settings):
    demonstration_share: float = setting(
        0.25, "Share of every replayed batch that the demonstrations fill.", 0.001, 0.999
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlay(Settings):
    """Self-play against a pool of frozen snapshots of the agent, and a random player."""

    win_rate: float = setting(
        0.7, "A snapshot joins at this win rate against the pool; a draw is half.", 0, 1
    )
    min_games: int = setting(200, "The latest games that the win rate is taken over.", 1)
    max_interval: int = setting(50_000, "Steps after which a snapshot joins in any case.", 1)
    pool_size: int = setting(8, "Most snapshots in the pool; the oldest leaves.", 1)
    snapshot_epsilon: float = unset(
        SNAPSHOT_EPSILON,
        "Chance that a snapshot moves at random, so that its games vary. PPO's sample instead.",
        0,
        1,
    )
    opponents: Literal["uniform", "hard"] = setting(
        "uniform", "How opponents are drawn. hard: by how often each has lately beaten the agent."
    )

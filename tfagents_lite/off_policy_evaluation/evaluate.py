"""`evaluate_offline`: picks the estimator that suits a dataset."""

from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms.agents import LinearBandit
from tfagents_lite.algorithms.fitted_q import FittedQ
from tfagents_lite.collectors.policy_mapping import as_policy
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import PROPENSITY
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.networks.user_modules import Factory
from tfagents_lite.off_policy_evaluation.bandit import bandit_estimate
from tfagents_lite.off_policy_evaluation.estimate import Estimate
from tfagents_lite.off_policy_evaluation.fitted_q import fitted_q_estimate
from tfagents_lite.policies.on_dataset import PolicyOnDataset
from tfagents_lite.settings.configs import AgentConfig

METHODS = ("doubly_robust", "importance", "fitted_q")


def evaluate_offline(
    policy: object,
    data: SequenceBatch,
    *,
    method: str | None = None,
    greedy: bool = True,
    discount: float = 0.99,
    updates: int | None = None,
    config: Mapping[str, Any] | None = None,
    network: Factory | None = None,
    seed: int = 0,
) -> Estimate:
    """Off-policy evaluation: estimates a policy's value from an offline dataset alone.

    If the dataset does not cover the policy's actions, the result says so and has no value.

    Args:
        policy: An agent, a policy, a function of the observation or "random".
        data: An offline dataset that the policy was not trained on.
        method: "doubly_robust" or "importance", for one-step episodes of discrete actions with
            propensities; "fitted_q", for any. Unset: the first of these that the data allows.
        greedy: Whether a network takes its best action, or explores as in training.
        discount: For "fitted_q": the weight of the next step's value.
        updates: For "fitted_q": gradient steps. Unset: 100 for each step that a return looks ahead.
        config: Settings of the model that is fitted, such as `hidden`, `memory` or `point_at`.
            For "doubly_robust" that is a `LinearBandit`.
        network: A function that returns a new encoder for that model.
        seed: Seeds the model, and whatever the policy draws.
    """
    if not isinstance(data, SequenceBatch) or not data.steps:
        raise UserError(f"data must be a SequenceBatch that has steps, not {data!r:.60}.")
    require_rewards(data.rewards, "evaluate_offline")
    discount = AgentConfig(discount=discount).discount
    check_count("updates", 1 if updates is None else updates)
    spaces = (data.interface.observation_spec, data.interface.action.spec)
    target = as_policy(policy, spaces)
    if target.infers_dependencies:
        target.adopt(target.interface.with_dependencies(data.interface.action.depends_on))
    interface = target.interface
    if found := interface.difference(data.interface) or interface.mask_difference(data.interface):
        raise UserError(f"The policy does not fit this dataset: {found}.")
    target.refresh()
    batch = data.stitch() if data.offsets.any() else data
    method = _checked_method(method, batch)
    on_dataset = PolicyOnDataset(target, batch, greedy, check_count("seed", seed, 0))
    settings = _inherited_settings(target, method, has_network=bool(network)) | dict(config or {})

    def reward_model() -> Agent:
        return LinearBandit(*spaces, settings, network=network, seed=seed)

    def value_model(**derived: Any) -> Agent:
        if both := settings.keys() & derived.keys():
            raise UserError(
                f"config cannot set {min(both)}, which follows from evaluate_offline's discount=."
            )
        return Agent(FittedQ, *spaces, settings | derived, network=network, seed=seed)

    if method == "fitted_q":
        return fitted_q_estimate(on_dataset, batch, value_model, discount, updates, seed)
    return bandit_estimate(
        on_dataset, batch, reward_model if method == "doubly_robust" else None, seed
    )


def _checked_method(method: str | None, batch: SequenceBatch) -> str:
    lack = None
    if len(batch) != batch.steps or batch.offsets.any() or not batch.terminated.all():
        lack = "episodes that terminate after one step"
    elif batch.interface.action.num_continuous:
        lack = "discrete actions"
    elif PROPENSITY not in batch.extras:
        lack = "propensities: from_table(propensity=...) or with_extras(propensity=...)"
    if method is None:
        method = "fitted_q" if lack else "doubly_robust"
    if method not in METHODS:
        raise UserError(f"method is one of {', '.join(METHODS)}, not {method!r}.")
    if method != "fitted_q":
        if lack:
            raise UserError(f'{method} needs {lack}. For this dataset, use method="fitted_q".')
        propensities = batch.extras[PROPENSITY]
        if propensities.ndim > 1:
            raise UserError("A propensity is one number: the chance of the action that was taken.")
        if (is_wrong := (propensities <= 0) | (propensities > 1)).any():
            step = is_wrong.argmax()
            raise UserError(
                f"The propensity of step {step} is {propensities[step]:g}, "
                "not above 0 and at most 1."
            )
    return method


def _inherited_settings(policy: Any, method: str, has_network: bool) -> dict[str, Any]:
    """The settings without which the model could not see what an agent's policy sees."""
    theirs = getattr(getattr(policy, "source", None), "settings", AgentConfig())
    needed: dict[str, Any] = {} if has_network else {"point_at": theirs.point_at}
    needed["depends_on"] = policy.interface.action.depends_on
    if method == "fitted_q" and policy.policy_spec.memory_size:
        needed |= {"memory": theirs.memory or "lstm", "feed_previous": theirs.feed_previous}
    return needed

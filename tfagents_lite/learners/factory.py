"""Chooses the learner that suits an algorithm."""

from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.closed_form import ClosedFormLearner, ClosedFormOfflineLearner
from tfagents_lite.learners.learner import Learner
from tfagents_lite.learners.off_policy import OffPolicyLearner
from tfagents_lite.learners.offline import OfflineLearner
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.learners.on_policy import OnPolicyLearner
from tfagents_lite.parts.algorithm import Algorithm, Replay


def make_learner(agent_core: AgentCore) -> Learner:
    feed = agent_core.feed
    is_closed_form = type(agent_core.algorithm).tally is not Algorithm.tally
    if is_closed_form and agent_core.cost_penalty:
        raise UserError(
            f"{agent_core.name} counts each reward once, so it cannot follow the changing "
            "penalty of cost_limits. Use DQN or PPO."
        )
    if isinstance(feed, Replay):
        return (ClosedFormLearner if is_closed_form else OffPolicyLearner)(agent_core, feed)
    if is_closed_form:
        raise UserError(f"{agent_core.name}.tally needs a Replay as the feed.")
    return OnPolicyLearner(agent_core, feed)


def make_offline_learner(learner: OffPolicyLearner, data: OfflineData, seed: int) -> OfflineLearner:
    kind = ClosedFormOfflineLearner if isinstance(learner, ClosedFormLearner) else OfflineLearner
    return kind(learner, data, seed)

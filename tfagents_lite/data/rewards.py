"""Datasets without rewards. Theirs are NaN, so that nothing can take them for rewards of 0."""

import numpy as np

from tfagents_lite.errors import UserError


def are_missing(rewards: np.ndarray) -> bool:
    return bool(np.isnan(rewards).any())


def require_rewards(rewards: np.ndarray, reader: str) -> None:
    if are_missing(rewards):
        raise UserError(
            f"{reader} needs rewards, but this dataset holds steps without any. Name their column "
            "with from_table(reward=...), or add them with batch.with_rewards(...)."
        )

"""All randomness of acting is an input, so that every way of acting gives the same actions."""

from typing import Any

import numpy as np

from tfagents_lite.specs.actions import ActionLayout, Noise


def noise_size(action: ActionLayout) -> int:
    return action.choices + 2 * action.numbers + 1


def draw_noise(
    rng: np.random.Generator, action: ActionLayout, shape: tuple[int, ...]
) -> np.ndarray:
    parts = Noise(
        -np.log(-np.log(1 - rng.random((*shape, action.choices)))),  # `rng.gumbel`, but quicker.
        rng.standard_normal((*shape, action.numbers)),
        rng.uniform(-1, 1, (*shape, action.numbers)),
        rng.random((*shape, 1), np.float32),
    )
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def without_exploring(noise: np.ndarray) -> np.ndarray:
    """Keeps only the coin, which also seeds a network that draws numbers of its own."""
    greedy = np.zeros_like(noise)
    greedy[..., -1] = noise[..., -1]
    return greedy


def split_noise(noise: Any, action: ActionLayout) -> Noise:
    """Splits rows of noise, as arrays or tensors."""
    normal, uniform = action.choices, action.choices + action.numbers
    return Noise(noise[:, :normal], noise[:, normal:uniform], noise[:, uniform:-1], noise[:, -1:])

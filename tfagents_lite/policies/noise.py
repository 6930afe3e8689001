"""All randomness of acting is an input, so that every way of acting gives the same actions."""

from typing import Any

import numpy as np

from tfagents_lite.specs.actions import ActionLayout, Noise


def noise_size(action: ActionLayout) -> int:
    return action.num_options + 2 * action.num_continuous + 1


def draw_noise(
    rng: np.random.Generator, action: ActionLayout, shape: tuple[int, ...]
) -> np.ndarray:
    parts = Noise(
        # `rng.gumbel`, but quicker.
        -np.log(-np.log(1 - rng.random((*shape, action.num_options)))),
        rng.standard_normal((*shape, action.num_continuous)),
        rng.uniform(-1, 1, (*shape, action.num_continuous)),
        rng.random((*shape, 1), np.float32),
    )
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def draw_colored_noise(
    rng: np.random.Generator, action: ActionLayout, shape: tuple[int, ...], color: float
) -> np.ndarray:
    """`draw_noise`, with the normal and uniform numbers correlated along the first axis.

    The normal numbers' power falls as 1 / frequency^color (Eberhard et al. 2023). The uniform ones
    are random actions, which no policy steers, so they get twice that exponent to get anywhere.
    """
    noise = draw_noise(rng, action, shape)
    if not color or not action.num_continuous:
        return noise
    from scipy.special import erf  # Slow to import, and workers seldom need it.

    normal, steady = (
        _colored(rng, (*shape, action.num_continuous), power) for power in (color, 2 * color)
    )
    noise[..., action.num_options : -1] = np.concatenate(
        [normal, erf(steady / np.sqrt(2))], axis=-1
    )
    return noise


def _colored(rng: np.random.Generator, shape: tuple[int, ...], color: float) -> np.ndarray:
    """Standard normal numbers, each series along the first axis."""
    ticks = shape[0]
    length = 2 * ticks  # The transform is periodic, so its second half leads back to the start.
    gain = np.maximum(np.abs(np.fft.fftfreq(length)), 1 / length) ** (-color / 2)
    gain = (gain / np.sqrt(np.mean(gain**2)))[: ticks + 1]
    white = rng.standard_normal((*shape[1:], length))
    return np.moveaxis(np.fft.irfft(np.fft.rfft(white) * gain)[..., :ticks], -1, 0)


def without_exploring(noise: np.ndarray) -> np.ndarray:
    """Keeps only the coin, which also seeds a network that draws numbers of its own."""
    greedy = np.zeros_like(noise)
    greedy[..., -1] = noise[..., -1]
    return greedy


def split_noise(noise: Any, action: ActionLayout) -> Noise:
    """Splits rows of noise, as arrays or tensors."""
    normal, uniform = action.num_options, action.num_options + action.num_continuous
    return Noise(noise[:, :normal], noise[:, normal:uniform], noise[:, uniform:-1], noise[:, -1:])

"""Random observations, masks and states on which an export is compared with its policy."""

import numpy as np

from tfagents_lite.policies.export.bounds import Bounds, column_bounds
from tfagents_lite.specs.actions import OPEN_BOUND
from tfagents_lite.specs.frames import FEWEST_ELEMENTS, Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.leaves import Column


def sample_frames(interface: Interface, memory_size: int, rows: int, masked: bool) -> Frame:
    """Returns a batch within the bounds of the observation space. It is the same on every call."""
    rng = np.random.default_rng(0)
    pairs = zip(interface.observation.columns, column_bounds(interface.observation))
    observation = [_sample_column(column, bounds, rows, rng) for column, bounds in pairs]
    illegal = np.zeros((rows, interface.action.mask_size), np.uint8)
    if masked:
        illegal[:] = rng.random(illegal.shape) < 0.3
        layout = interface.action
        legal = rng.integers(layout.sizes, size=(rows, layout.num_discrete))
        np.put_along_axis(illegal, layout.places_in_mask(legal), 0, axis=1)
    return Frame(observation, illegal, rng.uniform(-1, 1, (rows, memory_size)).astype(np.float32))


def _sample_column(
    column: Column, bounds: Bounds, rows: int, rng: np.random.Generator
) -> np.ndarray:
    # An open side is closed so near that a graph's links stay among its nodes.
    reach = FEWEST_ELEMENTS - 1
    has_low, has_high = bounds.low > -OPEN_BOUND, bounds.high < OPEN_BOUND
    low = np.where(has_low, bounds.low, np.where(has_high, bounds.high - reach, -(reach // 2)))
    high = np.where(has_high, bounds.high, low + reach)
    shape = [rows, *(FEWEST_ELEMENTS if size is None else size for size in column.shape)]
    values = low + (high - low + bounds.is_integer) * rng.random(shape)
    values = np.floor(values) if bounds.is_integer else values
    return (values if column.start is None else values - column.start).astype(column.dtype)

"""Observations and masks as users' data really holds them."""

import decimal

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.specs.test_spaces import nests
from tests.tasks import draw_mask, flat_mask
from tfagents_lite.specs import masks
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.spaces import from_space
from tfagents_lite.user_warnings import warn_once


def layout_of(dtype, size=3):
    warn_once.cache_clear()
    space = {"price": spaces.Box(-np.inf, np.inf, (size,), dtype)}
    return Layout(from_space(space, "observation"), "observation")


def test_a_pandas_row_of_mixed_numbers_is_read():
    table = pd.DataFrame({"a": [1.5, 2], "b": [True, False], "c": [decimal.Decimal(3), 4]})
    layout = layout_of(np.float32)
    assert layout.store({"price": table.iloc[0]})[0].tolist() == [1.5, 1, 3]
    assert layout.store_rows({"price": table})[0].tolist() == [[1.5, 1, 3], [2, 0, 4]]


@pytest.mark.parametrize("odd", ["1.5", None, pd.NA, pd.Timestamp("2020-01-01")])
def test_a_pandas_row_with_something_else_names_the_column(odd):
    with pytest.raises(tfl.UserError, match=r"\[\"price\"\] holds .* at 'date', not numbers"):
        layout_of(np.float32).store({"price": pd.Series({"a": 1.5, "date": odd, "c": True})})


@pytest.mark.parametrize(
    ("values", "warnings"),
    [
        (np.array([1e12, 1e12 + 1000]), 1),
        (np.array([0, 2**24 + 1]), 1),
        (np.array([2**32, -(2**32) - 1]), 1),  # Their squares overflow int64.
        (np.array([0.1, 2**24]), 0),
        (np.float32([1e12, 1e30]), 0),
        (np.float16([6e4, 6e4]), 0),
    ],
)
def test_numbers_that_float32_rounds_get_one_warning(values, warnings, caplog):
    layout = layout_of(values.dtype, 2)
    layout.store({"price": values})
    layout.store_rows({"price": values[None]})
    assert caplog.text.count('observation["price"] holds numbers beyond') == warnings


def test_a_number_beyond_float32_is_refused():
    with pytest.raises(tfl.UserError, match=r"holds 1e\+50, which is too large for float32"):
        layout_of(np.float64, 1).store({"price": [1e50]})


def stacked(rows):
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(map(stacked, zip(*rows)))
    return None if rows[0] is None else np.array(rows)


@pytest.mark.filterwarnings("ignore:A flat mask is read in sorted order")
@given(nests, st.integers(0, 99))
def test_a_batch_of_masks_is_read_like_its_rows(space, seed):
    layout = ActionLayout(from_space(space))
    rng = np.random.default_rng(seed)
    rows = [draw_mask(space, rng) for _ in range(3)]
    if layout.num_options:
        legal = np.array([flat_mask(space, row) for row in rows])
        for batch in (rows, stacked(rows), legal):
            np.testing.assert_array_equal(masks.illegal_rows(layout, batch, 3), ~legal)


def test_a_batch_may_be_without_a_legal_choice_only_in_final_rows():
    layout = ActionLayout(from_space(spaces.Discrete(2)))
    batch = np.array([[0, 1], [0, 0]])
    illegal = masks.illegal_rows(layout, batch, 2, final=np.array([False, True]))
    assert illegal.tolist() == [[1, 0], [0, 0]]
    with pytest.raises(tfl.UserError, match="no legal choice for action in row 1"):
        masks.illegal_rows(layout, batch, 2, final=np.array([True, False]))
    with pytest.raises(tfl.UserError, match="batch axis of 3 rows"):
        masks.illegal_rows(layout, batch, 3)


def test_a_tables_columns_mask_the_actions_of_their_names():
    layout = ActionLayout(from_space({"b": spaces.Discrete(2), "a": spaces.Discrete(2)}))
    table = pd.DataFrame({"b": [1, 0], "a": [1, 1]})
    assert masks.illegal_options(layout, table).tolist() == [0, 0, 0, 1]

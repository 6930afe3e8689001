import io

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.data.io.samples import assert_same
from tfagents_lite.data.io import cells, tables

SEEN, CHOICES = spaces.Box(-9, 9, (2,)), spaces.Discrete(3, start=1)
CSV = """\
episode,t,x,y,action,reward,terminated,p,m1,m2,m3
a,0,0.5,1,1,1.5,False,0.5,1,1,0
a,1,1.5,2,3,2.5,True,0.25,0,1,1
b,9,2.5,3,2,-1,False,1,0,1,0
b,10,3.5,4,1,0,False,0.5,1,1,1
b,11,4.5,5,,,,,1,0,0
"""
NAMES = {"observation": ["x", "y"], "mask": ["m1", "m2", "m3"], "propensity": "p"}


def clean():
    return pd.read_csv(io.StringIO(CSV))


def read(table, **options):
    return tfl.SequenceBatch.from_table(table, SEEN, CHOICES, **NAMES | options)


def test_a_table_becomes_episodes():
    batch = read(clean())
    assert batch.observation.to_list() == [[[0.5, 1], [1.5, 2]], [[2.5, 3], [3.5, 4]]]
    assert batch.next_observation.to_list()[1] == [[3.5, 4], [4.5, 5]]
    assert batch.action.to_list() == [[1, 3], [2, 1]]
    assert batch.reward.to_list() == [[1.5, 2.5], [-1, 0]]
    assert batch.terminated.tolist() == [True, False] and batch.truncated[1]
    assert batch.extras["propensity"].tolist() == [0.5, 0.25, 1, 0.5]
    assert batch.frames.illegal[[0, 1, 3, 5]].tolist() == [
        [0, 0, 1],
        [1, 0, 0],
        [1, 0, 1],
        [0, 1, 1],
    ]


def with_arrays(table):
    return table.assign(
        seen=list(table[["x", "y"]].to_numpy()),
        legal=table[["m1", "m2", "m3"]].astype(bool).to_numpy().tolist(),
    )


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv()))


ARRAYS = {"observation": "seen", "mask": "legal"}
HABITS = {
    "interleaved": (lambda t: t.iloc[[0, 2, 3, 1, 4]], {}),
    "shuffled": (lambda t: t.iloc[[1, 4, 2, 0, 3]], {"step": "t"}),
    "text": (lambda t: pd.read_csv(io.StringIO(CSV), dtype=str), {"step": "t"}),
    "spaces": (lambda t: pd.read_csv(io.StringIO(CSV.replace("b,10,3.5", "b ,10, 3.5 "))), {}),
    "newest first": (lambda t: t.rename(columns={"t": "step"}).iloc[[1, 0, 4, 3, 2]], {}),
    "another step": (lambda t: t.assign(step=0), {"step": False}),
    "dates": (
        lambda t: t.assign(t=pd.to_datetime(t.t, unit="D").dt.date).iloc[[1, 0, 4, 3, 2]],
        {"step": "t"},
    ),
    "no ids": (lambda t: t.drop(columns="episode").assign(truncated=[0, 0, 0, 1, None]), {}),
    "nullable": (lambda t: t.convert_dtypes(), {}),
    "index": (lambda t: t.set_index(["episode", "t"]), {"step": "t"}),
    "blank rows": (lambda t: t.reindex([0, 1, 7, 2, 3, 4, 8]), {}),
    "times": (lambda t: t.assign(t=pd.to_datetime(t.t, unit="D", utc=True)), {"step": "t"}),
    "yes and no": (lambda t: t.assign(terminated=["no", "Yes", "NO", "no", None]), {}),
    "arrays": (with_arrays, ARRAYS),
    "arrays as text": (lambda t: through_csv(with_arrays(t)), ARRAYS),
    "names": (
        lambda t: t.assign(action=pd.Categorical([*"zxyz", None], categories=[*"zyx"])),
        {},
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_table_as_people_have_it_gives_the_same_batch(habit):
    change, options = HABITS[habit]
    assert_same(read(change(clean()), **options), read(clean()))


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (1, "y", np.nan, "empty or NaN"),
        (2, "x", np.inf, "infinite"),
        (2, "x", "2,5", "decimal="),
        (3, "reward", "n/a", "'n/a' is not a number"),
        (2, "reward", None, "empty"),
        (0, "action", 0, "not an integer from 1 to 3"),
        (0, "action", 1.5, "not an integer"),
        (0, "action", "left", "Categorical"),
        (0, "action", 3, "mask rules this action out"),
        (1, "p", 0, "above 0"),
        (1, "p", 25, "at most 1"),
        (1, "m2", 2, "from 0 to 1"),
        (0, "terminated", True, "has later rows"),
        (1, "terminated", 2, "neither true nor false"),
        (3, "episode", None, "empty"),
        (3, "episode", "", "is blank"),
        (3, "episode", 2.0**53, "episodes may have merged"),
        (3, "t", 9, "twice"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row_and_column(row, column, value, message):
    table = clean().astype({column: object}).set_axis(range(100, 105))
    table.loc[100 + row, column] = value
    with pytest.raises(tfl.UserError, match=f"Row {100 + row}, column '{column}': .*{message}"):
        read(table, step="t")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.rename(columns={"reward": " Reward"}), {}, "Is it ' Reward'"),
        (lambda t: t.drop(columns="episode"), {}, "episode=None"),
        (lambda t: t.drop(columns="terminated"), {}, "terminated=True"),
        (lambda t: t.rename(columns={"t": "x"}), {}, "several columns 'x'"),
        (lambda t: t, {"observation": ["x", "y", "t"]}, "takes 2 columns"),
        (lambda t: t, {"observation": "x"}, r"Row 1, column 'x': 1.5 is not an array of shape"),
        (lambda t: t.assign(m2=0), {}, r"Row 2, columns \['m1', .*no legal choice"),
        (lambda t: t, {"observation": {"x", "y"}}, "in order, as a list, not the set"),
        (lambda t: t, {"reward": ["x", "y"]}, "reward= takes the name of a column"),
        (lambda t: t, {"propensity": True}, "propensity= takes the name of a column"),
        (lambda t: t, {"next_mask": ["m1", "m2", "m3"]}, "mask of next_observation="),
        (lambda t: t[:4], {"episode": None}, "Row 0 did not terminate"),
        (lambda t: t.assign(truncated=[0, 0, 1, 0, 0]), {}, "Row 2, column 'truncated': 1 ends"),
        (lambda t: t.assign(episode=np.float32([1, 1, 2**24, 2**24, 2**24])), {}, "merged"),
        (
            lambda t: t.rename(columns={"episode": "episode_id"}).assign(truncated=False),
            {},
            "Is it 'episode_id'",
        ),
        (
            lambda t: t.drop(columns="episode").assign(truncated=0, step=[0, 1, 0, 1, 0]),
            {},
            "Row 4, column 'step': 0 does not follow",
        ),
        (with_arrays, {"observation": ["seen", "y"]}, "'seen': .* is not a number"),
        (lambda t: pd.read_csv(io.StringIO(t.to_csv(sep=";"))), {}, "check sep="),
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: "logs.csv", {}, "Read a file with pandas"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(change, options, message):
    with pytest.raises(tfl.UserError, match=message):
        read(change(clean()), **options)


def test_an_episode_that_was_cut_short_needs_what_followed(caplog):
    table = clean()[:4].assign(x2=[1.5, None, 3.5, 4.5], y2=[2, None, 4, 5])
    assert (
        read(table).reward.to_list() == [[1.5, 2.5], [-1]] and "count as truncated" in caplog.text
    )
    with pytest.raises(tfl.UserError, match=r"row 3 goes on .* Name next_mask="):
        read(table, next_observation=["x2", "y2"])
    assert_same(read(table, next_observation=["x2", "y2"], mask=None), read(clean(), mask=None))
    table.loc[2, "x2"] = 7
    with pytest.raises(tfl.UserError, match=r"Row 2, .*next step, in row 3"):
        read(table, next_observation=["x2", "y2"], mask=None)


def test_rows_without_episodes_are_rounds_of_one_step():
    batch = read(clean()[:4].drop(columns=["episode", "terminated"]), episode=None)
    assert batch.lengths.tolist() == [1] * 4 and batch.terminated.all()


def test_nests_sets_and_an_observed_mask_are_read_by_their_keys():
    items = spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)
    seen = spaces.Dict(items=items, name=spaces.Text(3), action_mask=spaces.MultiBinary(2))
    acted = spaces.Dict(pick=spaces.Discrete(2), price=spaces.Box(0, 10, ()))
    table = pd.DataFrame(
        {
            "items": [np.ones((1, 1)), np.ones((9, 1))],
            "name": ["ab", "c"],
            "action_mask": [[1, 0], [1, 1]],
            "pick": [0, 1],
            "price": [2.5, 10],
            "reward": [0, 1],
        }
    )
    batch = tfl.SequenceBatch.from_table(table, seen, acted, episode=None)
    assert batch.action["price"].to_list() == [[2.5], [10]]
    assert batch.observation["items"]["mask"].flat_values.numpy().sum(axis=1).tolist() == [1, 9]
    assert batch.frames.illegal[0].tolist() == [0, 1]
    for change, message in [
        ({"price": [1, 11]}, "Row 1, column 'price': .* holds 11, outside"),
        ({"name": ["a", "long"]}, "Row 1, column 'name': .*at most 3"),
        ({"action_mask": [[0, 0], [1, 1]]}, "Row 0, column 'action_mask': .*no legal choice"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            tfl.SequenceBatch.from_table(table.assign(**change), seen, acted, episode=None)
    names = {"pick": "pick", "price": "price", "tip": "price"}
    with pytest.raises(tfl.UserError, match=r'action\["tip"\] has columns, but is not in'):
        tfl.SequenceBatch.from_table(table, seen, acted, episode=None, action=names)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_any_order_of_rows_read_in_parts_keeps_each_step_in_its_place(lengths, random):
    rows = [(e, t, e, t, 1, 10 * e + t) for e, count in enumerate(lengths) for t in range(count)]
    random.shuffle(rows)
    table = pd.DataFrame(rows, columns=["episode", "t", "x", "y", "action", "reward"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "NUMBERS_PER_CHUNK", 15)
        patch.setattr(tables, "MIN_ROWS_PER_CHUNK", 1)
        batch = read(table, step="t", terminated=True, mask=None, propensity=None)
    seen = batch.frames.observation[0][batch.frame_of_step]
    assert np.array_equal(seen @ [10, 1], batch.rewards)
    assert seen[:, 1].tolist() == [t for count in batch.lengths for t in range(count)]
    assert sorted(batch.lengths) == sorted(lengths)


EPISODES = st.lists(st.tuples(st.integers(1, 4), st.booleans(), st.booleans()), min_size=1)


@given(EPISODES, st.sampled_from(["none", "in the episode", "in the table"]))
def test_flags_part_the_rows_as_ids_do(episodes, step):
    rows = []
    for e, (length, terminated, has_final_row) in enumerate(episodes):
        for t in range(length):
            is_last = t == length - 1
            flags = (is_last and terminated, is_last and not terminated)
            rows.append((e, t, e % 9, t, 1 + t % 3, 10 * e + t, *flags))
        if has_final_row or not terminated:
            rows.append((e, length, e % 9, length, None, None, None, None))
    names = ["episode", "step", "x", "y", "action", "reward", "terminated", "truncated"]
    table = pd.DataFrame(rows, columns=names)
    without_ids = table.drop(columns="episode")
    if step == "none":
        without_ids = without_ids.drop(columns="step")
    elif step == "in the table":
        without_ids = without_ids.assign(step=range(len(table)))[::-1]
    batch = read(without_ids, mask=None, propensity=None)
    assert list(zip(batch.lengths, batch.terminated)) == [episode[:2] for episode in episodes]
    assert_same(batch, read(table, mask=None, propensity=None))


def rounds(seen, choices, **columns):
    table = pd.DataFrame({"observation": 0.0, "action": 0, "reward": 1.0} | columns)
    return tfl.SequenceBatch.from_table(table, seen, choices, episode=None)


def chosen(action, count):
    batch = rounds(spaces.Box(0, 1, ()), spaces.Discrete(count), action=action)
    return batch.actions[:, 0].tolist()


@given(st.lists(st.integers(0, 11), min_size=1) | st.permutations(range(12)))
def test_categories_that_spell_numbers_are_those_numbers(actions):
    assert chosen(pd.Categorical(map(str, actions)), 12) == list(actions)


def test_names_get_their_codes_from_a_full_list_and_an_inferred_order_is_shown(caplog):
    assert chosen(pd.Categorical([*"ca"], categories=[*"abc"], ordered=True), 3) == [2, 0]
    assert chosen(pd.Categorical([*"ca"], categories=[*"cab"]), 3) == [0, 1]
    assert not caplog.text
    assert chosen(pd.Categorical([*"cab"]), 3) == [2, 0, 1]
    assert "['a', 'b', 'c'], in alphabetical order" in caplog.text
    with pytest.raises(tfl.UserError, match=r"2 categories .* has 3 values"):
        chosen(pd.Categorical([*"cb"]), 3)
    with pytest.raises(tfl.UserError, match=r"Row 1, .*outside the categories \['b', 'a'\]"):
        chosen(pd.Categorical([*"axb"]).set_categories([*"ba"]), 2)


@pytest.mark.parametrize("column", ["reward", "p", "episode", "t"])
@pytest.mark.parametrize("kind", ["nullable", "arrow"])
def test_nan_is_refused_where_pandas_does_not_count_it_as_missing(column, kind):
    table = clean().assign(episode=[0, 0, 1, 1, 1])
    values = table[column].to_numpy(float, copy=True)
    values[2] = np.nan
    if kind == "arrow":
        table[column] = pd.arrays.ArrowExtensionArray(pytest.importorskip("pyarrow").array(values))
    else:
        table[column] = pd.arrays.FloatingArray(values, np.zeros(5, bool))
    with pytest.raises(tfl.UserError, match=f"Row 2, column '{column}': the cell is empty or NaN"):
        read(table, step="t")


def test_rewards_that_last_rows_take_with_them_are_counted_or_refused(caplog):
    table = clean()[:4].assign(reward=[0, 3, 0.5, 4])
    assert read(table, terminated=False).rewards.tolist() == [0, 0.5]
    assert "2 of the 3 rewards other than 0, worth 7 of a total of 7.5" in caplog.text
    with pytest.raises(tfl.UserError, match=r"hold every reward.* terminated="):
        read(table.assign(reward=[0, 3, 0, 4]), terminated=False)


def test_what_parquet_gives_back_is_read():
    arrow = pytest.importorskip("pyarrow")
    cubes = np.arange(16.0).reshape(2, 2, 2, 2)
    sets = [[[1.0, 2], [3, 4], [5, 6]], []]
    days = arrow.array([5, 4], arrow.date32())
    columns = {"cube": cubes.tolist(), "set": sets, "step": days, "episode": [0, 0]}
    stored = arrow.table(columns | {"action": [1, 2], "reward": [0, 1], "terminated": [1, 0]})
    seen = spaces.Dict(cube=spaces.Box(0, 16, (2, 2, 2)), set=spaces.Sequence(SEEN, stack=True))
    for table in (stored.to_pandas(), stored.to_pandas(types_mapper=pd.ArrowDtype)):
        found = tfl.SequenceBatch.from_table(table, seen, CHOICES).observation
        assert found["cube"].to_list() == [cubes[::-1].tolist()]
        assert found["set"]["mask"].to_list()[0][0][:3] == [0, 0, 0]
        assert found["set"]["element"].to_list()[0][1][:3] == sets[0]


@pytest.mark.parametrize(
    "text",
    [
        str(np.array([[-1, 2e-9], [0, 1]])),
        "[[-1.0, 2e-09], [0, 1]]",
        " [ [-1,2E-9] ,[false,true] ] ",
        "((-1, 2e-9), (False, True))",
        "-1 2e-9 0 1",
    ],
)
def test_an_array_is_read_from_the_text_of_numpy_python_or_json(text):
    batch = rounds(spaces.Box(-9, 9, (2, 2)), spaces.Discrete(2), observation=[text])
    np.testing.assert_array_equal(
        batch.frames.observation[0][0].ravel(), np.float32([-1, 2e-9, 0, 1])
    )


@pytest.mark.parametrize(
    "text",
    ["((1, 2, 3), (4, 5, 6))", "[[1], [2, 3, 4], [5, 6]]", "[1 2 ... 4 5 6]", "[1, 2, 3, 4, 5, 6"],
)
def test_text_that_is_not_the_whole_array_is_refused(text):
    with pytest.raises(tfl.UserError, match=r"Row 0, .*not an array of shape \(3, 2\)"):
        rounds(spaces.Box(0, 9, (3, 2)), spaces.Discrete(2), observation=[text])


def test_a_matrix_as_text_must_be_nested_as_its_space_is():
    seen, text = spaces.Box(0, 9, (3, 2)), ["[[1, 2], [3, 4], [5, 6]]", "[[1, 2, 3], [4, 5, 6]]"]
    with pytest.raises(tfl.UserError, match=r"Row 1, .*not an array of shape \(3, 2\)"):
        rounds(seen, spaces.Discrete(2), observation=text)


def test_the_work_grows_in_proportion_to_the_columns(monkeypatch):
    calls = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            calls.append(None)
            return str.__eq__(self, other)

    column = cells.Cells.column
    monkeypatch.setattr(cells.Cells, "column", lambda *own: calls.append(None) or column(*own))
    monkeypatch.setattr(tables, "NUMBERS_PER_CHUNK", 200)

    def work(width):
        names = [Name(i) for i in range(width)]
        labels = pd.Index([*names, "action", "reward"], dtype=object)
        table = pd.DataFrame(np.ones((50, width + 2)), columns=labels)
        calls.clear()
        seen = spaces.Box(0, 1, (width,))
        tfl.SequenceBatch.from_table(table, seen, CHOICES, observation=names, episode=None)
        return len(calls)

    assert work(80) < 8 * work(20)  # Between 4 times and its square.


def test_flags_may_have_other_names_and_only_one_kind_of_end_must_be_stated():
    table = clean().drop(columns="episode")
    d4rl = table.rename(columns={"terminated": "terminals"}).assign(timeouts=[0, 0, 0, 1, None])
    flags = {"terminated": "terminals", "truncated": "timeouts"}
    assert_same(read(d4rl, **flags), read(clean()))
    assert_same(read(d4rl, **flags, episode=None), read(clean()))
    assert_same(read(table, truncated=False), read(clean()))
    with pytest.raises(tfl.UserError, match="no episode was truncated, but 'timeouts'"):
        read(d4rl, terminated=True, truncated="timeouts")


@pytest.mark.parametrize(("times", "is_said"), [([0, 1, 7, 8], True), ([0, 5, 10, 20], False)])
def test_rows_that_may_have_been_dropped_are_named(times, is_said, caplog):
    table = pd.DataFrame({"step": times, "episode": 0, "x": 0.0, "action": 1, "reward": 0.0})
    tfl.SequenceBatch.from_table(
        table, spaces.Box(-1, 1, (1,)), CHOICES, observation=["x"], terminated=True
    )
    assert ("'step' skips numbers" in caplog.text) == is_said

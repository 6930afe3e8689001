"""Masks under `depends_on`, against enumeration of all actions."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.masks import illegal_options, illegal_rows
from tfagents_lite.specs.raw_observations import restore_observations

SHOP = spaces.Dict(job=spaces.Discrete(3), machine=spaces.Discrete(2), speed=UNIT)
TABLE = np.array([[1, 0], [0, 0], [1, 1]])


def layout_of(space, *depends_on):
    return Interface(UNIT, space, depends_on=depends_on).action


@given(st.integers(0, 9999))
def test_an_option_is_masked_exactly_if_no_legal_action_follows_from_it(seed):
    rng = np.random.default_rng(seed)
    names = list(rng.permutation(list("abcd")))
    sizes = dict(zip(sorted(names), rng.integers(2, 4, 4)))
    parents = {
        name: [other for other in rng.permutation(names[:i]) if i == 1 or rng.random() < 0.5]
        for i, name in enumerate(names)
    }
    layout = layout_of(
        spaces.Dict({name: spaces.Discrete(size) for name, size in sizes.items()}),
        *(f"{name}:{parent}" for name in names for parent in parents[name]),
    )
    mask = {n: rng.random([sizes[axis] for axis in (*parents[n], n)]) < 0.6 for n in names}

    def is_legal(vector):
        action = dict(zip(sizes, vector))
        return all(mask[n][tuple(action[axis] for axis in (*parents[n], n))] for n in names)

    everything = np.array(list(itertools.product(*map(range, sizes.values()))))
    legal = np.array(list(map(is_legal, everything)))
    if not legal.any():
        with pytest.raises(tfl.UserError, match="no legal"):
            illegal_options(layout, mask)
        assert not illegal_options(layout, mask, final=True).any()
        return
    illegal = np.tile(illegal_options(layout, mask), (len(everything), 1))
    np.testing.assert_array_equal(layout.breaks_mask(everything, illegal), ~legal)
    # Scores that favour one action reach it if it is legal, and else reach another legal one.
    scores = np.zeros((len(everything), layout.num_options))
    np.put_along_axis(scores, layout.chosen_options(everything), 1, axis=1)
    reached = layout.best_legal(scores, illegal)
    assert all(map(is_legal, reached))
    np.testing.assert_array_equal(reached[legal], everything[legal])


def test_every_form_of_a_table_reads_alike():
    layout = layout_of(SHOP, "machine:job")
    expected = [0, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0]  # Job 1 is masked without being told.
    forms = [{"machine": TABLE}, {"job": [1, 1, 1], "machine": TABLE.tolist()}]
    for mask in (*forms, 1 - np.array(expected)):
        assert illegal_options(layout, mask).tolist() == expected
    assert illegal_rows(layout, {"machine": np.stack([TABLE] * 2)}, 2).tolist() == [expected] * 2
    for plain in ({"machine": [0, 1]}, [1, 1, 1, 0, 1]):
        assert illegal_options(layout, plain).tolist() == [0, 0, 0, 1, 0] + [0] * 6


@pytest.mark.parametrize(
    ("depends_on", "mask", "message"),
    [
        (["machine:job"], TABLE.T, r'"machine"\] has shape \(2, 3\).*\(3, 2\).*action\["job"\]'),
        (["machine:job"], 2 * TABLE, r'"machine"\] has other values'),
        (["machine:job"], 0 * TABLE, r'no legal combination of action\["job"\] and action\["mach'),
        ([], TABLE, r"Set depends_on=\('machine:job',\)"),
        (["machine:job", "job:machine"], None, r'circle: action\["job"\] on action\["machine"\]'),
        (["job:job"], None, "circle"),
        (["machine:speed"], None, r'cannot depend on action\["speed"\]'),
        (["machine:task"], None, r"'machine:task', but the action has \['job'"),
        (["machine"], None, "LATER:EARLIER"),
    ],
)
def test_errors_name_the_leaves(depends_on, mask, message):
    with pytest.raises(tfl.UserError, match=message):
        illegal_options(layout_of(SHOP, *depends_on), {"machine": mask})


def test_a_table_in_the_observation_space_implies_the_dependency_and_is_restored():
    masks = spaces.Dict(machine=spaces.MultiBinary([3, 2]))
    interface = Interface(spaces.Dict(seen=UNIT, action_mask=masks), SHOP)
    assert interface.action.depends_on == ("machine:job",)
    given = {"seen": np.zeros((1, 2)), "action_mask": {"machine": TABLE[None]}}
    restored = restore_observations(interface, interface.frames(given, None))
    np.testing.assert_array_equal(restored["action_mask"]["machine"], TABLE[None])


def test_a_pair_applies_to_every_member_of_a_tuple():
    layout = layout_of(spaces.Tuple([SHOP, SHOP]), "machine:job")
    assert layout.depends_on == ("0/machine:0/job", "1/machine:1/job")

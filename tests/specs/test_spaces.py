import math

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT, draw_mask, flat_mask
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT, PreprocessingOptions, Preprocessor
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import describe
from tfagents_lite.specs.masks import illegal_options
from tfagents_lite.specs.spaces import from_description, from_space

axes = st.sampled_from([(1,), (3,), (2, 3)])
shapes = axes | st.just(())
fixed_leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    axes.map(lambda s: spaces.MultiDiscrete(np.full(s, 3), start=np.full(s, -2))),
    axes.map(spaces.MultiBinary),
    st.builds(
        spaces.Box,
        st.sampled_from([-np.inf, -2.0, 0.1]),
        st.sampled_from([0.1, 7.0, np.inf]),
        shapes,
        st.sampled_from([np.float16, np.float32, np.float64]),
    ),
    st.builds(spaces.Box, st.just(0), st.integers(0, 9), shapes, st.sampled_from([np.uint8, int])),
)


def nested(inner):
    children = st.lists(inner, min_size=1, max_size=3)
    unsorted = children.map(lambda parts: spaces.Dict(list(zip("zab", parts))))
    return inner | children.map(spaces.Tuple) | unsorted


nests = nested(nested(nested(fixed_leaves)))


def encoded(space, value):
    interface = Interface(space, spaces.Discrete(2))
    frames = interface.stack([interface.frame(value, None, np.zeros(0, np.float32))])
    preprocessor = Preprocessor(
        interface,
        PreprocessingOptions(False, False),
        normalize=False,
        encodes=True,
        scale_bytes=True,
    )
    observation, _ = preprocessor.read(frames.map(tf.constant), DEFAULT_INPUT)
    return tf.nest.map_structure(lambda x: x.numpy()[0], observation)


@given(nests, st.integers(0, 99))
def test_any_vector_decodes_to_an_action_inside_the_space(space, seed):
    layout, rng = ActionLayout(from_space(space)), np.random.default_rng(seed)
    choices = [rng.integers(size) for size in layout.sizes]
    vector = np.float32([*choices, *rng.normal(0, 5, layout.num_continuous)])
    assert space.contains(layout.decode(vector))


@given(nests, st.integers(0, 99))
def test_an_action_survives_encoding(space, seed):
    space.seed(seed)
    layout, action = ActionLayout(from_space(space)), space.sample()
    again = layout.decode(layout.encode(action))
    np.testing.assert_allclose(
        spaces.flatten(space, again), spaces.flatten(space, action), atol=1e-2
    )


@given(nests)
def test_a_description_gives_the_same_specs(space):
    spec = from_space(spaces.Dict(plain=space, many=spaces.Sequence(space)))
    assert from_description(describe(spec)) == spec


@pytest.mark.filterwarnings("ignore:A flat mask is read in sorted order")
@given(nests, st.integers(0, 99))
def test_both_forms_of_a_mask_rule_out_the_same_choices(space, seed):
    layout, mask = ActionLayout(from_space(space)), draw_mask(space, np.random.default_rng(seed))
    if layout.num_options:
        flat = flat_mask(space, mask)
        np.testing.assert_array_equal(illegal_options(layout, mask), ~flat)
        np.testing.assert_array_equal(illegal_options(layout, flat), ~flat)


def test_offset_spaces():
    np.testing.assert_array_equal(encoded(spaces.Discrete(3, start=5), 7), [0, 0, 1])
    assert ActionLayout(from_space(spaces.Discrete(3, start=-1))).decode(np.zeros(1)) == -1


def test_box_bounds():
    layout = ActionLayout(from_space(spaces.Box(np.float32([0, -10]), np.float32([1, 30]))))
    np.testing.assert_allclose(layout.decode(np.zeros(2)), [0.5, 10])
    half_open = ActionLayout(from_space(spaces.Box(1, np.inf, (1,))))
    np.testing.assert_allclose(half_open.decode(np.zeros(1)), [1 + math.log(2)], rtol=1e-6)


def test_whole_numbers_share_the_policys_range_equally():
    layout = ActionLayout(from_space(spaces.Box(0, 2, (1,), np.int32)))
    (values,) = layout.decode_leaves(np.linspace(-1, 1, 300)[:, None])
    assert np.bincount(values[:, 0]).tolist() == [100, 100, 100]


def test_a_white_image_is_stored_as_bytes_and_seen_as_ones():
    space, white = spaces.Box(0, 255, (8, 8, 3), np.uint8), np.full((8, 8, 3), 255, np.uint8)
    assert Interface(space, UNIT).observation.store(white)[0].dtype == np.uint8
    np.testing.assert_array_equal(encoded(space, white), 1.0)


def test_sets_graphs_and_alternatives_arrive_padded_with_masks():
    stacked = spaces.Sequence(spaces.Dict(kind=spaces.Discrete(2)), stack=True)
    seen = encoded(stacked, {"kind": np.array([1, 0, 1])})
    assert seen["mask"].tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
    assert seen["values"]["kind"][:2].tolist() == [[0, 1], [1, 0]]
    graph = spaces.GraphInstance(np.ones((9, 2), np.float32), None, np.array([[0, 8]]))
    seen = encoded(spaces.Graph(UNIT, None), graph)
    assert (seen["nodes"].shape, seen["node_mask"].sum(), seen["edge_mask"].sum()) == (
        (16, 2),
        9,
        1,
    )
    seen = encoded(spaces.OneOf([spaces.Discrete(2), UNIT]), (1, np.float32([0.5, -1])))
    assert [option.tolist() for option in seen["options"]] == [[0, 0], [0.5, -1]]


def test_specs_stand_in_for_spaces():
    agent = tfl.PPO({"x": tfl.specs.BoxSpec((2,))}, (tfl.specs.DiscreteSpec(3, start=4),))
    assert agent.policy.act({"x": [0.0, 1.0]})[0][0] in (4, 5, 6)


def test_an_empty_mask_is_an_error_unless_the_step_is_final():
    layout = ActionLayout(from_space(spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2))))
    with pytest.raises(tfl.UserError, match=r'no legal choice for action\["b"\]'):
        illegal_options(layout, [1, 0, 0, 0])
    assert illegal_options(layout, [1, 0, 0, 0], final=True).tolist() == [0, 1, 0, 0]


def deeply_nested():
    space = UNIT
    for _ in range(40):
        space = spaces.Tuple([space])
    return space


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (UNIT, spaces.Dict(say=spaces.Text(3)), r'fixed size, but action\["say"\] is Text'),
        (UNIT, spaces.Sequence(UNIT), "fixed size, but action is Sequence"),
        (spaces.Dict(x=gym.Space()), UNIT, r'observation\["x"\] is .* neither'),
        (spaces.Sequence(spaces.Sequence(UNIT)), UNIT, "vary in size themselves"),
        (spaces.Discrete(10**9), UNIT, "1,000,000,000 numbers or choices; the limit is"),
        (deeply_nested(), UNIT, "nested more than 32"),
        (spaces.Tuple([UNIT] * 2000), UNIT, "more than 1,024 leaves"),
    ],
)
def test_spaces_that_cannot_work_are_refused_by_name(observation, action, message):
    with pytest.raises(tfl.UserError, match=message):
        tfl.PPO(observation, action)

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tfagents_lite as tfl
from tests.data.io.samples import ODD_ACTIONS, ODD_OBSERVATIONS, assert_same
from tests.tasks import UNIT, Sampled
from tfagents_lite.data.io import minari_writer

# Minari would store a picture of this size as a JPEG.
STORABLE = spaces.Dict(
    {key: space for key, space in ODD_OBSERVATIONS.items() if key != "things"}
    | {"picture": spaces.Box(0, 255, (32, 32, 3), np.uint8)}
)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.parametrize("masks", [None, "observation", "info"])
def test_a_batch_passes_through_minari_without_loss(masks):
    env = Sampled(STORABLE, ODD_ACTIONS, masks)
    batch = tfl.record("random", env, episodes=4)
    batch = batch.with_extras(propensity=np.linspace(0.1, 1, batch.steps))
    written = batch.to_minari("shop/random-v0", description="Random play.")
    assert written.action_space == env.action_space and written.total_steps == batch.steps
    assert_same(tfl.SequenceBatch.from_minari("shop/random-v0"), batch)
    some = written.filter_episodes(lambda episode: episode.id > 1)
    assert tfl.SequenceBatch.from_minari(some).reward.to_list() == batch[2:].reward.to_list()


def test_minari_reads_the_values_that_the_environment_had():
    batch = tfl.record(lambda seen: np.float32([1.5]), "Pendulum-v1", steps=3)
    written = batch.to_minari("swing-v0", env="Pendulum-v1")
    assert written.observation_space == gym.make("Pendulum-v1").observation_space
    assert written[0].actions.tolist() == [[1.5]] * 3 and len(written[0].observations) == 4
    assert written[0].truncations.tolist() == [False, False, True]
    with pytest.raises(tfl.UserError, match="already exists"):
        batch.to_minari("swing-v0")


@pytest.mark.filterwarnings("ignore:.*None")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.array([[0, 0], [0, 0], [0, np.nan]])}, "2: observation holds NaN"),
        ({"actions": [0, 2]}, "1: action is .*outside"),
        ({"rewards": [np.inf, 0]}, "0: reward"),
        ({"infos": {"action_mask": np.array([[1, 1], [1, 0], [0, 0]])}}, "1: the mask rules"),
        ({"terminations": [True, True]}, "0: terminations is true, but"),
        ({"truncations": [True, False]}, "0: truncations is true, but"),
        ({"infos": {"extras": {"cost": np.array([0, 1, np.nan])}}}, '1: .*"cost"] is NaN'),
    ],
)
def test_bad_data_is_refused_with_its_episode_and_step(change, message):
    with pytest.raises(tfl.UserError, match=f"Episode 1, step {message}"):
        tfl.SequenceBatch.from_minari(second_episode_with(change))


def second_episode_with(change):
    sound = {"observations": np.zeros((3, 2)), "actions": [0, 1], "rewards": [0.0, 1.0]}
    sound |= {"terminations": [False, True], "truncations": [False, False]}
    buffers = [EpisodeBuffer(**sound), EpisodeBuffer(**sound | change)]
    return minari.create_dataset_from_buffers(
        "bad-v0", buffers, observation_space=UNIT, action_space=spaces.Discrete(2)
    )


@pytest.mark.filterwarnings("ignore:.*None")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((2, 2))}, "observation has 2 entries, but 2 steps need 3"),
        ({"observations": np.zeros((4, 2))}, "observation has 4 entries"),
        ({"actions": [0]}, "action has 1 entries"),
        ({"infos": {"action_mask": np.ones((2, 2))}}, "the mask has 2 entries"),
        ({"infos": {"extras": {"cost": np.ones(5)}}}, '.*"cost"] has 5 entries'),
        ({"infos": {"extras": {"cost": np.ones(3)}}}, ".*'cost'.* but the first episode's"),
    ],
)
def test_an_episode_whose_parts_do_not_fit_is_named(change, message):
    with pytest.raises(tfl.UserError, match=f"Episode 1: {message}"):
        tfl.SequenceBatch.from_minari(second_episode_with(change))


@pytest.mark.filterwarnings("ignore:.*None")
@pytest.mark.parametrize("foreign", [np.ones(3), {"log": {"x": np.ones(3)}, "by": [*"abc"]}])
def test_another_programs_extras_are_left_out_like_its_other_infos(foreign):
    batch = tfl.SequenceBatch.from_minari(second_episode_with({"infos": {"extras": foreign}}))
    assert batch.steps == 4 and not batch.extras


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_extras_pass_through_the_arrow_formats(data_format):
    pytest.importorskip("pyarrow")
    batch = tfl.record("random", Sampled(UNIT, spaces.Discrete(2), "info"), steps=9)
    batch = batch.with_extras(propensity=np.linspace(0.1, 1, 9), pair=np.ones((9, 2)))
    written = batch.to_minari("arrows-v0", data_format=data_format)
    assert_same(tfl.SequenceBatch.from_minari(written), batch)


def test_a_write_that_fails_leaves_nothing_and_can_be_repeated(tmp_path, monkeypatch):
    batch = tfl.record("random", Sampled(UNIT, UNIT), episodes=3)
    with pytest.raises(tfl.UserError, match="cannot write"):
        batch.to_minari("shop/random-v0", author=5)
    buffers = minari_writer._buffers

    def interrupted(batch):
        yield next(buffers(batch))
        with pytest.raises(tfl.UserError, match="has no episodes"):  # As a kill would leave it.
            tfl.SequenceBatch.from_minari("shop/random-v0")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(minari_writer, "_buffers", interrupted)
        batch.to_minari("shop/random-v0")
    assert not (tmp_path / "shop/random-v0").exists()
    assert batch.to_minari("shop/random-v0").id == "shop/random-v0"
    assert list(minari.list_local_datasets()) == ["shop/random-v0"]


def test_what_minari_lacks_is_named_and_leaves_nothing_behind(tmp_path):
    with pytest.raises(tfl.UserError, match="no dataset 'absent-v0'"):
        tfl.SequenceBatch.from_minari("absent-v0")
    with pytest.raises(tfl.UserError, match=r'observation\["things"\] .*cannot store'):
        tfl.record("random", Sampled(ODD_OBSERVATIONS, UNIT), steps=2).to_minari("sets-v0")
    with pytest.raises(tfl.UserError, match="cannot write 'no version'"):
        tfl.record("random", Sampled(UNIT, UNIT), steps=2).to_minari("no version")
    assert not list(tmp_path.iterdir())

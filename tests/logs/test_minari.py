import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tfagents_lite as tfl
from tests.logs.samples import ODD_ACTIONS, ODD_OBSERVATIONS, assert_same
from tests.tasks import UNIT, Sampled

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
    ],
)
def test_bad_data_is_refused_with_its_episode_and_step(change, message):
    sound = {"observations": np.zeros((3, 2)), "actions": [0, 1], "rewards": [0.0, 1.0]}
    sound |= {"terminations": [False, True], "truncations": [False, False]}
    buffers = [EpisodeBuffer(**sound), EpisodeBuffer(**sound | change)]
    dataset = minari.create_dataset_from_buffers(
        "bad-v0", buffers, observation_space=UNIT, action_space=spaces.Discrete(2)
    )
    with pytest.raises(tfl.UserError, match=f"Episode 1, step {message}"):
        tfl.SequenceBatch.from_minari(dataset)


def test_what_minari_lacks_is_named_and_leaves_nothing_behind(tmp_path):
    with pytest.raises(tfl.UserError, match="no data set 'absent-v0'"):
        tfl.SequenceBatch.from_minari("absent-v0")
    with pytest.raises(tfl.UserError, match=r'observation\["things"\] .*cannot store'):
        tfl.record("random", Sampled(ODD_OBSERVATIONS, UNIT), steps=2).to_minari("sets-v0")
    with pytest.raises(tfl.UserError, match="cannot write 'no version'"):
        tfl.record("random", Sampled(UNIT, UNIT), steps=2).to_minari("no version")
    assert not list(tmp_path.iterdir())

"""An episode's sum of an entry of `info`, in every kind of collector."""

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.collectors.test_calls_and_infos import open_pool, through_a_file
from tests.collectors.test_extras import WAYS, Engine


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow(but=["unbatched", "compiled", "NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_sum_covers_the_steps_of_one_episode_across_collections(way):
    env, options, _ = WAYS[way]
    pool = open_pool(env, info_sums=["env_discount", "fuel"], info_keys=["fuel"], **options)
    parts, results = [], []
    for ticks in (3, 1, 2, 7):
        pool.start(ticks)
        batches, episodes, _ = pool.finish()
        parts.append(batches[""])
        results += [result for (result,) in episodes]
    pool.close()
    early = 2 if way == "compiled" else 0  # The others lack the key in their first two steps.
    for result in results:
        expected = early + sum(1 / step for step in range(3, result.length + 1))
        assert result.infos["env_discount"] == pytest.approx(expected)
    batch = tfl.SequenceBatch.concatenate(parts).stitch()
    fuel = [5 * e.steps * (e.steps + 1) + e.actions.sum() for e in batch[batch.truncated]]
    assert len(results) >= 4
    assert sorted(result.infos["fuel"] for result in results) == sorted(fuel)


@pytest.mark.parametrize("way", ["unbatched", "compiled"])
def test_a_sum_goes_on_after_a_resume(way, tmp_path):
    env, options, _ = WAYS[way]
    first, second = (open_pool(env, info_sums="fuel", **options) for _ in range(2))
    first.start(3)
    first.finish()
    assert second.restore(through_a_file(first.state(), tmp_path)) is None
    second.start(1)
    assert [100 <= e.infos["fuel"] <= 104 for (e,) in second.finish().episodes] == [True, True]


def test_a_nan_is_refused_and_a_key_that_never_counts_is_warned_of(caplog):
    class Leaking(Engine):
        def step(self, action):
            return *super().step(action)[:4], {"fuel": np.nan}

    pool = open_pool(Leaking, info_sums="fuel")
    pool.start(1)
    with pytest.raises(tfl.EnvError, match=r'step 1 of an episode\): info\["fuel"\] is nan'):
        pool.finish()
    pool = open_pool(Engine, info_sums=["fuel", "feul"])
    pool.start(4)
    pool.finish()
    pool.warn_of_missing_info_keys()
    assert ['"feul"' in message for message in caplog.messages] == [True]

"""A search that release 0.3.0 stored goes on under the same call, with that release's defaults.

`search_3/` was written by running this file under commit 3ed8ba6, with the folder as its argument.
Never regenerate it.
"""

import functools
import json
import shutil
import sys
from pathlib import Path

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of

SAMPLE = Path(__file__).parent / "search_3"


def search(root, trials):
    config = tfl.DQNConfig(hidden=(2,), warmup_steps=10**6)
    make = functools.partial(tfl.DQN, *spaces_of(Counter))
    options = {"steps": 8, "eval_every": 8, "eval_episodes": 1, "check_seeds": 0, "progress": False}
    return tfl.tune(make, Counter, config=config, trials=trials, root_dir=root, **options)


def test_it_is_extended_with_the_defaults_and_the_space_that_it_began_with(tmp_path):
    root = shutil.copytree(SAMPLE, tmp_path / "search")
    (stored,) = json.loads((SAMPLE / "search.json").read_text())["trials"]
    for _ in range(2):  # The second call reads what this release wrote.
        first, second = search(root, 2).trials
    assert first.settings == stored["settings"]
    assert second.settings.keys() == stored["settings"].keys()
    old, new = (tfl.load(root / trial.name).config for trial in (first, second))
    assert {k for k in vars(old) if getattr(old, k) != getattr(new, k)} <= first.settings.keys()
    assert not new.layer_norm and new.final_learning_rate is None


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    search(folder, 1)
    shutil.rmtree(folder / "trials/0/tensorboard")  # Its file names hold the machine's name.
    for lock in folder.rglob("lock"):
        lock.unlink()

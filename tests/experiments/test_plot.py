import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tfagents_lite.errors import UserError
from tfagents_lite.experiments.plot import plot

pytest.importorskip("matplotlib")

PNG = b"\x89PNG"


def write_run(folder, returns, label="PPO", **settings):
    """Writes a run. `returns` maps steps to values. A number as its name is its seed."""
    folder.mkdir(parents=True)
    records = [{"step": 0, "train/loss": 1.0}]
    records += [{"step": step, "episode/return": value} for step, value in returns.items()]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    seed = int(folder.name) if folder.name.isdigit() else 0
    description = {"seed": seed, "label": label, "settings": {"agent": label, "config": settings}}
    (folder / "run.json").write_text(json.dumps(description))
    return folder


def labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def points(figure):
    return dict(figure.axes[0].lines[0].get_xydata().tolist())


def test_seeds_give_a_mean_and_a_band_and_none_is_extended(tmp_path):
    write_run(tmp_path / "0", {10: 0, 30: 4})
    write_run(tmp_path / "deeper" / "1", {10: 2, 20: 6, 30: 8, 40: 9})
    figure = plot([tmp_path, tmp_path / "0"], smooth=0)
    assert labels(figure) == ["PPO (2 runs)"]
    assert points(figure) == {10: 1, 20: 4, 30: 6, 40: 9}
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    assert {value for step, value in band if step == 20} == {2, 6}


def test_labels_name_the_settings_that_differ(tmp_path):
    write_run(tmp_path / "a", {1: 1}, epochs=4, clip=0.2)
    write_run(tmp_path / "b", {1: 1}, epochs=8, clip=0.2)
    write_run(tmp_path / "c", {1: 1}, label="DQN")
    assert labels(plot(str(tmp_path))) == ["PPO, epochs=4", "PPO, epochs=8", "DQN"]


def test_labels_name_the_folders_when_many_settings_differ(tmp_path):
    write_run(tmp_path / "default" / "0", {1: 1}, a=0, b=0, c=0, d=0)
    write_run(tmp_path / "tuned" / "0", {1: 1}, a=1, b=1, c=1, d=1)
    assert labels(plot(tmp_path)) == ["PPO, default/0", "PPO, tuned/0"]


def test_runs_without_a_description_stay_apart(tmp_path):
    for name in "ab":
        (write_run(tmp_path / name, {1: 1}) / "run.json").unlink()
    assert labels(plot(tmp_path)) == ["a", "b"]


def test_a_dict_groups_runs_and_its_labels_stay_text(tmp_path):
    first = write_run(tmp_path / "a", {1: 1}, epochs=1)
    second = write_run(tmp_path / "b", {1: 3}, epochs=2)
    figure = plot({r"$\nonsense{$": [first, second], "_one": first}, tmp_path / "new" / "c.png")
    assert labels(figure) == [r"$\nonsense{$ (2 runs)", "_one"]
    assert points(figure) == {1: 2}
    assert (tmp_path / "new" / "c.png").read_bytes().startswith(PNG)


def test_smoothing_is_a_centred_mean(tmp_path):
    run = write_run(tmp_path / "a", {10: 0, 20: 0, 30: 9, 40: 0, 50: 0})
    assert points(plot(run, smooth=0.5)) == {10: 0, 20: 3, 30: 3, 40: 3, 50: 0}


def test_missing_values_and_a_half_written_last_line_are_skipped(tmp_path):
    run = write_run(tmp_path / "a", {1: 5, 2: np.nan, 3: None, 4: 7})
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "episode/ret')
    assert points(plot(run)) == {1: 5, 4: 7}
    assert points(plot(run, metric="train/loss")) == {0: 1}


def test_a_notebook_gets_a_picture(tmp_path):
    formatters = pytest.importorskip("IPython.core.formatters")
    data, _ = formatters.DisplayFormatter().format(plot(write_run(tmp_path / "a", {1: 1})))
    assert data["image/png"].startswith(PNG)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"metric": "reward"}, 'no metric "reward". It has episode/return, train/loss.'),
        ({"smooth": 10}, "from 0 to 1"),
        ({"output": "curves.txt"}, "suffix must be one of .*png"),
        ({"runs": []}, "nothing to plot"),
        ({"runs": {}}, "nothing to plot"),
        ({"runs": "no-such-run"}, "no-such-run is not a folder"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        plot(**{"runs": write_run(tmp_path / "a", {1: 1})} | arguments)


@pytest.mark.parametrize(
    "file, contents, message",
    [
        ("metrics.jsonl", "", "holds no metrics yet"),
        ("metrics.jsonl", '[]\n{"step": 1}\n', "Line 1 of"),
        ("run.json", "{", "run.json should be JSON"),
    ],
)
def test_empty_or_damaged_files_are_named(tmp_path, file, contents, message):
    (write_run(tmp_path / "a", {1: 1}) / file).write_text(contents)
    with pytest.raises(UserError, match=message):
        plot(tmp_path)


def test_a_folder_without_runs_is_described(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match=r"It has notes\.txt"):
        plot(tmp_path)


def test_the_binary_draws_without_tensorflow(tmp_path):
    run, output = write_run(tmp_path / "a", {1: 1, 2: 2}), tmp_path / "curves.png"
    command = [sys.executable, "-X", "importtime", "-m", "tfagents_lite.bin.plot"]
    result = subprocess.run(
        [*command, run, f"--output={output}"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-1000:]
    assert output.read_bytes().startswith(PNG)
    # By their submodules, since `importtime` omits what `importlib.import_module` is asked for.
    imported = {name.partition(".")[0] for name in result.stderr.split()}
    assert "matplotlib" in imported and "tensorflow" not in imported

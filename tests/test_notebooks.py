"""The tutorials run in a real Jupyter kernel, with fewer steps unless TUTORIAL_SCALE is set."""

import importlib.machinery
import importlib.util
import os
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted(ROOT.glob("colab/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def install_cell(path):
    return next(cell.source for cell in nbformat.read(path, 4).cells if cell.id == "install")


def test_they_are_numbered_without_gaps():
    numbers = sorted(int(path.name.partition("_")[0]) for path in NOTEBOOKS)
    assert numbers == list(range(1, 14))


@each_notebook
def test_is_valid_and_stored_without_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@each_notebook
@pytest.mark.slow(but=["1_first_agent"])
def test_runs_and_shows_a_picture(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_SCALE", os.environ.get("TUTORIAL_SCALE", "0.1"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert any("image/png" in data for data in shown)


@pytest.fixture
def pip_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(subprocess, "check_call", calls.append)
    return calls


@each_notebook
def test_install_cell_does_nothing_if_the_package_is_there(path, pip_calls):
    exec(install_cell(path), {})
    assert not pip_calls


@each_notebook
@pytest.mark.parametrize(
    "found", [None, importlib.machinery.ModuleSpec("tfagents_lite", None)], ids=["absent", "folder"]
)
def test_install_cell_takes_a_clone_or_a_git_url(path, found, pip_calls, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: found)
    cell, url = install_cell(path), (tmp_path / "repository").as_uri()
    monkeypatch.chdir(path.parent)
    exec(cell, {})
    monkeypatch.chdir(tmp_path)
    exec(cell.replace('SOURCE = ".."', f"SOURCE = {url!r}"), {})
    assert [call[-1].partition(" @ ")[2] for call in pip_calls] == [ROOT.as_uri(), f"git+{url}"]
    with pytest.raises(ValueError, match="Set SOURCE"):
        exec(cell, {})

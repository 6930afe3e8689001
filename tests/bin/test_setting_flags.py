"""The settings of a user's algorithm as flags."""

import sys

import pytest
from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.bin import agent_flags, code_flags, setting_flags

ALGORITHM = """
from __future__ import annotations

import dataclasses
import typing as t

import tfagents_lite as tfl

Widths = tuple[int, ...]


@dataclasses.dataclass
class Config:
    widths: Widths = (3,)
    delays: list[int] = dataclasses.field(default_factory=list)
    limit: t.Optional[float] = None
    mode: t.Literal["a", "b"] = "a"
    centred: bool = True


class Mine(tfl.Algorithm):
    config_type = Config
"""


def define_flags(source, arguments, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "mine.py").write_text(source)
    reference = f"{folder}/mine.py:Mine"
    arguments = [argument.format(reference) for argument in arguments]
    flags = absl_flags.FlagValues()
    agent_flags.define(flags)
    agent_flags.define_user_settings(flags, arguments)
    flags(["", *arguments])
    return flags, code_flags.algorithm(reference).config_type


@pytest.mark.parametrize(
    "naming",
    [["--agent={}"], ["-agent", "{}"], ["--override=a.agent={}"], ["--override", "a.agent={}"]],
)
def test_annotations_that_are_text_give_flags_their_types(naming, tmp_path, monkeypatch):
    given = ["--widths=16,2", "--delays=10,20", "--limit=0.5", "--mode=b", "--nocentred"]
    flags, config_type = define_flags(ALGORITHM, [*given, *naming], tmp_path, monkeypatch)
    config = setting_flags.build(config_type, setting_flags.given(flags, config_type))
    assert config == config_type((16, 2), (10, 20), 0.5, "b", False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("widths: Widths", "widths: Sizes", "annotations of Config .* 'Sizes' is not defined"),
        ("mode:", "init_from:", "the setting init_from, but that is another flag's name"),
    ],
)
def test_a_setting_that_cannot_be_a_flag_is_named(old, new, message, tmp_path, monkeypatch):
    with pytest.raises(tfl.UserError, match=message):
        define_flags(ALGORITHM.replace(old, new), ["--agent={}"], tmp_path, monkeypatch)

"""Reads flagfiles. absl's reader would take a byte-order mark or a comment as part of a flag."""

import re
from collections.abc import Iterator
from pathlib import Path

from absl import flags as absl_flags

from tfagents_lite.errors import UserError
from tfagents_lite.storage.paths import local_path

_MAX_DEPTH = 16
_JSON_OBJECT = re.compile(r"\{.*\}")
# Shell habits, each of which would silently become part of a value.
_MISTAKES = {
    r"\s(#|//)": "A comment needs a line of its own.",
    r"\s(--[A-Za-z]|-\w+=)": "Each flag needs a line of its own.",
    r"\s\\$": "A line needs no backslash at its end.",
    r"^[\"'\u2018\u201c].*[\"'\u2019\u201d]$": "A value needs no quotes, even with spaces.",
    r"^\$[{A-Za-z]": "Variables are not expanded, though ~ is.",
}


def expand(arguments: list[str], flags: absl_flags.FlagValues, depth: int = 0) -> Iterator[str]:
    """Replaces each `--flagfile` in `arguments` by the flags in that file."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = local_path(value if equals else next(remaining, ""), "--flagfile")
        if depth > _MAX_DEPTH:
            raise UserError(f"The flagfile {path} includes itself.")
        yield from expand(list(_read(path, flags)), flags, depth + 1)


def _read(path: Path, flags: absl_flags.FlagValues) -> Iterator[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line or line.startswith(("#", "//")):
            continue
        if advice := _mistake(line, flags):
            raise UserError(f"Line {number} of {path} is {line!r}. {advice}")
        yield re.sub(r"\s*=\s*", "=", line, count=1)


def _mistake(line: str, flags: absl_flags.FlagValues) -> str | None:
    """What to tell the user about a malformed line, or None for a good one."""
    head, equals, value = line.partition("=")
    name = head.strip().lstrip("-")
    needs_value = name == "flagfile" or (name in flags and not flags[name].boolean)
    if not line.startswith("-") or not name or (needs_value and not equals):
        return "A flagfile needs one --flag=value a line."
    outside_json = _JSON_OBJECT.sub("{}", value)
    for pattern, advice in _MISTAKES.items():
        if any(re.search(pattern, text) for text in (name, outside_json, outside_json.strip())):
            return advice
    return "A flagfile needs one --flag=value a line." if len(name.split()) > 1 else None

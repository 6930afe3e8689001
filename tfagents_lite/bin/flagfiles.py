"""Reads run specs. absl's own reader takes a byte-order mark or a comment for part of a flag."""

import re
from collections.abc import Iterator

from absl import flags as absl_flags

from tfagents_lite.errors import UserError
from tfagents_lite.storage.paths import local_path

_DEEPEST = 16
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
    """Puts each flagfile's flags in the place of its `--flagfile`."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = local_path(value if equals else next(remaining, ""), "--flagfile")
        if depth > _DEEPEST:
            raise UserError(f"The flagfile {path} includes itself.")
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except UnicodeDecodeError:
            raise UserError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
        kept = []
        for number, line in enumerate(lines, start=1):
            if not line or line.startswith(("#", "//")):
                continue
            if advice := _mistake(line, flags):
                raise UserError(f"Line {number} of {path} is {line!r}. {advice}")
            kept.append(re.sub(r"\s*=\s*", "=", line, count=1))
        yield from expand(kept, flags, depth + 1)


def _mistake(line: str, flags: absl_flags.FlagValues) -> str | None:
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

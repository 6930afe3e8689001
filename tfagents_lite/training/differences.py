"""Says how a call differs from the run or search that its `root_dir` holds, and refuses it."""

import json
import logging
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.spaces import from_description

_NOT_GIVEN = "not given"


def setting_differences(stored: dict[str, Any], present: dict[str, Any]) -> list[str]:
    """Names the entries of a description or of settings that differ from the stored ones.

    An entry that only one side has is no difference.
    """
    found = []
    for key, now in json.loads(json.dumps(present)).items():
        before = json.loads(json.dumps(stored.get(key, now)))
        if before == now or key == "references":
            continue
        if key in ("observation", "action", "state") and before and now:
            ours, theirs = (Layout(from_description(spec), key) for spec in (now, before))
            found.append(f"{difference(ours, theirs) or f'{key} differs from that'} in the run")
        elif isinstance(before, dict) and isinstance(now, dict) and key != "kwargs":
            found += setting_differences(before, now)
        else:
            found.append(f"{key} is {now!r} but was {before!r}")
    return found


def value_differences(stored: dict[str, Any], present: dict[str, Any]) -> list[str]:
    """Names the entries that differ, or that only one side has."""
    found = []
    for name in sorted(stored.keys() | present.keys()):
        was, now = (
            json.dumps(side[name], sort_keys=True) if name in side else _NOT_GIVEN
            for side in (stored, present)
        )
        # As text NaN equals itself, and as a number 1 equals 1.0.
        if was != now and stored.get(name, _NOT_GIVEN) != present.get(name, _NOT_GIVEN):
            found.append(f"{name} is {now} but was {was}")
    return found


def check_unchanged(differences: list[str], what: str, only_warn: bool = False) -> None:
    """Refuses a call that has any differences. `what` is "run" or "search"."""
    if not differences:
        return
    text = f"This is not the {what} that root_dir holds: {'; '.join(dict.fromkeys(differences))}."
    if not only_warn:
        raise UserError(f"{text} Use its settings, or another root_dir.")
    logging.getLogger("tfagents_lite").warning(
        f"{text} It resumes, as in the release that began it, and its results mix both."
    )

"""What older formats lack, and how their releases behaved without it."""

from typing import Any

from tfagents_lite.storage.archive import FORMAT


def began_in(tree: dict[str, Any] | None) -> int:
    """The format under which a run began. It keeps that release's reading of its environment.

    Formats 1 to 3 did not record it, and read environments alike.
    """
    return tree["identity"].get("began_in", 3) if tree else FORMAT

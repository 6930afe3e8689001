"""The objects that the manual's API pages show, read from their mkdocstrings directives."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any, NamedTuple

PAGES = sorted((Path(__file__).parents[1] / "docs").rglob("*.md"))
DIRECTIVE = re.compile(r"^::: (\S+)\n((?: +.*\n)*)", re.MULTILINE)


class Entry(NamedTuple):
    path: str
    item: Any
    shows_arguments: bool


def entries():
    """Each object, followed by its members: those that are listed, or else all of its own."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    for path, options in DIRECTIVE.findall(text):
        item = pkgutil.resolve_name(path)
        yield Entry(path, item, callable(item) and "merge_init_into_class: false" not in options)
        if listed := re.search(r"members: \[(.*?)\]", options, re.DOTALL):
            names = re.findall(r"\w+", listed[1])
            # mkdocstrings would leave these out without a word.
            findable = dir(item) if "inherited_members: true" in options else vars(item)
            assert not set(names) - set(findable), f"{path} lacks or inherits a listed member."
            members = {name: getattr(item, name) for name in names}
        elif inspect.isclass(item):
            members = {name: getattr(item, name) for name in vars(item) if name[0] != "_"}
        else:
            members = {}
        for name, member in members.items():
            if inspect.isroutine(member) or isinstance(member, property):
                yield Entry(f"{path}.{name}", member, inspect.isroutine(member))


def explained_names(item):
    """The names under `Args:` and `Attributes:` in a docstring."""
    return set(re.findall(r"^    \*{0,2}(\w+): ", inspect.getdoc(item) or "", re.MULTILINE))


def as_text():
    """All docstrings, with the names of their objects, arguments and attributes in backticks."""
    lines = []
    for path, item, _ in entries():
        lines += [f"`{name}`" for name in (*path.split("."), *explained_names(item))]
        lines.append(inspect.getdoc(item) or "")
    return "\n".join(lines)

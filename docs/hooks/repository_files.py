"""An MkDocs hook that puts the repository's files into the site, where a page links to them.

Pages link to examples and notebooks by relative paths, so that they work on a repository host.
Each such file or folder becomes a page under `repository/`, and the links are pointed there.
"""

import json
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
LANGUAGES = {".py": "python", ".html": "html", ".js": "javascript", ".flags": "sh"}
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def site_path(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"


def markdown_of(path: Path) -> str:
    name = path.relative_to(ROOT).as_posix()
    if path.is_dir():
        readable = (*LANGUAGES, ".md", ".ipynb")
        names = sorted(child.name for child in path.iterdir() if child.suffix in readable)
        links = "\n".join(f"- [`{child}`]({path.name}/{child})" for child in names)
        return f"{NOT_SEARCHED}# {name}/\n\n{links}"
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return NOT_SEARCHED + text
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        parts = [fenced(source, "python") if kind == "code" else source for kind, source in cells]
        parts.insert(1, f"To run this notebook, open `{name}` in Jupyter or Colab.")
        return NOT_SEARCHED + "\n\n".join(parts)
    return f"{NOT_SEARCHED}# {name}\n\n{fenced(text, LANGUAGES.get(path.suffix, 'text'))}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = [(DOCS / page.src_uri, page) for page in files.documentation_pages()]

    def site_link(link: str, source: Path) -> str:
        target = (source.parent / link).resolve()
        if not target.exists():
            raise PluginError(f"{source.relative_to(ROOT)} links to {link}, which does not exist.")
        if site_path(target) not in files.src_uris:
            page = File.generated(config, site_path(target), content=markdown_of(target))
            files.append(page)
            pending.append((target, page))
        relative = os.path.relpath(site_path(target), Path(site_path(source)).parent)
        return Path(relative).as_posix()

    while pending:
        source, page = pending.pop()
        # The pieces at odd positions are code blocks, where `f[i](x)` is no link.
        pieces = re.split(r"(?ms)(^````.*?^````$|^```.*?^```$)", page.content_string)
        pieces[::2] = [
            RELATIVE_LINK.sub(lambda link, source=source: site_link(link[0], source), prose)
            for prose in pieces[::2]
        ]
        page.content_string = "".join(pieces)
    return files

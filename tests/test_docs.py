"""The manual's samples run, its links resolve, and its flags and API pages match the code."""

import inspect
import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tfagents_lite as tfl
from tests import documented_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("colab/*.ipynb"))
TABLES_HOOK = ROOT / "docs/hooks/settings_tables.py"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SLOW_PAGES = {"multi-agent", "vector-environments", "tuning", "sparse-rewards", "td3"}
MOST_STEPS = 1_300  # Past the default warm-up, so that DQN and SAC update.


def page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page, language):
    """Each block, moved down so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + match[2]
        for match in FENCE.finditer(text)
        if match[1] == language
    ]


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    return FENCE.sub("", text)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def tables():
    return runpy.run_path(str(TABLES_HOOK))


def sample_case(page):
    return pytest.param(
        page, id=page_id(page), marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES)
    )


@pytest.mark.parametrize("page", [sample_case(p) for p in PAGES if blocks(p, "python")])
def test_samples_run(page, tmp_path, monkeypatch):
    train = tfl.train

    def short_train(*arguments, steps, **options):
        # Ray starts only in its own tests, which confine it. Here its workers are local ones.
        options.pop("ray_address", None)
        run = train(*arguments, steps=min(steps, MOST_STEPS), **options)
        assert run.history, "The sample trained nothing."
        return run

    monkeypatch.setattr(tfl, "train", short_train)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)
    assert namespace.get("tfl") is tfl, "A page's samples import the toolkit themselves."


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *NOTEBOOKS], ids=page_id)
def test_relative_links_resolve(page):
    """As a repository host reads them. `make docs` checks the site's own."""
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_commands_use_flags_and_run_specs_that_exist(tables):
    script = "\n".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"^\S*tfagents-(\w+) (.*)", script.replace("\\\n", " "), re.MULTILINE)
    assert commands
    for program, arguments in commands:
        flags = tables["flags_of"](program)
        known = {*flags, *(f"no{name}" for name in flags if flags[name].boolean), "help"}
        for argument in shlex.split(arguments, comments=True):
            name, _, value = argument.partition("=")
            if name == "--flagfile":
                assert value.startswith("runs/") or (ROOT / value).is_file()  # A search writes one.
            elif name.startswith("--"):
                assert name[2:] in known, f"tfagents-{program} has no {name}"


def test_the_reference_has_every_flag_and_is_made_without_tensorflow(tables):
    code = (
        "import runpy, sys\n"
        "print(runpy.run_path(sys.argv[1])['on_page_markdown'](sys.stdin.read()))\n"
        "assert 'tensorflow' not in sys.modules"
    )
    pages = [ROOT / f"docs/reference/{name}.md" for name in ("settings", "command-line")]
    text = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", code, TABLES_HOOK],
        input="\n".join(map(prose, pages)),
        encoding="utf-8",
    )
    listed = set(re.findall(r"^\| `(?:--)?(\w+)` \|", text, re.MULTILINE))
    for program in ("train", "eval", "export", "plot", "compare", "tune"):
        assert not set(tables["flags_of"](program)) - listed


def test_the_api_pages_show_every_public_name():
    shown = {entry.path for entry in documented_api.entries()}
    public = {
        f"{module.__name__}.{name}"
        for module in (tfl, tfl.parts, tfl.specs)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }
    public.remove("tfagents_lite.parts.BoundedTensorSpec")  # TensorFlow's, so a sentence names it.
    assert not public - shown, "Add `::: NAME` to api.md or parts.md in docs/reference."


def test_the_api_docstrings_explain_every_argument():
    missing = []
    for path, item, shows_arguments in documented_api.entries():
        if not item.__doc__:
            missing.append(path)
        elif shows_arguments:
            arguments = set(inspect.signature(item).parameters) - {"self"}
            missing += [f"{path}: {n}" for n in arguments - documented_api.explained_names(item)]
    assert not missing


def test_the_source_names_only_pages_that_exist():
    broken = [
        f"{path.relative_to(ROOT)}: {page}"
        for folder in ("tfagents_lite", "algorithms", "networks", "benchmarks", "specs")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".flags")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
        if not (ROOT / page).is_file()
    ]
    assert not broken

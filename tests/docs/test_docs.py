"""The docs stay true: their Python and commands run, their links lead somewhere, and what is generated is current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

import pytest
from support.processes import run_python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
NAMES = [page.relative_to(ROOT).as_posix() for page in PAGES]
PROGRAMS = {"python": [sys.executable], "opwright": [sys.executable, "-m", "opwright"]}


def blocks_in(page):
    """Each block's language, the file that a comment on its first line says that it is, and its text."""
    return re.findall(r"(?ms)^```(\w+)\n(?:(?:#|//) (\w+\.\w+)\n)?(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


def python_in(page):
    return "\n".join(text for language, file, text in blocks_in(page) if language == "python" and not file)


@pytest.mark.exhaustive(page=["docs/pytorch.md"])
@pytest.mark.parametrize("page", [page for page in NAMES if "assert" in python_in(page)])
def test_the_python_on_a_page_runs(page):
    for package in re.findall(
        r"(?:import|from) (torch_geometric|torch|jax|dask|pandas|polars|xarray)", python_in(page)
    ):
        pytest.importorskip(package)
    if ".chunk(" in python_in(page):
        pytest.importorskip("dask")
    run_python(python_in(page))


def has_commands(page):
    """Not benchmarks, which take minutes and never print the same."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return "$ opwright" in text and "$ opwright bench" not in text


def commands_in(text):
    """Each command of a console block, with what it is shown to print."""
    return re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text)


@pytest.mark.exhaustive(page=["docs/conformance.md", "docs/golden.md", "docs/test-tables.md"])
@pytest.mark.parametrize("page", list(filter(has_commands, NAMES)))
def test_the_commands_on_a_page_print_what_it_shows(page, tmp_path):
    for folder in "examples", "tests/cann/fixtures":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for language, file, text in blocks_in(page):
        if file:
            (tmp_path / file).write_text(text, encoding="utf-8")
        for command, shown in commands_in(text) if language == "console" else ():
            program, *arguments = shlex.split(command)
            if program == "cd":
                tmp_path /= arguments[0]
                continue
            done = subprocess.run(PROGRAMS[program] + arguments, cwd=tmp_path, capture_output=True, text=True)
            assert OutputChecker().check_output(shown, done.stdout, ELLIPSIS), f"{command}\n{done.stdout}{done.stderr}"
            assert bool(done.returncode) == ("FAILED" in shown)


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_in(target)


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "scripts" / "generate.py")["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `python scripts/generate.py`"

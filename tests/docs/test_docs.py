"""The docs stay true: their Python runs, their links lead somewhere, and what is generated is current."""

import re
import runpy
from pathlib import Path

import pytest
from support.processes import run_python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8")))


@pytest.mark.exhaustive(page=["docs/pytorch.md"])
@pytest.mark.parametrize("page", [str(page.relative_to(ROOT)) for page in PAGES if "assert" in python_in(page)])
def test_the_python_on_a_page_runs(page):
    for framework in re.findall(r"import (torch|jax|dask|pandas|polars|xarray)", python_in(page)):
        pytest.importorskip(framework)
    run_python(python_in(page))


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

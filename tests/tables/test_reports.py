import gc
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.processes import run_python
from typer.testing import CliRunner

from opwright.backends import reference
from opwright.cli.main import app

NEGATIVE = {"OpName": "negative", "OpParam": "", "InDType": "float", "InShape": "3,4,8"}
HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)>\"' onload=x ]]> &amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_sums_up_counts_errors_and_shows_where_they_lie(run, table, tmp_path, use_kernels):
    def prepare(loop, inputs, out):
        def step(x, y):
            reference.prepare(loop, inputs)(x, y)
            if y.ndim == 3:
                y.view(np.int32)[1:, 2, 5:] += 3

        return step

    use_kernels(prepare)
    path = table(NEGATIVE, NEGATIVE | {"InShape": "4"}, NEGATIVE | {"InDType": "int8", "InShape": "4"})
    ran = run(path, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    text = "|".join(page.texts)
    assert "|negative|float32|1|1|0|100|6|3-4|negative|int8|1|0|0|4|0|0|" in text
    assert "|0|98|0|1|0|0|2|0|0|3-4|0|6|" in text
    assert ran.rows[0]["spans"] == [[1, 2], [2, 2], [5, 7]]
    assert "within [1:3, 2, 5:8] of shape (3, 4, 8)" in text
    assert [each["d"] for tag, each in page.tags if tag == "path"] == ["M5 6h3v1h-3zM5 10h3v1h-3z"]


def test_text_from_a_table_adds_nothing_to_the_page_or_the_xml(run, table, tmp_path):
    columns = "CaseNum", "CaseName", "OpName", "OpParam", "InDType", "InShape", "InTensorFile"
    rows = [*({column: HOSTILE, "OutNum": "2"} for column in columns), {"CaseName": HOSTILE, "TestType": "Performance"}]
    ran = run(table(*rows, name="<b>.csv"), "--html", tmp_path / "page.html", "--junit", tmp_path / "junit.xml")
    page = Page(tmp_path / "page.html")
    assert not {tag for tag, _ in page.tags} & {"script", "img", "b", "link"}
    assert not {name for _, attributes in page.tags for name in attributes} & {"src", "onerror", "onload"}
    assert f"8 {HOSTILE}" in page.texts
    assert ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase")[7].get("name") == f"8 {HOSTILE}"
    assert ran.rows[7]["name"] == HOSTILE


def test_memory_does_not_grow_with_the_rows(table, tmp_path, monkeypatch):
    reports = [word for kind in ("json", "junit", "html") for word in (f"--{kind}", str(tmp_path / kind))]
    blocks = []

    def echo(text):
        if "last row" in text:
            gc.collect()
            blocks.append(sys.getallocatedblocks())

    monkeypatch.setattr("typer.echo", echo)
    for count in (20, 20, 1020):
        path = table(*[NEGATIVE, {"OutNum": "2"}] * count, {"CaseName": "last row", "OutNum": "2"})
        assert CliRunner().invoke(app, ["test", str(path), "--shrink", "0", *reports]).exit_code == 1
    # Anything that was kept of each of 2,000 more rows would take a block.
    assert blocks[2] - blocks[1] < 1500


@pytest.fixture
def run_pytest(tmp_path):
    def invoke(*arguments):
        words = ["-q", "-p", "opwright.tables.pytest_plugin", "-p", "no:cacheprovider", *map(str, arguments)]
        source = (
            f"import os, sys, pytest; os.chdir({str(tmp_path)!r}); pytest.main({words}); print('numpy' in sys.modules)"
        )
        return run_python(source, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)

    return invoke


def test_the_plugin_leaves_other_files_alone_and_imports_no_numpy(run_pytest, table, tmp_path):
    table({})
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    assert re.search(r"1 passed in \S+\nFalse$", run_pytest())
    assert re.search(r"no tests ran.*False$", run_pytest("data.csv"), re.DOTALL)


def test_the_plugin_makes_a_test_of_each_row(run_pytest, table, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nopwright_tables = cases/*.txt")
    (tmp_path / "cases").mkdir()
    table({}, {}, name="cases/listed.txt")
    table({}, name="unlisted.txt")
    path = table({"CaseName": "right"}, {"CaseName": "a::b\x1b[2J", "ExpectedError": "C:ERROR_INVALID_PARAM"})
    impl = f"--opwright-impl={Path(__file__).parents[2] / 'examples' / 'my_kernels.py'}:run"
    assert "2 passed in" in run_pytest(impl)
    output = run_pytest(path.name, impl)
    assert "FAILED table.csv::line3-a_b_2J" in output
    assert "1 failed, 1 passed in" in output
    assert "the call was accepted" in output
    assert "\x1b" not in output

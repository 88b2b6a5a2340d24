import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from opwright.backends import reference
from opwright.cli.main import app
from opwright.tables.reader import read_table
from opwright.tables.row import parse_row

EXAMPLE = Path(__file__).parents[2] / "examples" / "operators.csv"
EXAMPLE_ROWS = [parse_row(record) for record in read_table(EXAMPLE)]


def spoiled(spoil):
    """Kernels that are right, until `spoil` has changed the arrays of the call."""

    def prepare(loop, inputs, out):
        step = reference.prepare(loop, inputs)
        return lambda *arrays: (step(*arrays), spoil(*arrays))

    return prepare


def one_wrong_element(*arrays):
    arrays[-1].reshape(-1).view(np.uint8)[-1] ^= 0x08


def test_the_example_table_passes_on_the_default_kernels():
    result = CliRunner().invoke(app, ["test", str(EXAMPLE)])
    assert (result.exit_code, result.stdout) == (0, f"{len(EXAMPLE_ROWS)} passed, 0 failed\n")
    assert f"of {len(EXAMPLE_ROWS)}" in result.stderr


def test_a_kernel_with_one_wrong_element_fails_every_row_that_computes(run, use_kernels):
    use_kernels(spoiled(one_wrong_element))
    ran = run(EXAMPLE)
    assert ran.code == 1
    assert ran.statuses == ["passed" if row.expected_error else "failed" for row in EXAMPLE_ROWS]
    assert all(row["mismatch"]["summary"].startswith("1 of ") for row in ran.rows if row["status"] == "failed")
    assert "1 of 19200 elements are wrong; worst at [299, 63]: got " in ran.stdout


def test_a_kernel_cannot_pass_by_changing_its_inputs_to_suit(run, table, use_kernels):
    use_kernels(spoiled(lambda *arrays: [array.fill(0) for array in arrays]))
    assert run(table({})).statuses == ["failed"]


def test_a_kernel_that_raises_is_no_refusal(run, table, use_kernels):
    use_kernels(spoiled(lambda *arrays: int("broken")))
    ran = run(table({}, {"ExpectedError": "C:ERROR_INVALID_PARAM"}))
    assert ran.statuses == ["failed", "failed"]
    assert "raised ValueError" in ran.stdout


def test_the_rerun_command_reproduces_a_failure(run, table, use_kernels):
    use_kernels(spoiled(one_wrong_element))
    ran = run(table({"CaseNum": "7"}, {"CaseNum": "7", "InShape": "9;2;2;1"}, name="it's a $table.csv"), "--seed", 5)
    command = ran.stdout.split("rerun: ")[2].splitlines()[0]
    (again,) = run(*shlex.split(command)[2:]).rows
    assert again["mismatch"] == ran.rows[1]["mismatch"] is not None


def test_the_rerun_command_keeps_imports(table):
    result = CliRunner().invoke(app, ["--import", "math", "test", str(table({"OpName": "Mine"}))])
    assert "rerun: opwright --import math test " in result.stdout


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        (["--case", "1,3-4"], "134"),
        (["--case", "1", "--case", "4"], "14"),
        (["--line", "3"], "2"),
        (["--name", "SMALL*"], "12"),
        (["--name", "big[0]"], "3"),
        (["--op", "unpack"], "4"),
        (["--name", "small*", "--case", "2-9"], "2"),
    ],
)
def test_selection(options, cases, run, table):
    path = table({"CaseName": "small_a"}, {"CaseName": "small_b"}, {"CaseName": "big[0]"}, {"OpName": "Unpack"})
    assert [row["case"] for row in run(path, *options).rows] == list(cases)


@pytest.mark.parametrize("options", [["--case", "9"], ["--name", "none"], ["--case", "3-1"], ["--line", "x"]])
def test_a_selection_that_is_bad_or_matches_nothing_exits_with_2(options, run, table):
    assert run(table({}), *options).code == 2


def test_text_from_a_table_stays_text_in_every_report(run, table, tmp_path):
    name = "[bold]<b>&\x1b[2J\x07é"
    ran = run(table({}, {"CaseName": name, "OpName": name}), "--junit", tmp_path / "new" / "junit.xml")
    shown = r"2 [bold]<b>&\x1b[2J\x07é"
    assert shown in ran.stdout
    assert ran.stdout.replace("\n", "").isprintable()
    assert ran.rows[1]["name"] == name
    assert ElementTree.parse(tmp_path / "new" / "junit.xml").findall(".//testcase")[1].get("name") == shown


def test_junit_counts_failures_and_rows_that_did_not_run(run, table, tmp_path):
    tables = table({}, {"OutNum": "2"}), table({"OpName": "Other"}, name="second.csv")
    run(*tables, "--junit", tmp_path / "junit.xml")
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[[fault.tag for fault in case] for case in suite] for suite in root] == [[[], ["failure"]], [["error"]]]


def test_a_nan_in_a_result_leaves_the_json_valid(run, table, tmp_path, use_kernels):
    use_kernels(spoiled(lambda *arrays: arrays[-1].fill(np.nan)))
    run(table({}))
    report = json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    assert (report["passed"], report["failed"], report["rows"][0]["mismatch"]["got"]) == (0, 1, "nan")


@pytest.mark.parametrize("report", ["cases.txt", "link", "other.csv", "run.json", "."])
def test_a_report_never_overwrites_a_table_or_the_other_report(report, run, table, tmp_path):
    tables = table({}, name="cases.txt"), table({}, name="other.csv")
    before = [path.read_text() for path in tables]
    (tmp_path / "link").symlink_to(tables[0])
    ran = run(tables[0], "--junit", tmp_path / report)
    assert (ran.code, ran.stdout) == (2, "")
    assert [path.read_text() for path in tables] == before


def test_the_command_line_loads_without_numpy():
    code = "import sys, opwright.cli.main; print({'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_bad_thread_setting_is_no_refusal_of_a_row(run, table, monkeypatch):
    monkeypatch.setattr("opwright.backends.cpu.runtime.threads._chosen", None)
    monkeypatch.setenv("OPWRIGHT_NUM_THREADS", "0")
    ran = run(table({"ExpectedError": "I:ERROR_INVALID_TENSOR_DIM"}))
    assert (ran.code, ran.rows) == (2, [])
    assert "OPWRIGHT_NUM_THREADS" in ran.stderr

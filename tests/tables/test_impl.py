import shlex
import sys
from pathlib import Path

import psutil
import pytest

from opwright.tables.reader import read_table

EXAMPLES = Path(__file__).parents[2] / "examples"
AN_ERROR = {"ExpectedError": "I:ERROR_INVALID_TENSOR_DIM"}

# `negative`, which misbehaves as the length of its input tells it to.
MOODY = """
import ctypes, faulthandler, os, pathlib, subprocess, sys, time
import numpy as np

def run(op, params, inputs):
    faulthandler.disable()
    (x,) = inputs
    print("chatter")
    match len(x):
        case 2: raise ValueError("no \\x1b[2J")
        case 3:  # On a thread, since on Windows ctypes would catch it.
            ctypes.pythonapi.PyThread_start_new_thread(ctypes.c_void_p(8), None)
            time.sleep(600)
        case 4: sys.exit(7)
        case 5:
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            pathlib.Path(__file__).with_name("child").write_text(str(child.pid))
            time.sleep(600)
        case 6: return -x
        case 7: return [x.astype(object)]
        case 8: x[:] = 0
        case 9: return [-x, x]
        case 10: return [-x.astype("float64")]
    return [(-x[::-1]).astype(">f4")[::-1]]
"""


@pytest.fixture
def impl(tmp_path):
    def write(source):
        (tmp_path / "mine.py").write_text(source)
        return "--impl", f"{tmp_path / 'mine.py'}:run"

    return write


def negative(length, **cells):
    return {"OpName": "negative", "OpParam": "", "InDType": "float", "InShape": str(length)} | cells


def test_a_fault_costs_one_row(run, table, impl, tmp_path):
    faults = {2: "refused", 3: "crashed", 4: "crashed", 5: "hung", 8: "wrong"} | dict.fromkeys(
        [6, 7, 9, 10], "misshapen"
    )
    path = table(*(row for length in faults for row in (negative(length), negative(1))))
    ran = run(path, *impl(MOODY), "--timeout", 2, "--shrink", 0)
    assert [row["cause"] for row in ran.rows] == [each for cause in faults.values() for each in (cause, None)]
    crash = "exception 0xC0000005" if sys.platform == "win32" else "Segmentation fault"
    for message in (r"refused: ValueError: no \x1b[2J", crash, "exited with status 7", "within 2 s"):
        assert message in ran.stdout
    assert "chatter" not in ran.stdout
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_only_an_exception_is_a_refusal(run, table, impl):
    ran = run(table(*(negative(length) | AN_ERROR for length in (2, 3, 1))), *impl(MOODY), "--shrink", 0)
    assert [row["cause"] for row in ran.rows] == [None, "crashed", "accepted"]


def test_a_row_that_we_refuse_reaches_the_function_but_cannot_pass_without_an_error_expected(run, table, impl):
    row = negative(1, OpName="sum", OpParam='{"axis": 5}')
    bad_index = {"DataGenType": "random", "DataGenRange": "1,2;-1,-1;1,2;1,2"}
    ran = run(table(row | AN_ERROR, row, bad_index, negative(1, OutShape="2") | AN_ERROR), *impl(MOODY))
    assert ran.statuses == ["failed", "unsupported", "unsupported", "passed"]


def test_the_function_gets_the_name_and_parameters_as_written(run, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("echo.py").write_text(
        "class A:\n  def run(op, p, xs): raise Exception(op, p, [(x.dtype.name, x.shape) for x in xs])"
    )
    row = {"OpName": "SUM_3", "OpParam": '{"keepDims": true}', "InDType": "bf16", "InShape": "[]"}
    message = run(table(row), "--impl", "echo:A.run").rows[0]["message"]
    assert message.endswith("('SUM_3', {'keepDims': True}, [('bfloat16', ())])")


@pytest.mark.parametrize(
    ("target", "message"),
    [("run", "is not module:function"), ("absent:run", "No module named"), ("math:pi", "is not a function")],
)
def test_a_function_that_cannot_be_loaded_exits_with_2(target, message, run, table):
    ran = run(table({}), "--impl", target)
    assert (ran.code, ran.stdout) == (2, "")
    assert message in ran.stderr


@pytest.mark.parametrize("options", [["--timeout", 0], ["--timeout", "nan"], ["--ulps", -1], ["--files", "absent"]])
def test_a_bad_option_exits_with_2(options, run, table):
    assert run(table({}), *options).code == 2


def test_a_failure_shrinks_to_a_row_that_fails_by_itself(run, table, impl, tmp_path):
    source = (EXAMPLES / "my_kernels.py").read_text()
    lossy = impl(source.replace("np.add.at(sums, indices[:count], alpha", "sums[indices[:count]] += (alpha"))
    row = {"OpParam": '{"indexType": 1, "axis": 1}', "InShape": "6,37,33;50;6,50,33;1", "CaseName": "=SUM(A1)"}
    ran = run(table(row), *lossy, "--smallest", tmp_path / "small.csv")
    (record,) = read_table(tmp_path / "small.csv")
    assert [record.cells[column] for column in ("CaseName", "InShape")] == ["SUM_A1_smallest", "1;2;2;1"]
    assert record.text == ran.rows[0]["smallest"]
    rerun = shlex.split(ran.rows[0]["rerun"])[3:]
    assert run(tmp_path / "small.csv", *rerun, "--shrink", 0).rows[0]["cause"] == "wrong"


def test_shrinking_keeps_the_size_that_shows_the_fault(run, table, impl):
    source = (
        "def run(op, params, inputs):\n  y = -inputs[0].ravel()\n  y[32:] = 0\n  return [y.reshape(inputs[0].shape)]"
    )
    assert "|33|" in run(table(negative(1000)), *impl(source)).rows[0]["smallest"]


@pytest.mark.parametrize("options", [[], ["--impl", f"{EXAMPLES / 'my_kernels.py'}:run"]])
def test_a_performance_row_reports_time_and_bandwidth(options, run, table):
    ran = run(table({"TestType": "Performance"}, {}), *options)
    timed, plain = (row["performance"] for row in ran.rows)
    assert (ran.code, plain) == (0, None)
    moved = 2 * (2 * 8 * 14 + 5 * 14 + 1) + 4 * 5
    assert timed["seconds"] * timed["gigabytes_per_second"] == pytest.approx(moved / 1e9)
    assert " us, " in ran.stdout

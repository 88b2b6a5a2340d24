"""What differs between systems. `scripts/check-platform` runs these under emulators too."""

import ctypes
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support.processes import output_of, run_python, start_python

import opwright as ow
from opwright.core import system

KERNEL = """
import numpy as np

def run(operator, parameters, inputs):
    return [np.negative(inputs[0])]
"""


@contextmanager
def flushing_subnormals():
    get_mode, set_mode, _ = system.float_mode_functions()
    before, mode = (ctypes.c_uint32 * 32)(), (ctypes.c_uint32 * 32)()
    get_mode(before)
    get_mode(mode)
    if sys.platform == "win32":
        ctypes.CDLL("ucrtbase")._controlfp(0x0100_0000, 0x0300_0000)
    elif platform.machine() == "x86_64":
        mode[7 if sys.platform == "linux" else 1] |= 0x8040  # MXCSR
        set_mode(mode)
    else:
        mode[0 if sys.platform == "linux" else 2] |= 1 << 24  # FPCR
        set_mode(mode)
    try:
        yield
    finally:
        set_mode(before)


@pytest.mark.parametrize("count", [9, 1 << 18])
def test_kernels_keep_subnormals_and_restore_the_callers_mode(count):
    tiny = np.full(count, 3, np.int32).view(np.float32)
    with flushing_subnormals():
        ours, numpys = ow.add(tiny, tiny), tiny + tiny
    assert (ours.view(np.int32) == 6).all()
    assert not numpys.view(np.int32).any()


def test_cs_integer_types_are_all_taken():
    """Which two of them are 32 or 64 bits wide depends on the system."""
    for code in "ilq":
        x = np.arange(5, dtype=code)
        assert ow.flip(x, axis=0).tolist() == [4, 3, 2, 1, 0]


def test_cache_sizes_are_plausible():
    assert all(1 <= level <= 4 and 1 << 12 <= size <= 1 << 32 for level, size in system.cache_bytes().items())


def test_children_are_confined_and_the_parent_is_released():
    before = system.allowed_cpus()
    with system.children_on_one_cpu():
        assert run_python("from opwright.core.cpus import default_threads; print(default_threads())") == "1"
    assert system.allowed_cpus() == before


def test_a_process_ends_on_time_unless_that_is_called_off():
    source = "import time; from opwright.core.system import end_process_in; end_process_in(1); {}"
    late, spared = (
        start_python(source.format(rest)) for rest in ("time.sleep(200)", "end_process_in(0); time.sleep(2)")
    )
    late.communicate(timeout=100)
    assert late.returncode
    output_of(spared)


@pytest.mark.parametrize(
    ("status", "words"), [(3, "exited with status 3"), (-11, "(signal 11)"), (0xC000_0005, "exception 0xC0000005")]
)
def test_how_a_worker_ended(status, words):
    assert system.described_exit(status).endswith(words)


def test_the_command_tests_a_function_in_a_worker_and_prints_any_name(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    header = "CaseNum|CaseName|OpName|OpParam|InNum|InDType|InFormat|InShape|OutNum|OutDType|OutFormat|OutShape"
    rows = ["1|\u53d6\u53cd|negative|{}|1|float|nd|4|1|float|nd|4", "2|\u7edd\u5bf9|exp|{}|1|float|nd|4|1|float|nd|4"]
    (tmp_path / "table.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    command = [sys.executable, "-m", "opwright", "test", tmp_path / "table.csv", "--impl", f"{tmp_path}/kernel.py:run"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert "1 passed, 1 failed" in done.stdout, done.stderr
    assert "\u7edd\u5bf9" in done.stdout

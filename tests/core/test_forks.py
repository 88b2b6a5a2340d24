"""A child that is forked while another thread loads or plans can make calls of its own."""

import os

import pytest
from support.processes import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")

FORK = """
import os, signal, sys, threading, time
import numpy as np
import opwright as ow

def right():
    return ow.exp(np.zeros(3)).tolist() == [1, 1, 1]

def child_is_right():
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not right())
    return os.waitpid(child, 0)[1] == 0

reached, complaints = threading.Event(), []
sys.unraisablehook = complaints.append
"""
REPORT = """
assert reached.wait(60)
print(child_is_right(), complaints)
"""


@pytest.mark.parametrize(
    "module", ["opwright.core.dispatch", "opwright.backends.cpu.elementwise.map", "llvmlite.binding"]
)
def test_a_fork_during_an_import_of_the_first_call(module):
    source = f"""
def pause(frame, event, _):
    if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == {module!r}:
        sys.settrace(None)
        reached.set()
        time.sleep(0.3)

threading.Thread(target=lambda: sys.settrace(pause) or right()).start()
"""
    assert run_python(FORK + source + REPORT) == "True []"


def test_a_fork_while_a_loop_works_out_one_of_its_properties():
    source = """
def pause(frame, event, _):
    if frame.f_code.co_qualname == "Map.stored":
        reached.set()
        threading.Event().wait()

assert ow.log(np.ones(3)).sum() == 0
threading.Thread(target=lambda: sys.settrace(pause) or right(), daemon=True).start()
"""
    assert run_python(FORK + source + REPORT) == "True []"


def test_a_fork_does_not_wait_for_an_import_that_is_not_ours(tmp_path):
    (tmp_path / "endless.py").write_text("import __main__, threading\n__main__.reached.set()\nthreading.Event().wait()")
    source = f"""
from opwright.core import forks
forks._LONGEST_WAIT_SECONDS = float("inf")
sys.path.append({str(tmp_path)!r})
threading.Thread(target=__import__, args=["endless"], daemon=True).start()
"""
    assert run_python(FORK + source + REPORT) == "True []"

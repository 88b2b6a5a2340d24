"""Ctrl-C at any moment of a first call raises KeyboardInterrupt, and leaves the process and the cache sound."""

import gc
import itertools
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu.jit import cache


def first_call():
    return ow.unpack_bits(np.array([0b1010_0001], np.uint8)).tolist()


def events_in_first_call(interrupt_at=None):
    """A line for each Python function that starts or ends."""
    events = []

    def profile(frame, event, argument):
        if event in ("call", "return"):
            events.append(f"{event} {frame.f_code.co_qualname} {frame.f_code.co_filename}")
            if len(events) == interrupt_at:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(profile)
    try:
        first_call()
    finally:
        sys.setprofile(None)
    return events


def check_interrupted(moment, folder):
    with pytest.raises(KeyboardInterrupt):
        events_in_first_call(moment)
    assert gc.isenabled()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert all(cache.read(entry.name) for entry in folder.iterdir())
    # Another thread would wait for ever for a lock that this one had kept.
    results = []
    thread = threading.Thread(target=lambda: results.append(first_call()), daemon=True)
    thread.start()
    thread.join(120)
    assert not thread.is_alive()
    assert results == [first_call()] == [[1, 0, 1, 0, 0, 0, 0, 1]]


def in_a_fork(folder, function):
    folder.mkdir()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0, folder
        return
    try:
        os.environ["OPWRIGHT_CACHE_DIR"] = str(folder)
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def check_moments(root, places, each):
    """Interrupt at `each` moments, evenly spread, among the events that mention each of the places."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    log = Path(root, "events")
    for run in ("writes bytecode", "is counted"):
        in_a_fork(Path(root, run), lambda: log.write_text("\n".join(events_in_first_call())))
    events = log.read_text().splitlines()
    for (number, place), turn in itertools.product(enumerate(places), range(each)):
        moments = [moment for moment, event in enumerate(events, 1) if place in event]
        moment, folder = moments[len(moments) * (2 * turn + 1) // (2 * each)], Path(root, f"{number}-{turn}")
        in_a_fork(folder, lambda moment=moment, folder=folder: check_interrupted(moment, folder))


def test_ctrl_c_in_a_first_call(tmp_path, exhaustive):
    places = ["call _LLVMLock.__exit__", "call ObjectRef.__del__"]
    if exhaustive:
        places += ["llvmlite/binding", "llvmlite/ir", "jit/cache.py", "jit/variants.py"]
        places += ["runtime/jobs.py", "runtime/pool.py"]
    source = f"""
        import opwright
        from backends.cpu.runtime import test_interrupts
        opwright.unpack_bits
        test_interrupts.check_moments({str(tmp_path)!r}, {places}, {12 if exhaustive else 1})
        print("sound")
    """
    assert run_python(source) == "sound"

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu.runtime.words import Words

JOB = """
import os, threading, numpy as np, opwright as ow
x = np.random.default_rng(0).random(1 << 21, np.float32)
expected = np.packbits(x > 0.5)
def right():
    return np.array_equal(ow.compare_and_bitpack(x, 0.5), expected)
def native_threads():
    return len(os.listdir("/proc/self/task")) - threading.active_count()
"""
on_linux = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="reads affinity and /proc")


@on_linux
def test_the_default_follows_cpu_affinity():
    source = "before = native_threads(); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    shown = "print(right(), ow.get_num_threads(), native_threads() - before)"
    assert run_python(f"{JOB}{source}; {shown}", OPWRIGHT_NUM_THREADS="") == "True 1 0"


@on_linux
def test_the_environment_sets_the_count():
    shown = "before = native_threads(); print(right(), ow.get_num_threads(), native_threads() - before)"
    assert run_python(JOB + shown, OPWRIGHT_NUM_THREADS=5) == "True 5 4"


@pytest.mark.parametrize("count", [0, -1, 2.0, True, "2", 10**6])
def test_a_bad_count_is_refused(count):
    with pytest.raises(ValueError, match="from 1 to 1024"):
        ow.set_num_threads(count)


def test_a_bad_count_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("OPWRIGHT_NUM_THREADS", "many")
    with pytest.raises(ow.OpError, match="OPWRIGHT_NUM_THREADS is 'many'"):
        ow.get_num_threads()


@on_linux
def test_children_forked_in_the_middle_of_calls_get_workers_of_their_own():
    source = """
assert right()
threading.Thread(target=lambda: [right() for _ in iter(int, 1)], daemon=True).start()
for _ in range(20):
    if not (child := os.fork()):
        before = native_threads()  # An emulator has one of its own.
        os._exit(0 if right() and native_threads() - before == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0
print(right())
"""
    assert run_python(JOB + source, OPWRIGHT_NUM_THREADS=3) == "True"


def test_python_threads_call_at_once():
    ow.set_num_threads(3)

    def work(seed):
        rng = np.random.default_rng(seed)
        indices = rng.integers(1000, size=200_000)
        expected, ones, zeros = np.bincount(indices, minlength=1000), np.ones(len(indices)), np.zeros(1000)
        flags = np.diff(indices, prepend=indices[0]) != 0
        return all(
            np.array_equal(ow.index_add(zeros, indices, ones), expected)
            and np.array_equal(ow.adjacent_difference(indices), flags)
            for _ in range(100)
        )

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_words_that_two_callers_lay_out_at_once_keep_one_address():
    laid_out = []

    class Interrupting:
        def __int__(self):
            if not laid_out:
                laid_out.append(None)
                laid_out.append(Words(shared).array)
            return 7

    shared = Words(Interrupting())
    assert Words(shared).array[0] == laid_out[1][0] == shared.array.ctypes.data

"""Result memory is reused, but never while anything can still see it."""

import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.backends.cpu.runtime import memory

X = np.arange(100_000)


@pytest.fixture(autouse=True)
def fresh_recycler():
    memory.forget_blocks()


def test_a_dropped_result_is_reused():
    block = weakref.ref(ow.adjacent_difference(X).base)
    assert ow.adjacent_difference(X).base is block()


@pytest.mark.parametrize(
    "keep", [lambda y: y, lambda y: y[5:][::2], lambda y: y.base, memoryview, lambda y: y.flat, np.from_dlpack]
)
def test_a_result_that_is_still_seen_is_not(keep):
    kept = keep(ow.adjacent_difference(X))
    before = np.array(kept[:])
    for _ in range(10):
        assert not ow.adjacent_difference(X * 0).any()
    assert np.array_equal(kept[:], before)


def held_by(blocks):
    return sum({id(block): block.nbytes for each in blocks if (block := each()) is not None}.values())


def test_idle_blocks_are_freed_once_the_peak_is_past_and_live_ones_are_not_disturbed(monkeypatch):
    large = np.arange(4_000_000)
    live, block = ow.adjacent_difference(X), weakref.ref(ow.adjacent_difference(large).base)
    ow.adjacent_difference(X)
    assert block() is not None
    later = time.monotonic() + 11
    monkeypatch.setattr(memory.time, "monotonic", lambda: later)
    ow.adjacent_difference(X)
    assert block() is None
    assert live.sum() == len(X) - 1


def test_results_of_changing_size_share_blocks_within_the_peak_and_start_no_thread():
    x, threads = np.zeros(4 << 20, np.uint8), threading.active_count()
    sizes = np.random.default_rng(0).integers(len(x) // 3, len(x), 200)
    blocks = [weakref.ref(ow.negative(x[:size]).base) for size in sizes]
    assert held_by(blocks) <= 1.51 * x.nbytes
    assert len(set(map(id, blocks))) < len(sizes) // 4
    assert threading.active_count() == threads


@pytest.mark.parametrize("size", [1 << 17, (1 << 17) + 1, 5 << 15, (5 << 15) + 1, (1 << 18) - 1, 999_999_999])
def test_a_size_class_is_the_least_that_fits(size):
    assert memory._capacity(memory._class_of(size) - 1) < size <= memory._capacity(memory._class_of(size))


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_idle_blocks_are_given_back_before_an_allocation_fails():
    source = """
        import resource, numpy as np, opwright as ow, psutil
        def make(mebibytes):
            return ow.tile(np.zeros(1 << 10, np.uint8), reps=(mebibytes << 10,))
        [make(32) for _ in range(8)]
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (40 << 20),) * 2)
        print(make(100).size >> 20)
    """
    assert run_python(source) == "100"


def test_the_memory_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_REMEMBERED", 1 << 20)
    blocks = [weakref.ref(ow.adjacent_difference(X[:size]).base) for size in range(40_000, 100_000, 5000)]
    assert held_by(blocks) <= (1 << 20) + 1024


def test_a_block_made_read_only_is_not_reused():
    ow.adjacent_difference(X).base.flags.writeable = False
    assert ow.adjacent_difference(X).flags.writeable


@pytest.mark.parametrize(("pinned", "count"), [(0, 2), (0, 40), (20, 3)])
def test_a_loop_gets_the_same_blocks_in_the_same_order(pinned, count):
    memory.forget_blocks()
    allocate = memory.allocator_for((1 << 17,), np.dtype(np.uint8))
    held = [allocate() for _ in range(pinned)]
    rounds = [[each.ctypes.data for each in [allocate() for _ in range(count)]] for _ in range(12)]
    assert rounds[-1] == rounds[-2]
    assert len({*rounds[-1], *(each.ctypes.data for each in held)}) == pinned + count
    assert len({address for each in rounds for address in each}) <= 2 * count

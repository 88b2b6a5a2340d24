"""Result memory is reused, but never while anything can still see it."""

import weakref

import numpy as np
import pytest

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


def test_idle_blocks_are_freed_and_live_ones_are_not_disturbed():
    live, block = ow.adjacent_difference(X), weakref.ref(ow.adjacent_difference(X).base)
    for _ in range(2):
        memory._recycler.sweep()
    assert block() is None
    assert live.sum() == len(X) - 1


def test_the_memory_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_REMEMBERED", 1 << 20)
    blocks = [weakref.ref(ow.adjacent_difference(X[:size]).base) for size in range(40_000, 100_000, 5000)]
    assert sum(block().nbytes for block in blocks if block() is not None) <= (1 << 20) + 1024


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

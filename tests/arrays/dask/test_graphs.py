"""What a call builds, and what it refuses."""

import numpy as np
import pytest
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.testing.judge import flatten

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
Callback = pytest.importorskip("dask.callbacks").Callback


def test_a_call_computes_nothing():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        for function, case in (each.values for each in cases()):
            _, inputs, attributes = drawn(function, case)
            result = function(*each_array(lambda x: da.from_array(x, 16), inputs), **attributes)
            assert all(isinstance(y, da.Array) for y in flatten(result))


def test_halves_are_rounded_once_however_many_chunks_add_up():
    zeros = da.zeros(3000, dtype=np.int32, chunks=50)
    ones = da.full(3000, 1 + 2.0**-10, dtype=np.float16, chunks=50)
    for slots in (1, 40):
        y = ow.index_add(da.zeros(slots, dtype=np.float16, chunks=2), zeros, ones)
        assert y[0].compute() == np.float16(3000 * (1 + 2.0**-10))


def test_the_scheduler_does_not_change_the_bits():
    rng = np.random.default_rng(0)
    indices, updates = rng.integers(40, size=3000, dtype=np.int32), rng.standard_normal(3000, np.float32)
    x = da.full(41, -0.0, dtype=np.float32, chunks=4)
    y = ow.index_add(x, da.from_array(indices, 100), da.from_array(updates, 100))
    runs = [y.compute(scheduler="synchronous"), *(y.compute(scheduler="threads", num_workers=n) for n in (2, 5))]
    assert len({run.tobytes() for run in runs}) == 1
    assert np.signbit(runs[0][40])


def test_equal_calls_share_their_tasks_and_others_do_not():
    x = da.arange(8, dtype=np.float32, chunks=3)
    assert ow.gather(x, [1]).name == ow.gather(x, [1]).name
    results = [ow.gather(x, [1]), ow.gather(x, [2]), ow.compare_and_bitpack(x, 5), ow.compare_and_bitpack(x, 6)]
    assert [y.tolist() for y in dask.compute(*results)] == [[1], [2], [3], [1]]


def test_a_square_array_and_its_transpose_are_not_taken_for_equal():
    x, square = da.zeros((2, 2), dtype=np.float32), np.float32([[1, 2], [3, 4]])
    plain, transposed = dask.compute(ow.add(x, square), ow.add(x, square.T))
    assert (plain.tolist(), transposed.tolist()) == ([[1, 2], [3, 4]], [[1, 3], [2, 4]])


def test_tasks_grow_little_faster_than_chunks():
    x, indices = da.zeros(500_000, dtype=np.float32, chunks=1000), da.zeros(500_000, dtype=np.int32, chunks=1000)
    for y in (ow.index_add(x, indices, x), ow.gather(x, indices)):
        assert len(y.dask) < 500 * 20
    for y in (ow.avg_pool1d(x, ksize=9, strides=1), ow.adjacent_difference(x), ow.compare_and_bitpack(x, 0)):
        assert len(y.dask) == 500 * 2


def largest_task_result(y):
    sizes = []

    def record(key, result, *_):
        sizes.append(sum(each.nbytes for each in dask.core.flatten([result], (list, tuple)) if hasattr(each, "nbytes")))

    with Callback(posttask=record):
        y.persist(scheduler="synchronous", optimize_graph=False)
    return max(sizes)


@pytest.mark.parametrize("pattern", ["random", "sorted", "one slot"])
def test_no_task_holds_more_than_a_few_chunks(pattern, monkeypatch):
    monkeypatch.setattr("opwright.arrays.dask.graph.SMALL_BYTES", 16)
    x = da.ones((64 * 100, 32), dtype=np.float32, chunks=(100, 32))
    slots = {"random": np.random.default_rng(0).permutation(6400), "sorted": np.arange(6400), "one slot": [7] * 6400}
    indices = da.from_array(np.array(slots[pattern], np.int32), 1600)
    for y in (ow.index_add(x, indices, x), ow.gather(x, indices)):
        assert largest_task_result(y) <= 5 * x.blocks[0].nbytes


def test_a_window_of_the_whole_axis_is_never_in_one_task(monkeypatch):
    monkeypatch.setattr("opwright.arrays.dask.graph.SMALL_BYTES", 16)
    monkeypatch.setattr("opwright.arrays.dask.blocks.assembled", None)
    x = da.ones(6400, dtype=np.float32, chunks=100)
    y = ow.avg_pool1d(x, ksize=6400)
    assert y.compute().tolist() == [1]
    assert largest_task_result(ow.avg_pool1d_backward(y, x, ksize=6400)) <= 2 * x.blocks[0].nbytes


def test_indices_in_memory_read_only_the_chunks_that_they_name():
    def guarded(block, block_id=None):
        assert block_id[0] in (1, 90)
        return block

    x = da.arange(1000, dtype=np.float32, chunks=10).map_blocks(guarded, meta=np.empty(0, np.float32))
    for indices in ([905, 12], np.array([905, 12])):
        assert ow.gather(x, indices).compute().tolist() == [905, 12]


def test_numpy_arrays_and_lists_may_stand_beside_dask_arrays():
    x, indices = np.array([1, 2, 3], np.float16), np.array([1, 0])
    y = ow.index_add(x, indices, da.from_array(np.array([10, 20], np.float16), 1), alpha=2)
    x[...] = indices[...] = 0
    assert y.compute().tolist() == [41, 22, 3]
    assert ow.index_add(da.from_array(x), [1], [0.5]).compute().tolist() == [0, 0.5, 0]


@pytest.mark.parametrize("index", [3, -1])
def test_a_bad_index_is_an_error(index):
    x, indices = da.zeros(3, dtype=np.float32, chunks=1), np.array([0, 1, 2, index])
    for function, more in ((ow.gather, ()), (ow.index_add, (da.ones(4, dtype=np.float32, chunks=2),))):
        with pytest.raises(ow.IndexRangeError, match=f"indices holds {index} at position 3"):
            function(x, indices, *more)
        lazy = function(x, da.from_array(indices, 2), *more)
        with pytest.raises(
            ow.IndexRangeError, match=rf"{function.__name__}: indices\[2:4\] holds {index} at position 1"
        ):
            lazy.compute()


def test_refusals_say_what_to_do():
    x = da.ones(8, dtype=np.float32, chunks=4)
    with pytest.raises(ow.ShapeError, match=r"adjacent_difference: x has unknown chunk sizes.*compute_chunk_sizes"):
        ow.adjacent_difference(x[x > 0])
    for out in (x, np.empty(8, np.float32)):
        with pytest.raises(ow.DTypeError, match=r"avg_pool1d: out .*dask\.array\.store"):
            ow.avg_pool1d(x, ksize=1, out=out)
    with pytest.raises(ow.DTypeError, match="MaskedArray"):
        ow.adjacent_difference(da.ma.masked_less(x, 0))
    with pytest.raises(ow.ShapeError, match="avg_pool1d: ksize is 9"):
        ow.avg_pool1d(x, ksize=9)


@pytest.mark.parametrize("change", [lambda block: block[1:], lambda block: block.astype(np.int8)])
def test_a_chunk_that_is_not_as_declared_is_an_error(change):
    x = da.ones(8, dtype=np.float32, chunks=4).map_blocks(change, meta=np.empty(0, np.float32))
    with pytest.raises(ow.ShapeError, match="x has a chunk of"):
        ow.adjacent_difference(x).compute()


def test_a_list_of_dask_arrays_is_not_computed_on_the_client():
    with pytest.raises(ow.DTypeError, match="x is a list of tensors"):
        ow.unpack([da.ones(2), da.ones(2)])

"""Groups in order, on arrays with more chunks than a task may hold."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest

import opwright as ow
from opwright.arrays.dask import graph

DAYS = np.arange(600)


@pytest.fixture(autouse=True)
def no_block_is_small():
    with mock.patch.object(graph, "SMALL_BYTES", 0):
        yield


def cube(dtype="float32"):
    x = np.random.default_rng(0).integers(50, size=(3, 600, 4)).astype(dtype)
    x[x == x.dtype.type(7) if x.dtype.kind == "f" else x.view(int) == 7] = np.array(
        "NaN" if dtype == "float32" else "NaT", dtype
    )
    return x, da.from_array(x, (2, 50, 4))


@pytest.mark.parametrize("ids", [DAYS // 20, DAYS // 5 % 10, DAYS // 400 * 2], ids=["resample", "climatology", "long"])
def test_ids_in_memory_bring_each_group_together(ids):
    x, lazy = cube()
    for function, options in (ow.group_quantile, {"q": (0.5, 0.9)}), (ow.group_top_k, {"k": 30}):
        got, expected = (function(each, ids, axis=1, skip_nan=True, **options) for each in (lazy, x))
        np.testing.assert_array_equal(da.stack(list(got)).compute(scheduler="sync"), expected)


def test_a_group_reads_only_its_own_chunks():
    read = []
    x = da.ones(600, chunks=50).map_blocks(lambda block: read.append(1) or block, meta=np.ones(0))
    assert ow.group_quantile(x, DAYS // 25, q=0.5)[3].compute(scheduler="sync") == 1
    assert len(read) == 1


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dtype", "skip_nan"), [("float32", True), ("float32", False), ("timedelta64[s]", True)])
def test_running_sums_pass_from_chunk_to_chunk(dtype, skip_nan, reverse):
    (x, lazy), options = cube(dtype), {"size": 7, "axis": 1, "skip_nan": skip_nan, "reverse": reverse}
    sums = ow.group_cumsum(lazy, da.from_array(DAYS % 7, 70), **options)
    assert sums.chunks == lazy.chunks
    np.testing.assert_array_equal(sums.compute(scheduler="sync"), ow.group_cumsum(x, DAYS % 7, **options))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ow.group_rank(x, DAYS % 7),
        lambda x: ow.group_quantile(x, DAYS // 400, q=0.5),
        lambda x: ow.group_top_k(x, da.from_array(DAYS % 7), k=1, size=7)[0],
        lambda x: ow.group_cumsum(x, DAYS),
    ],
)
def test_what_no_task_could_hold_is_refused_with_the_way_out(call):
    x = da.ones(600, chunks=50)
    with pytest.raises(ow.ShapeError, match=r"12 chunks along axis 0.*rechunk\(\{0: -1\}\)"):
        call(x)
    assert call(x.rechunk({0: -1})).compute(scheduler="sync").flat[0] > 0


def test_gathered_medians_have_the_chunks_of_their_values():
    x = da.ones((600, 4), chunks=(50, 4))
    assert ow.gather(ow.group_reduce(x, DAYS // 30, reduce="median"), DAYS // 30).chunks == x.chunks

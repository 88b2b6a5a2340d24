"""Every reduction's states merge across chunks."""

from typing import get_args

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, tight_bounds  # noqa: F401 (a fixture)

import opwright as ow
from opwright.scalar.folds import Reduction

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("reduce", get_args(Reduction))
def test_many_chunks(reduce):
    rng = np.random.default_rng(len(reduce))
    values, ids = rng.integers(-2, 3, 90).astype(np.float16), rng.zipf(1.3, 90) % 70
    values[[5, 50]] = np.nan
    for skip_nan in (False, True):
        check(rng, ow.group_reduce, [values, ids], {"size": 70, "reduce": reduce, "skip_nan": skip_nan, "fill": 1}, 20)


def test_groups_serve_dask_values():
    values, ids = np.arange(12.0).reshape(6, 2), np.array([2, 0, 2, 1, 1, 2])
    lazy, groups = da.from_array(values, 2), ow.Groups(da.from_array(ids, 4), size=3)
    for run in (
        lambda x: ow.group_reduce(x, groups, reduce="argmax"),
        lambda x: ow.group_softmax(x, groups),
        lambda x: ow.gather_reduce(x[:3], groups, groups, x[:, 0]),
        lambda x: ow.index_add(x[:3], groups, x),
    ):
        np.testing.assert_allclose(run(lazy).compute(), run(values), rtol=1e-14)


def test_a_bad_id_raises_when_its_chunk_is_computed():
    result = ow.group_reduce(da.ones(6, chunks=2), da.arange(6, chunks=2), size=5)
    with pytest.raises(ow.IndexRangeError, match=r"group_reduce: ids\[4:6\] holds 5 at position 1"):
        result.compute()


@pytest.mark.parametrize("rows", [(0,), (2, 0, 1)])
def test_ids_of_several_axes_span_empty_arrays_and_chunks(rows):
    count = sum(rows)
    values, ids = da.ones((2, count, 3), chunks=(1, rows, 2)), np.tile([0, -1, 0], (count, 1))
    for given in ids, da.from_array(ids, (rows, 2)):
        options = {"size": 2, "axis": 1, "skip_id": -1}
        assert ow.group_reduce(values, given, **options).compute().tolist() == [[2 * count, 0]] * 2
        sums = ow.group_cumsum(values, given, fill=0, **options).compute()
        assert sums.tolist() == [[[2 * row + 1, 0, 2 * row + 2] for row in range(count)]] * 2


def test_unknown_sizes_are_put_down_to_their_own_input():
    unknown = (ids := da.arange(4, chunks=2))[ids > 1]
    for name, inputs in ("ids", ([1, 2], unknown)), ("values", (unknown, [[0, 1]])):
        with pytest.raises(ow.ShapeError, match=f"group_reduce: {name} has unknown chunk sizes"):
            ow.group_reduce(*inputs)

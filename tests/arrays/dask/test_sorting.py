"""Sorts, quantiles and searches where chunks meet."""

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, da, tight_bounds  # noqa: F401 (an automatic fixture)

import opwright as ow


@pytest.mark.parametrize("function", [ow.sort, ow.argsort, ow.median])
def test_an_axis_of_many_chunks_is_refused_with_the_way_out(function):
    x = np.random.default_rng(0).random((6, 40))
    cut = da.from_array(x, (3, 4))
    with pytest.raises(ow.ShapeError, match=r"10 chunks along axis 1.*x.rechunk\(\{0: 'auto', 1: -1\}\)"):
        function(cut, axis=1)
    assert np.array_equal(function(cut.rechunk({0: "auto", 1: -1}), axis=1), function(x, axis=1))
    assert function(cut, axis=0).chunks[-1] == cut.chunks[-1]


@pytest.mark.parametrize("shape", [(4, 1, 6, 3), (1, 5, 1, 2), (0, 5, 2, 2), (3, 0, 2, 1)], ids=str)
def test_quantiles_keep_the_other_axes_chunks(shape):
    rng = np.random.default_rng(1)
    for q in 0.3, (0.5,), (0, 0.2, 0.9), ():
        for keepdims in False, True:
            check(rng, ow.quantile, [rng.random(shape)], {"q": q, "axis": 1, "keepdims": keepdims})


def test_counts_add_up_over_chunks_of_edges():
    rng = np.random.default_rng(2)
    for side in "left", "right":
        edges, x = np.sort(rng.integers(20, size=90)), rng.integers(-1, 22, size=(4, 9)) / 1
        found = ow.searchsorted(da.from_array(edges, 7), da.from_array(x, 3), side=side)
        assert np.array_equal(found, np.searchsorted(edges, x, side))


def test_dates():
    days = np.array(["2020-03-01", "NaT", "2020-01-01", "2020-01-03"], "M8[D]")
    assert ow.median(da.from_array(days, 2), skip_nan=True).compute() == days[3]
    assert ow.sort(da.from_array(days, 2)).compute().tobytes() == np.sort(days).tobytes()

"""The dtypes of the group operators' results, and what a group with no value gives."""

import numpy as np
import pytest

import opwright as ow
from opwright.arrays.ndarray import with_backend


def _on_dask(function):
    da = pytest.importorskip("dask.array")
    return lambda x, *rest, **attributes: function(da.from_array(x, 2), *rest, **attributes).compute()


@pytest.fixture(params=["cpu", "reference", "dask"])
def on_backend(request):
    return _on_dask if request.param == "dask" else lambda function: with_backend(function, request.param)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "bool"])
def test_sums_and_products_widen_as_numpy_does(on_backend, dtype):
    top = 1 if dtype == "bool" else np.iinfo(dtype).max
    values, ids = np.array([top, 1, top], dtype), np.array([0, 1, 0])
    for reduce, theirs in (("sum", np.sum), ("prod", np.prod)):
        expected = np.array([theirs(values[ids == group]) for group in range(3)])
        assert_same(on_backend(ow.group_reduce)(values, ids, size=3, reduce=reduce), expected)


@pytest.mark.parametrize(
    ("values", "reduce", "expected"),
    [
        (np.int8([100, 100]), "sum", np.int8([-56])),
        (np.int8([100, 100]), "prod", np.float32([10_000])),
        (np.int8([-100, 3]), "min", np.int64([-100])),
        (np.uint8([100, 201]), "mean", np.float32([150.5])),
        (np.float16([60_000, 60_000]), "sum", np.float32([120_000])),
        (np.float32([2**24, 1]), "sum", np.float64([2**24 + 1])),
        (np.float64([1e300, -1e300]), "sum", np.float32([0])),
        (np.float32([1, 5]), "argmax", np.int32([1])),
        (np.ones((2, 2), bool), "count", np.int32([[2, 2]])),
        (np.ones(2, bool), "sum", np.ones(1, bool)),
    ],
)
def test_dtype_chooses_the_result(on_backend, values, reduce, expected):
    assert_same(on_backend(ow.group_reduce)(values, [0, 0], size=1, reduce=reduce, dtype=expected.dtype), expected)


@pytest.mark.parametrize(
    ("values", "attributes", "message"),
    [
        ([1.5], {"dtype": "int64"}, "dtype is int64; expected float of any width, for the sum of float64"),
        ([1], {"reduce": "mean", "dtype": "int64"}, "expected float of any width, for the mean of int64"),
        ([2], {"dtype": "bool"}, "expected int or float of any width"),
        ([1], {"reduce": "argmax", "dtype": "uint8"}, "expected int32 or int64, for argmax"),
        ([1], {"dtype": "int8", "fill": 300}, "fill is 300"),
        ([True], {"reduce": "max", "fill": 2}, "fill is 2"),
    ],
)
def test_a_dtype_that_cannot_hold_the_result_is_refused(values, attributes, message):
    with pytest.raises(ow.ArgumentTypeError, match=message):
        ow.group_reduce(values, [0], size=1, **attributes)


@pytest.mark.parametrize(("reduce", "value"), [("mean", 2), ("min", 1), ("max", 3), ("var", 1)])
def test_a_group_with_no_value_is_nan_under_skip_nan(on_backend, reduce, value):
    values, ids = np.float32([1, np.nan, 3, np.nan]), [0, 0, 0, 1]

    def reduced(values, **attributes):
        return on_backend(ow.group_reduce)(values, ids, size=3, reduce=reduce, **attributes)

    assert_same(reduced(values, skip_nan=True), np.float32([value, np.nan, np.nan]))
    assert_same(reduced(values, skip_nan=True, fill=0), np.float32([value, 0, 0]))
    assert_same(reduced(values), np.float32([np.nan, np.nan, 0]))
    np.testing.assert_equal(reduced(np.arange(4), skip_nan=True)[2], np.nan if reduce in ("mean", "var") else 0)


def test_bools(on_backend):
    flags, ids = np.array([True, False, True, True, False]), np.array([0, 0, 1, 1, 2])
    for reduce in ("mean", "var", "min", "max"):
        expected = np.array([getattr(np, reduce)(flags[ids == group]) for group in range(3)])
        assert_same(on_backend(ow.group_reduce)(flags, ids, size=3, reduce=reduce), expected)
    assert_same(on_backend(ow.group_reduce)(flags, ids, size=3, reduce="argmin"), np.array([1, 2, 4]))
    assert_same(on_backend(ow.group_reduce)(flags, flags, size=2, reduce="count"), np.bincount(flags))
    assert_same(on_backend(ow.gather_reduce)(flags, ids, ids, flags, size=3), np.array([1, 0, 0]))
    assert_same(on_backend(ow.group_softmax)(np.zeros(5), flags, size=2), np.where(flags, 1 / 3, 1 / 2))
    assert ow.Groups(flags, size=2).order.tolist() == np.argsort(flags, kind="stable").tolist()


@pytest.mark.parametrize(
    ("alpha", "expected"), [(1, [True, True, False]), (256, [True, True, False]), (0, [False, True, False])]
)
def test_adding_bools_is_a_logical_or(on_backend, alpha, expected):
    x, indices = np.array([False, True, False]), np.array([0, 0, 1, 2] * 3)
    assert_same(on_backend(ow.index_add)(x, indices, indices == 0, alpha=alpha), np.array(expected))


def test_index_add_keeps_the_dtype(on_backend):
    assert_same(on_backend(ow.index_add)(np.int8([100]), [0], np.int8([100])), np.int8([-56]))

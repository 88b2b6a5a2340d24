"""Operators take bools wherever their NumPy counterparts do, and give NumPy's dtypes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opwright as ow

A, B = np.random.default_rng(0).random((2, 9, 70)) < 0.2


@pytest.fixture(params=["cpu", "reference", "dask"])
def run(request):
    def on_dask(function, *inputs, **attributes):
        da = pytest.importorskip("dask.array")
        result = function(*(da.from_array(x, 30) for x in inputs), **attributes)
        return da.compute(result, scheduler="sync")[0]

    return on_dask if request.param == "dask" else lambda f, *x, **given: ow.with_backend(f, request.param)(*x, **given)


def check(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift", "square"])
def test_arithmetic(run, name):
    operands = (A, B)[: getattr(np, name).nin]
    with np.errstate(all="ignore"):
        check(run(getattr(ow, name), *operands), getattr(np, name)(*operands))


def test_a_reciprocal_of_false_is_an_integer_divided_by_zero(run):
    check(run(ow.reciprocal, A), A.astype(np.int8))


@pytest.mark.parametrize("ksize", [3, 60])
def test_maxima_of_windows(run, ksize):
    windows = sliding_window_view(np.pad(A, ((0, 0), (0, 1))), ksize, 1)
    check(run(ow.max_pool1d, A, ksize=ksize, strides=1, pads=(0, 1)), windows.any(-1))
    places = windows.argmax(-1) + np.arange(windows.shape[1])
    check(run(ow.max_pool_indices, A, ksize=ksize, strides=1, pads=(0, 1)), places)
    check(run(ow.max_pool2d, A, ksize=(2, ksize), strides=1), sliding_window_view(A, (2, ksize)).any((2, 3)))


@pytest.mark.parametrize("largest", [True, False])
def test_top_k(run, largest):
    order = np.argsort(A ^ largest, kind="stable")[:, :20]
    values, indices = run(ow.top_k, A, k=20, largest=largest)
    check(indices, order)
    check(values, np.take_along_axis(A, order, 1))


def test_runs_of_no_element_or_one(run):
    check(run(ow.run_length_decode, np.arange(70), B[0]), np.repeat(np.arange(70), B[0]))
    check(run(ow.run_ids, B[0]), np.flatnonzero(B[0]))

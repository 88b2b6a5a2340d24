"""A float32 sum of any length errs by at most 1e-5 of its terms' magnitudes. Equal terms drift the most."""

import numpy as np
import pytest

import opwright as ow

TERMS = np.float32([101325, 0.1, 1.3])


def on_cpu(function, *inputs, **attributes):
    return function(*inputs, **attributes)


def on_reference(function, *inputs, **attributes):
    return ow.with_backend(function, "reference")(*inputs, **attributes)


def on_dask(function, *inputs, **attributes):
    da = pytest.importorskip("dask.array")
    chunked = [da.from_array(x, tuple(-(-size // 2) if size > 50 else size for size in x.shape)) for x in inputs]
    return function(*chunked, **attributes).compute(scheduler="sync")


def check(got, exact):
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, np.broadcast_to(exact, got.shape), rtol=1e-5)


def holders(width, ksize, strides, dilations):
    """How many windows hold each position."""
    starts = np.arange(0, width - (ksize - 1) * dilations, strides)
    steps = np.zeros(-(-width // dilations) * dilations + dilations)
    steps[starts] += 1
    steps[starts + ksize * dilations] -= 1
    return steps.reshape(-1, dilations).cumsum(0).ravel()[:width]


@pytest.mark.parametrize("run", [on_cpu, on_dask, on_reference])
@pytest.mark.parametrize(
    ("width", "inner", "ksize", "strides", "dilations"),
    [
        (400_000, 1, 200_000, 1, 1),
        (400_000, 1, 300_000, 3000, 1),
        (2_000_000, 1, 2_000_000, 1, 1),
        (9020, 1, 9000, 1, 1),
        (9040, 1, 9000, 2, 1),
        (60_000, 3, 30_000, 1, 1),
        (60_000, 3, 30_000, 30_000, 1),
        (20_000, 40, 10_000, 1, 1),
        (20_000, 300, 20_000, 1, 1),
        (60_000, 1, 10_000, 1, 3),
        (60_000, 40, 10_000, 30_000, 3),
    ],
)
def test_long_windows(run, width, inner, ksize, strides, dilations):
    if run is on_reference:  # It takes a window at a time.
        strides = max(strides, (width - ksize * dilations) // 50)
    given = {"ksize": ksize, "strides": strides, "dilations": dilations, "axis": 0}
    for term in TERMS[: 2 if run is on_cpu else 1]:
        x = np.full((width, inner), term)
        check(means := run(ow.avg_pool1d, x, **given), term)
        shares = holders(width, ksize, strides, dilations)[:, None] * (float(term) / ksize)
        check(run(ow.avg_pool1d_backward, np.full(means.shape, term), x, **given), shares)


@pytest.mark.parametrize("run", [on_cpu, on_dask])
@pytest.mark.parametrize(
    ("shape", "ksize", "strides"),
    [
        ((1, 9000, 40), (5000, 2), 1),
        ((1, 3, 40_000), (2, 20_000), 1),
        ((1, 9000, 9), (9000, 4), 4),
        ((8, 170, 6), (170, 6), 1),
    ],
)
def test_long_windows_on_two_axes(run, shape, ksize, strides):
    for term in TERMS:
        x = np.full(shape, term)
        check(means := run(ow.avg_pool2d, x, ksize=ksize, strides=strides), term)
        counts = np.outer(*(holders(width, size, strides, 1) for width, size in zip(shape[1:], ksize, strict=True)))
        got = run(ow.avg_pool2d_backward, np.full(means.shape, term), x, ksize=ksize, strides=strides)
        check(got, counts * (float(term) / np.prod(ksize)))


@pytest.mark.parametrize("run", [on_cpu, on_dask, on_reference])
def test_many_windows_for_one_element(run):
    x = np.zeros(9999, np.float32)
    x[4999] = 1
    dy = np.full(5000, TERMS[0])
    check(run(ow.max_pool_backward, dy, x, ksize=5000, strides=1), x * (5000 * 101325.0))
    check(run(ow.avg_pool1d_backward, dy, x, ksize=5000, strides=1), holders(9999, 5000, 1, 1) * (101325 / 5000))


@pytest.mark.parametrize("run", [on_cpu, on_dask, on_reference])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 20,), 0), ((200_000, 3), 0), ((30_000, 40), 0), ((2, 9000, 70), 1), ((3, 200_000), 1)]
)
def test_reductions(run, shape, axis):
    length = shape[axis]
    for x in (np.full(shape, TERMS[0]), np.full(shape, TERMS[1], order="F")):
        term, kept = float(x.flat[0]), tuple(1 if place == axis else size for place, size in enumerate(shape))
        check(run(ow.sum, x, axis=axis), term * length)
        check(run(ow.sum_to, x, shape=kept), term * length)
        check(run(ow.mean, x), term)
        check(run(ow.cumsum, x, axis=axis), np.cumsum(x, axis, np.float64))
        np.moveaxis(x, axis, 0)[1:] = -0.3
        np.moveaxis(x, axis, 0)[0] = 0
        total = 1 + (length - 1) * np.exp(float(np.float32(-0.3)))
        check(run(ow.softmax, x, axis=axis), np.exp(x.astype(np.float64)) / total)
        check(run(ow.log_softmax, x, axis=axis), x - np.log(total))

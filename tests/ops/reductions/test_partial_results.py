"""Products, means and spreads that are in range, though a part of their terms, taken together, is not."""

from fractions import Fraction
from math import prod

import dask.array as da
import numpy as np
import pytest

import opwright as ow
from opwright.arrays.ndarray import with_backend
from opwright.core.dtypes import BY_NAME


def on_dask(function):
    def call(x, *rest, **attributes):
        chunks = [max(1, size // 3) for size in x.shape]
        return function(da.from_array(x, chunks), *rest, **attributes).compute(scheduler="sync")

    return call


@pytest.fixture(params=["cpu", "reference", "dask"])
def on(request):
    return on_dask if request.param == "dask" else lambda function: with_backend(function, request.param)


def factors(length, dtype):
    """Columns whose products are near 1, 0 before an overflow, subnormal, infinite and NaN, with the exact products."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    large = 2.0 ** (limits.maxexp - 2)
    x = np.ones((length, 7), dtype)
    x[:, 0] = np.resize([large, 1 / large], length) * rng.choice([-1, 1], length)
    x[:, 1] = np.sort(abs(x[:, 0]))
    x[:, 2] = np.arange(length) * (large / length)
    x[[0, 1, -1], 3] = limits.smallest_subnormal * 3, 1 / large, large
    x[:4, :4] *= np.array([[1], [1], [1.25], [3]], dtype) ** [1, 1, 0, 0]
    x[:, 4:], x[-1, 5:], x[0, 6] = large, np.inf, 0
    x[:-1, 5] = -1 / large
    exact = [float(prod(map(Fraction, column.tolist()))) for column in x.T[:4]]
    return x, np.array([*exact, np.inf, -np.inf, np.nan], dtype)


@pytest.mark.parametrize(("length", "dtype"), [(8, "float32"), (100, "float32"), (1200, "float32"), (300, "float64")])
def test_products(on, length, dtype):
    x, exact = factors(length, dtype)
    np.testing.assert_array_equal(on(ow.prod)(x, axis=0), exact)
    np.testing.assert_array_equal(on(ow.prod)(x.T.copy(), axis=1), exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_by_groups(on, dtype):
    x, exact = factors(120, dtype)
    np.testing.assert_array_equal(on(ow.group_reduce)(x, np.zeros(120, int), size=1, reduce="prod")[0], exact)
    np.testing.assert_array_equal(on(ow.group_reduce)(x.ravel(), np.arange(840) % 7, size=7, reduce="prod"), exact)
    filled = on(ow.group_reduce)(x.ravel(), np.arange(840) % 7, size=8, reduce="prod", fill=5)
    np.testing.assert_array_equal(filled, [*exact, 5])


def test_products_of_many_segments(on):
    x = np.resize(np.float32([8, 0.125]), (600, 1000))
    assert on(ow.prod)(x) == on(ow.prod)(np.sort(x, None)) == on(ow.prod)(x.T) == 1
    assert on(ow.prod)(np.arange(300_000.0)) == 0
    ids = np.zeros(300_000, int)
    assert on(ow.group_reduce)(np.arange(300_000.0), ids, size=1, reduce="prod") == 0


def test_a_group_of_millions_of_large_factors_does_not_wrap_its_exponent():
    count = 20_000_000
    x, ids = np.broadcast_to(np.float32(3e38), count), np.zeros(count, np.uint8)
    assert ow.group_reduce(x, ids, size=1, reduce="prod") == np.inf


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2,), 0, "float32"),
        ((5, 100), 1, "bfloat16"),
        ((100, 40), 0, "float32"),
        ((300_000,), 0, "float32"),
        ((30, 3, 1000), (0, 2), "float32"),
    ],
)
def test_means(on, shape, axis, dtype):
    x = (np.random.default_rng(0).uniform(2e38, 3e38, shape)).astype(BY_NAME[dtype].numpy)
    found = on(ow.mean)(x, axis=axis).astype(float)
    np.testing.assert_allclose(found, x.astype(float).mean(axis), 2**-8 if dtype == "bfloat16" else 1e-6)


@pytest.mark.parametrize("order", "CF")
def test_a_mean_that_overflows_changes_no_other(order):
    x = np.random.default_rng(0).standard_normal((6, 700)).astype(np.float32, order)
    before = ow.mean(x, axis=1)
    x[0], x[1, 5], x[2, 9] = np.resize([2.0**127, -(2.0**127)], 700), np.nan, -np.inf
    for _ in range(3):  # Later calls are replayed.
        np.testing.assert_array_equal(ow.mean(x, axis=1), [0, np.nan, -np.inf, *before[3:]])


def test_a_fused_mean_and_one_of_float64():
    assert ow.fuse(lambda x: ow.mean(x * 2))(np.full(40, 2.0**126, np.float32)) == 2.0**127
    assert ow.mean(np.full(40, 2.0**1023)) == 2.0**1023


@pytest.mark.parametrize("sorts", [False, True])
@pytest.mark.parametrize("width", [1, 20])
def test_means_and_variances_by_groups(on, width, sorts):
    x, ids = np.zeros((44, width), np.float32), np.arange(44) // 22
    x[:22], x[22:24] = 2.0**127, [[3e19], [-3e19]]
    ids = ow.Groups(ids, size=2) if sorts else ids
    for reduce in ("mean", "var"):
        exact = getattr(np, reduce)(x.astype(float).reshape(2, 22, width), 1)
        np.testing.assert_allclose(on(ow.group_reduce)(x, ids, size=2, reduce=reduce), exact, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_running_products_come_back_into_range(on, dtype):
    powers = np.repeat([1, -1, -1, 1], 30) * (np.finfo(dtype).maxexp // 4)
    with np.errstate(over="ignore"):
        x, exact = (np.ldexp(np.ones(120, dtype), each) for each in (powers, powers.cumsum()))
    np.testing.assert_array_equal(on(ow.cumprod)(x), exact)
    np.testing.assert_array_equal(on(ow.cumprod)(np.stack([x, x], 1), axis=0)[:, 1], exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_spreads_and_norms_at_the_ends_of_the_range(on, dtype):
    limits = np.finfo(dtype)
    sizes = np.array([limits.max / 32, limits.smallest_normal, limits.smallest_subnormal * 64, 0], dtype)
    x, close = sizes[:, None] * np.resize([1, -1], 400).astype(dtype), {"rtol": 20 * limits.eps}
    np.testing.assert_allclose(on(ow.std)(x, axis=1), sizes, **close)
    np.testing.assert_allclose(on(ow.std)(x[0] * 30), sizes[0] * 30, **close)
    np.testing.assert_allclose(on(ow.norm)(x, axis=1), sizes * 20, **close)
    np.testing.assert_allclose(on(ow.mean)(abs(x), axis=1, skip_nan=True), sizes, **close)
    root = np.sqrt(sizes[:1])
    np.testing.assert_allclose(on(ow.var)(np.sign(x[:1]) * root, axis=1), sizes[:1], **close)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_offset_costs_a_variance_no_precision(on, dtype):
    steps, eps = np.random.default_rng(0).integers(0, 8, (2, 3000)), np.finfo(dtype).eps
    np.testing.assert_allclose(on(ow.var)((steps + 1 / eps).astype(dtype), axis=1), steps.var(1), rtol=20 * eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 7, 11, 15, 40])
def test_running_products_of_moderate_and_extreme_factors_and_zeros(dtype, length):
    rng, most = np.random.default_rng(0), np.finfo(dtype).maxexp - 1
    powers = (rng.uniform(-most, most, (600, length)) * rng.random((600, 1)) ** 2).astype(int)
    signs = rng.choice(np.array([-1, 0, 1], dtype), powers.shape, p=[0.48, 0.04, 0.48])
    with np.errstate(over="ignore"):
        exact = np.ldexp(signs.cumprod(1), powers.cumsum(1))
    x = np.ldexp(signs, powers)
    np.testing.assert_array_equal(ow.cumprod(x, axis=1), exact)
    for columns in (3, 600):
        np.testing.assert_array_equal(ow.cumprod(x[:columns].T.copy(), axis=0), exact[:columns].T)


@pytest.mark.parametrize("size", [1e300, 1e-160, 1e-320, np.inf])
def test_a_float64_norm_that_needs_scaling_changes_no_other(size):
    x = np.random.default_rng(0).standard_normal((6, 100))
    x[1] = 0
    before = ow.norm(x, axis=1)
    x[0] = size
    for _ in range(3):
        found = ow.norm(x, axis=1)
        np.testing.assert_allclose(found[0], 10 * size, 1e-15)
        np.testing.assert_array_equal(found[1:], before[1:])

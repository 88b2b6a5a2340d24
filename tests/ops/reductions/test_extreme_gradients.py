"""Gradients that are in range, though the result or a step toward it is not."""

from fractions import Fraction
from math import inf, nan, prod

import numpy as np
import pytest

import opwright as ow

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def gradient(function, x, grad=1, **attributes):
    graph = ow.Graph()
    y = function(source := graph.input("x", x.shape, x.dtype), **attributes)
    graph.output(*graph.gradients(y, [source], grad=np.broadcast_to(grad, y.shape).astype(x.dtype)), "dx")
    return graph.run({"x": x}, backend="reference")["dx"]


def assert_close(found, exact):
    """Wherever the exact fraction is in range."""
    limits = np.finfo(found.dtype)
    for got, want in zip(found.ravel().tolist(), exact, strict=True):
        if abs(want) <= float(limits.max):
            assert got == pytest.approx(
                float(want), rel=20 * float(limits.eps), abs=4 * float(limits.smallest_subnormal)
            )


def factors(dtype):
    """Rows whose running products leave the range at either end, and may come back."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    x = np.ldexp(rng.uniform(1, 2, (200, 5)), rng.integers(-limits.maxexp, limits.maxexp - 1, (200, 5))).astype(dtype)
    x[::7, 2], x[::21, 3] = 0, 0
    x[1], x[2], x[3, 0] = limits.max * 0.99, limits.smallest_normal, limits.smallest_normal / 2
    return x * rng.choice([-1, 1], x.shape).astype(dtype)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("result", [1, 2, 4])
def test_each_running_product(dtype, result, backward):
    x, held = factors(dtype), range(5 - result, 5) if backward else range(result + 1)
    grad = np.arange(5) == (4 - result if backward else result)
    exact = [prod(Fraction(row[k]) for k in held if k != i) * (i in held) for row in x.tolist() for i in range(5)]
    assert_close(gradient(ow.cumprod, x, grad, axis=1, exclusive=backward, reverse=backward), exact)


def test_all_running_products(dtype):
    x = abs(factors(dtype))
    rows = [list(map(Fraction, row)) for row in x.tolist()]
    exact = [sum(prod(row[:i] + row[i + 1 : j + 1]) for j in range(i, 5)) for row in rows for i in range(5)]
    assert_close(gradient(ow.cumprod, x, axis=1), exact)


def test_running_products_whose_cotangents_are_their_inverses(dtype):
    x = np.ldexp(np.ones(8, dtype), np.repeat([1, -1, -1, 1], 2) * (np.finfo(dtype).maxexp // 2 - 2))
    assert_close(gradient(ow.cumprod, x, 1 / np.cumprod(x)), (np.arange(8, 0, -1) / x).tolist())


def test_running_products_with_factors_that_are_not_finite(dtype):
    x = np.array([[2, inf, 3], [2, nan, 3], [inf, 0, 3], [inf, -inf, inf]], dtype)
    exact = [[inf, 6, inf], [nan, 6, nan], [0, inf, nan], [-inf, inf, -inf]]
    np.testing.assert_array_equal(gradient(ow.cumprod, x, [0, 0, 1], axis=1), exact)


def test_products(dtype):
    x = factors(dtype)
    exact = [prod(map(Fraction, row[:i] + row[i + 1 :])) for row in x.tolist() for i in range(5)]
    assert_close(gradient(ow.prod, x, axis=1), exact)


@pytest.mark.parametrize("skip_nan", [False, True])
def test_norms_and_spreads(dtype, skip_nan):
    limits, unit = np.finfo(dtype), np.array([3.0, -3, -3, -2])
    sizes = np.array([[limits.max / 3.5], [1], [limits.smallest_subnormal], [0]], dtype)
    x, gaps, close = (sizes * unit).astype(dtype), unit - unit.mean(), {"rtol": 20 * limits.eps}
    x = np.pad(x, [(0, 0), (0, skip_nan)], constant_values=nan)
    for function, exact in [
        (ow.norm, np.sign(sizes) * unit / 31**0.5),
        (ow.std, np.sign(sizes) * gaps / 4 / unit.std()),
        (ow.var, (sizes * (gaps / 2)).astype(dtype)),
    ]:
        found = gradient(function, x, axis=1, skip_nan=skip_nan)
        np.testing.assert_allclose(found, np.pad(exact, [(0, 0), (0, skip_nan)]), **close)


def test_logsumexp(dtype):
    most = np.finfo(dtype).max
    x = np.array([[most, most, -most], [-most, -most, -inf], [0, -inf, 0]], dtype)
    np.testing.assert_array_equal(gradient(ow.logsumexp, x, axis=1), [[0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, 0, 0.5]])

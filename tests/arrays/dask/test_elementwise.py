"""Broadcast operands, in any chunks."""

import numpy as np
import pytest
from support.map_samples import random_operand

import opwright as ow
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import element

da = pytest.importorskip("dask.array")


def lazy(rng, x):
    return da.from_array(x, tuple(int(rng.integers(1, size + 1)) for size in x.shape))


def test_any_chunks_broadcast():
    rng = np.random.default_rng(0)
    for _ in range(30):
        shape = tuple(rng.integers(1, 6, rng.integers(1, 4)).tolist())
        condition, a, b = (random_operand(rng, shape, dtype) for dtype in ("bool", "int16", "float32"))
        got = ow.where(lazy(rng, condition), lazy(rng, a), b).compute(scheduler="synchronous")
        np.testing.assert_array_equal(got, np.where(condition, a, b), strict=True)


def test_an_outer_product_is_cut_where_its_factors_are():
    y = ow.multiply(da.ones((10**5, 1), chunks=(4 * 10**3, 1)), da.ones(10**4, chunks=10**3))
    assert y.chunksize == (4000, 1000)


def test_a_lag_reaches_back_through_a_broadcast(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", dict(FUNCTIONS))
    tensors = {"inputs": dict.fromkeys("xz", ow.DTypeVar("int64")), "outputs": {"y": ow.DTypeVar("int64")}}

    @ow.operator(
        **tensors,
        shape=lambda x: x.shape,
        lower=lambda x, z, y: Map(element(x) + element(z, lag=2), y),
        oracle=None,
        cases=[],
    )
    def echo(x, z): ...

    x, z = np.arange(20).reshape(4, 5), np.arange(4)[:, None] * 100
    expected = x + np.roll(np.broadcast_to(z, x.shape), 2)
    expected[0, :2] = 0
    np.testing.assert_array_equal(echo(da.from_array(x, 2), da.from_array(z, 3)), expected)

"""The sorting kernels, between guard pages, on data of every skew and at sizes that reach every path."""

import ctypes
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from support.fences import Fences
from support.kernels import check, names, pick, randoms, seeded, size_up_to

import opwright as ow
from opwright.arrays.ndarray import with_backend
from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS
from opwright.backends.cpu.sorting import quicksort, rows
from opwright.core.dtypes import as_dtype
from opwright.core.handlers import forget_plans
from opwright.testing.data import uniform

quick = settings(seeded, max_examples=seeded.max_examples // 2)
DTYPES = [*names("floats integers bool"), "datetime64[D]", "timedelta64[ns]"]
COMMON = ["float32", "float64", "int64"]


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    """So that rows of a few thousand are split into many chunks and buckets."""
    forget_plans()
    with mock.patch.multiple(rows, _CHUNK_BYTES=16 << 10, _SHORTEST_SPLIT=4096, _SHORTEST_BRACKETED=20_000):
        yield
    forget_plans()


def skewed(rng, shape, dtype):
    """Uniform, few distinct, Zipf, crowded or nearly sorted, now and then with the dtype's oddest values."""
    dtype, size = as_dtype(dtype), int(np.prod(shape))
    pool = uniform(rng, ow.Spec((size + 1,), dtype))
    bits, kind = pool.view(f"u{dtype.size}"), rng.integers(6)
    if kind == 1:
        pool = pool[rng.integers(size_up_to(rng, min(size, 40)), size=size) % len(pool)]
    elif kind == 2:
        pool = pool[rng.zipf(1.3, size) % len(pool)]
    elif kind == 3 and dtype.kind != "bool":
        bits[2:] = bits[0] ^ rng.integers(100, size=size + 1, dtype=bits.dtype)[2:]
    elif kind == 4:
        pool = pool[np.argsort(pool.astype(float))[:: pick(rng, [1, -1])]]
        pool[rng.integers(size + 1, size=rng.integers(3))] = pool[0]
    if dtype.kind == "float" and rng.random() < 0.5:
        odd = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, dtype.largest, -dtype.largest])
        count = size_up_to(rng, size)
        pool[rng.integers(len(pool), size=count)] = rng.choice(odd[rng.integers(3) :], count)
    return pool[:size].reshape(shape)


def any_rows(rng):
    """An array, and the axis that its rows run along."""
    length = size_up_to(rng, 60_000, pick(rng, [1, 1, 20_000]))
    shape, axis = [size_up_to(rng, min(12, 80_000 // length)) for _ in range(rng.integers(3))], -1
    shape = shape if np.prod(shape) * length < 100_000 else shape[:1]
    shape.insert(axis := int(rng.integers(len(shape) + 1)), length)
    return skewed(rng, shape, pick(rng, pick(rng, [DTYPES, COMMON]))), axis


@pytest.mark.parametrize("function", [ow.sort, ow.argsort], ids=lambda each: each.__name__)
@quick
@given(randoms)
def test_sorts(function, rng):
    x, axis = any_rows(rng)
    check(rng, function, x, axis=axis, descending=bool(rng.integers(2)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_short_rows_keep_the_order_of_ties(dtype):
    rng = np.random.default_rng(0)
    for length in range(1, 19):
        x = rng.choice(np.array([-np.inf, -1, -0.0, 0, 5e-45, 1, np.nan], dtype), (50, length))
        assert np.array_equal(ow.argsort(x, axis=1), x.argsort(1, kind="stable"))


@pytest.mark.parametrize("length", [777, 30_001])
@pytest.mark.parametrize("repeats", [1, 50])
def test_rows_that_are_in_order_already(length, repeats):
    x, rng = (np.arange(length) // repeats).astype(np.float32), np.random.default_rng(0)
    for function in ow.sort, ow.argsort:
        for descending in False, True:
            check(rng, function, x, descending=descending)


@pytest.mark.parametrize("length", [1000, 30_000])
def test_keys_that_differ_only_in_their_last_bits(length):
    """Two far outliers leave no room for those bits beside a place."""
    rng = np.random.default_rng(0)
    x = rng.integers(300, size=length) + (rng.integers(3, size=length) << 40)
    x[[5, 9]] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    check(rng, ow.argsort, x)
    check(rng, ow.top_k, x, k=length // 7)


@quick
@given(randoms)
def test_quantile(rng):
    x, axis = any_rows(rng)
    levels = [pick(rng, [0, 1, 0.5, rng.random(), rng.random()]) for _ in range(size_up_to(rng, 9))]
    axes = pick(rng, [axis, axis, None, tuple({0, axis})])
    check(rng, ow.quantile, x, q=pick(rng, [levels, levels[0]]), axis=axes, skip_nan=bool(rng.integers(2)))


@quick
@given(randoms)
def test_searchsorted(rng):
    both = skewed(rng, (size_up_to(rng, 3000) + size_up_to(rng, 20_000),), pick(rng, DTYPES))
    edges = ow.sort(both[: size_up_to(rng, len(both))])
    check(rng, ow.searchsorted, edges, rng.permutation(both), side=pick(rng, ["left", "right"]))


@pytest.mark.parametrize("dtypes", [("int32", "float16"), ("float64", "bool"), ("uint8", "int8")], ids=str)
def test_searchsorted_promotes(dtypes):
    rng = np.random.default_rng(0)
    edges, x = np.arange(0, 200, 1.5).astype(dtypes[0]), rng.uniform(-20, 120, 999).astype(dtypes[1])
    check(rng, ow.searchsorted, edges, x)


@pytest.mark.parametrize("dtype", names("floats"))
@pytest.mark.parametrize("length", [200, 50_000])
def test_sort_keeps_every_bit(dtype, length):
    """Random bits hold NaNs of both signs and many payloads. The reference must put them in the same order."""
    dtype = as_dtype(dtype)
    bits = np.frombuffer(np.random.default_rng(0).bytes(length * dtype.size), f"u{dtype.size}").copy()
    bits[::3] |= dtype.overflow_bits
    bits[1::7] &= 1 << 8 * dtype.size - 1
    ascending = ow.sort(bits.view(dtype.numpy))
    assert np.array_equal(np.sort(ascending.view(bits.dtype)), np.sort(bits))
    assert ow.sort(bits.view(dtype.numpy), descending=True).tobytes() == ascending[::-1].tobytes()
    assert with_backend(ow.sort, "reference")(bits.view(dtype.numpy)).tobytes() == ascending.tobytes()


@pytest.mark.parametrize("elsewhere", ["above", "inside"])
def test_a_sample_that_misleads(elsewhere):
    """The samples lie at the places that `draw_samples` computes. The rest miss their bracket, or overfill it."""
    rng, samples, stretch = np.random.default_rng(0), np.arange(256), 128
    x = rng.uniform(*{"above": (300, 400), "inside": (127, 128)}[elsewhere], 256 * stretch)
    x[samples * stretch + ((samples * 0x9E37_79B1 >> 16 & 0xFFFF) * stretch >> 16)] = samples
    by_tiles, calls = rows._by_tiles, []

    def counted(*arguments):
        step = by_tiles(*arguments)
        return lambda *arrays: (calls.append(1), step(*arrays))

    with mock.patch.object(rows, "_by_tiles", counted):
        check(rng, ow.median, x)
    assert calls


def test_quantiles_near_the_ends_of_the_range():
    largest = np.finfo(float).max
    assert ow.quantile([-largest, largest], q=(0.25, 0.5)).tolist() == pytest.approx([-largest / 2, 0], rel=1e-15)
    assert ow.median([largest, largest]) == largest
    assert ow.median(np.float16([60000, 65504])) == np.float16(62752)
    assert ow.median(np.array([-(2**63), 2**63 - 1])) == 0
    assert ow.median(np.array([-(2**63) + 2, 2**63 - 2], "M8[ns]")).view(np.int64) in range(-1024, 1025)


def test_times_of_two_units_are_refused():
    with pytest.raises(ow.DTypeError, match="astype"):
        ow.searchsorted(np.array([1], "M8[M]"), np.array([1], "M8[s]"))


@pytest.mark.skipif(CHECKS_BOUNDS, reason="the keys belong to no job")
@pytest.mark.parametrize("key", names("int32 int64"))
def test_quicksort_at_every_short_length(key):
    key, rng, fences = as_dtype(key), np.random.default_rng(0), Fences()
    arrange = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(quicksort.sorter(key).address())
    for length in range(1, 600):
        x = uniform(rng, ow.Spec((length,), key)) if length % 3 else rng.choice([*key.limits, 0], length)
        for first, last in (0, length), (length // 3, length // 3 + 1):
            keys = fences.empty((length,), key.numpy)
            keys[:] = x
            arrange(keys.ctypes.data, length, first, last)
            assert np.array_equal(keys[first:last], np.sort(x)[first:last])
            assert np.array_equal(np.sort(keys), np.sort(x))
    assert fences.intact()

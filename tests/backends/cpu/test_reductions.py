"""The reduce family's kernels against the oracles, between guard pages, at sizes that reach every path."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from support.fences import fenced, scrambled
from support.kernels import EXAMPLES, check, pick, randoms, same_bits, seeded, shape_of, size_up_to, values

import opwright as ow
from opwright.backends import cpu
from opwright.backends.cpu.reductions import reduce, tiling
from opwright.backends.cpu.runtime.memory import forget_blocks

few = settings(seeded, max_examples=EXAMPLES // 4)


@pytest.fixture(autouse=True)
def _fenced_totals():
    def allocator_for(*spec):
        return cpu.allocator_for(*spec)

    with (
        mock.patch.object(reduce, "allocator_for", allocator_for),
        mock.patch.object(tiling, "allocator_for", allocator_for),
    ):
        yield


def axes_of(rng, rank):
    return tuple(int(axis) for axis in np.flatnonzero(rng.random(rank) < 0.55))


def with_few_extremes(rng, shape, dtype):
    """Ties, and answers that rest on a single element anywhere."""
    pool = values(rng, (3,), dtype)
    pool[rng.random(3) < 0.3] = 0
    x = np.full(shape, pool[0])
    count = size_up_to(rng, x.size)
    x.flat[rng.integers(x.size, size=count)] = pool[rng.integers(3, size=count)]
    return x


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("sum", dtype) for dtype in ("float32", "float64", "bfloat16", "int8", "uint32", "bool")),
        *(("mean", dtype) for dtype in ("float16", "uint8")),
        ("prod", "int32"),
    ],
)
@few
@given(randoms)
def test_arithmetic(name, dtype, rng):
    rank = rng.integers(1, 6)
    x = values(rng, shape_of(rng, rank), dtype)
    check(rng, getattr(ow, name), x | 1 if name == "prod" else x, axis=axes_of(rng, rank))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "uint64", "bool"])
@few
@given(randoms)
def test_extremes_and_truth(dtype, rng):
    rank = rng.integers(1, 5)
    x = pick(rng, [values, with_few_extremes, with_few_extremes])(rng, shape_of(rng, rank), dtype)
    check(rng, pick(rng, [ow.min, ow.max]), x, axis=axes_of(rng, rank))
    check(rng, pick(rng, [ow.any, ow.all]), x, axis=axes_of(rng, rank))
    check(rng, pick(rng, [ow.argmin, ow.argmax]), x, axis=pick(rng, [None, *range(rank)]))


def with_nans(rng, x):
    return np.where(rng.random(x.shape) < pick(rng, [0, 0.01, 0.9]), np.nan, x).astype(x.dtype)


@pytest.mark.exhaustive(name=["std", "norm", "sum", "mean", "min"])
@pytest.mark.parametrize(
    ("name", "dtype", "skip_nan"),
    [
        ("var", "float32", False),
        ("std", "float64", True),
        ("norm", "float64", False),
        ("logsumexp", "float32", True),
        ("sum", "float32", True),
        ("mean", "float64", True),
        ("min", "float16", True),
        ("argmax", "float32", True),
    ],
)
@few
@given(randoms)
def test_described_folds(name, dtype, skip_nan, rng):
    rank = rng.integers(1, 5)
    x = pick(rng, [values, values, with_few_extremes])(rng, shape_of(rng, rank), dtype)
    axis = pick(rng, [None, *range(rank)]) if name == "argmax" else axes_of(rng, rank)
    check(rng, getattr(ow, name), with_nans(rng, x) if skip_nan else x, axis=axis, skip_nan=skip_nan)


@pytest.mark.parametrize(
    ("name", "dtype", "flags"),
    [
        ("cummax", "float32", {}),
        ("cummin", "uint8", {"reverse": True}),
        ("cumprod", "float32", {"reverse": True, "exclusive": True}),
    ],
)
@few
@given(randoms)
def test_described_scans(name, dtype, flags, rng):
    rank = rng.integers(1, 4)
    x = pick(rng, [values, with_few_extremes])(rng, shape_of(rng, rank), dtype)
    x = (rng.choice([-1, 1], x.shape) * np.exp(rng.normal(0, 0.1, x.shape))).astype(dtype) if name == "cumprod" else x
    check(rng, getattr(ow, name), x, axis=pick(rng, [None, *range(rank)]), **flags)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@few
@given(randoms)
def test_cumsum(dtype, backward, rng):
    rank = rng.integers(1, 4)
    x, axis = values(rng, shape_of(rng, rank), dtype), pick(rng, [None, *range(rank)])
    check(rng, ow.cumsum, x, axis=axis, reverse=backward, exclusive=backward == (dtype == "int8"))


@pytest.mark.parametrize(
    ("name", "dtype"), [("softmax", "float32"), ("softmax", "float16"), ("log_softmax", "float64")]
)
@few
@given(randoms)
def test_softmax(name, dtype, rng):
    rank = rng.integers(1, 4)
    x = values(rng, shape_of(rng, rank), dtype)
    x.flat[: size_up_to(rng, x.size) - 1] = -np.inf
    check(rng, getattr(ow, name), x, axis=int(rng.integers(rank)))


@pytest.mark.parametrize("shape", [(3, 255), (3, 256), (3, 70_000), (70_000, 3)], ids=str)
@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("uint8", 255), ("bool", True)])
def test_narrow_sums_do_not_overflow(dtype, value, shape):
    axis = int(np.argmax(shape))
    assert ow.sum(np.full(shape, value, dtype), axis=axis).tolist() == [value * shape[axis]] * 3


@pytest.mark.parametrize("shape", [(4_000_000,), (2_000_000, 2)], ids=str)
def test_a_long_float32_sum_does_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    exact = float(x.flat[0]) * shape[0]
    np.testing.assert_allclose(ow.sum(x, axis=0), exact, rtol=5e-7)
    np.testing.assert_allclose(ow.cumsum(x, axis=0)[-1], exact, rtol=1e-7)


@pytest.mark.parametrize("slab", [(2, 1), (3, 1), (4, 1), (2, 2), (9, 2), (16, 2)], ids=str)
def test_many_tiny_slabs(slab):
    rng = np.random.default_rng(0)
    check(rng, ow.sum, values(rng, (2501, *slab), "float32"), axis=1)
    check(rng, ow.argmax, values(rng, (2501, *slab), "int8"), axis=1)


def test_running_sums_of_probabilities_never_fall():
    rng = np.random.default_rng(0)
    x = (rng.random(500_000) * (rng.random(500_000) < 0.3)).astype(np.float32)
    assert (np.diff(ow.cumsum(x)) >= 0).all()


@pytest.mark.parametrize("place", [0, 1, 4095, 4096, 99_999])
def test_one_flag_is_found_wherever_it_is(place):
    flags = np.arange(100_000) == place
    assert ow.any(flags) and not ow.all(~flags)
    assert ow.argmax(flags) == ow.argmin(~flags) == place


def test_more_elements_than_int32_counts():
    x = np.zeros(2**31 + 77, np.uint8)  # Its pages are never written, so they take no memory.
    x[-5] = 3
    assert (ow.sum(x), ow.argmax(x)) == (3, x.size - 5)


@pytest.mark.parametrize("axis", [(0, 2), (1, 3), (0,), (0, 1, 2, 3)], ids=str)
def test_no_temporary_of_the_inputs_size(axis):
    x = np.ones((2, 700, 2, 900), np.float32)[:, ::-1]
    ow.set_num_threads(2)
    ow.sum(x, axis=axis)
    forget_blocks()
    tracemalloc.start()
    result = ow.sum(x, axis=axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes * 1.07 < x.nbytes / 16


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16"])
def test_products_of_large_matrices(dtype):
    rng = np.random.default_rng(0)
    x1, x2 = values(rng, (2, 130, 129), dtype), values(rng, (131, 129), dtype)
    if dtype == "float16":
        x1, x2 = (np.nan_to_num(x, posinf=0, neginf=0).round() for x in (x1, x2))
    if dtype == "bool":
        x1 &= rng.random(x1.shape) < 0.02
    np.testing.assert_array_equal(ow.matmul(x1, x2, transpose_x2=True), x1 @ x2.T, strict=True)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("length", [3, 300, 100_000])
def test_log_softmax_keeps_the_digits_of_a_confident_answer(length, backend):
    x = np.full(length, -50.0)
    x[-2] = 0
    got = ow.with_backend(ow.log_softmax, backend)(x)[-2]
    np.testing.assert_allclose(got, -(length - 1) * np.exp(-50.0), rtol=1e-13)


@pytest.mark.exhaustive(dtype=["bfloat16", "int8", "int32", "float16"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("sum", dtype) for dtype in ("float64", "float32", "bfloat16", "int8")),
        *((name, dtype) for name in ("max", "argmin", "cumsum") for dtype in ("float32", "int8")),
        *((name, "float16") for name in ("prod", "softmax", "max")),
        ("mean", "int32"),
        *((name, "float32") for name in ("var", "logsumexp", "cummax")),
        ("std", "float64"),
    ],
)
def test_no_layout_changes_a_bit(name, dtype):
    rng, function = np.random.default_rng(5), getattr(ow, name)
    for _ in range(EXAMPLES // 3):
        rank = rng.integers(2, 5)
        x = values(rng, shape_of(rng, rank, 200_000), dtype)
        x = rng.choice([0.0, -0.0, -0.0], x.shape).astype(x.dtype) if name == "max" and rng.random() < 0.3 else x
        axis = (
            pick(rng, [None, axes_of(rng, rank)])
            if name in ("sum", "max", "mean", "std") and rng.random() < 0.6
            else None
        )
        axis = int(rng.integers(rank)) if axis is None and (name == "softmax" or rng.random() < 0.7) else axis
        ow.set_num_threads(1)
        expected = function(x, axis=axis)
        ow.set_num_threads(pick(rng, [2, 3, 7]))
        with fenced() as fences:
            other = scrambled(rng, x, fences)
            assert same_bits(function(other, axis=axis), expected), (x.shape, other.strides, axis)


def test_rows_that_merge_only_when_gathered_keep_the_dense_order():
    x = np.random.default_rng(0).standard_normal((7, 99, 68, 3))
    assert same_bits(ow.sum(x, axis=(1, 3)), ow.sum(np.repeat(x, 2, -1)[..., ::2], axis=(1, 3)))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_replayed_mean_divides_by_its_own_length_and_still_retries(axis):
    for turn, length in enumerate([300, 310, 320, 330, 340, 350]):
        value = np.float32(2.0**127 if turn in (3, 5) else turn)
        assert ow.mean(np.full((length, length + 1), value), axis=axis).tolist() == [value] * (length + 1 - axis)


def test_a_replayed_search_goes_on_past_its_first_elements():
    for turn, place in enumerate([3, 5, 70_000, 7, 80_000]):
        assert ow.argmax(np.arange(100_000 + turn) == place) == place


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_a_replayed_product_takes_each_calls_sizes(dtype):
    rng = np.random.default_rng(0)
    for rows, terms, columns in rng.integers(20, 60, (8, 3)):
        x1, x2 = rng.integers(-1, 2, (2, rows, terms)), rng.integers(-1, 2, (columns, terms))
        product = ow.matmul(x1.astype(dtype), x2.astype(dtype), transpose_x2=True)
        np.testing.assert_array_equal(product, (x1 @ x2.T).astype(dtype), strict=True)

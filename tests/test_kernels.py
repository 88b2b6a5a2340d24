"""The tuned kernels against the oracles, over dtypes, layouts, thread counts and sizes that reach every path."""

import os
from unittest import mock

import numpy as np
import pytest
from fences import LAYOUTS, WRITEABLE_LAYOUTS, fenced
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.backends.cpu.runtime import jobs
from opwright.core.dtypes import BY_NAME, parse_dtypes
from opwright.testing.data import uniform
from opwright.testing.judge import flatten, judge

EXAMPLES = int(os.environ.get("OPWRIGHT_TEST_EXAMPLES", "60"))
seeded = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
randoms = st.integers(0, 2**32).map(np.random.default_rng)


def names(words):
    return [dtype.name for dtype in parse_dtypes(words)]


def size_up_to(rng, limit, least=1):
    """Every order of magnitude is as likely as another."""
    return int(np.exp(rng.uniform(np.log(least), np.log(max(limit, least) + 1))))


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def values(rng, shape, dtype):
    array = uniform(rng, ow.Spec(shape, dtype))
    if BY_NAME[dtype].kind == "float" and array.size and rng.random() < 0.3:
        array.flat[rng.integers(array.size, size=5)] = [np.nan, np.inf, -np.inf, -0.0, 1e-7]
    return array


def same_bits(a, b):
    a = a.astype(b.dtype)
    numbers = b == b
    return np.array_equal(a == a, numbers) and a[numbers].tobytes() == b[numbers].tobytes()


def check(rng, function, *inputs, **attributes):
    """Judge a clean call on one thread. Then other layouts, threads and `out` must give the same bits."""
    operator = ow.declaration(function)
    call = operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)
    with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", pick(rng, [0, jobs.STREAMING_BYTES])):

        def laid_out(layouts):
            def lay_out(x):
                if isinstance(x, tuple):
                    return tuple(map(lay_out, x))
                return LAYOUTS[pick(rng, layouts)](x, fences) if isinstance(x, np.ndarray) else x

            return lay_out(inputs)

        ow.set_num_threads(1)
        result = function(*laid_out(["dense"]), **attributes)
        assert judge(call, inputs, result) is None
        ow.set_num_threads(pick(rng, [2, 3, 7]))
        others = [function(*laid_out(layouts), **attributes) for layouts in (["dense"], LAYOUTS)]
        if operator.takes_out:
            out = WRITEABLE_LAYOUTS[pick(rng, WRITEABLE_LAYOUTS)](np.zeros_like(result), fences)
            others.append(function(*laid_out(LAYOUTS), **attributes, out=out))
        for layout in ("dense", pick(rng, WRITEABLE_LAYOUTS)) if function is ow.index_add else ():
            x = WRITEABLE_LAYOUTS[layout](inputs[0], fences)
            others.append(function(x, *laid_out(LAYOUTS)[1:], **attributes, out=x))
        for other in others:
            assert all(same_bits(a, b) for a, b in zip(flatten(other), flatten(result), strict=True))


@pytest.mark.parametrize("y_dtype", ["int32", "int64"])
@seeded
@given(randoms)
def test_adjacent_difference(y_dtype, rng):
    shape = size_up_to(rng, 30), size_up_to(rng, 20_000)
    pool = values(rng, (6,), pick(rng, names("integers floats bool")))
    check(rng, ow.adjacent_difference, pool[rng.integers(6, size=shape)], y_dtype=y_dtype)


@pytest.mark.parametrize("as_array", [False, True])
@seeded
@given(randoms)
def test_compare_and_bitpack(as_array, rng):
    x = values(rng, (size_up_to(rng, 300), 8 * size_up_to(rng, 500)), pick(rng, names("integers floats bool")))
    threshold = np.array(x[0, 0]) if as_array else x[0, 0].item() + pick(rng, [0, 0.5, -300])
    check(rng, ow.compare_and_bitpack, x, threshold)


@pytest.mark.exhaustive(dtype=["bfloat16", "float64"])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "complex32", "float64", "complex128"])
@seeded
@given(randoms)
def test_unpack_and_pack(dtype, rng):
    parts = size_up_to(rng, pick(rng, [9, 9, 9, 300]))
    inner = pick(rng, [1, 1, 1, 2, size_up_to(rng, 40), size_up_to(rng, 300_000 // parts)])
    x = values(rng, (size_up_to(rng, 400_000 // (parts * inner)), parts, inner), dtype)
    check(rng, ow.unpack, x, axis=1)
    check(rng, ow.pack, tuple(x.swapaxes(0, 1)), axis=1)


def test_more_parts_than_a_tile_holds():
    x = np.arange(70 * 5000, dtype=np.uint16).reshape(70, 5000)
    parts = ow.unpack(x, axis=1)
    assert np.array_equal(parts, x.T)
    assert np.array_equal(ow.pack(parts, axis=1), x)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@seeded
@given(randoms)
def test_gather(dtype, rng):
    outer, inner = (
        pick(rng, [1, size_up_to(rng, 20)]),
        pick(rng, [1, 2, 3, size_up_to(rng, 40), size_up_to(rng, 20_000)]),
    )
    slots, count = (size_up_to(rng, 300_000 // (outer * inner)) for _ in range(2))
    indices = rng.integers(slots, size=count).astype(pick(rng, ["int32", "int64", "uint64"]))
    check(rng, ow.gather, values(rng, (outer, slots, inner), dtype), indices, axis=1)


@pytest.mark.exhaustive(dtype=["float16", "float64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8", "uint64"])
@seeded
@given(randoms)
def test_index_add(dtype, rng):
    inner = pick(rng, [1, 1, 3, size_up_to(rng, 20), size_up_to(rng, 300, 16), size_up_to(rng, 9000, 64)])
    outer = pick(rng, [1, 1, 1, size_up_to(rng, 40)])
    most = max(2, 500_000 // (outer * inner))
    slots, count = (size_up_to(rng, most, pick(rng, [1, most // 2])) for _ in range(2))
    indices = rng.integers(slots, size=count)
    if rng.random() < 0.4:
        indices = pick(rng, [np.sort(indices), rng.zipf(1.3, count) % slots, indices[:1].repeat(count)])
    indices = indices.astype(pick(rng, ["int64", "uint32", "int32" if dtype == "float32" else "int64"]))
    x, updates = values(rng, (outer, slots, inner), dtype), values(rng, (outer, count, inner), dtype)
    if rng.random() < 0.5:
        # Small whole numbers add exactly in any order, so one lost update shows however many there are.
        x, updates = (rng.integers(0, 3, each.shape).astype(each.dtype) for each in (x, updates))
        exact = x.astype(np.int64)
        np.add.at(exact, (slice(None), indices), updates.astype(np.int64))
        with np.errstate(over="ignore"):
            assert same_bits(ow.index_add(x, indices, updates, axis=1), exact.astype(x.dtype))
    alpha = pick(rng, [1, -3, 0.3 if "float" in dtype else 2**40 + 5])
    check(rng, ow.index_add, x, indices, updates, axis=1, alpha=alpha)


def pooling(rng, width):
    size = size_up_to(rng, pick(rng, [4, 40, width, width]))
    return {
        "ksize": size,
        "strides": pick(rng, [1, 1, 1, 2, 3, size, size_up_to(rng, 2 * size + 200)]),
        "pads": tuple(pick(rng, [0, 0, size // 2, int(rng.integers(size + 3))]) for _ in range(2)),
        "ceil_mode": pick(rng, [False, True]),
        "count_include_pad": pick(rng, [False, True]),
    }


def has_windows(function, x, **attributes):
    try:
        return ow.declaration(function).infer(spec_of(x), **attributes)
    except ow.ShapeError:
        return False


@pytest.mark.parametrize("dtype", names("floats"))
@pytest.mark.exhaustive(dtype=["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("channels_last", [False, True])
@seeded
@given(randoms)
def test_avg_pool1d(dtype, channels_last, rng):
    inner = size_up_to(rng, 700, 2) if channels_last else 1
    width = size_up_to(rng, 40_000 // inner + 150, pick(rng, [1, 100]))
    x = values(rng, (size_up_to(rng, 100_000 // (width * inner)), width, inner), dtype)
    attributes = pooling(rng, width) | {"axis": 1}
    assume(has_windows(ow.avg_pool1d, x, **attributes))
    check(rng, ow.avg_pool1d, x, **attributes)
    check(rng, ow.avg_pool1d_backward, values(rng, ow.avg_pool1d(x, **attributes).shape, dtype), x, **attributes)


@seeded
@given(randoms)
def test_avg_pool1d_avg_matrix(rng):
    width = size_up_to(rng, 20_000)
    layout, shape = pick(
        rng, [("NCHW", (1, 1, 1, width)), ("NHWC", (1, 1, width, 1)), ("NC1HWC0", (1, 1, 1, width, 1))]
    )
    x = np.zeros(shape, pick(rng, ["float32", "float16", "float64", "int8", "int64"]))
    attributes = pooling(rng, width) | {"format": layout}
    assume(has_windows(ow.avg_pool1d_avg_matrix, x, **attributes))
    check(rng, ow.avg_pool1d_avg_matrix, x, **attributes)

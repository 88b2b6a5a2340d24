"""Maps stay inside their operands, in every layout and under every broadcast, and at every thread count."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from support.fences import LAYOUTS, fenced, scrambled
from support.kernels import check, names, pick, randoms, seeded, shape_of, size_up_to, values
from support.map_samples import random_operand, random_shape

import opwright as ow
from opwright.backends.cpu.runtime import jobs


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_broadcast_operands_between_fences(dtype):
    rng, layouts = np.random.default_rng(7), list(LAYOUTS.values())
    for _ in range(120):
        shape = random_shape(rng)
        operands = [random_operand(rng, shape, each) for each in ("bool", dtype)]
        ow.set_num_threads(int(rng.integers(1, 4)))
        with fenced() as fences:
            fenced_operands = [layouts[rng.integers(len(layouts)) * (rng.random() < 0.4)](x, fences) for x in operands]
            np.testing.assert_array_equal(ow.where(*fenced_operands, 7), np.where(*operands, 7), strict=True)


@pytest.mark.exhaustive(dtype=["int8", "int16", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
def test_operands_that_are_sliced_transposed_or_repeated(dtype):
    rng = np.random.default_rng(8)
    for _ in range(40):
        shape = (*shape_of(rng, rng.integers(1, 4), 20_000), pick(rng, [2, 3, 8, 8, 40]))
        shape = tuple(map(int, rng.permutation(shape)))
        ow.set_num_threads(int(rng.integers(1, 4)))
        with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", pick(rng, [0, 1 << 40, 1 << 40])):
            seed, (a, b) = rng.integers(2**32), rng.integers(-3, 3, (2, *shape)).astype(dtype)
            a = scrambled(np.random.default_rng(seed), a, fences)
            b = scrambled(pick(rng, [rng, np.random.default_rng(seed)]), b, fences)
            part = b[tuple(slice(pick(rng, [1, None])) for _ in shape)]
            b = pick(rng, [b, b, part, part.copy(), np.broadcast_to(part, shape)])
            assert np.array_equal(ow.subtract(a, b), a - b)
            assert np.array_equal(ow.subtract(dense := fences.copy(a), b, out=dense), a - b)
            assert np.array_equal(ow.adjacent_difference(a).ravel()[1:], np.diff(a.ravel()) != 0)
            if shape[-1] % 8 == 0:
                assert np.array_equal(ow.compare_and_bitpack(a, 0), np.packbits(a > 0, axis=-1))


@pytest.mark.parametrize(("dtype", "step"), [("int8", 3), ("float16", 4), ("float64", 2)])
def test_every_few_elements_are_read_up_to_the_last_and_no_further(dtype, step):
    rng = np.random.default_rng(9)
    for size in (*range(2, 70), 4096, 9001):
        with fenced() as fences:
            x = fences.copy(rng.integers(-3, 3, (size - 1) * step + 1).astype(dtype))[::step]
            assert np.array_equal(ow.subtract(x, x[::-1]), x - x[::-1])
            assert np.array_equal(ow.adjacent_difference(x)[1:], np.diff(x) != 0)


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_operands_that_repeat_along_a_middle_axis(dtype):
    rng = np.random.default_rng(10)
    for _ in range(20):
        shape = 3, int(rng.integers(1, 4)), size_up_to(rng, 1500, 300), size_up_to(rng, 70, 2)
        ow.set_num_threads(int(rng.integers(1, 4)))
        with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", pick(rng, [0, 1 << 40])):
            x = scrambled(rng, rng.integers(-9, 9, shape).astype(dtype), fences)
            low, high = fences.copy(x[:, :, :1]), fences.copy(x[:, :1, -1:] + 20)
            assert np.array_equal(ow.clip(x, low, high), np.clip(x, low, high))
            spread = np.broadcast_to(low, shape)
            assert np.array_equal(ow.adjacent_difference(spread).ravel()[1:], np.diff(spread.ravel()) != 0)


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

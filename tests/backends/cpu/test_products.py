"""Matrix products, on shapes that reach each edge of a tile, a step and a block."""

import gc

import numpy as np
import pytest
from support.fences import LAYOUTS, fenced, scrambled

import opwright as ow
from opwright.backends.cpu.machine import L3_BYTES
from opwright.backends.cpu.products import constants
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.core.dtypes import as_dtype
from opwright.core.handlers import forget_plans

SIDES = (1, 2, 3, 5, 6, 7, 16, 17, 33, 48, 49, 64, 100, 131)
TERMS = (0, 1, 3, 9, 16, 17, 64, 67, 256, 257, 600, 1100)
BATCHES = [((), ())] * 4 + [((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 3), (2, 3))]


def drawn(rng, shape, dtype):
    """Floats are whole numbers, whose sums are exact in any order."""
    dtype = as_dtype(dtype)
    if dtype.is_integer:
        return rng.integers(*dtype.limits, shape, dtype.numpy, endpoint=True)
    return rng.random(shape) < 0.05 if dtype.kind == "bool" else rng.integers(-3, 4, shape).astype(dtype.numpy)


def exact(a, b, dtype):
    wide = np.float64 if as_dtype(dtype).kind == "float" else np.int64
    return (a.astype(wide) @ b.astype(wide)).astype(as_dtype(dtype).numpy)


@pytest.mark.exhaustive(dtypes=["float64 float64", "float16 int8", "uint16 uint16", "int8 uint8 int32", "int32 int32"])
@pytest.mark.parametrize(
    "dtypes",
    [
        *("float32 float32", "bfloat16 bfloat16", "int64 int64", "bool bool", "uint8 int8 int32", "int8 int8 int32"),
        *("float64 float64", "float16 int8", "uint16 uint16", "int8 uint8 int32", "int32 int32"),
    ],
)
def test_any_shape_and_layout(dtypes):
    rng, (left, right, *asked) = np.random.default_rng(0), dtypes.split()
    with fenced() as fences:
        for _ in range(80):
            (rows, columns), terms, batch = rng.choice(SIDES, 2), rng.choice(TERMS), BATCHES[rng.integers(len(BATCHES))]
            a, b = drawn(rng, (*batch[0], rows, terms), left), drawn(rng, (*batch[1], terms, columns), right)
            swaps = [bool(each) for each in rng.integers(2, size=2)]
            x1, x2 = (scrambled(rng, x.mT if swap else x, fences) for x, swap in zip((a, b), swaps, strict=True))
            y = ow.matmul(x1, x2, transpose_x1=swaps[0], transpose_x2=swaps[1], dtype=asked[0] if asked else None)
            np.testing.assert_array_equal(y, exact(a, b, asked[0] if asked else np.result_type(a, b)), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
@pytest.mark.parametrize(
    "sides",
    [(800, 300, 70), (3, 70, 4200), (1, 150, 9000), (50, 260, 1100), (30, 1100, 70), (2, 9000, 3), (1, 9000, 1)],
)
def test_several_blocks_and_segments(sides, dtype):
    rng = np.random.default_rng(0)
    a, b = drawn(rng, sides[:2], dtype), drawn(rng, sides[1:], dtype)
    with fenced() as fences:
        np.testing.assert_array_equal(ow.matmul(fences.copy(a), fences.copy(b)), exact(a, b, dtype), strict=True)


def test_few_rows_by_a_matrix_past_the_caches():
    rng = np.random.default_rng(0)
    a, row = drawn(rng, (3, L3_BYTES // 4000 + 5), "float32"), drawn(rng, 1001, "float32")
    scales = drawn(rng, a.shape[1], "float32")
    np.testing.assert_array_equal(ow.matmul(a, np.outer(scales, row)), np.outer(a @ scales, row), strict=True)


@pytest.mark.parametrize(
    "sides",
    [
        *((70, 600, 130), (1, 700, 300), (300, 700, 1), (3, 20_000, 5), (1, 5001, 1), (1, 9001, 21)),
        *((9001, 9, 1), (1, 50, 21), (1030, 600, 7), (20_003, 3, 3), (40, 1700, 50)),
    ],
)
def test_bits_depend_on_neither_threads_nor_layout(sides):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(sides[:2], np.float32), rng.standard_normal(sides[1:], np.float32)
    expected = ow.matmul(a, b).tobytes()
    try:
        with fenced() as fences:
            for threads, layout in enumerate(LAYOUTS.values(), 1):
                ow.set_num_threads(threads)
                assert ow.matmul(layout(a, fences), layout(b, fences)).tobytes() == expected
    finally:
        ow.set_num_threads(None)


@pytest.mark.parametrize("sides", [(2, 40), (60, 70), (70, 2), (70, 7), (3, 3)])
def test_the_order_of_a_sum(sides):
    """The products are exact, so it holds with or without FMA."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((sides[0], 700), np.float32), np.float32(2.0 ** rng.integers(-3, 4, (700, sides[1])))
    terms = a.T[:, :, None] * b[:, None]
    chains = [terms[start : start + PRODUCT_CHAIN].cumsum(0)[-1] for start in range(0, 700, PRODUCT_CHAIN)]
    np.testing.assert_array_equal(ow.matmul(a, b), np.cumsum(chains, 0)[-1], strict=True)


@pytest.mark.parametrize("scales", [(0, 0), (-50, -20), (-65, -65), (-70, -75), (-130, 60), (60, -130), (62, 62)])
def test_bfloat16_has_the_bits_of_float32_rounded_once(scales):
    """Among subnormal factors and sums too, which an instruction for pairs of bfloat16s would lose."""
    rng, bfloat16 = np.random.default_rng(0), as_dtype("bfloat16").numpy
    with fenced() as fences, np.errstate(over="ignore", invalid="ignore"):
        for rows, terms, columns in [(3, 601, 70), (20, 1100, 33), (100, 777, 131), (7, 1, 5), (60, 33, 2)]:
            sides = (rows, terms), (terms, columns)
            a, b = (np.ldexp(rng.standard_normal(x), y).astype(bfloat16) for x, y in zip(sides, scales, strict=True))
            a[0, -1], b[-1, 0] = np.inf, np.nan
            expected = ow.matmul(np.float32(a), np.float32(b)).astype(bfloat16)
            for layout in LAYOUTS.values():
                y = ow.matmul(layout(a, fences), layout(b, fences))
                np.testing.assert_array_equal(*(np.where(x != x, 1, x.view(np.uint16)) for x in (y, expected)))


@pytest.mark.parametrize("place", [0, 1])
def test_one_subnormal_bfloat16_is_found_anywhere(place):
    rng, bfloat16 = np.random.default_rng(0), as_dtype("bfloat16").numpy
    with fenced() as fences:
        for layout in [*LAYOUTS.values()] * 8:
            (rows, columns), terms = rng.choice(SIDES[1:], 2), rng.choice(TERMS[1:])
            factors = [np.full(each, 2.0**100) for each in ((rows, terms), (terms, columns))]
            factors[place][:] = 0
            factors[place].flat[rng.choice([-1, rng.integers(factors[place].size)])] = 2.0**-130
            y = ow.matmul(*(layout(each.astype(bfloat16), fences) for each in factors))
            np.testing.assert_array_equal(y, exact(*factors, bfloat16), strict=True)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_long_sum_stays_accurate(rows):
    a = np.broadcast_to(np.float32(0.1), (rows, 4_000_000))
    np.testing.assert_allclose(ow.matmul(a, a.T), 4e6 * float(a[0, 0]) ** 2, rtol=2e-5)


@pytest.mark.parametrize("sides", [(60, 300, 70), (1, 100, 1), (2, 9000, 3), (1, 20, 30), (50, 3, 3)])
def test_zeros_absorb(sides):
    rng = np.random.default_rng(0)
    a, b = drawn(rng, sides[:2], "float32"), drawn(rng, sides[1:], "float32")
    a[:, -1], b[0] = 0, 0
    expected = a @ b
    a[-1, 0], b[-1, -1] = np.nan, np.inf
    np.testing.assert_array_equal(ow.matmul_absorbing(a, b), expected)


def test_out_may_be_a_factor():
    a = drawn(np.random.default_rng(0), (70, 70), "float32")
    expected = a @ a
    np.testing.assert_array_equal(ow.matmul(a, a, out=a), expected)


@pytest.mark.parametrize(("left", "right", "asked"), [("float32", "float32", None), ("uint8", "int8", "int32")])
@pytest.mark.parametrize(("terms", "columns", "swaps"), [(1101, 131, False), (64, 64, True), (9000, 70, True)])
def test_a_graph_packs_its_constant_once(left, right, asked, terms, columns, swaps):
    rng, graph, before = np.random.default_rng(0), ow.Graph(), set(constants._packed)
    b = drawn(rng, (columns, terms) if swaps else (terms, columns), right)
    x = graph.input("x", (None, None, terms), left)
    y = ow.matmul(x, graph.constant(b), transpose_x2=swaps, dtype=asked)
    for batch, rows in (1, 1), (1, 5), (3, 1), (2, 60), (1, 0):
        a = drawn(rng, (batch, rows, terms), left) if asked else rng.standard_normal((batch, rows, terms), left)
        expected = ow.matmul(a, b, transpose_x2=swaps, dtype=asked)
        np.testing.assert_array_equal(graph.run({"x": a}, [y])[y], expected, strict=True)
    assert len(constants._packed.keys() - before) == 1
    del graph, x, y
    forget_plans()
    gc.collect()
    assert constants._packed.keys() <= before

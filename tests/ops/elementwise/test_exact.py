"""The elementwise operators whose answers are exact, against NumPy: edges, promotion, numbers and gradients."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from support.map_samples import pairs, specials

import opwright as ow
from opwright.core.dtypes import BY_NAME, parse_dtypes

INTEGERS = [each.name for each in parse_dtypes("integers")]
NUMPYS = [*INTEGERS, "bool", "float16", "float32", "float64"]
RELATIONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edges(dtype):
    """Every value of a byte. Of a wider integer: the limits, and the neighbours of small and large powers of 2."""
    low, high = BY_NAME[dtype].limits
    near = [
        sign * (1 << bit) + step
        for bit in (*range(8), 15, 24, 31, 32, 49, 50, 51, 53, 62, 63)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    values = (
        range(low, high + 1) if high < 256 else sorted({low, high, *(each for each in near if low <= each <= high)})
    )
    return np.array(values, dtype)


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == got]), np.signbit(expected[got == got]))


def infer(function, *specs):
    return ow.declaration(function).infer(*specs)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod", "left_shift", "right_shift", "power"])
def test_integer_edges(name, dtype):
    rng, values = np.random.default_rng(0), edges(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    # Quotients next to a whole number, with small operands alone in their vectors too.
    divisors, counts = (rng.integers(-(2**24), 2**24, 4000) >> rng.integers(24, size=4000) for _ in range(2))
    a, b = (
        np.append(a, (divisors * counts + rng.integers(-1, 2, 4000)).astype(dtype)),
        np.append(b, divisors.astype(dtype)),
    )
    b = np.maximum(b, 0) if name == "power" else b
    same(getattr(ow, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_the_ends_of_an_integer_type(dtype):
    x = edges(dtype)
    for name in ("abs", "negative", "sign", "square"):
        same(getattr(ow, name)(x), getattr(np, name)(x))
    same(ow.popcount(x), np.bitwise_count(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_edges(dtype):
    a, b = pairs(dtype, 3000, np.random.default_rng(0))
    a[:500], b[:500] = np.arange(-250, 250) * dtype(0.1), 0.1
    a[500:540] = np.arange(-20, 20) / 2
    for name in ("fmod", "remainder", "divide"):
        same(getattr(ow, name)(a, b), getattr(np, name)(a, b))
    for name in ("floor", "ceil", "trunc", "round", "abs", "negative", "sign", "reciprocal", "isinf", "isfinite"):
        same(getattr(ow, name)(a), getattr(np, name)(a))
    for name in ("minimum", "maximum", "logical_xor"):
        np.testing.assert_array_equal(getattr(ow, name)(a, b), getattr(np, name)(a, b), strict=True)
    # Where the last places are whole numbers, NumPy's own roundings can leave it off by one.
    sure = ~(abs(a / b) > 2.0 ** (np.finfo(dtype).nmant - 2)) | np.isinf(a / b)
    same(ow.floor_divide(a[sure], b[sure]), a[sure] // b[sure])


@pytest.mark.parametrize("name", ["add", "divide", "less", "atan2"])
def test_dtypes_promote_as_in_numpy(name):
    for a, b in itertools.product(NUMPYS, [*NUMPYS, 1, 1.5, True]):
        other, spec = (np.ones(1, b), ow.Spec((1,), b)) if isinstance(b, str) else (b, b)
        expected = getattr(np, name)(np.ones(1, a), other).dtype
        assert infer(getattr(ow, name), ow.Spec((1,), a), spec).dtype.numpy == expected, (a, b)


def test_float_functions_keep_a_float_and_widen_an_integer():
    for dtype in NUMPYS:
        assert infer(ow.exp, ow.Spec((), dtype)).dtype.numpy == np.exp(np.ones((), dtype)).dtype
    x = np.ones(3, ml_dtypes.bfloat16)
    assert {y.dtype for y in (ow.gelu(x), ow.divide(x, 3), ow.atan2(x, 0.5), ow.add(x, np.int8(1)))} == {x.dtype}


@pytest.mark.parametrize(("a", "b"), [("int8", "uint8"), ("uint64", "int8"), ("int64", "float32"), ("bool", "float16")])
def test_mixed_operands_meet_in_the_promoted_dtype(a, b):
    x, y = (np.arange(-40, 40).astype(dtype) for dtype in (a, b))
    same(ow.subtract(x[:, None], y), x[:, None] - y)


def test_a_number_is_rounded_to_a_half_first():
    x = np.arange(1000, dtype=np.float16)
    same(ow.multiply(x, 0.1), x * 0.1)
    same(ow.equal(x * 0.1, 0.1), x == 1)
    same(ow.multiply(x, np.float64(0.1)), x * np.float64(0.1))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", RELATIONS)
def test_integers_compare_exactly(name, backend):
    function, holds = ow.with_backend(getattr(ow, name), backend), getattr(operator, RELATIONS[name])
    signed, unsigned = edges("int64"), edges("uint64")
    others = [unsigned[:, None], 2**53 + 1, 2.0**53, -0.5, 2**63, 2.0**63, -(2**70), 10**400, np.inf, np.nan]
    for x, other in [*((signed, each) for each in others), (np.array([True, False]), 0.5), (unsigned, -1)]:
        exact = np.asarray(x, object), np.asarray(other, object)
        np.testing.assert_array_equal(function(x, other), holds(*exact), str(other))
        np.testing.assert_array_equal(function(other, x), holds(*exact[::-1]), str(other))


def test_a_number_that_does_not_fit_is_refused():
    x = np.zeros(3, np.uint8)
    for call in (
        lambda: ow.add(x, -1),
        lambda: ow.where(x > 0, x, 256),
        lambda: ow.clip(x, 256),
        lambda: ow.power(x, 10**5000),
    ):
        with pytest.raises(ow.ShapeError, match="expected 0 to 255, the range of uint8"):
            call()
    same(ow.divide(x + 1, 1000), (x + 1) / 1000)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", INTEGERS)
def test_floats_saturate_into_integers(source, target):
    low, high = BY_NAME[target].limits
    x = np.concatenate([specials(source), edges("int64").astype(source), edges(target).astype(source) - 0.5])
    x = np.concatenate([x, np.nextafter(x, 0)])
    expected = [0 if each != each else int(min(max(each, low), high)) for each in x.tolist()]
    assert ow.astype(x, dtype=target).tolist() == expected


@pytest.mark.parametrize(("dtype", "infinity"), [("float16", 0x7C00), ("bfloat16", 0x7F80)])
def test_a_float64_becomes_a_half_with_one_rounding(dtype, infinity):
    bits = np.arange(infinity, dtype=np.uint16)
    halves = bits.view(BY_NAME[dtype].numpy).astype(np.float64)
    ties, below = (halves[:-1] + halves[1:]) / 2, bits[:-1]
    around = np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)
    for x, expected in zip(around, (below, below + below % 2, below + 1), strict=True):
        assert np.array_equal(ow.astype(x, dtype=dtype).view(np.uint16), expected)
        assert np.array_equal(ow.astype(-x, dtype=dtype).view(np.uint16), expected | 0x8000)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_integer_becomes_a_bfloat16_with_one_rounding(backend):
    convert = ow.with_backend(ow.astype, backend)
    for dtype, bit in (("int32", 30), ("int64", 60)):
        tie = (1 << bit) + (1 << bit - 8)
        got = convert(np.array([tie, tie + 1, -tie - 1, -tie], dtype), dtype="bfloat16").astype(float)
        assert got.tolist() == [1 << bit, 129 << bit - 7, -129 << bit - 7, -1 << bit]


def test_unknown_sizes_broadcast():
    def shape(*shapes):
        return infer(ow.add, *(ow.Spec(each, "float32") for each in shapes)).shape

    assert shape((None, 1, None, None), (None, 5, 1)) == (None, None, 5, None)
    assert shape((None,), (0,)) == (0,)
    assert shape(None, (3,)) is None
    with pytest.raises(
        ow.ShapeError, match=r"add: x2 has shape \(2, 4\); expected one that broadcasts with \(None, 3\)"
    ):
        shape((None, 3), (2, 4))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ow.relu, [0, 0, 1]),
        (ow.abs, [-1, 0, 1]),
        (lambda x: ow.maximum(x, 0), [0, 0.5, 1]),
        (lambda x: ow.clip(x, 0, 1), [0, 1, 0]),
        (lambda x: ow.power(x, 0), [0, 0, 0]),
        (lambda x: ow.power(x, np.array([2, 0, 1], np.uint8)), [-4, 0, 1]),
        (lambda x: ow.power(np.zeros(3), ow.abs(x)), [0, 0, 0]),
        (lambda x: ow.atan2(x, 0), [0, 0, 0]),
        (lambda x: ow.silu(ow.where(ow.equal(x, 0), x, x + np.array([-np.inf, 0, np.inf]))), [0, 0.5, 1]),
        (lambda x: ow.gelu(x * 1e200), [0, 0.5e200, 1e200]),
    ],
)
def test_gradients_at_corners(function, expected):
    graph = ow.Graph()
    x = graph.input("x", (3,), "float64")
    (gradient,) = graph.gradients(ow.sum(function(x)), [x])
    (got,) = graph.run({"x": np.array([-2.0, 0, 2])}, outputs=[gradient]).values()
    np.testing.assert_allclose(got, expected)


@pytest.mark.parametrize(
    ("function", "dtype", "x", "slope"),
    [
        (ow.asinh, "bfloat16", [0, -1024, 2.0**100], [1, 2.0**-10, 2.0**-100]),
        (ow.acosh, "bfloat16", [1.25, 1024, 2.0**100, np.inf], [4 / 3, 2.0**-10, 2.0**-100, 0]),
        (ow.atan, "float16", [512], [2.0**-18]),
    ],
)
def test_a_halfs_gradient_far_from_zero_is_rounded_once(function, dtype, x, slope):
    graph = ow.Graph()
    value = graph.input("x", (len(x),), dtype)
    graph.output(graph.gradients(function(value), value), "slope")
    assert graph.run({"x": x}, backend="reference")["slope"].tolist() == list(map(BY_NAME[dtype].round, slope))

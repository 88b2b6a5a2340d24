"""The float functions keep the errors that their docstrings state, against the platform's wider functions."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from support.map_samples import arguments, pairs
from support.processes import run_python

import opwright as ow
from opwright.core.operator import apply_rule
from opwright.ops import builtin_functions

OPERATORS = {function.__name__: ow.declaration(function) for function in builtin_functions()}
BOUNDS = {
    name: float(found[1]) for name, each in OPERATORS.items() if (found := re.search(r"within ([\d.]+) ULP", each.doc))
}


def special(name, x):
    """erf or erfc. The C library's will do for float64, and a longer float takes mpmath."""
    if x.dtype == np.float64:
        return np.vectorize(getattr(math, name), "d")(x)
    mp = pytest.importorskip("mpmath").mp

    def one(value):
        with mp.workprec(80):
            fraction, exponent = mp.frexp(getattr(mp, name)(mp.mpf(float(value)) + float(value - float(value))))
            return np.ldexp(np.longdouble(float(fraction)) + float(fraction - float(fraction)), exponent)

    return np.array([value if np.isnan(value) else one(value) for value in np.clip(x, -40, 40)])


def sigmoid(x):
    return np.where(x < 0, np.exp(x), 1) / (1 + np.exp(-abs(x)))


EXACT = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": sigmoid,
    "silu": lambda x: np.maximum(x, -1e4) * sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "erf": lambda x: np.copysign(special("erf", x), x),
    "erfc": lambda x: special("erfc", x),
    "gelu": lambda x: np.maximum(x, -1e4) * (special("erfc", -x / np.sqrt(x.dtype.type(2))) / 2),
}


def exact_function(name):
    """For a function that NumPy lacks and that is not listed here, the declared oracle, which works in float64."""
    operator = OPERATORS[name]

    def declared(*operands):
        call = operator.check(dict.fromkeys(operator.inputs, ow.Spec(None, "float64")))
        return apply_rule(operator.oracle, dict(zip(operator.inputs, operands, strict=True), call=call))

    return EXACT.get(name) or getattr(np, name, declared)


def check(name, operands, wide, bound):
    """The error counts in units of the last place of the operands' dtype. Infinities, NaNs and zeros must match."""
    dtype, info = operands[0].dtype, ml_dtypes.finfo(operands[0].dtype)
    got = getattr(ow, name)(*operands)
    assert got.dtype == dtype
    with np.errstate(all="ignore"):
        got, exact = got.astype(wide), exact_function(name)(*(x.astype(wide) for x in operands))
        exponent = np.frexp(np.maximum(abs(exact), float(info.tiny)))[1]
        errors = abs(got - exact) / np.ldexp(wide(1), exponent - info.nmant - 1)
        right = (errors <= bound) | (got == exact.astype(dtype).astype(wide)) | (np.isnan(got) & np.isnan(exact))
    right &= (exact != 0) | (np.signbit(got) == np.signbit(exact))
    assert right.all(), ([x[~right][:3] for x in operands], errors[~right][:3])


def operands_for(name, dtype, count):
    rng = np.random.default_rng(0)
    return pairs(dtype, count, rng) if len(OPERATORS[name].inputs) == 2 else [arguments(dtype, count, rng)]


def test_every_inexact_elementwise_operator_states_its_bound():
    modules = {"exponentials", "trigonometric", "activations", "power"}
    named = {name for name in dir(ow) if getattr(ow, name).__module__.rpartition(".")[2] in modules}
    assert set(BOUNDS) >= named - {"relu"} | {"sqrt", "rsqrt", "log10"}


@pytest.mark.parametrize("name", BOUNDS)
def test_float32(name):
    check(name, operands_for(name, np.float32, 30_000), np.float64, BOUNDS[name])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a float that is wider than float64")
@pytest.mark.parametrize("name", [name for name in BOUNDS if name in EXACT or hasattr(np, name)])
def test_float64(name):
    count = 200 if name in ("erf", "erfc", "gelu") else 8_000
    check(name, operands_for(name, np.float64, count), np.longdouble, BOUNDS[name])


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", BOUNDS)
def test_every_half(name, half):
    every = np.arange(1 << 16, dtype=np.uint16)
    operands = [every.view(half), np.random.default_rng(0).permutation(every).view(half)]
    bound = 0.5 + BOUNDS[name] * 2.0 ** (ml_dtypes.finfo(half).nmant - 23)
    check(name, operands[: len(OPERATORS[name].inputs)], np.float64, bound)


def test_the_tanh_form_of_gelu():
    x = arguments(np.float32, 30_000, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        wide = np.maximum(x.astype(np.float64), -100)
        gate = math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3)
        exact = wide * sigmoid(gate)
        errors = abs(ow.gelu(x, approximate="tanh") - exact) / np.spacing(abs(exact).astype(np.float32))
    assert not (errors > 5 + 4 * np.maximum(-gate, 0)).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_answers_are_exact(dtype):
    whole = np.arange(-60, 60, dtype=dtype)
    np.testing.assert_array_equal(ow.log2(2**whole), whole)
    tens = range(11 if dtype is np.float32 else 23)
    assert ow.log10(np.array([float(10**each) for each in tens], dtype)).tolist() == list(tens)
    np.testing.assert_array_equal(ow.power(2, whole), 2**whole)
    np.testing.assert_array_equal(ow.rsqrt(4**whole), 2**-whole)
    np.testing.assert_array_equal(ow.power(whole, np.full_like(whole, 3)), whole * whole * whole)
    zero, large = np.zeros(1, dtype), np.array([50, np.inf], dtype)
    assert [function(zero)[0] for function in (ow.exp, ow.cos, ow.cosh, ow.erfc, ow.sigmoid)] == [1, 1, 1, 1, 0.5]
    assert all((function(large) == 1).all() for function in (ow.tanh, ow.erf, ow.sigmoid))


@pytest.mark.parametrize("exponent", [1, 2, 3, -1, 0.5, -0.5])
def test_a_common_exponent_keeps_the_special_values(exponent):
    x = arguments(np.float32, 2000, np.random.default_rng(0))
    got, general = ow.power(x, exponent), ow.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(got, general, rtol=3e-7, atol=3e-45)
    np.testing.assert_array_equal(np.signbit(got[got == got]), np.signbit(general[got == got]))


def test_a_cpu_without_fused_arithmetic_gives_the_same_bits():
    script = """
import hashlib, numpy as np, opwright as ow
x = np.linspace(-90, 90, 1001, dtype=np.float32) ** 3 / 7
print(hashlib.sha256(b"".join(f(x).tobytes() for f in (ow.tanh, ow.round, lambda x: ow.fmod(x, 1e-3)))).hexdigest())
"""
    assert run_python(script, OPWRIGHT_CPU_NAME="generic") == run_python(script)

"""Declaring operators: inference, the kinds of tensor, and the scalar vocabulary."""

from fractions import Fraction
from typing import Literal

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwright as ow
from opwright import scalar
from opwright.core import registry
from opwright.core.dtypes import BY_NAME
from opwright.loops import Map
from opwright.scalar.primitives import PRIMITIVES
from opwright.testing import check_operator

T = ow.DTypeVar("float32 int16")


@pytest.fixture(autouse=True)
def own_registry():
    before = dict(registry.FUNCTIONS)
    yield
    registry.FUNCTIONS.clear()
    registry.FUNCTIONS.update(before)


def infer(function, *shapes, dtypes=("float32",), **attributes):
    return ow.declaration(function).infer(*map(ow.Spec, shapes, dtypes), **attributes)


class TestUnknownSizes:
    def test_sizes_and_ranks_pass_through(self):
        assert infer(ow.adjacent_difference, None, y_dtype="int64") == ow.Spec(None, "int64")
        assert infer(ow.compare_and_bitpack, (None, 16), (), dtypes=["int8"] * 2) == ow.Spec((None, 2), "uint8")
        assert infer(ow.avg_pool1d, (None, 9), ksize=3).shape == (None, 3)
        assert infer(ow.avg_pool1d, (4, None), ksize=3).shape == (4, None)
        assert infer(ow.avg_pool1d_avg_matrix, None, ksize=2, strides=2, pads=(0, 0)).shape == (1, 16, 1, None)

    def test_one_input_fills_in_for_another(self):
        dtypes = "float32", "int32", "float32"
        assert infer(ow.index_add, (5, None), None, (None, 7), dtypes=dtypes).shape == (5, 7)
        assert infer(ow.index_add, None, (3,), (3, 7), dtypes=dtypes).shape == (None, 7)
        with pytest.raises(ow.ShapeError, match="index_add: updates"):
            infer(ow.index_add, (None, 6), None, (None, 7), dtypes=dtypes)
        with pytest.raises(ow.ShapeError, match="index_add: updates"):
            infer(ow.index_add, None, (4,), (3, 7), dtypes=dtypes)

    def test_a_dynamic_output_needs_its_count(self):
        assert infer(ow.unpack, (None, 4), num=2) == (ow.Spec((4,), "float32"),) * 2
        with pytest.raises(ow.ShapeError, match="num"):
            infer(ow.unpack, None)


def declare_total(oracle):
    def lower(terms, bias, sign, y):
        value = sum(map(scalar.element, terms[1:]), scalar.element(terms[0]))
        return Map((value if bias is None else value + scalar.element(bias)) * (1 if sign == "+" else -1), y)

    @ow.operator(
        inputs={"terms": ow.Input(T, presence="dynamic"), "bias": ow.Input(T, presence="optional")},
        outputs={"y": T},
        shape=lambda terms: terms[0].shape,
        lower=lower,
        oracle=oracle,
        error_scale=lambda terms: 50.0,
        cases=[ow.case([(70,), (70,)], ()), ow.case([(70,), (70,)], sign="-"), ow.refused([], raises=ow.ShapeError)],
    )
    def total(terms, bias=None, *, sign: Literal["+", "-"] = "+", out=None):
        """Add tensors."""

    return total


def right_oracle(terms, bias, sign):
    return (np.add(*terms) + (0 if bias is None else bias)) * (1 if sign == "+" else -1)


class TestUserOperator:
    def test_dynamic_and_optional_inputs(self):
        total = declare_total(right_oracle)
        check_operator(total)
        a = np.arange(3, dtype=np.float32)
        for _ in range(2):
            assert total([a, a]).tolist() == [0, 2, 4]
            assert total((a, [1, 1, 1]), 10, sign="-").tolist() == [-11, -12, -13]
        with pytest.raises(ow.DTypeError, match=r"total: terms\[1\] has dtype int16"):
            total([a, a.astype(np.int16)])

    def test_the_generic_tests_catch_a_disagreement(self):
        with pytest.raises(AssertionError, match="elements are wrong"):
            check_operator(declare_total(lambda terms: np.add(*terms)))

    def test_a_faulty_declaration_is_refused(self):
        rules = {"shape": None, "lower": None, "oracle": None, "cases": []}

        def faulty(x, *, option: dict): ...

        def unpack(x): ...

        for inputs, function, error, words in [
            ({"z": T}, faulty, TypeError, "positional parameters"),
            ({"x": ow.DTypeVar("int8")}, faulty, TypeError, "chooses the dtype"),
            ({"x": T}, faulty, TypeError, "attribute option"),
            ({"x": T}, unpack, ValueError, "already declared"),
        ]:
            with pytest.raises(error, match=words):
                ow.operator(inputs=inputs, outputs={"y": T}, **rules)(function)


def elementwise(build, source, result):
    variable = ow.DTypeVar(source)

    @ow.operator(
        inputs={"a": variable, "b": variable},
        outputs={"y": ow.DTypeVar(result)},
        shape=lambda a: a.shape,
        lower=lambda a, b, y: Map(build(scalar.element(a), scalar.element(b)), y),
        oracle=None,
        cases=[],
    )
    def pairwise(a, b): ...

    return pairwise


EDGES = {
    "float32": [-np.inf, -3e9, -200.5, -1.5, 0, 1e-45, 0.5, 1, 255.9, 3e9, np.inf, np.nan],
    "int8": [-128, -1, 0, 1, 100, 127],
    "uint32": [0, 1, 2**31, 2**32 - 1],
}


@pytest.mark.parametrize("dtype", EDGES)
@pytest.mark.parametrize("name", [name for name, row in PRIMITIVES.items() if row.total and hasattr(np, name)])
def test_each_primitive_is_numpys(name, dtype):
    row, (a, b) = PRIMITIVES[name], (grid.ravel() for grid in np.meshgrid(*[np.array(EDGES[dtype], dtype)] * 2))
    result = "bool" if row.compares else dtype
    function = elementwise(lambda *operands: scalar.apply(name, *operands[: row.arity]), dtype, result)
    if BY_NAME[dtype].kind not in row.llvm:
        with pytest.raises(TypeError, match="not defined"):
            function(a, b)
        return
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(function(a, b), getattr(np, name)(*(a, b)[: row.arity]))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_casts_saturate_and_where_selects(backend):
    x = np.array(EDGES["float32"], np.float32)
    function = ow.with_backend(elementwise(lambda a, b: scalar.where(a > 0.7, a + 1, b), "float32", "int8"), backend)
    assert function(x, x).tolist() == [-128, -128, -128, -1, 0, 0, 0, 2, 127, 127, 127, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@settings(derandomize=True, database=None, max_examples=300)
@given(st.floats(allow_nan=False) | st.floats(-7e4, 7e4) | st.integers(-(2**53), 2**53))
def test_numbers_round_as_numpy_rounds_them(dtype, number):
    with np.errstate(over="ignore"):
        assert BY_NAME[np.dtype(dtype).name].round(number) == float(np.float64(number).astype(dtype))


def test_a_large_integer_is_rounded_only_once():
    assert Fraction(BY_NAME["float32"].round(2**60 + 2**36 + 1)) == 2**60 + 2**37


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_float64_is_stored_as_a_half_with_one_rounding(backend, half):
    row = BY_NAME[half]
    ties = np.array([1 + 2.0**-row.precision, 1 + 3 * 2.0**-row.precision])
    x = np.concatenate([sign * (ties + nudge) for sign in (1, -1) for nudge in (-(2.0**-40), 0, 2.0**-40)])
    x = np.append(x, [1e300, -1e300, 1e-300, np.inf])
    y = ow.with_backend(elementwise(lambda a, b: 0 + a, "float64", half), backend)(x, x)
    assert y.astype(float).tolist() == [row.round(value) for value in x.tolist()]

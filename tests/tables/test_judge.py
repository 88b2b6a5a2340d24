import ml_dtypes
import numpy as np
import pytest

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.tables.leeway import foreign_expectations, with_ulps
from opwright.testing.judge import compare, judge

INF, NAN = np.inf, np.nan


def f32(*values):
    return np.array(values, np.float32)


def call_of(function, inputs, **attributes):
    operator = ow.declaration(function)
    return operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)


def passes(function, inputs, result, **attributes):
    return judge(call_of(function, inputs, **attributes), inputs, result) is None


def passes_as_foreign(function, inputs, result, ulps=0, **attributes):
    expected = [with_ulps(each, ulps) for each in foreign_expectations(call_of(function, inputs, **attributes), inputs)]
    return not any(mismatch for mismatch, _ in compare(expected, [np.asarray(result)]))


def stepped(array, ulps):
    return np.asarray(array.view(f"i{array.itemsize}") + ulps).view(array.dtype)


@pytest.mark.parametrize("got", [INF, -INF, NAN, 3e38])
@pytest.mark.parametrize(("terms", "answer"), [((1, INF), INF), ((-INF, 1), -INF), ((INF, -INF), NAN), ((NAN, 1), NAN)])
def test_nan_and_infinity_must_match(terms, answer, got):
    assert passes(ow.sum, [f32(*terms)], f32(got), keepdims=True) == np.array_equal(got, answer, equal_nan=True)


def test_finite_terms_may_overflow_in_some_order_but_a_function_may_not():
    assert passes(ow.sum, [f32(3e38, 3e38, -3e38)], f32(INF), keepdims=True)
    assert passes(ow.sum, [f32(3e38, 3e38, -INF)], f32(NAN), keepdims=True)
    assert [passes(ow.exp, [f32(100)], f32(got)) for got in (INF, NAN, -INF)] == [True, False, False]


def test_an_infinite_input_or_attribute_does_not_lift_the_bound():
    assert [passes_as_foreign(ow.gelu, [f32(-INF)], f32(got)) for got in (0, 0.2)] == [True, False]
    inputs = [f32(1), np.array([0, 0]), f32(1, -1)]
    assert [passes(ow.index_add, inputs, f32(got), alpha=INF) for got in (NAN, INF)] == [True, False]


def test_the_mean_of_the_least_integer_has_a_bound():
    x = np.array([-(2**63), 3, -(2**63)])
    assert passes_as_foreign(ow.mean, [x], stepped(np.array(x.mean()), 1))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
def test_a_copy_keeps_the_sign_of_zero_and_the_payload_of_nan(dtype):
    x = np.array([-0.0, NAN], dtype)
    x[1:] = stepped(x[1:], 3)
    assert passes(ow.transpose, [x], x.copy())
    assert not passes(ow.transpose, [x], np.concatenate([-x[:1], x[1:]]))
    assert not passes(ow.transpose, [x], np.array([-0.0, NAN], dtype))
    assert passes(ow.add, [x, x], np.array([0.0, NAN], dtype))


def test_integers_are_exact_past_the_precision_of_a_float():
    x = np.array([2**62, 1])
    assert [passes(ow.sum, [x], np.array(2**62 + last)) for last in (1, 0)] == [True, False]


def test_the_bound_follows_the_terms_and_not_the_result():
    x = f32(1e4, 1e-3, -1e4)
    assert passes(ow.sum, [x], np.array(x[0] + x[1] + x[2]))
    assert not passes(ow.sum, [f32(0, 1e-3, 0)], np.array(x[0] + x[1] + x[2]))


def test_a_long_sum_may_be_sequential_for_another_s_kernel_only():
    x = np.full(200_000, 0.1, np.float32)
    sequential = np.add.accumulate(x)[-1]
    assert passes_as_foreign(ow.sum, [x], sequential)
    assert not passes(ow.sum, [x], np.array(sequential))


def test_a_long_sum_that_cancels_still_has_a_bound_far_below_its_result():
    x = np.random.default_rng(0).uniform(-4, 4, 200_000).astype(np.float32)
    for ordered in (x, np.sort(x)):
        assert passes_as_foreign(ow.sum, [x], np.add.accumulate(ordered)[-1])
    assert not passes_as_foreign(ow.sum, [x], np.float32(x.sum() / 2))


def test_another_s_functions_get_a_few_ulps_and_may_flush_but_its_arithmetic_gets_none():
    x = f32(0.7, 1.3)
    assert passes_as_foreign(ow.exp, [x], stepped(np.exp(x.astype(float)).astype(np.float32), 4))
    assert not passes_as_foreign(ow.exp, [x], stepped(np.exp(x), 16))
    assert passes_as_foreign(ow.exp, [f32(-95)], f32(0))
    assert not passes(ow.exp, [f32(-95)], f32(0))
    assert not passes_as_foreign(ow.add, [x, x], stepped(x + x, 1))


def test_nan_passes_only_where_an_infinity_meets_what_underflows():
    def takes_nan(gate, up):
        return passes_as_foreign(ow.swiglu, [f32(gate), f32(up)], f32(NAN))

    assert takes_nan(-INF, 2) and takes_nan(-100, INF) and passes_as_foreign(ow.silu, [f32(-INF)], f32(NAN))
    assert not any(takes_nan(*pair) for pair in [(-100, 2), (-5, INF), (INF, 2), (0, 2)])
    assert not passes_as_foreign(ow.softmax, [f32(-INF, 1)], f32(NAN, 1))


def test_ulps_are_of_the_output_s_dtype_and_never_reach_copies_or_integers():
    x = np.array([1.1, 2.3], np.float16)
    assert [passes_as_foreign(ow.add, [x, x], stepped(x + x, step), ulps=2) for step in (2, 3)] == [True, False]
    assert not passes_as_foreign(ow.transpose, [x], stepped(x, 1), ulps=2)
    assert not passes_as_foreign(ow.negative, [np.array([5])], np.array([-4]), ulps=2)

"""What gradient rules share. They work on the tensors of any framework."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, float32, float64
from opwright.core.open_sizes import is_known
from opwright.core.operator import Call, Rule, naming, parameter_names
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.transforms import Chosen, Widened

Zeros = Callable[[Spec], Any]


def times(a: Any, b: Any) -> Any:
    """A product in a rule. A cotangent or a slope of 0 must not carry a NaN or an infinity along."""
    return ow.multiply_absorbing(a, b)


def over(a: Any, b: Any) -> Any:
    """A quotient in a rule, as `times` is a product."""
    return ow.divide_absorbing(a, b)


def by_precision(*, of_halves: Rule, otherwise: Rule) -> Rule:
    """For a slope that is quickest to find from the result, which a half does not keep, and more exact from x."""
    widened = Widened(of_halves)
    return Chosen(lambda x: otherwise if x.dtype == x.dtype.compute else widened)


def flat(name: str) -> Rule:
    """For an input of which a small change changes nothing."""
    return lambda call, zeros: zeros(call.arguments[name])


def summed_back(name: str, rule: Rule) -> Rule:
    """A rule whose result has the output's shape, as one for the input that was broadcast to it."""
    names = parameter_names(rule)[0]

    def gradient(**known: Any) -> Any:
        whole, call = rule(**{each: known[each] for each in names}), known["call"]
        shape = call.arguments[name].sizes
        return whole if tuple(whole.shape) == shape else ow.sum_to(whole, shape=shape)

    return naming(gradient, [*names, "call"])


def as_computed(value: Any, call: Call) -> Any:
    """An operand as the operator saw it, where its own dtype would wrap or overflow."""
    dtype = call.outputs[0].dtype.compute
    if isinstance(value, int | float):
        return float64.round(value)
    same = all(each.dtype == dtype for each in call.arguments.values() if isinstance(each, Spec))
    return value if same else ow.astype(value, dtype=dtype.name)


def scaled(tensor: Any, factor: float, dtype: DType) -> Any:
    if not isinstance(factor, int | float):  # It follows from a symbolic size.
        return tensor * factor
    # JAX would round a Python number to a half's precision and range first.
    return tensor * (np.float32(float32.round(factor)) if dtype.size == 2 else float64.round(factor))


def counting_dtype(count: int) -> str:
    return "int32" if is_known(count < 1 << 31) else "int64"


def counting(count: int, zeros: Zeros) -> Any:
    """0, 1, 2 and so on."""
    ones = ow.logical_not(zeros(Spec((count,), "bool")))
    return ow.astype(ow.cumsum(ones, axis=0, exclusive=True), dtype=counting_dtype(count))


def signed_root(x: Any) -> Any:
    return times(ow.sign(x), ow.sqrt(ow.abs(x)))


def products_of_others(values: Any, dtype: DType, over_all: Callable[[Any, str], Any]) -> Any:
    """For each factor of a product, that of the rest. Zeros, infinities and NaNs are set aside, not divided by.

    `over_all` takes terms and "sum" or "prod", and gives each term the total of those that it goes with.
    """

    def over_others(terms: Any) -> Any:
        return ow.subtract(over_all(terms, "sum"), terms)

    def others_among(flags: Any) -> Any:
        return over_others(ow.astype(flags, dtype=dtype.name))

    is_zero, is_nan, is_infinite = ow.equal(values, 0), ow.isnan(values), ow.isinf(values)
    factors = ow.where(ow.logical_or(is_zero, is_nan), 1, ow.where(is_infinite, ow.sign(values), values))
    product = over_all(factors, "prod")
    in_range = ow.logical_and(ow.isfinite(product), ow.greater(ow.abs(product), 2.0 ** (1 - dtype.max_exponent)))
    # Where the whole product leaves the range though that of the others does not, its root is still within it.
    roots = signed_root(factors)
    root = over(over_all(roots, "prod"), roots)
    rest = ow.where(in_range, over(product, factors), times(root, ow.abs(root)))
    rest = ow.where(ow.greater(others_among(is_infinite), 0), times(rest, math.inf), rest)
    rest = ow.where(ow.greater(others_among(is_nan), 0), times(rest, math.nan), rest)
    # A lone zero among the others stays a factor, so that second derivatives see it.
    zeros = others_among(is_zero)
    lone_zero = ow.where(ow.equal(zeros, 1), over_others(ow.where(is_zero, values, 0)), 0)
    return times(rest, ow.where(ow.equal(zeros, 0), 1, lone_zero))

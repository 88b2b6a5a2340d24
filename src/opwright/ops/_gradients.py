"""What gradient rules share. They work on the tensors of any framework."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, float32, float64
from opwright.core.operator import Call, Rule, naming, parameter_names
from opwright.core.spec import Spec

ow: Any = import_module("opwright")
"""Through this, a rule calls operators of any file, even one whose own rule calls back."""

Zeros = Callable[[Spec], Any]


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
    return "int32" if count < 1 << 31 else "int64"


def counting(count: int, zeros: Zeros) -> Any:
    """0, 1, 2 and so on."""
    ones = ow.logical_not(zeros(Spec((count,), "bool")))
    return ow.astype(ow.cumsum(ones, axis=0, exclusive=True), dtype=counting_dtype(count))


def products_of_others(values: Any, dtype: DType, over_all: Callable[[Any, str], Any]) -> Any:
    """For each factor of a product, that of the rest. Zeros are set aside, so that none is divided by.

    `over_all` takes terms and "sum" or "prod", and gives each term the total of those that it goes with.
    """

    def over_others(terms: Any) -> Any:
        return ow.subtract(over_all(terms, "sum"), terms)

    is_zero = ow.equal(values, 0)
    factors, other_zeros = ow.where(is_zero, 1, values), over_others(ow.astype(is_zero, dtype=dtype.name))
    # A lone zero among the others stays a factor, so that second derivatives see it.
    lone_zero = ow.where(ow.equal(other_zeros, 1), over_others(ow.where(is_zero, values, 0)), 0)
    return ow.multiply(ow.divide(over_all(factors, "prod"), factors), ow.where(ow.equal(other_zeros, 0), 1, lone_zero))

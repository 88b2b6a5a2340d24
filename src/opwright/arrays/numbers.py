"""Floats that change from call to call, such as a learning rate.

A signature holds its floats, and a rehearsal takes as long as hundreds of small calls. So once an operator has met many
floats, a new one goes in as a 0-d array, for which one script serves. So does a huge integer. Others become symbols.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from opwright.arrays.coercion import DTypeOf
from opwright.backends.cpu.runtime.signature import is_size
from opwright.core.dtypes import DType, as_dtype
from opwright.core.operator import Operator
from opwright.core.parameters import Array

# The arrays take another kernel variant, which a few numbers do not repay.
_FEW = 16
_MOST_REMEMBERED = 256

_met: dict[tuple[Operator, DType], set[object]] = defaultdict(set)


def _dtype_if_ndarray(value: Any) -> DType | None:
    return as_dtype(value.dtype) if type(value) is np.ndarray else None


def changing_numbers(
    operator: Operator, arguments: dict[str, Any], dtype_of: DTypeOf = _dtype_if_ndarray
) -> dict[str, Array]:
    """Arrays to pass in place of a call's numbers. There are none if the numbers deserve a script, or need one."""
    inputs = operator.inputs
    numbers = {
        name: arguments[name] for name in inputs if inputs[name].as_tensor and type(arguments[name]) in (int, float)
    }
    if all(map(is_size, numbers.values())):
        return {}
    variable = inputs[next(iter(numbers))].dtype
    beside = [arguments[name] for name in inputs if inputs[name].dtype is variable and name not in numbers]
    dtypes = {dtype_of(each) for each in beside if each is not None}
    dtype, values = dtypes.pop() if len(dtypes) == 1 else None, tuple(numbers.values())
    if dtype is None or any(inputs[name].dtype is not variable for name in numbers):
        return {}
    if values in (met := _met[operator, dtype]) or not all(_fits(value, dtype) for value in values):
        return {}
    if len(met) >= _MOST_REMEMBERED:
        _met[operator, dtype] = met = set([*met][:_FEW])
    met.add(values)
    if len(met) <= _FEW:
        return {}
    rounded = dtype.round if dtype.kind == "float" else int
    return {name: np.array(rounded(number), dtype.numpy) for name, number in numbers.items()}


def _fits(number: float, dtype: DType) -> bool:
    if dtype.kind == "float":
        # Logical operators take a number's truth, which rounding to 0 would change.
        return type(number) is int or (not math.isnan(number) and bool(dtype.round(number)) == bool(number))
    return dtype.is_integer and type(number) is int and dtype.limits[0] <= number <= dtype.limits[1]

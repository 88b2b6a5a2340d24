"""A call on NumPy arrays that the oracle answers, for an operator that has no kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.core.dtypes import as_dtype
from opwright.core.errors import DeclarationError
from opwright.core.operator import Call, apply_rule


def widen(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(widen, value))
    if not isinstance(value, np.ndarray):
        return value
    dtype = as_dtype(value.dtype)
    return value.astype({"float": np.float64, "complex": np.complex128}.get(dtype.kind, dtype.numpy))


def flatten(result: Any) -> list[Any]:
    """A function's results as a flat list."""
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, tuple) else [result]


def by_oracle(call: Call, inputs: Sequence[Any]) -> Any:
    """What the operator's function returns: the exact answer, rounded once."""
    widened = dict(zip(call.operator.inputs, map(widen, inputs), strict=True))
    with np.errstate(all="ignore"):
        exact = flatten(apply_rule(call.operator.oracle, call.arguments | widened | {"call": call}))
        if len(exact) != len(call.outputs):
            raise DeclarationError("oracle", f"gives {len(exact)} results", f"{len(call.outputs)}, in a tuple")
        results = [np.array(y).astype(spec.dtype.numpy) for y, spec in zip(exact, call.outputs, strict=True)]
    for result, spec in zip(results, call.outputs, strict=True):
        spec.matching(result.shape, "the shape of the oracle's answer")
    return call.structured(results)

"""Calls from the declared cases, for adaptors' tests. One dtype for each keeps the kernel variants few."""

import numpy as np
import pytest

import opwright as ow
from opwright.core.cases import Example, Refusal
from opwright.ops import builtin_functions
from opwright.testing.data import call_for, combinations_for, draw_input
from opwright.testing.judge import flatten


def cases():
    return [
        pytest.param(function, case, id=f"{function.__name__}-{number}")
        for function in builtin_functions()
        for number, case in enumerate(ow.declaration(function).cases)
        if not isinstance(case, Example | Refusal)
    ]


def drawn(function, case, dtype="float32", seed=0):
    """The call, its inputs and its attributes, with as many tensors as may be in `dtype`, and the rest in int32."""
    operator, rng = ow.declaration(function), np.random.default_rng(seed)
    rank = {dtype: 2, "int32": 1}
    dtypes = max(combinations_for(operator, case), key=lambda each: sum(rank.get(t.name, 0) for t in each.values()))
    call = call_for(operator, case, dtypes)
    inputs = [draw_input(rng, call, name) for name in operator.inputs]
    return call, inputs, {name: call.arguments[name] for name in operator.attributes}


def each_array(convert, value, kind=np.ndarray):
    """Inputs or results with every array converted."""
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(each_array(convert, item, kind) for item in value)
    return convert(value) if isinstance(value, kind) else value


def in_declared_dtypes(call, result):
    """JAX's results as NumPy arrays. Without x64 it holds 64-bit outputs in 32 bits."""
    leaves = [np.asarray(each) for each in flatten(result)]
    narrowed = {"int64": "int32", "uint64": "uint32", "float64": "float32"}
    assert [each.dtype.name for each in leaves] == [narrowed.get(y.dtype.name, y.dtype.name) for y in call.outputs]
    return tuple(each.astype(spec.dtype.numpy) for each, spec in zip(leaves, call.outputs, strict=True))

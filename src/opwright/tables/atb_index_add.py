"""ATB's IndexAddOperation: `index_add` in place, with a fourth input and narrower rules."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, bfloat16, float16, int32
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import declaration
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.ops.index_add import index_add
from opwright.tables.binding import Binding, named_parameters
from opwright.tables.row import Row
from opwright.testing.data import draw_input
from opwright.testing.judge import Mismatch, judge

# The values of indexType. The fourth input is alpha, or a count of the leading indices that apply.
_SCALED, _COUNTED = 1, 2


def bind_index_add(row: Row) -> Binding:
    parameters = named_parameters(row, ("indexType", "axis"))
    index_type = parameters.get("indexType")
    if type(index_type) is not int or index_type not in (_SCALED, _COUNTED):
        got = "is missing" if index_type is None else f"is {reprlib.repr(index_type)}"
        raise ShapeError("indexType", got, f"{_SCALED} or {_COUNTED}")
    x, indices, updates = _checked_inputs(row, index_type)
    call = declaration(index_add).check(
        {"x": x, "indices": indices, "updates": updates, "axis": parameters.get("axis", 0)}
    )
    axis = call.arguments["axis"]
    if index_type == _COUNTED and axis != 0:
        raise ShapeError("axis", f"is {axis}", f"0 under indexType {_COUNTED}")

    def customize(rng: np.random.Generator, position: int) -> Array | None:
        if position == 1 and index_type == _SCALED:
            return _distinct_indices(rng, indices.size, x.sizes[axis])
        if position == 1:
            return np.asarray(draw_input(rng, call, "indices"))
        if position == 3 and index_type == _COUNTED:
            return rng.integers(min(1, indices.size), indices.size, 1, np.int32, endpoint=True)
        return None

    def arguments(arrays: Sequence[Array]) -> tuple[list[Array], float]:
        *tensors, fourth = arrays
        if index_type == _SCALED:
            return tensors, float(fourth[0])
        count = int(fourth[0])
        if not 0 <= count <= indices.size:
            raise IndexRangeError("count", f"is {count}", f"0 to {indices.size}, the number of indices")
        return [tensors[0], tensors[1][:count], tensors[2][:count]], 1

    def run(arrays: Sequence[Array]) -> Array:
        tensors, alpha = arguments(arrays)
        index_add(*tensors, axis=axis, alpha=alpha, out=tensors[0])
        return tensors[0]

    def judge_result(arrays: Sequence[Array], result: Any) -> Mismatch | None:
        tensors, alpha = arguments(arrays)
        return judge(replace(call, arguments=call.arguments | {"alpha": alpha}), tensors, result)

    return Binding(call, customize, run, judge_result)


def _checked_inputs(row: Row, index_type: int) -> list[Spec]:
    names = ("x", "indices", "updates", "alpha" if index_type == _SCALED else "count")
    if len(row.inputs) != len(names):
        raise ShapeError("InNum", f"is {len(row.inputs)}", f"the inputs {', '.join(names)}")
    if other := [each for each in (*(t.layout for t in row.inputs), *row.outputs.layouts) if each not in (None, "ND")]:
        raise DTypeError("a tensor", f"has layout {other[0]}", "ND")
    x, indices, updates, fourth = (
        Spec(tensor.spec.shape, tensor.spec.dtype, name) for tensor, name in zip(row.inputs, names, strict=True)
    )
    _require_dtype(x, float16, bfloat16)
    _require_dtype(indices, int32)
    _require_dtype(fourth, x.dtype if index_type == _SCALED else int32)
    fourth.matching((1,), "a single value")
    if index_type == _COUNTED:
        x.with_rank(2)
    return [x, indices, updates]


def _require_dtype(spec: Spec, *choices: DType) -> None:
    if spec.dtype not in choices:
        raise DTypeError(spec.name, f"has dtype {spec.dtype}", " or ".join(map(str, choices)))


def _distinct_indices(rng: np.random.Generator, count: int, length: int) -> Array:
    """As ATB documents them: with m = min(count, length), all lie in [0, m) and the first m are distinct."""
    distinct = min(count, length)
    repeats = rng.integers(0, max(distinct, 1), count - distinct)
    return np.concatenate([rng.permutation(distinct), repeats]).astype(np.int32)

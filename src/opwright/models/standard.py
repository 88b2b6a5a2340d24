"""The standard ONNX operators that mean just what ours do, so that other runtimes can run a saved graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs, helper

from opwright.core.dtypes import DType, float16
from opwright.core.operator import Operator
from opwright.graph.building.node import Node, arguments_of
from opwright.graph.building.value import Value
from opwright.models.compose.maths import extremes
from opwright.models.from_onnx.elementwise import is_plain_exponent
from opwright.models.from_onnx.probabilities import exponents_summed
from opwright.models.from_onnx.schemas import schema_of
from opwright.models.from_onnx.specs import SAVED_AS_BITS, code_of
from opwright.models.from_onnx.table import MACROS, TRANSLATIONS

OPSET = 21
IR_VERSION = 10


@dataclass(frozen=True)
class Standard:
    op_type: str
    inputs: Sequence[Any]
    """Values, arrays, and None for one that is left out."""
    attributes: dict[str, Any] = field(default_factory=dict)


def _list(numbers: Sequence[int]) -> Any:
    return np.array(numbers, np.int64)


def _is_float(x: Value) -> bool:
    return x.dtype.kind == "float"


def _as_tensor(given: Value | float, dtype: DType) -> Any:
    """None if that would change it: ONNX does not promote, and a number beside a half keeps more digits than a half."""
    if isinstance(given, Value):
        return given if given.dtype is dtype else None
    if dtype.kind == "float":
        return np.array(dtype.round(given), dtype.numpy) if dtype.size > 2 or dtype.round(given) == given else None
    fits = dtype.is_integer and isinstance(given, int) and dtype.limits[0] <= given <= dtype.limits[1]
    return np.array(given, dtype.numpy) if fits else None


def _of_one_dtype(op_type: str, operands: Sequence[Any], first: Sequence[Value] = (), **attributes: Any) -> Any:
    dtype = next((each.dtype for each in operands if isinstance(each, Value)), None)
    tensors = [dtype and _as_tensor(each, dtype) for each in operands]
    return None if any(each is None for each in tensors) else Standard(op_type, [*first, *tensors], attributes)


def _elementwise(op_type: str, floats_only: bool = False, **attributes: Any) -> Callable[..., Any]:
    def standard(**operands: Any) -> Any:
        found = _of_one_dtype(op_type, list(operands.values()), **attributes)
        tensors = [each for each in operands.values() if isinstance(each, Value)]
        return found if not floats_only or all(map(_is_float, tensors)) else None

    return standard


def _reduction(op_type: str) -> Callable[..., Any]:
    def standard(x: Value, axis: Sequence[int] | None, keepdims: bool, skip_nan: bool) -> Any:
        if skip_nan:
            return None
        axes = _list(range(x.ndim) if axis is None else axis)
        return _is_float(x) and Standard(op_type, [x, axes], {"keepdims": int(keepdims), "noop_with_empty_axes": 1})

    return standard


def _matmul(x1: Value, x2: Value, transpose_x1: bool, transpose_x2: bool, dtype: DType | None) -> Any:
    if dtype is not None:
        return False
    if not transpose_x1 and not transpose_x2:
        return _of_one_dtype("MatMul", [x1, x2])
    flags = {"transA": int(transpose_x1), "transB": int(transpose_x2)}
    return x1.ndim == x2.ndim == 2 and x1.dtype.size > 2 and _of_one_dtype("Gemm", [x1, x2], (), **flags)


def _power(x1: Value | float, x2: Value | float) -> Any:
    is_read_as_number = isinstance(x2, Value) and is_plain_exponent(x2)
    return not is_read_as_number and _elementwise("Pow", floats_only=True)(x1=x1, x2=x2)


def _clip(x: Any, low: Any, high: Any) -> Any:
    """ONNX's defaults for the bounds are finite, so both are written."""
    if not isinstance(x, Value) or any(isinstance(each, Value) and each.ndim for each in (low, high)):
        return None
    lowest, highest = extremes(x.dtype)
    return _of_one_dtype("Clip", [x, lowest if low is None else low, highest if high is None else high])


def _cast(x: Value, dtype: DType) -> Any:
    """ONNX leaves a float undefined where it does not fit an integer."""
    return not (_is_float(x) and dtype.is_integer) and Standard("Cast", [x], {"to": code_of(dtype)})


def _slice(x: Value, starts: Any, stops: Any, steps: Any, axes: Any) -> Any:
    """Going backwards, ONNX treats a start before the first element differently."""
    lists = [starts, stops, axes or range(len(starts)), steps or [1] * len(starts)]
    return min(steps or [1]) > 0 and Standard("Slice", [x, *map(_list, lists)])


def _pad(x: Value, pads: Any, mode: str, value: float, axes: Any) -> Any:
    filler = _as_tensor(value, x.dtype)
    if mode == "constant" and filler is not None and min(pads, default=0) >= 0:
        pads = pads * 2 * (x.ndim if axes is None else len(axes)) if len(pads) == 1 else pads
        return Standard("Pad", [x, _list(pads[::2] + pads[1::2]), filler, None if axes is None else _list(axes)])
    return None


def _split(x: Value, num: int | None, sizes: Any, axis: int) -> Any:
    if (size := x.spec.length(axis)) is None:
        return None
    parts = [size // num] * num if num else [size - sum(sizes) - 1 if each < 0 else each for each in sizes]
    return Standard("Split", [x, _list(parts)], {"axis": axis})


_SAME = {
    **{
        name: name.capitalize() for name in ("abs", "add", "ceil", "equal", "floor", "greater", "less", "round", "sign")
    },
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "greater_equal": "GreaterOrEqual",
    "invert": "BitwiseNot",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "relu": "Relu",
    "subtract": "Sub",
}
_SAME_FOR_FLOATS = {
    **{name: name.capitalize() for name in ("erf", "exp", "reciprocal", "sigmoid", "softplus", "sqrt")},
    **{
        name: name.capitalize()
        for base in ("sin", "cos", "tan")
        for name in (base, f"a{base}", f"{base}h", f"a{base}h")
    },
    "divide": "Div",
}
# Not here: `gather`, since ONNX's takes negative indices, and `min` and `max`, since its take empty axes.
# `log` and `softmax` are left out where reading them back would round differently.
_TABLE: dict[str, Callable[..., Any]] = {
    **{ours: _elementwise(theirs) for ours, theirs in _SAME.items()},
    **{ours: _elementwise(theirs, floats_only=True) for ours, theirs in _SAME_FOR_FLOATS.items()},
    "astype": _cast,
    "broadcast_to": lambda x, shape: x.has_sizes and Standard("Expand", [x, _list(shape)]),
    "clip": _clip,
    "concat": lambda xs, axis: _of_one_dtype("Concat", xs, axis=axis),
    "fmod": _elementwise("Mod", floats_only=True, fmod=1),
    "gelu": lambda x, approximate: _is_float(x) and Standard("Gelu", [x], {"approximate": approximate}),
    "log": lambda x: _is_float(x) and not exponents_summed(x) and Standard("Log", [x]),
    "log_softmax": lambda x, axis: Standard("LogSoftmax", [x], {"axis": axis}),
    "matmul": _matmul,
    "mean": _reduction("ReduceMean"),
    "pad": _pad,
    "power": _power,
    "prod": _reduction("ReduceProd"),
    "reshape": lambda x, shape: Standard("Reshape", [x, _list(shape)], {"allowzero": 1}),
    "slice": _slice,
    "softmax": lambda x, axis: x.dtype is not float16 and Standard("Softmax", [x], {"axis": axis}),
    "split": _split,
    "square": lambda x: Standard("Mul", [x, x]),
    "sum": _reduction("ReduceSum"),
    "tile": lambda x, reps: len(reps) == x.ndim > 0 and Standard("Tile", [x, _list(reps)]),
    "transpose": lambda x, axes: Standard("Transpose", [x], {"perm": [a % x.ndim for a in axes]} if axes else {}),
    "where": lambda condition, x1, x2: _of_one_dtype("Where", [x1, x2], [condition]),
}


def standard_form(node: Node) -> Standard | None:
    assert node.op is not None
    if any(each.dtype in SAVED_AS_BITS or each.shape is None for each in (*node.inputs, *node.outputs)):
        return None
    if not isinstance(node.op, Operator):
        return _as_it_came(node)
    if node.op.name not in _TABLE:
        return None
    arguments = arguments_of(node.op, node.inputs, node.counts, node.attributes)
    found: Standard | None = _TABLE[node.op.name](
        **{name: arguments[name] for name in (*node.op.inputs, *node.op.attributes)}
    )
    return found if found and _can_be_read(found, node) else None


def _can_be_read(found: Standard, node: Node) -> bool:
    """Whether ONNX's operator, and our translation of it, take these dtypes and give the node's."""
    schema = schema_of(found.op_type, "", OPSET)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs = zip(schema.inputs, found.inputs, strict=False)
    pairs = [
        (formal, each) for formal, each in (*inputs, (schema.outputs[0], node.outputs[0])) if isinstance(each, Value)
    ]
    chosen: dict[str, DType] = {}
    return all(
        f"tensor({TensorProto.DataType.Name(code_of(each.dtype)).lower()})"
        in allowed.get(formal.type_str, [formal.type_str])
        and chosen.setdefault(formal.type_str, each.dtype) is each.dtype
        and (each.dtype.kind != "complex" or TRANSLATIONS[found.op_type].moves)
        for formal, each in pairs
    )


def _as_it_came(node: Node) -> Standard | None:
    """An imported node that waits for the run, if its version is the one in our opset."""
    assert node.op is not None
    op_type, attributes = node.op.name.removeprefix("onnx."), dict(node.attributes)
    if MACROS.get(op_type) is not node.op or not defs.has(op_type, OPSET):
        return None
    schema, inputs = schema_of(op_type, "", OPSET), list[Any](node.inputs)
    if attributes.pop("version") != schema.since_version:
        return None
    for place in attributes.pop("absent", ()):
        inputs.insert(place, None)
    attributes.pop("outputs", None)
    for name, value in attributes.items():
        kind = int(schema.attributes[name].type)
        value = TensorProto.FromString(value) if kind == AttributeProto.TENSOR else value
        attributes[name] = helper.make_attribute(name, value, attr_type=kind)
    return Standard(op_type, inputs, attributes)

"""ONNX's types and our specs."""

from typing import Any

from onnx import TensorProto, helper

from opwright.core.dtypes import BY_NAME, UNSIGNED_BY_SIZE, DType, complex32
from opwright.core.spec import Spec
from opwright.models.assembly import UNKNOWN, foreign_dtype
from opwright.models.errors import ModelError, UnsupportedError
from opwright.models.limits import MOST_AXES

SAVED_AS_BITS = {dtype: f"opwright.{name}" for name, dtype in BY_NAME.items() if dtype is complex32 or dtype.is_float8}
"""The denotations on unsigned tensors whose elements are the bits of these dtypes.

ONNX has no complex32, and its casts and quantisers treat float8 in ways that are not translated.
"""
_DENOTED = {denotation: dtype for dtype, denotation in SAVED_AS_BITS.items()}

_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
_DTYPES = {
    TensorProto.DataType.Value(_ONNX_NAMES.get(name, name.upper())): dtype
    for name, dtype in BY_NAME.items()
    if dtype not in SAVED_AS_BITS
}
_CODES = {dtype.name: code for code, dtype in _DTYPES.items()}
_CODES |= {dtype.name: _CODES[UNSIGNED_BY_SIZE[dtype.size].name] for dtype in SAVED_AS_BITS}
_FOREIGN_CODES = {name.lower(): code for name, code in TensorProto.DataType.items()}

ANY_RANK = "opwright.any_rank"
"""The denotation on the only axis of a graph's input or output, which must have a shape: not even the rank is known."""


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    known = code in TensorProto.DataType.values()
    return foreign_dtype(TensorProto.DataType.Name(code).lower() if known else f"number {code}")


def our_dtype(code: int) -> DType:
    if (dtype := dtype_of(code)).kind == "opaque":
        raise UnsupportedError(f"dtype {dtype}")
    return dtype


def denoted(dtype: DType, denotation: str) -> DType:
    """What a tensor of this dtype holds."""
    meant = _DENOTED.get(denotation, dtype)
    return meant if meant.size == dtype.size and dtype.kind == "uint" else dtype


def code_of(dtype: DType) -> int:
    return int(_CODES.get(dtype.name) or _FOREIGN_CODES.get(dtype.name, TensorProto.UNDEFINED))


def spec_of(kind: Any) -> Spec:
    """Of a TypeProto."""
    if (form := kind.WhichOneof("value")) != "tensor_type":
        return Spec(None, foreign_dtype(form.removesuffix("_type"))) if form else UNKNOWN
    if not kind.tensor_type.elem_type:
        return UNKNOWN
    dtype = denoted(dtype_of(kind.tensor_type.elem_type), kind.denotation)
    axes = kind.tensor_type.shape.dim
    if len(axes) > MOST_AXES:
        raise ModelError("a tensor", f"has {len(axes)} axes", f"at most {MOST_AXES}")
    if not kind.tensor_type.HasField("shape") or any(axis.denotation == ANY_RANK for axis in axes):
        return Spec(None, dtype)
    # Some exporters write -1 for an unknown size.
    return Spec(tuple(a.dim_value if a.HasField("dim_value") and a.dim_value >= 0 else None for a in axes), dtype)


def type_of(spec: Spec) -> Any:
    kind = helper.make_tensor_type_proto(code_of(spec.dtype), spec.shape)
    if spec.dtype in SAVED_AS_BITS:
        kind.denotation = SAVED_AS_BITS[spec.dtype]
    return kind

"""TensorFlow's dtypes, shapes and constants."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2

from opwright.core.dtypes import BY_NAME, DType, bool_
from opwright.core.parameters import Array
from opwright.core.spec import Shape
from opwright.models.assembly import foreign_dtype
from opwright.models.errors import ModelError
from opwright.models.limits import MOST_AXES, checked_shape

_OUR_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
# Where a constant lists its elements, and as what. Halves are listed by their bits, complex numbers in two parts.
_LISTS = {
    "bool": ("bool_val", "bool"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
}


def dtype_of(code: int) -> DType:
    if code not in types_pb2.DataType.values():
        return foreign_dtype(f"number {code}")
    name = types_pb2.DataType.Name(code).removeprefix("DT_").lower()
    dtype = BY_NAME.get(_OUR_NAMES.get(name, name))
    return dtype if dtype and not dtype.is_float8 else foreign_dtype(name)


def shape_of(shape: Any) -> Shape:
    if len(shape.dim) > MOST_AXES:
        raise ModelError("a shape", f"has {len(shape.dim)} axes", f"at most {MOST_AXES}")
    return None if shape.unknown_rank else tuple(None if each.size < 0 else each.size for each in shape.dim)


def array_of(tensor: Any) -> Array:
    """A read-only array. A list that is too short goes on with its last element, and an empty one stands for zeros."""
    dtype = dtype_of(tensor.dtype)
    shape = checked_shape([each.size for each in tensor.tensor_shape.dim], dtype, "its value")
    size = math.prod(shape)
    if content := tensor.tensor_content:
        if len(content) != size * dtype.size:
            raise ModelError("its value", f"has {len(content)} bytes", f"{size * dtype.size}, for {dtype}{list(shape)}")
        flat = np.frombuffer(content, np.uint8) != 0 if dtype is bool_ else np.frombuffer(content, dtype.numpy)
    else:
        field, listed_as = _LISTS.get(dtype.name, ("int_val", dtype.name))
        listed = np.array(getattr(tensor, field), np.int32 if field in ("int_val", "half_val") else listed_as)
        flat = listed.astype(listed_as).view(dtype.numpy)
        if flat.size > max(size, 1):
            raise ModelError("its value", f"lists {flat.size} elements", f"at most {size}, for shape {shape}")
        if flat.size <= 1:
            return np.broadcast_to(flat[0] if flat.size else np.zeros((), dtype.numpy), shape)
        flat = np.pad(flat, (0, size - flat.size), mode="edge")
    flat.flags.writeable = False
    return flat.reshape(shape)

"""PyTorch's dtypes, and CPU tensors as NumPy arrays of the same memory."""

from typing import Any

import numpy as np
import torch

from opwright.core.dtypes import BY_NAME, DType, as_dtype
from opwright.core.errors import DTypeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec

_OURS = {getattr(torch, name): row for name, row in BY_NAME.items()}
# The types that NumPy knows only through ml_dtypes cross over as integers of their width.
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_FLOAT8_NAMES = [name for name in dir(torch) if name.startswith("float8_")]
_FOREIGN_TO_NUMPY = {torch.bfloat16, torch.complex32, *(getattr(torch, name) for name in _FLOAT8_NAMES)}


def dtype_of(dtype: Any, name: str = "") -> DType:
    if dtype in _OURS:
        return _OURS[dtype]
    if dtype not in _FOREIGN_TO_NUMPY:
        raise DTypeError(name, f"has dtype {dtype}", "one that NumPy or ml_dtypes has")
    import ml_dtypes

    return as_dtype(getattr(ml_dtypes, str(dtype).removeprefix("torch.")))


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def spec_of(tensor: Any, name: str = "") -> Spec:
    return Spec(tuple(tensor.shape), dtype_of(tensor.dtype, name), name)


def to_numpy(tensor: Any) -> Array:
    """The tensor must be on the CPU and need no gradient."""
    dtype = tensor.dtype
    if dtype in _FOREIGN_TO_NUMPY:
        array: Array = tensor.view(_BITS[dtype.itemsize]).numpy().view(dtype_of(dtype).numpy)
    else:
        array = tensor.numpy()
    return array


def from_numpy(array: Array) -> Any:
    dtype = array.dtype
    if not array.size:  # NumPy gives an empty array strides of 0, which PyTorch takes for a broadcast.
        return torch.empty(array.shape, dtype=torch_dtype(as_dtype(dtype)), device="cpu")
    if dtype.isbuiltin != 2:  # 2 marks a type that another package has added to NumPy.
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(_SIGNED[dtype.itemsize])).view(getattr(torch, dtype.type.__name__))


_SIGNED: dict[int, np.dtype[Any]] = {size: np.dtype(f"i{size}") for size in _BITS}

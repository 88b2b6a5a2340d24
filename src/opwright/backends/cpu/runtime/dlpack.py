"""Letting machine code read another framework's tensors, through DLPack's table of C functions."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime import cpython
from opwright.core.parameters import Array

VIEW = Variant("runtime.signature_kernel.view")

PAST_ANY_OFFSET = 1 << 40
"""A view of a tensor whose storage was freed has only its offset for an address, which is less than this."""

# From `dlpack.h`: the first version whose tensors always have strides, and the place of a function in the table.
_MAJOR, _LEAST_MINOR, _DLTENSOR_FROM_PY_OBJECT = 1, 2, 5


class Reading(NamedTuple):
    """Addresses, which follow those of `cpython.Api`. They are all 0 where there are only NumPy's arrays."""

    tensor_type: int = 0
    other_type: int = 0
    describe: int = 0
    PyErr_Clear: int = 0
    true: int = 0
    questions: int = 0
    offset_of: int = 0
    has_data: int = 0


class Tensors(NamedTuple):
    types: tuple[type, ...]
    numpy_dtype: Callable[[Any], np.dtype[Any]]
    offset_of: Callable[[Any], int]
    """In its storage, in elements. Asked only of a tensor whose address is low enough to be a mere offset."""
    has_data: Callable[[Any], bool]
    """Asked only of a tensor whose address is no more than its offset."""
    questions: tuple[Callable[[Any], bool], ...]
    """What else belongs in a tensor's signature."""
    words: Array

    def dtype_of(self, value: Any) -> np.dtype[Any] | None:
        return self.numpy_dtype(value) if type(value) in self.types else None

    def viewer(self, dtype: np.dtype[Any]) -> Callable[[Any], Array]:
        """A built-in function from a tensor that has a signature to an array on its memory, which it does not hold."""
        return cpython.builtin(VIEW, np.array([*self.words, id(dtype)], np.int64), dtype)


def tensors_of(
    types: tuple[type, type],
    numpy_dtype: Callable[[Any], np.dtype[Any]],
    offset_of: Callable[[Any], int],
    has_data: Callable[[Any], bool],
    *questions: Callable[[Any], bool],
) -> Tensors | None:
    """None if these types, or this Python, offer no such table as we know."""
    capsule, api = getattr(types[0], "__dlpack_c_exchange_api__", None), cpython.api()
    if api is None or type(capsule).__name__ != "PyCapsule":
        return None
    table = cpython.capsule_pointer(capsule, b"dlpack_exchange_api")
    major, minor = ctypes.cast(table, ctypes.POINTER(ctypes.c_uint32))[:2]
    if major != _MAJOR or minor < _LEAST_MINOR or not (describe := table[_DLTENSOR_FROM_PY_OBJECT]):
        return None
    clear = cpython.address_of_function(ctypes.pythonapi.PyErr_Clear)
    reading = Reading(id(types[0]), id(types[1]), describe, clear, id(True), id(questions), id(offset_of), id(has_data))
    return Tensors(types, numpy_dtype, offset_of, has_data, questions, np.array([*api, *reading], np.int64))

"""Kernels as built-in functions, and the functions of CPython and NumPy that such kernels call."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.core import system

_METH_FASTCALL = 0x80
# From NumPy's `_numpyconfig.h` and `__multiarray_api.h`.
_NUMPY_ABI, _ABI_OF_NUMPY, _NEW_FROM_DESCR = 0x0200_0000, 0, 94

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Api(NamedTuple):
    """Addresses: of objects, then of NumPy's function, then of CPython's."""

    none: int
    ndarray: int
    int_type: int
    float_type: int
    list_type: int
    tuple_type: int
    str_type: int
    dtype_metaclass: int
    PyArray_NewFromDescr: int
    Py_IncRef: int
    Py_DecRef: int
    PyBytes_FromStringAndSize: int
    PyDict_GetItemWithError: int
    PyErr_CheckSignals: int
    PyLong_AsLongLongAndOverflow: int
    PyObject_Vectorcall: int
    PyBytes_AsString: int
    PyErr_NoMemory: int
    PyList_AsTuple: int
    PyLong_FromSsize_t: int
    PyMem_RawFree: int
    PyMem_RawMalloc: int
    PyTuple_New: int


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def address_for_good(data: Any) -> int:
    """The address of data that is never freed, since native code may use it while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(data))
    return ctypes.addressof(data)


def address_of_function(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _definition(variant: Variant) -> int:
    return address_for_good(_MethodDefinition(variant.builder.encode(), variant.address(), _METH_FASTCALL, None))


def builtin(variant: Variant, subject: object, kept: object = None) -> Callable[..., Any]:
    """A function whose code is `kernel(subject, arguments, count)`. What is `kept` lives as long as it does."""
    function: Callable[..., Any] = _new_builtin(_definition(variant), subject, kept)  # In the place of its module.
    return function


@cache
def api() -> Api | None:
    """None where objects may be laid out in another way, or where no lock keeps other threads from changing them."""
    table = capsule_pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(table[_ABI_OF_NUMPY])() != _NUMPY_ABI or system.is_free_threaded():
        return None
    known = [*map(id, (None, np.ndarray, int, float, list, tuple, str, type(np.dtype))), table[_NEW_FROM_DESCR]]
    return Api(*known, *(address_of_function(ctypes.pythonapi[name]) for name in Api._fields[len(known) :]))

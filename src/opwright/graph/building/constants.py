"""One copy of each constant, however many traces and programs compute it."""

import zlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from opwright.core.parameters import Array

_alive: WeakValueDictionary[Any, Array] = WeakValueDictionary()


def interned(array: Array) -> Array:
    """The array, made read-only; or an earlier one with the same bits and layout, if something still holds that."""
    array.flags.writeable = False
    if not array.nbytes:
        return array
    earlier = _alive.setdefault((array.dtype, array.shape, array.strides, zlib.crc32(_bytes_of(array).data)), array)
    return earlier if earlier is array or np.array_equal(_bytes_of(earlier), _bytes_of(array)) else array


def _bytes_of(array: Array) -> Array:
    return array.ravel("K").view(np.uint8)

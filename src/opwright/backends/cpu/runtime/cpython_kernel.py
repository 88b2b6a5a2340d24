"""Reading Python's and NumPy's objects, at the offsets that their headers build into every compiled extension."""

from typing import Any

from opwright.backends.cpu.jit.simd import pointer
from opwright.backends.cpu.jit.values import Pointer, select, word
from opwright.core.dtypes import DType, int32, int64

WRITEABLE = 0x400
_FIRST_NON_NUMBER, _HALF = 17, 23


def _field(address: int, place: int, dtype: DType = int64) -> Any:
    """What lies this many words after the part that all objects share."""
    return pointer(address + object.__basicsize__ + 8 * place, dtype)[0]


def type_of(address: int) -> Any:
    return _field(address, -1)


def float_bits(number: int) -> Any:
    return _field(number, 0)


def length_of(sequence: int) -> Any:
    return _field(sequence, 0)


def list_items(sequence: int) -> Pointer:
    return pointer(_field(sequence, 1), int64)


def tuple_items(sequence: int) -> Pointer:
    return pointer(sequence + tuple.__basicsize__, int64)


def data_of(array: int) -> Any:
    return _field(array, 0)


def rank_of(array: int) -> Any:
    return _field(array, 1, int32)


def shape_of(array: int) -> Pointer:
    return pointer(_field(array, 2), int64)


def strides_of(array: int) -> Pointer:
    return pointer(_field(array, 3), int64)


def dtype_of(array: int) -> Any:
    return _field(array, 5)


def is_writeable(array: int) -> Any:
    return _field(array, 6, int32) & WRITEABLE > 0


def number_type(dtype: int) -> Any:
    """For one of NumPy's own numbers, a word that no other dtype or address equals. Otherwise 0."""
    traits = _field(dtype, 1)  # Its kind, character and byte order; and in the high half, its number.
    return select((traits >> 32 < _FIRST_NON_NUMBER) | (traits >> 32 == _HALF), traits | 1 << 62, word(0))


def item_size(array: int) -> Any:
    return _field(dtype_of(array), 3)

"""Reading a call's arguments into the signature and the registers that `signature.py` describes.

Tensors are read as DLPack describes them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.frame import call_function, record, words_in
from opwright.backends.cpu.jit.simd import address_of, least, most, pointer, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array
from opwright.backends.cpu.runtime import cpython_kernel as objects
from opwright.backends.cpu.runtime.cpython import Api
from opwright.backends.cpu.runtime.dlpack import PAST_ANY_OFFSET, Reading
from opwright.backends.cpu.runtime.signature import Flag, Signed
from opwright.core.dtypes import int32, int64
from opwright.core.spec import MOST_AXES
from opwright.core.symbols import LIMIT

SIGNED_WORDS = len(Signed._fields)
MOST_REGISTERS = 1 + 2 * MOST_AXES
"""Of one argument."""
_FLAG_BITS = max(Flag).bit_length()


class _Header(NamedTuple):
    """An array or a tensor."""

    data: Word
    rank: Word
    shape: Pointer
    strides: Pointer
    stride_unit: Word
    item_size: Word


def is_within_limit(value: Word) -> Any:
    return within(value + (LIMIT - 1), 2 * LIMIT - 1)


def is_sequence(api: Api, value: Word) -> Any:
    return (objects.type_of(value) == api.list_type) | (objects.type_of(value) == api.tuple_type)


@staged
def _write_sizes(array: _Header, sizes: Pointer) -> tuple[Word, Word, Word]:
    """Write its shape and its strides. Gives whether it is strided, or -1 if it is past the limit; and its bounds."""
    low, high, dense_stride, strided = array.data, array.data + array.item_size, array.item_size, 0
    is_empty = False
    for axis in range(array.rank - 1, -1, -1):
        size, stride = array.shape[axis], array.strides[axis] * array.stride_unit
        sizes[axis], sizes[array.rank + axis] = size, stride
        low, high = low + least((size - 1) * stride, 0), high + most((size - 1) * stride, 0)
        if size != 1 and stride != dense_stride:
            strided = 1
        if size >= LIMIT or not is_within_limit(stride):
            return -1, 0, 0
        dense_stride, is_empty = dense_stride * size, is_empty or not size
    return (0, 0, 0) if is_empty else (strided, low, high)


@staged
def are_equal(a: Pointer, b: Pointer, count: Word) -> Any:
    for place in range(count):  # noqa: SIM110 (a comprehension cannot be staged)
        if a[place] != b[place]:
            return False
    return True


@staged
def _canonical(api: Api, canonical: Word, value: Word) -> Word:
    found = call_function(api.PyDict_GetItemWithError, canonical, value)
    return found if found else value


@staged
def sign(
    api: Api,
    reading: Reading,
    canonical: Word,
    arguments: Pointer,
    count: Word,
    words: Pointer,
    frame: Pointer,
    room: Word,
) -> tuple[Word, Word]:
    """The words of the signature and the registers that it has written, at most `room` of each.

    There are no words if the call has no signature, or `out` is read-only. With an exception set, there are -1.
    """
    end, registers, overflow = 0, 0, stack_array(int32, 1)
    out_data, out_low, out_high = 0, 0, 0
    if objects.type_of(arguments[0]) == api.ndarray and not objects.is_writeable(arguments[0]):
        return 0, 0
    for place in range(count):
        items, length = arguments + place, 1
        if is_sequence(api, arguments[place]):
            is_list = objects.type_of(arguments[place]) == api.list_type
            items = objects.list_items(arguments[place]) if is_list else objects.tuple_items(arguments[place])
            length = objects.length_of(arguments[place])
            words[end], words[end + 1], words[end + 2] = objects.type_of(arguments[place]) | 1, length, 0
            end += SIGNED_WORDS
        for number in range(length):
            item, sizes = items[number], frame + (registers + 1)
            kind, detail, flags, used = objects.type_of(item), item, 0, 0
            if registers + MOST_REGISTERS > room:
                return 0, 0
            is_tensor = kind == reading.tensor_type or kind == reading.other_type
            if kind == api.ndarray or is_tensor:
                if is_tensor:
                    failed, tensor = described(reading, item)
                    if failed:
                        call_function(reading.PyErr_Clear)
                        return 0, 0
                    facts = facts_of(api, reading, item, tensor)
                    if facts <= 0:
                        return facts, 0
                    shape, strides, width = pointer(tensor.shape, int64), pointer(tensor.strides, int64), tensor.width()
                    array = _Header(tensor.data + tensor.byte_offset, tensor.rank(), shape, strides, width, width)
                    detail, flags = tensor.form, facts << _FLAG_BITS
                else:
                    detail, shape, strides = objects.rank_of(item), objects.shape_of(item), objects.strides_of(item)
                    array = _Header(objects.data_of(item), detail, shape, strides, 1, objects.item_size(item))
                    kind = objects.number_type(objects.dtype_of(item)) or _canonical(
                        api, canonical, objects.dtype_of(item)
                    )
                strided, low, high = _write_sizes(array, sizes)
                if strided < 0:
                    return 0, 0
                used, flags = array.rank << strided, flags | strided
                if not place:
                    out_data, out_low, out_high = array.data, low, high
                if low < out_high and out_low < high:
                    flags |= int(Flag.OVERLAPS_OUT)
                    alike = kind == words[0] and detail == words[1] and flags == words[2] & ~int(Flag.IS_OUT)
                    if not place or (alike and array.data == out_data and are_equal(sizes, frame + 1, used)):
                        flags |= int(Flag.IS_OUT)
                if item == arguments[0]:
                    flags |= int(Flag.IS_OUT)
            elif kind == api.float_type:
                detail = objects.float_bits(item)
            elif kind == api.int_type:
                sizes[0], detail, used = call_function(api.PyLong_AsLongLongAndOverflow, item, overflow), 0, 1
                if overflow[0] or not is_within_limit(sizes[0]):
                    detail, used = _canonical(api, canonical, item), 0
            elif kind == api.str_type or objects.type_of(kind) == api.dtype_metaclass:
                detail = _canonical(api, canonical, item)
            words[end], words[end + 1], words[end + 2], frame[registers] = kind, detail, flags, item
            end, registers = end + SIGNED_WORDS, registers + 1 + used
    return end, registers


_LOW_HALF = 0xFFFF_FFFF


class DLTensor(NamedTuple):
    data: Word
    device: Word
    """Its kind in the low half, and its number in the high one."""
    form: Word
    """The rank in the low half. In the high one, the dtype: a byte for its kind, and one for its bits."""
    shape: Word
    strides: Word
    byte_offset: Word

    def rank(self) -> Word:
        return self.form & _LOW_HALF

    def width(self) -> Word:
        return (self.form >> 40 & 0xFF) >> 3


def described(reading: Reading, tensor: Word) -> tuple[Any, DLTensor]:
    """With it, whether that failed, and so set an exception."""
    place = stack_array(int64, len(DLTensor._fields))
    return call_function(reading.describe, tensor, place) & 1, record(address_of(place), DLTensor)


def _asked(api: Api, question: Word, tensor: Word) -> Word:
    given = stack_array(int64, 1)
    given[0] = tensor
    return call_function(api.PyObject_Vectorcall, question, given, 1, 0)


@staged
def _answer(api: Api, reading: Reading, question: Word, tensor: Word) -> Word:
    """1 or 0; or -1, with an exception set."""
    answer = _asked(api, question, tensor)
    call_function(api.Py_DecRef, answer)
    return 1 if answer == reading.true else 0 if answer else -1


@staged
def _has_data(api: Api, reading: Reading, tensor: Word, found: DLTensor) -> Word:
    """As `_answer`. Real addresses are low too on macOS and Windows, and in a Python that is linked to a fixed one."""
    if found.data >= PAST_ANY_OFFSET:
        return 1
    if found.data:
        answer = _asked(api, reading.offset_of, tensor)
        if not answer:
            return -1
        offset = call_function(api.PyLong_AsLongLongAndOverflow, answer, stack_array(int32, 1))
        call_function(api.Py_DecRef, answer)
        if found.data > offset * found.width():
            return 1
    return _answer(api, reading, reading.has_data, tensor)


@staged
def facts_of(api: Api, reading: Reading, tensor: Word, found: DLTensor) -> Word:
    """Its device and its answers, as a positive word. That is 0 if it has no data, and -1 with an exception set."""
    facts = _has_data(api, reading, tensor, found)
    if facts <= 0 or found.rank() > MOST_AXES:
        return least(facts, 0)
    facts = found.device & 0xFFFF_0000_00FF
    for number in range(objects.length_of(reading.questions)):
        answer = _answer(api, reading, objects.tuple_items(reading.questions)[number], tensor)
        if answer < 0:
            return -1
        facts = 2 * facts + answer
    return facts


def view() -> Callable[..., int]:
    @staged
    def kernel(subject: Word, arguments: Word, count: Word) -> Word:
        words, strides = pointer(objects.data_of(subject), int64), stack_array(int64, MOST_AXES)
        api, reading = record(address_of(words), Api), record(address_of(words + words_in(Api)), Reading)
        dtype = words[words_in(Api) + words_in(Reading)]
        failed, found = described(reading, pointer(arguments, int64)[0])
        if failed:
            return 0
        for axis in range(found.rank()):
            strides[axis] = pointer(found.strides, int64)[axis] * found.width()
        call_function(api.Py_IncRef, dtype)  # The array takes over this reference.
        data, flags = found.data + found.byte_offset, objects.WRITEABLE if found.data else 0
        return call_function(
            api.PyArray_NewFromDescr, api.ndarray, dtype, found.rank(), found.shape, strides, data, flags, 0
        )

    return kernel

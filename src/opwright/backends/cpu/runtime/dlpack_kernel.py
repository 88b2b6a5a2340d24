"""Reading a tensor as DLPack describes it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.frame import call_function, record, words_in
from opwright.backends.cpu.jit.simd import address_of, least, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Word, stack_array
from opwright.backends.cpu.runtime import cpython_kernel as objects
from opwright.backends.cpu.runtime.cpython import Api
from opwright.backends.cpu.runtime.dlpack import PAST_ANY_OFFSET, Reading
from opwright.core.dtypes import int64
from opwright.core.spec import MOST_AXES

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


@staged
def _answer(api: Api, reading: Reading, question: Word, tensor: Word) -> Word:
    """1 or 0; or -1, with an exception set."""
    given = stack_array(int64, 1)
    given[0] = tensor
    answer = call_function(api.PyObject_Vectorcall, question, given, 1, 0)
    call_function(api.Py_DecRef, answer)
    return 1 if answer == reading.true else 0 if answer else -1


@staged
def facts_of(api: Api, reading: Reading, tensor: Word, found: DLTensor) -> Word:
    """Its device and its answers, as a positive word. That is 0 if it has no data, and -1 with an exception set."""
    facts = 1 if found.data >= PAST_ANY_OFFSET else _answer(api, reading, reading.has_data, tensor)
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

"""Reading a tensor as DLPack describes it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.frame import call_function, record
from opwright.backends.cpu.jit.simd import address_of, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.runtime import cpython_kernel
from opwright.backends.cpu.runtime.cpython import Api
from opwright.backends.cpu.runtime.dlpack import PAST_ANY_OFFSET, Reading
from opwright.core.dtypes import int64

MOST_AXES = 64
_CPU, _LOW_HALF = 1, 0xFFFF_FFFF


class DLTensor(NamedTuple):
    data: int
    device: int
    """Its kind, in the low half."""
    form: int
    """The rank in the low half, and the dtype in the high one."""
    shape: int
    strides: int
    byte_offset: int


def _described(reading: Reading, tensor: int) -> tuple[Any, DLTensor]:
    """With it, whether that failed, and so set an exception."""
    place = stack_array(int64, len(DLTensor._fields))
    return call_function(reading.describe, tensor, place) & 1, record(address_of(place), DLTensor)


@staged
def sign_tensor(api: Api, reading: Reading, tensor: int, words: Pointer) -> Any:
    """Write a tensor's part of a signature and return its length.

    That is 0 if it may have no data in the CPU's memory, and -1 with an exception set.
    """
    failed, found = _described(reading, tensor)
    if failed:
        call_function(reading.PyErr_Clear)
        return 0
    rank, given, answers = found.form & _LOW_HALF, stack_array(int64, 1), 0
    if found.device & _LOW_HALF != _CPU or found.data < PAST_ANY_OFFSET or rank > MOST_AXES:
        return 0
    for axis in range(rank):
        words[3 + 2 * axis], words[4 + 2 * axis] = (
            pointer(found.shape, int64)[axis],
            pointer(found.strides, int64)[axis],
        )
    given[0] = tensor
    for number in range(cpython_kernel.length_of(reading.questions)):
        answer = call_function(
            api.PyObject_Vectorcall, cpython_kernel.tuple_items(reading.questions)[number], given, 1, 0
        )
        if not answer:
            return -1
        answers = 2 * answers + (1 if answer == reading.true else 0)
        call_function(api.Py_DecRef, answer)
    words[0], words[1], words[2] = cpython_kernel.type_of(tensor), found.form, answers
    return 3 + 2 * rank


def view() -> Callable[..., int]:
    @staged
    def kernel(subject: int, arguments: int, count: int) -> Any:
        words = pointer(cpython_kernel.data_of(subject), int64)
        api, reading = record(address_of(words), Api), record(address_of(words + len(Api._fields)), Reading)
        own = words + (len(Api._fields) + len(Reading._fields))
        dtype, rank, shape = own[0], own[1], own + 2
        failed, found = _described(reading, pointer(arguments, int64)[0])
        if failed:
            return 0
        call_function(api.Py_IncRef, dtype)  # The array takes over this reference.
        data = found.data + found.byte_offset
        return call_function(api.PyArray_NewFromDescr, api.ndarray, dtype, rank, shape, shape + rank, data, 0, 0)

    return kernel

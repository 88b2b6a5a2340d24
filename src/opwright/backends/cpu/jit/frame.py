"""How a kernel finds its arrays, sizes and scratch in the call that `jobs.py` describes."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir

from opwright.backends.cpu.jit.simd import address_of, pointer
from opwright.backends.cpu.jit.values import WORD, Pointer, builder, stack_array, word
from opwright.backends.cpu.runtime.cpython_kernel import data_of
from opwright.backends.cpu.runtime.jobs import Header
from opwright.core.dtypes import DType, int64

Sizes = TypeVar("Sizes", bound=tuple[Any, ...])


_WORDS, _OBJECTS, _SCRATCH = range(3)


def new_call(words: int, objects: int, count: int) -> Any:
    """A call, on the stack, from the Python objects that a job is given."""
    call = stack_array(int64, 3)
    call[_WORDS], call[_OBJECTS] = words, objects
    call[_SCRATCH] = data_of(pointer(objects, int64)[count - 1]) + 63 & -64
    return address_of(call)


def objects_of(call: int) -> Any:
    """The address of the call's arrays, as a row of Python objects."""
    return pointer(call, int64)[_OBJECTS]


def own_words(call: int) -> Pointer:
    return pointer(pointer(call, int64)[_WORDS], int64) + len(Header._fields)


@cache
def words_in(kind: Any) -> int:
    """The length of a record. A field is one word, or a record of its own."""
    return sum(map(words_in, kind.__annotations__.values())) if hasattr(kind, "_fields") else 1


def record(address: int, kind: Callable[..., Sizes]) -> Sizes:
    """The words at an address, as a named tuple."""
    fields, offset = [], 0
    for field in kind.__annotations__.values():
        nested = hasattr(field, "_fields")
        fields.append(record(address + 8 * offset, field) if nested else pointer(address, int64)[offset])
        offset += words_in(field)
    return kind(*fields)


def held_array(objects: int, place: int, dtype: DType) -> Pointer:
    """The data of one of the arrays in a row of Python objects."""
    return pointer(data_of(pointer(objects, int64)[place]), dtype)


def header(call: int) -> Header:
    return record(pointer(call, int64)[_WORDS], Header)


def sizes(call: int, kind: Callable[..., Sizes]) -> Sizes:
    return record(address_of(own_words(call)), kind)


def tensor(call: int, place: int, dtype: DType) -> Pointer:
    return held_array(objects_of(call), place, dtype)


def scratch(call: int, worker: int, dtype: DType) -> Pointer:
    """This worker's scratch. A kernel that asked for none must not use the pointer."""
    return pointer(pointer(call, int64)[_SCRATCH] + worker * header(call).scratch_per_worker, dtype)


def call_function(address: int, *arguments: Any) -> Any:
    """Call machine code that takes and returns words."""
    words = [word(address_of(each) if isinstance(each, Pointer) else each).ir for each in arguments]
    signature = ir.FunctionType(WORD, [WORD] * len(words))
    return word(address).having(builder().call(builder().inttoptr(word(address).ir, signature.as_pointer()), words))


def read_rows(
    source: Pointer, layout: int, start: int, rows: int, pitch: int, length: int, buffer: Pointer
) -> tuple[Pointer, Any]:
    """Where to find `rows` spans of `length` elements, `pitch` apart in C order, and their pitch there.

    A dense input is read where it lies. Any other is first gathered into `buffer`.
    """
    size, strided = source.dtype.size, word(layout) > 0
    with builder().if_then(strided.ir, likely=False):
        gather = pointer(layout, int64)[0]
        call_function(gather, layout, source, start * size, rows, pitch * size, length * size, buffer)
    place = Pointer(source.dtype, builder().select(strided.ir, buffer.ir, (source + start).ir))
    return place, word(pitch).having(builder().select(strided.ir, word(length).ir, word(pitch).ir))


def read(source: Pointer, layout: int, start: int, length: int, buffer: Pointer) -> Pointer:
    """Where to find `length` elements from position `start` in C order."""
    return read_rows(source, layout, start, 1, 0, length, buffer)[0]

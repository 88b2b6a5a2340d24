"""How a kernel finds its arrays, sizes and scratch in the call that `jobs.py` describes."""

from typing import Any, TypeVar

from llvmlite import ir

from opwright.backends.cpu.jobs import Header
from opwright.backends.cpu.kernels.macros import macro
from opwright.backends.cpu.kernels.simd import address_of, pointer
from opwright.backends.cpu.kernels.values import WORD, Pointer, builder, word
from opwright.core.dtypes import DType, int64

Sizes = TypeVar("Sizes", bound=tuple[int, ...])


def _data_address(call: int, item: int) -> Any:
    # A tuple's items follow its header, and an array's data pointer follows the object header. Every compiled
    # extension has these offsets built in, through PyTuple_GET_ITEM and PyArray_DATA.
    array = pointer(word(call) + tuple.__basicsize__, int64)[item]  # type: ignore[arg-type]
    return pointer(array + object.__basicsize__, int64)[0]


def own_words(call: int) -> Pointer:
    return pointer(_data_address(call, 0), int64) + len(Header._fields)


@macro
def header(call: int) -> Header:
    words = pointer(_data_address(call, 0), int64)
    return Header(*(words[place] for place in range(len(Header._fields))))


@macro
def sizes(call: int, kind: type[Sizes]) -> Sizes:
    words = own_words(call)
    return kind(*(words[place] for place in range(len(kind.__annotations__))))


@macro
def tensor(call: int, place: int, dtype: DType) -> Pointer:
    return pointer(_data_address(call, place + 2), dtype)


@macro
def scratch(call: int, worker: int, dtype: DType) -> Pointer:
    """This worker's scratch. A kernel that asked for none must not use the pointer."""
    size = header(call).scratch_per_worker
    # With no scratch the tuple holds None, which has no data pointer to read.
    start = _data_address(call, _one_if_positive(size))
    return pointer((start + 63 & -64) + worker * size, dtype)


def _one_if_positive(size: Any) -> Any:
    return size.having(builder().zext((size > 0).ir, WORD))


def call_function(address: int, *arguments: Any) -> Any:
    """Call machine code that takes and returns words."""
    words = [word(address_of(each) if isinstance(each, Pointer) else each).ir for each in arguments]
    signature = ir.FunctionType(WORD, [WORD] * len(words))
    return word(address).having(builder().call(builder().inttoptr(word(address).ir, signature.as_pointer()), words))


@macro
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


@macro
def read(source: Pointer, layout: int, start: int, length: int, buffer: Pointer) -> Pointer:
    """Where to find `length` elements from position `start` in C order."""
    return read_rows(source, layout, start, 1, 0, length, buffer)[0]

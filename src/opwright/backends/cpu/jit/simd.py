"""The functions that kernels load, store and combine vectors with."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.values import (
    ADDRESS,
    WORD,
    Pointer,
    Vector,
    apply_primitive,
    builder,
    call_intrinsic,
    literal,
    llvm_type,
    word,
)
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bool_, int64, uint8


def least(a: Any, b: Any) -> Any:
    return apply_primitive("minimum", word(a), word(b))


def most(a: Any, b: Any) -> Any:
    return apply_primitive("maximum", word(a), word(b))


def within(value: int, bound: int) -> Any:
    """0 <= value < bound, in one comparison."""
    return Vector(bool_, 0, builder().icmp_unsigned("<", word(value).ir, word(bound).ir))


def divide(value: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` for numbers that are not negative, without its checks."""
    a, b = word(value), word(divisor)
    return a.having(builder().udiv(a.ir, b.ir)), a.having(builder().urem(a.ir, b.ir))


def pointer(address: int, dtype: DType) -> Pointer:
    return Pointer(dtype, builder().inttoptr(word(address).ir, ADDRESS))


def address_of(place: Pointer) -> Any:
    return Vector(int64, 0, builder().ptrtoint(place.ir, WORD))


def view(place: Pointer, dtype: DType) -> Pointer:
    return Pointer(dtype, place.ir)


def load_bits(place: Pointer, lanes: int) -> Vector:
    """Elements as they are stored."""
    return Vector(place.dtype, lanes, builder().load(place.to(llvm_type(place.dtype, lanes)), align=1))


def load(place: Pointer, lanes: int) -> Vector:
    """Elements in their compute type."""
    if place.dtype == bool_:
        return convert(load_bits(view(place, uint8), lanes), bool_)
    return widen(load_bits(place, lanes))


def as_stored(value: Vector, dtype: DType) -> Vector:
    return convert(convert(value, bool_), uint8) if dtype == bool_ else narrow(value, dtype)


def store(place: Pointer, value: Vector) -> None:
    stored = as_stored(value, place.dtype)
    builder().store(stored.ir, place.to(stored.ir.type), align=1)


def store_past_caches(place: Pointer, value: Vector) -> None:
    """`store`, at an address that `either_store` has approved."""
    stored = as_stored(value, place.dtype)
    alignment = min(stored.lanes * stored.dtype.size, 32)
    instruction = builder().store(stored.ir, place.to(stored.ir.type), align=alignment)
    instruction.set_metadata("nontemporal", builder().module.add_metadata([ir.IntType(32)(1)]))


def either_store(places: Sequence[Pointer], streaming: int, body: Callable[[Callable[..., None]], None]) -> None:
    """Emit `body(store)` twice: past the caches if `streaming` is set and the places allow it, else plainly."""
    misfit = reduce(operator.or_, map(address_of, places)) & 31 | 1 - word(streaming)
    with builder().if_else(builder().icmp_unsigned("==", misfit.ir, WORD(0))) as (past_caches, plainly):
        with past_caches:
            # Without these, LLVM merges the two copies and drops the hint.
            call_intrinsic("llvm.sideeffect", ir.VoidType())
            body(store_past_caches)
            call_intrinsic("llvm.sideeffect", ir.VoidType())
        with plainly:
            body(store)


def stream(place: Pointer, value: Vector, streaming: int) -> None:
    if value.lanes * place.dtype.size % 32 or (isinstance(streaming, int) and not streaming):
        store(place, value)
    else:
        either_store([place], streaming, lambda put: put(place, value))


def finish_streams(streaming: int) -> None:
    """Make streamed stores visible to other threads."""
    with builder().if_then((word(streaming) > 0).ir):
        builder().fence("seq_cst")


def prefetch(place: Pointer, offset: int = 0, size: int = 1) -> None:
    """Ask for `size` bytes, starting `offset` bytes on. The address need not be valid."""
    flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # For reading, into every cache, as data.
    for line in range(0, size, CACHE_LINE):
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), (view(place, uint8) + offset + line).ir, *flags)


def splat(value: Any, dtype: DType, lanes: int) -> Vector:
    """An integer, or the first lane of a vector, in every lane."""
    if not isinstance(value, Vector):
        return literal(value, dtype, lanes)
    if not value.lanes:
        lane = builder().insert_element(llvm_type(value.dtype, 1)(ir.Undefined), value.ir, WORD(0))
        value = Vector(value.dtype, 1, lane)
    return convert(value.shuffle([0]), dtype).shuffle([0] * lanes)


def from_bits(bits: int, dtype: DType, lanes: int) -> Vector:
    """A run-time constant, which travels in the low bits of a word, in every lane."""
    raw = splat(word(bits), UNSIGNED_BY_SIZE[dtype.size], lanes)
    return convert(raw, dtype) if dtype == bool_ else raw.bitcast(dtype)


def join(vectors: list[Vector]) -> Vector:
    """A power of two of vectors, end to end."""
    while len(vectors) > 1:
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def counting(lanes: int, dtype: DType) -> Vector:
    """0, 1, 2 and so on."""
    return Vector(dtype, lanes, llvm_type(dtype, lanes)(list(range(lanes))))


def lane_mask(flags: Vector) -> Any:
    """Truth values as the bits of an integer, the first lane lowest."""
    bits = builder().bitcast(flags.ir, ir.IntType(flags.lanes))
    return Vector(int64, 0, builder().zext(bits, WORD))


def set_bits(value: Any) -> Any:
    """How many bits are 1, in a word or in each lane."""
    return value.having(call_intrinsic("llvm.ctpop", value.ir.type, value.ir, overloads=[value.ir.type]))


def lowest_bit(value: Any) -> Any:
    """The place of the lowest 1 in a word that has one."""
    return value.having(
        call_intrinsic("llvm.cttz", value.ir.type, value.ir, ir.IntType(1)(1), overloads=[value.ir.type])
    )


def bit_length(value: Any) -> Any:
    """Of a word that is not negative."""
    zeros = call_intrinsic("llvm.ctlz", value.ir.type, value.ir, ir.IntType(1)(0), overloads=[value.ir.type])
    return 64 - value.having(zeros)


def reduced(operation: str, value: Vector) -> Any:
    """All the integer lanes combined by LLVM's "add", "or", "smin" or "smax", as a word."""
    name = f"llvm.vector.reduce.{operation}"
    lane = call_intrinsic(name, value.ir.type.element, value.ir, overloads=[value.ir.type])
    return word(0).having(builder().sext(lane, WORD))

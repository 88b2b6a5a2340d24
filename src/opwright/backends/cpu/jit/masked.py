"""Loads and stores of a vector's first lanes, which touch no memory after those."""

from llvmlite import ir

from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.simd import counting, load, splat, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, call_intrinsic, literal
from opwright.core.dtypes import UNSIGNED_BY_SIZE, bool_, int32

_ANY_ALIGNMENT = ir.IntType(32)(1)


def load_some(place: Pointer, lanes: int, count: Word) -> Vector:
    """`load`, of `count` elements unless that is None. The other lanes get 1, which takes no function's slow path."""
    if count is None:
        return load(place, lanes)
    kind = UNSIGNED_BY_SIZE[place.dtype.size]
    ones = literal(1, place.dtype.compute, lanes)
    ones = convert(ones, kind) if place.dtype == bool_ else narrow(ones, place.dtype).bitcast(kind)
    operands = place.ir, _ANY_ALIGNMENT, _mask(lanes, count).ir, ones.ir
    bits = ones.having(call_intrinsic(f"llvm.masked.load.v{lanes}i{8 * kind.size}.p0", ones.ir.type, *operands))
    return convert(bits, bool_) if place.dtype == bool_ else widen(bits.bitcast(place.dtype))


def store_some(place: Pointer, bits: Vector, count: Word) -> None:
    """Store `count` lanes, or all if that is None. They are as wide as the elements there, and are not converted."""
    bits = bits.bitcast(UNSIGNED_BY_SIZE[place.dtype.size])
    if count is None:
        store(view(place, bits.dtype), bits)
        return
    operands = bits.ir, place.ir, _ANY_ALIGNMENT, _mask(bits.lanes, count).ir
    call_intrinsic(f"llvm.masked.store.v{bits.lanes}i{8 * bits.dtype.size}.p0", ir.VoidType(), *operands)


def _mask(lanes: int, count: Word) -> Vector:
    return counting(lanes, int32) < splat(count, int32, lanes)

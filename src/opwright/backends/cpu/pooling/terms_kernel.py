"""What windows are made of, and how two terms merge: floats add, and integers give the larger.

So that a maximum takes one instruction, elements become signed integers in the same order, with NaN highest.
A `code` tells types of one width apart at run time: a float's infinity, or the bit to flip in an integer.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Word
from opwright.backends.cpu.jit.simd import counting, load_bits, splat, view
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, repeat_while, select, word
from opwright.backends.cpu.pooling.planes import signed_like
from opwright.core.dtypes import DType, int32, int64


def merged(a: Vector, b: Vector) -> Vector:
    return apply_primitive("add" if a.dtype.kind == "float" else "maximum", a, b)


def folded(total: Vector, start: Word, stop: Word, term: Callable[[Word], Vector], step: int = 1) -> Vector:
    """Emit a loop that merges the term for each number of a range onto `total`."""

    def turn(number: Vector, total: Vector) -> tuple[Vector, Vector]:
        return number + step, merged(total, term(number))

    return repeat_while(lambda number, _: number < stop, turn, word(start), total)[1]


def neutral(dtype: DType, lanes: int) -> Vector:
    """What leaves any term as it is. As a key it stands for minus infinity."""
    return splat(-0.0 if dtype.kind == "float" else dtype.limits[0], dtype, lanes)


def neutral_at(place: Pointer, lanes: int) -> Vector:
    return neutral(place.dtype.compute, lanes)


def padding_at(place: Pointer, lanes: int) -> Vector:
    """Neutral too, except that a sum of nothing else is a positive zero."""
    return splat(0, place.dtype, lanes) if place.dtype.kind == "float" else neutral(place.dtype, lanes)


def reordered(bits: Vector, dtype: DType, code: int) -> Vector:
    """From the bits of elements to their keys, or back. A negative NaN lands among the positive ones."""
    codes = splat(code, bits.dtype, bits.lanes)
    if dtype.kind == "float":
        return select(bits < 0, codes - bits, bits)
    return bits ^ codes


def load_keys(place: Pointer, lanes: int, code: int) -> Vector:
    return reordered(load_bits(view(place, signed_like(place.dtype)), lanes), place.dtype, code)


def load_ranks(place: Pointer, lanes: int, code: int) -> Vector:
    """Keys for telling which maximum is the first: both zeros are equal, and so are all NaNs."""
    if place.dtype.kind != "float":
        return load_keys(place, lanes, code)
    bits = load_bits(view(place, signed_like(place.dtype)), lanes)
    lowest, highest = bits.dtype.limits
    infinity = splat(code, bits.dtype, lanes)
    magnitude = apply_primitive("minimum", bits & highest, infinity + 1)
    return select(bits > infinity + lowest, magnitude, 0 - magnitude)


def load_placed_ranks(place: Pointer, lanes: int, code: int, position: int, pair: DType) -> Vector:
    """A rank above the complement of a position, each half of a `pair`, so that the largest is the first maximum."""
    half = int32 if pair == int64 else int64
    complements = splat(-1 - position, half, lanes) - counting(lanes, half)
    pairs = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    return complements.shuffle(pairs, convert(load_ranks(place, lanes, code), half)).bitcast(pair)

"""What windows are made of, and how two terms merge: floats add, and integers give the larger.

So that a maximum takes one instruction, elements become *keys*: signed integers in the same order, with NaN highest.
A `code` tells types of one width apart at run time: a float's infinity, or the bit to flip in an integer.
"""

from collections.abc import Callable
from functools import reduce

from opwright.backends.cpu.jit.control import rarely
from opwright.backends.cpu.jit.convert import convert, widen
from opwright.backends.cpu.jit.simd import counting, divide, least, load_bits, most, splat, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, apply_primitive, select
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.pooling.planes import Axis, signed_like
from opwright.core.dtypes import DType, int32, int64, uint8


def merged(a: Vector, b: Vector) -> Vector:
    if a.dtype.size <= 8:
        return apply_primitive("add" if a.dtype.kind == "float" else "maximum", a, b)
    # No vector instruction compares 16 bytes. A pair's lower half is never negative, so both halves compare alike.
    first, second = a.bitcast(int64), b.bitcast(int64)
    upper_first, upper_second = (each.shuffle([lane | 1 for lane in range(each.lanes)]) for each in (first, second))
    by_upper = select(upper_first > upper_second, first, second)
    return select(upper_first == upper_second, merged(first, second), by_upper).bitcast(a.dtype)


@staged
def folded(total: Vector, start: Word, stop: Word, term: Callable[[Word], Vector], step: int = 1) -> Vector:
    """`total`, merged with the term for each number of a range."""
    for number in range(start, stop, step):
        total = merged(total, term(number))
    return total


def every(mixed: Vector, first: int, step: int) -> Vector:
    return mixed.shuffle(range(first, mixed.lanes, step))


def total_of_each(mixed: Vector) -> Vector:
    """The totals of 8 equal groups of adjacent lanes. Merging neighbours in pairs takes the fewest shuffles."""
    while mixed.lanes % 16 == 0:
        mixed = merged(widen(every(mixed, 0, 2)), widen(every(mixed, 1, 2)))
    return reduce(merged, (widen(every(mixed, phase, mixed.lanes // 8)) for phase in range(mixed.lanes // 8)))


def neutral(dtype: DType, lanes: int) -> Vector:
    """What leaves any term as it is. As a key it stands for minus infinity."""
    return splat(-0.0 if dtype.kind == "float" else dtype.limits[0], dtype, lanes)


def padding(dtype: DType, lanes: int) -> Vector:
    """Neutral too, except that a sum of nothing else is a positive zero."""
    return splat(0, dtype, lanes) if dtype.kind == "float" else neutral(dtype, lanes)


def reordered(bits: Vector, dtype: DType, code: Word) -> Vector:
    """From the bits of elements to their keys, or back. A negative NaN lands among the positive ones."""
    codes = splat(code, bits.dtype, bits.lanes)
    if dtype.kind == "float":
        return select(bits < 0, codes - bits, bits)
    return bits ^ codes


def load_keys(place: Pointer, lanes: int, code: Word) -> Vector:
    return reordered(load_bits(view(place, signed_like(place.dtype)), lanes), place.dtype, code)


def load_ranks(place: Pointer, lanes: int, code: Word) -> Vector:
    """Keys for telling which maximum is the first: both zeros are equal, and so are all NaNs."""
    if place.dtype.kind != "float":
        return load_keys(place, lanes, code)
    bits = load_bits(view(place, signed_like(place.dtype)), lanes)
    lowest, highest = bits.dtype.limits
    infinity = splat(code, bits.dtype, lanes)
    magnitude = apply_primitive("minimum", bits & highest, infinity + 1)
    return select(bits > infinity + lowest, magnitude, 0 - magnitude)


def position_mask(pair: DType) -> int:
    return 0xFFFF_FFFF if pair == int64 else int64.limits[1]


def load_placed_ranks(place: Pointer, lanes: int, code: Word, position: Word, pair: DType) -> Vector:
    """A rank above the complement of a position, each half of a `pair`, so that the largest is the first maximum."""
    half = int32 if pair == int64 else int64
    complements = splat(position_mask(pair) - position, half, lanes) - counting(lanes, half)
    pairs = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    return complements.shuffle(pairs, convert(load_ranks(place, lanes, code), half)).bitcast(pair)


def ceil_divide(value: Word, divisor: Word) -> Word:
    """0 for a negative value."""
    return divide(most(value, 0) + divisor - 1, divisor)[0]


@staged
def clipped(first: Word, taps: Word, dilation: Word, width: Word) -> tuple[Word, Word]:
    """The first of these taps that lies on the axis, and how many do."""
    if dilation == 1:
        return most(first, 0), most(least(first + taps, width) - most(first, 0), 0)
    if rarely((first < 0) | (first + (taps - 1) * dilation >= width)):
        skipped, end = ceil_divide(-first, dilation), least(taps, ceil_divide(width - first, dilation))
        return first + skipped * dilation, most(end - skipped, 0)
    return first, taps


def taps_on(axis: Axis, window: Word) -> tuple[Word, Word]:
    return clipped(window * axis.stride - axis.left, axis.size, axis.dilation, axis.width)


def divisor_of(counted: Axis, window: Word, dtype: DType, lanes: int) -> Vector:
    return splat(most(taps_on(counted, window)[1], 1), dtype, lanes)


def copy(target: Pointer, source: Pointer, length: Word, streaming: Word = 0) -> None:
    copy_bytes(view(target, uint8), view(source, uint8), length * target.dtype.size, streaming)

"""The innermost loop of a matrix product, which keeps a tile of sums in registers."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.folds import multiply_add
from opwright.backends.cpu.jit.simd import least, load, most, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import bfloat16_dot, byte_dot, register_bytes
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, call_intrinsic, literal, select, word
from opwright.backends.cpu.products.blocks import TILE_ROWS
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.core.dtypes import DType, bfloat16, int32

_HEIGHTS = (1, 2, 4, TILE_ROWS)


def with_product(total: Vector, a: Vector, b: Vector, absorbing: bool) -> Vector:
    if total.dtype.is_integer:
        return total + a * b
    return select((a != 0) & (b != 0), multiply_add(a, b, total), total) if absorbing else multiply_add(a, b, total)


def _with_groups(total: Vector, a: Vector, b: Vector) -> Vector:
    """Each lane gains the products of the narrower lanes that lie within it."""
    if a.dtype == bfloat16 and (name := bfloat16_dot()):
        return total.having(call_intrinsic(name, total.ir.type, total.ir, a.bitcast(int32).ir, b.bitcast(int32).ir))
    for first, second in (a, b), (b, a):
        if total.lanes * total.dtype.size == register_bytes() and (
            name := byte_dot(first.dtype.name, second.dtype.name)
        ):
            return total.having(call_intrinsic(name, total.ir.type, total.ir, first.ir, second.ir))
    products, group = convert(a, total.dtype) * convert(b, total.dtype), a.lanes // total.lanes
    return total + reduce(operator.add, (products.shuffle(range(first, a.lanes, group)) for first in range(group)))


def _store_all(places: Sequence[Pointer], values: Sequence[Vector]) -> None:
    for place, value in zip(places, values, strict=True):
        store(place, value)


def _may_have_nan(sums: Sequence[Vector], width: int) -> Word:
    total = reduce(operator.add, [reduce(operator.add, sums[each::width]) for each in range(width)])
    return word(any_lane(total != total))


def tile(left: DType, right: DType, dtype: DType, lanes: int, vectors: int, absorbing: bool) -> Callable[..., Word]:
    item = dtype.size

    def with_term(total: Vector, a: Vector, b: Vector) -> Vector:
        if left.size < item:
            return _with_groups(total, a.bitcast(left), b.bitcast(right))
        return with_product(total, a, b, absorbing)

    def with_terms(sums: Sequence[Vector], rows: Sequence[Word], panel: Word, ahead: Word) -> list[Vector]:
        width = len(sums) // len(rows)
        prefetch(pointer(ahead, dtype), 0, width * lanes * item)
        line, found = [load(pointer(panel, dtype) + vector * lanes, lanes) for vector in range(width)], list[Vector]()
        for row in rows:
            a = splat(load(pointer(row, dtype), 1), dtype, lanes)
            found += [with_term(total, a, b) for total, b in zip(sums[len(found) :], line, strict=False)]
        return found

    def places_in(start: Word, pitch: Word, rows: Sequence[Word], width: int) -> list[Pointer]:
        return [pointer(start + row * pitch, dtype) + vector * lanes for row in rows for vector in range(width)]

    @staged
    def in_chains(words: Word) -> Iterator[tuple[Word, Word]]:
        """Floats that share their lanes have several chains in a step."""
        if left == bfloat16:
            for first in range(0, most(words, 1), PRODUCT_CHAIN // 2):
                yield first, least(first + PRODUCT_CHAIN // 2, words)
        else:
            yield 0, words

    @staged
    def kernel(
        rows: Word,
        width: Word,
        words: Word,
        a: Word,
        a_pitch: Word,
        b: Word,
        b_pitch: Word,
        ahead: Word,
        ahead_pitch: Word,
        chains: Word,
        target: Word,
        pitch: Word,
        adds: Word,
    ) -> Word:
        """The sums start from `chains`, or from 0 if that is 0. It returns 1 if any of them may be NaN.

        `width` counts vectors, and `ahead` is what to prefetch. Where a tile has a row too many, that repeats the last.
        """
        for height in _HEIGHTS:
            for count in tuple(range(1, vectors + 1)):
                if rows <= height and width == count:
                    numbers = [row if row < height // 2 + 1 else least(row, rows - 1) for row in range(height)]
                    starts, places = [a + row * a_pitch for row in numbers], places_in(target, pitch, numbers, count)
                    sums = zeros = [literal(0, dtype, lanes)] * (height * count)
                    has_nan = 0
                    if chains:
                        sums = [load(each, lanes) for each in places_in(chains, vectors * lanes * item, numbers, count)]
                    for first, last in in_chains(words):
                        for term in range(first, last):
                            factors = [each + term * item for each in starts], b + term * b_pitch
                            sums = with_terms(sums, *factors, ahead + term * ahead_pitch)
                        if adds | first:
                            sums = [load(place, lanes) + each for place, each in zip(places, sums, strict=True)]
                        _store_all(places, sums)
                        has_nan, sums = 0 if dtype.is_integer else _may_have_nan(sums, count), zeros
                    return has_nan
        return 0

    return kernel

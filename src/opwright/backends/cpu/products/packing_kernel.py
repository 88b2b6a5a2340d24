"""Converting and rearranging the factors of a matrix product, and its result. Strides are in bytes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from opwright.backends.cpu.elementwise.expression_kernel import value_of
from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.paths import Variable
from opwright.backends.cpu.jit.simd import as_stored, least, load, pointer, prefetch, reduced, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, apply_primitive, literal
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bfloat16, int16, uint16, uint32

_SQUARE_BYTES = 16
_ROWS_AHEAD = 4
_ONE, _MINUS_ZERO = 0x3F80, 0x8000
"""As bfloat16's bits."""


def pack(source: DType, packed: DType, group: int) -> Callable[..., Word]:
    """With a `group`, so many rows share each lane, and rows past the last are 0.

    bfloat16s that stay so are paired with the earlier term above, in neighbouring columns if there is no group.
    A last term's partners are 1 and -0, whose product changes no sum.
    """
    is_paired = packed == bfloat16
    kept = uint16 if is_paired else packed
    item, unit = source.size, kept if group == 1 else uint32
    lanes = register_bytes() // max(4, unit.size)
    run = register_bytes() // unit.size if is_paired else lanes
    raw = UNSIGNED_BY_SIZE[max(4, item)]
    side = _SQUARE_BYTES // item

    def together(rows: Sequence[Vector]) -> Vector:
        if is_paired:
            rows = [convert(row.bitcast(uint32) >> 16, kept) for row in reversed(rows)]
        if group == 1:
            return convert(rows[0], kept)
        bits = (convert(convert(row, kept).bitcast(UNSIGNED_BY_SIZE[packed.size]), unit) for row in rows)
        return reduce(operator.or_, (each << 8 * packed.size * place for place, each in enumerate(bits)))

    def across(address: Word, stride: Word, rows: Word, lanes: int, count: Word = None) -> Vector:
        starts = [address, *(address + least(row, rows - 1) * stride for row in range(1, group))]
        found = together([load_some(pointer(each, source), lanes, count) for each in starts])
        if group == 1:
            return found
        if is_paired:
            is_whole = rows >= group
            mask, partner = chosen(is_whole, 0xFFFF_FFFF, 0xFFFF_0000), chosen(is_whole, 0, _MINUS_ZERO)
            return found & splat(mask, unit, lanes) | splat(partner, unit, lanes)
        return found & splat((1 << 8 * packed.size * least(rows, group)) - 1, unit, lanes)

    def put(row: Pointer, column: Word, values: Vector, smallest: Variable) -> None:
        if is_paired:
            # Zeros wrap round to the top.
            sizes = (values.bitcast(uint16) & _MINUS_ZERO - 1) - 1
            sizes = sizes.shuffle([each % sizes.lanes for each in range(2 * lanes)])
            smallest.value = apply_primitive("minimum", smallest.value, sizes)
            if group == 1 and values.lanes == 1:
                column = column ^ 1
            elif group == 1:
                values = values.shuffle([each ^ 1 for each in range(values.lanes)])
        store(row + column, values)

    def transpose(target: Word, pitch: Word, starts: Sequence[Word], smallest: Variable) -> None:
        """Narrow elements move as whole words, and are taken apart afterwards."""
        words = [load(pointer(each, raw), min(lanes, _SQUARE_BYTES // raw.size)) for each in starts]
        parts = (vector >> shift for vector in transposed(words) for shift in range(0, 8 * raw.size, 8 * item))
        rows = [value_of(convert(each, UNSIGNED_BY_SIZE[item]), source, False) for each in parts]
        for row in range(0, len(rows), group):
            put(pointer(target + row // group * pitch, unit), 0, together(rows[row : row + group]), smallest)

    @staged
    def kernel(
        target: Word,
        pitch: Word,
        start: Word,
        rows: Word,
        columns: Word,
        row_stride: Word,
        column_stride: Word,
        ahead: Word,
    ) -> Word:
        """The target's rows are `pitch` apart, and have room for whole vectors.

        It returns a lower bound on the biased exponents of paired bfloat16s that are not 0.
        """
        whole, done, smallest = columns & -run, 0, Variable(literal(0xFFFF, uint16, 2 * lanes))
        if column_stride == item:
            for row in range(0, rows, group):
                at, to = start + row * row_stride, pointer(target + (row >> group.bit_length() - 1) * pitch, unit)
                for column in range(0, whole, run):
                    for each in tuple(range(group)):
                        prefetch(pointer(at + each * row_stride + column * item + ahead, source))
                    put(to, column, across(at + column * item, row_stride, rows - row, run), smallest)
                if whole < columns:
                    put(to, whole, across(at + whole * item, row_stride, rows - row, run, columns - whole), smallest)
            done = rows
        elif row_stride == item and rows >= side:
            done = rows & -group
            for column in range(0, columns, lanes):
                # Columns past the last repeat it.
                starts = [start + least(column + each, columns - 1) * column_stride for each in range(lanes)]
                for first in range(0, done, side):
                    row = least(first, done - side)
                    if first * item & CACHE_LINE - 1 == 0:
                        for each in tuple(starts):
                            prefetch(pointer(each + row * item + ahead, source))
                    to = target + (row >> group.bit_length() - 1) * pitch + column * unit.size
                    transpose(to, pitch, [each + row * item for each in starts], smallest)
        for row in range(done, rows, group):
            at, to = start + row * row_stride, pointer(target + (row >> group.bit_length() - 1) * pitch, unit)
            for column in range(columns):
                put(to, column, across(at + column * column_stride, row_stride, rows - row, 1), smallest)
        if is_paired and group == 1 and columns & 1:
            for row in range(rows):
                store(pointer(target + row * pitch, unit) + (columns - 1), literal(_ONE, unit, 1))
        return reduced("smin", convert(smallest.value >> bfloat16.precision - 1, int16))

    return kernel


def unpack(total: DType, result: DType) -> Callable[..., None]:
    lanes = register_bytes() // total.size * (2 if result.size < total.size else 1)  # A panel has at least two vectors.

    @staged
    def kernel(
        target: Word, row_stride: Word, column_stride: Word, start: Word, pitch: Word, rows: Word, columns: Word
    ) -> None:
        whole = columns & -lanes
        for row in range(rows):
            sums, to = pointer(start + row * pitch, total), target + row * row_stride
            if column_stride == result.size:
                for column in range(0, whole, lanes):
                    prefetch(pointer(to, result) + column, _ROWS_AHEAD * row_stride)
                    store(pointer(to, result) + column, load(sums + column, lanes))
                if whole < columns:
                    last = as_stored(load(sums + whole, lanes), result)
                    store_some(pointer(to, result) + whole, last, columns - whole)
            else:
                for column in range(columns):
                    store(pointer(to + column * column_stride, result), load(sums + column, 1))

    return kernel

"""Converting and rearranging the factors of a matrix product, and its result. Strides are in bytes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from opwright.backends.cpu.elementwise.expression_kernel import value_of
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.simd import as_stored, least, load, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Vector, Word
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, uint32

_SQUARE_BYTES = 16


def pack(source: DType, packed: DType, group: int) -> Callable[..., None]:
    """With a `group`, so many rows share each lane, and rows past the last are 0."""
    item, unit = source.size, packed if group == 1 else uint32
    lanes = register_bytes() // max(4, unit.size)

    raw = UNSIGNED_BY_SIZE[max(4, item)]
    side = _SQUARE_BYTES // item

    def together(rows: Sequence[Vector]) -> Vector:
        if group == 1:
            return convert(rows[0], packed)
        bits = (convert(convert(row, packed).bitcast(UNSIGNED_BY_SIZE[packed.size]), unit) for row in rows)
        return reduce(operator.or_, (each << 8 * packed.size * place for place, each in enumerate(bits)))

    def across(address: Word, stride: Word, rows: Word, lanes: int, count: Word = None) -> Vector:
        starts = [address, *(address + least(row, rows - 1) * stride for row in range(1, group))]
        found = together([load_some(pointer(each, source), lanes, count) for each in starts])
        return found if group == 1 else found & splat((1 << 8 * packed.size * least(rows, group)) - 1, unit, lanes)

    def transpose(target: Word, pitch: Word, starts: Sequence[Word]) -> None:
        """Narrow elements move as whole words, and are taken apart afterwards."""
        words = [load(pointer(each, raw), min(lanes, _SQUARE_BYTES // raw.size)) for each in starts]
        parts = (vector >> shift for vector in transposed(words) for shift in range(0, 8 * raw.size, 8 * item))
        rows = [value_of(convert(each, UNSIGNED_BY_SIZE[item]), source, False) for each in parts]
        for row in range(0, len(rows), group):
            store(pointer(target + row // group * pitch, unit), together(rows[row : row + group]))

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
    ) -> None:
        """The target's rows are `pitch` apart, and have room for whole vectors."""
        whole, done = columns & -lanes, 0
        if column_stride == item:
            for row in range(0, rows, group):
                at, to = start + row * row_stride, pointer(target + (row >> group.bit_length() - 1) * pitch, unit)
                for column in range(0, whole, lanes):
                    for each in tuple(range(group)):
                        prefetch(pointer(at + each * row_stride + column * item + ahead, source))
                    store(to + column, across(at + column * item, row_stride, rows - row, lanes))
                if whole < columns:
                    store(to + whole, across(at + whole * item, row_stride, rows - row, lanes, columns - whole))
            return
        if row_stride == item and rows >= side:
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
                    transpose(to, pitch, [each + row * item for each in starts])
        for row in range(done, rows, group):
            at, to = start + row * row_stride, pointer(target + (row >> group.bit_length() - 1) * pitch, unit)
            for column in range(columns):
                store(to + column, across(at + column * column_stride, row_stride, rows - row, 1))

    return kernel


def unpack(total: DType, result: DType) -> Callable[..., None]:
    lanes = register_bytes() // total.size

    @staged
    def kernel(
        target: Word, row_stride: Word, column_stride: Word, start: Word, pitch: Word, rows: Word, columns: Word
    ) -> None:
        whole = columns & -lanes
        for row in range(rows):
            sums, to = pointer(start + row * pitch, total), target + row * row_stride
            if column_stride == result.size:
                for column in range(0, whole, lanes):
                    store(pointer(to, result) + column, load(sums + column, lanes))
                if whole < columns:
                    last = as_stored(load(sums + whole, lanes), result)
                    store_some(pointer(to, result) + whole, last, columns - whole)
            else:
                for column in range(columns):
                    store(pointer(to + column * column_stride, result), load(sums + column, 1))

    return kernel

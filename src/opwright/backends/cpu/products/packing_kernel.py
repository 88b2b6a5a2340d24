"""Converting and rearranging the factors of a matrix product, and its result. Strides are in bytes."""

import operator
from collections.abc import Callable
from functools import reduce

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.simd import as_stored, least, load, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Vector, Word
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, uint32


def pack(source: DType, packed: DType, group: int) -> Callable[..., None]:
    """With a `group`, so many rows share each lane, and rows past the last are 0."""
    item, unit = source.size, packed if group == 1 else uint32
    lanes = register_bytes() // max(4, unit.size)

    def loaded(address: Word, lanes: int, count: Word = None) -> Vector:
        return convert(load_some(pointer(address, source), lanes, count), packed)

    def across(address: Word, stride: Word, rows: Word, lanes: int, count: Word = None) -> Vector:
        if group == 1:
            return loaded(address, lanes, count)
        parts = []
        for row in range(group):
            bits = loaded(address + least(row, rows - 1) * stride, lanes, count).bitcast(UNSIGNED_BY_SIZE[packed.size])
            parts.append(convert(bits, unit) << 8 * packed.size * row)
        kept = (1 << 8 * packed.size * least(rows, group)) - 1
        return reduce(operator.or_, parts) & splat(kept, unit, lanes)

    def transpose(target: Word, pitch: Word, address: Word, stride: Word, count: Word, ahead: Word) -> None:
        """Columns past `count` repeat the last."""
        starts = [address + least(column, count - 1) * stride for column in range(lanes)]
        for each in starts:
            prefetch(pointer(each + ahead, source), 0, lanes * group * item)
        columns = [loaded(each, lanes * group).bitcast(unit) for each in starts]
        for row, vector in enumerate(transposed(columns)):
            store(pointer(target + row * pitch, unit), vector)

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
        whole, side, done = columns & -lanes, lanes * group, 0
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
                for first in range(0, done, side):
                    row = least(first, done - side)
                    to = target + (row >> group.bit_length() - 1) * pitch + column * unit.size
                    at = start + row * item + column * column_stride
                    transpose(to, pitch, at, column_stride, least(columns - column, lanes), ahead)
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

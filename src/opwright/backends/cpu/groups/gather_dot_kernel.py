"""The kernel for the dot products of pairs of rows."""

from collections.abc import Callable, Sequence

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.gather_dot import Factor, Sizes
from opwright.backends.cpu.jit import folds
from opwright.backends.cpu.jit.control import rarely, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, least, load, prefetch, splat, store, view, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, literal, select
from opwright.core.dtypes import DType, int32
from opwright.scalar.folds import Fold


def dots(
    dtype1: DType,
    dtype2: DType,
    dtype: DType,
    compute: DType,
    index1: DType,
    index2: DType,
    lanes: int,
    absorbing: bool,
) -> Callable[..., None]:
    def with_strip(
        total: Vector, rows: Sequence[Pointer], laters: Sequence[Pointer], at: Word, absorbs: bool
    ) -> Vector:
        for row in laters:
            prefetch(row + at, 0, lanes * row.dtype.size)
        a, b = (convert(load(row + at, lanes), compute) for row in rows)
        if compute.is_integer:
            return total + a * b
        return folds.multiply_add(*folding_kernel.absorbed(a, b) if absorbs else (a, b), total)

    @staged
    def dot(rows: Sequence[Pointer], laters: Sequence[Pointer], start: Word, width: Word, absorbs: bool) -> Vector:
        total, whole, last = literal(0, compute, lanes), width & -lanes, width - lanes
        for column in range(0, whole, lanes):
            total = with_strip(total, rows, laters, start + column, absorbs)
        if lanes > 1 and whole < width:
            # The last strip overlaps the one before.
            fresh = counting(lanes, int32) >= splat(whole - last, int32, lanes)
            total = select(fresh, with_strip(total, rows, laters, start + last, absorbs), total)
        return folds.merge_lanes(Fold("sum", compute, False, "unused"), [total])[0]

    def row_of(
        x: Pointer, named: Pointer, factor: Factor, size: Sizes, entry: Word, buffer: Pointer
    ) -> tuple[Pointer, Pointer]:
        """An entry's row, and a later one's to prefetch."""
        require(within(row := named[entry], factor.rows))
        layout, pitch = factor.placement.layout, factor.placement.pitch
        later = x + named[least(entry + size.ahead, size.entries - 1)] * pitch
        return read(x, layout, row * pitch, size.heads * size.width, buffer), later

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        x1, rows1 = tensor(call, 0, dtype1), tensor(call, 1, index1)
        x2, rows2 = tensor(call, 2, dtype2), tensor(call, 3, index2)
        result, buffers = tensor(call, 4, dtype), scratch(call, worker, dtype1)
        for entry in range(first * size.block_entries, least(last * size.block_entries, size.entries)):
            row1, later1 = row_of(x1, rows1, size.x1, size, entry, buffers)
            row2, later2 = row_of(x2, rows2, size.x2, size, entry, view(buffers + size.heads * size.width, dtype2))
            for head in range(size.heads):
                total = dot((row1, row2), (later1, later2), head * size.width, size.width, False)
                if absorbing and not compute.is_integer and rarely(any_lane(total != total)):
                    total = dot((row1, row2), (), head * size.width, size.width, True)
                store(result + (entry * size.heads + head), total)

    return kernel

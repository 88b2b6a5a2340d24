"""The kernel for the dot products of pairs of rows."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.gather_dot import Sizes
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variable, Word, each, require, when
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, least, load, prefetch, splat, store, within
from opwright.backends.cpu.jit.values import Pointer, Vector, any_lane, literal, select
from opwright.core.dtypes import DType, int32
from opwright.scalar.folds import Fold


def dots(
    dtype: DType, compute: DType, index1: DType, index2: DType, lanes: int, ragged: bool, absorbing: bool
) -> Callable[..., None]:
    """With `ragged`, a sum's terms are not a multiple of `lanes`."""

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        tables, indices = (
            (tensor(call, 0, dtype), tensor(call, 2, dtype)),
            (tensor(call, 1, index1), tensor(call, 3, index2)),
        )
        lying = (size.layout1, size.pitch1, size.rows1), (size.layout2, size.pitch2, size.rows2)
        buffers, out = scratch(call, worker, dtype), tensor(call, 4, dtype)
        inner, whole, final = size.heads * size.width, size.width & -lanes, size.width - lanes
        fresh = counting(lanes, int32) >= splat(whole - final, int32, lanes)

        def dot(rows: list[Pointer], later: list[Pointer], start: Word, absorbs: bool) -> Vector:
            def with_strip(column: Word) -> Vector:
                for row in later:
                    prefetch(row + (start + column), 0, lanes * dtype.size)
                a, b = (convert(load(row + (start + column), lanes), compute) for row in rows)
                return folding_kernel.multiply_add(*folding_kernel.absorbed(a, b) if absorbs else (a, b), total.value)

            total = Variable(literal(0, compute, lanes))
            with each(0, whole, lanes) as column:
                total.value = with_strip(column)
            if ragged:
                total.value = select(fresh, with_strip(final), total.value)
            return folding_kernel.merge_lanes(Fold("sum", compute, False, "unused"), [total.value])[0]

        with each(first * size.block, least(last * size.block, size.entries)) as entry:
            rows, later = [], []
            for number, (table, named, (layout, pitch, bound)) in enumerate(zip(tables, indices, lying, strict=True)):
                require(within(row := named[entry], bound))
                rows.append(read(table, layout, row * pitch, inner, buffers + number * inner))
                later.append(table + named[least(entry + size.ahead, size.entries - 1)] * pitch)

            with each(0, size.heads) as head:
                result = Variable(dot(rows, later, head * size.width, False))
                if absorbing:
                    with when(any_lane(result.value != result.value), likely=False):
                        result.value = dot(rows, [], head * size.width, True)
                store(out + (entry * size.heads + head), result.value)

    return emit

"""The kernel that turns values into their shares, given each group's raw "logsumexp" state."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.group_softmax import SPAN, Sizes
from opwright.backends.cpu.jit.flow import chosen, each, in_vectors, require
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least, load, prefetch, store, within
from opwright.backends.cpu.jit.values import stack_array
from opwright.core.dtypes import DType
from opwright.scalar.folds import share_of

_AHEAD = 16


def shares(dtype: DType, index: DType, lanes: int, single: bool) -> Callable[..., None]:
    """A block is whole slices or part of one. Their states are first laid out like them, `lanes` at a time."""
    compute = dtype.compute

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        values, ids, states = tensor(call, 0, dtype), tensor(call, 1, index), tensor(call, 2, compute)
        fields, buffer = [stack_array(compute, 2 * SPAN) for _ in range(2)], stack_array(dtype, 2 * SPAN)
        inner = lanes if single else size.inner
        with each(first, last) as block:
            rest, column_tile = divide(block, size.column_tiles)
            outer, tile = divide(rest, size.tiles)
            start, first_column = tile * size.tile_entries, column_tile * SPAN
            count = least(size.tile_entries, least(size.entries, size.all_entries - outer * size.entries) - start)
            columns = lanes if single else chosen(column_tile < size.column_tiles - 1, SPAN, inner - first_column)
            table = states + (outer * size.groups * 2 * inner + first_column)
            ahead = chosen(start + count + _AHEAD <= size.entries, _AHEAD, 0)
            with each(0, count) as place:
                require(within(group := ids[start + place], size.groups))
                later = table + ids[start + place + ahead] * 2 * inner
                for column, _ in folding_kernel.strips(columns, lanes, single):
                    for number, field in enumerate(fields):
                        if lanes > 4 or not number:
                            prefetch(later + (number * inner + column))
                        store(
                            field + (place * columns + column),
                            load(table + ((2 * group + number) * inner + column), lanes),
                        )
            origin = (outer * size.entries + start) * inner + first_column
            source = read(values, size.layout, origin, count * columns, buffer)
            result = tensor(call, 3, dtype) + origin

            for done, abreast in in_vectors(count * columns, 16):
                prefetch(source + (done + SPAN))
                prefetch(ids + (start + count + done), 0, 16 * index.size * (single and lanes == 1))
                state = tuple(load(field + done, abreast) for field in fields)
                store(
                    result + done,
                    *folding_kernel.evaluated((share_of(compute),), state, value=load(source + done, abreast)),
                )

    return emit

"""The kernel that turns values into their shares, given each group's raw "logsumexp" state."""

from collections.abc import Callable

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.group_softmax import SPAN, Sizes
from opwright.backends.cpu.jit import folds
from opwright.backends.cpu.jit.control import chosen, in_vectors, require
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least, load, prefetch, store, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Word, stack_array
from opwright.core.dtypes import DType
from opwright.scalar.folds import share_of

_ENTRIES_AHEAD = 16


def shares(dtype: DType, index: DType, lanes: int, one_strip: bool) -> Callable[..., None]:
    """A block is whole slices or part of one. Their states are first laid out like them, `lanes` at a time."""
    compute = dtype.compute

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        values, ids, states = tensor(call, 0, dtype), tensor(call, 1, index), tensor(call, 2, compute)
        fields, buffer = [stack_array(compute, 2 * SPAN) for _ in range(2)], stack_array(dtype, 2 * SPAN)
        inner = lanes if one_strip else size.inner
        for block in range(first, last):
            rest, column_tile = divide(block, size.column_tiles)
            outer, tile = divide(rest, size.tiles)
            start, first_column = tile * size.tile_entries, column_tile * SPAN
            count = least(size.tile_entries, least(size.entries, size.all_entries - outer * size.entries) - start)
            columns = lanes if one_strip else chosen(column_tile < size.column_tiles - 1, SPAN, inner - first_column)

            table = states + (outer * size.groups * 2 * inner + first_column)
            ahead = chosen(start + count + _ENTRIES_AHEAD <= size.entries, _ENTRIES_AHEAD, 0)
            for place in range(count):
                group = ids[start + place]
                require(within(group, size.groups))
                own, later = table + group * 2 * inner, table + ids[start + place + ahead] * 2 * inner
                for column, _ in folding_kernel.strips(columns, lanes, one_strip):
                    for number, field in enumerate(fields):
                        if lanes > 4 or not number:
                            prefetch(later + (number * inner + column))
                        store(field + (place * columns + column), load(own + (number * inner + column), lanes))

            origin = (outer * size.entries + start) * inner + first_column
            source, result = read(values, size.layout, origin, count * columns, buffer), tensor(call, 3, dtype) + origin
            for done, width in in_vectors(count * columns, 16):
                prefetch(source + (done + SPAN))
                if one_strip and lanes == 1:
                    prefetch(ids + (start + count + done), 0, 16 * index.size)
                state, value = [load(field + done, width) for field in fields], load(source + done, width)
                store(result + done, *folds.evaluated([share_of(compute)], state, value=value))

    return kernel

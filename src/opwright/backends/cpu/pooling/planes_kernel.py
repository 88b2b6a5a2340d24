"""The kernel for means, maxima and spreads over planes."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.flow import Variable, chosen, each, when
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, most, splat, store, view
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.pooling.lines_kernel import chosen_place, copy, table_at
from opwright.backends.cpu.pooling.planes import Sizes
from opwright.backends.cpu.pooling.terms_kernel import reordered
from opwright.backends.cpu.pooling.tiles_kernel import Pooler, Tile
from opwright.core.dtypes import DType


def _store_tile(task: str, y: Pointer, totals: Pointer, size: Any, tile: Tile, flat: Pointer) -> None:
    kind, lines, (spans, length) = totals.dtype, tile.planes * tile.rows, tile.spans(size, tile.windows)
    divisors = table_at((size.table, size.head, size.cut), tile.window, size.tile_columns, kind)
    results, pitch = y + tile.first_result(size), size.period * size.windows * size.inner
    # Short and streamed spans are collected first. All of a tile's go together if they are adjacent.
    collects, adjacent, rows = (length < 16) | (size.streaming > 0), length >= pitch, Variable(tile.row)
    with each(0, lines) as line:
        row = rows.value
        rows.value = chosen(row + size.period < size.rows, row + size.period, 0)
        row_divisor = table_at((size.row_table, size.row_head, size.row_cut), row, 1, kind)
        with each(0, spans) as span:
            place, offset = results + (line * pitch + span * size.inner), span * size.tile_columns
            target = chosen_place(collects, chosen_place(adjacent, flat + line * length, flat), place)
            with each(0, length, 16) as done:
                done = least(done, most(length - 16, 0))
                total = load(totals + (line * size.totals_pitch + offset + done), 16)
                if task == "max":
                    store(view(target + done, kind), reordered(total, y.dtype, size.code))
                elif task == "mean":
                    store(
                        target + done,
                        total / (load(divisors + (offset + done), 16) * splat(load(row_divisor, 1), kind, 16)),
                    )
                else:
                    store(target + done, total)
            with when(collects & ~adjacent):
                copy(place, flat, length, size.streaming)
    with when(collects & adjacent):
        copy(results, flat, lines * length, size.streaming)


def pool(task: str, dtype: DType, totals: DType, method: str, stride: int) -> Callable[..., None]:
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, space = sizes(call, Sizes), scratch(call, worker, totals)
        pooler = Pooler(task, (method, stride), tensor(call, 0, dtype), size, space)
        with each(first, last) as block:
            group, number = divide(block, size.tiles)
            tile = Tile.numbered(size, group * size.tile_planes, number, (0, size.rows), (0, size.windows))
            _store_tile(task, tensor(call, 1, dtype), pooler.totals(tile), size, tile, pooler.spare)
        finish_streams(size.streaming)

    return kernel

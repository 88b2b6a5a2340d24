"""Planning a top-k: search rows of keys as `best.py` describes, rank what is found, and fetch the elements.

Short rows, and columns that lie side by side, go through `kernels/top_k_short.py` instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.search import best
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64
from opwright.core.parameters import Array
from opwright.loops.search import TopK

TILE = 4096
STEP = 32
"""Elements are tested this many at a time."""
MOST_INSERTED = 64

_SHORT_ROW, _SHORT_COLUMN = 256, 4096
_MOST_INSERTIONS, _FEW_INSERTIONS = 32 << 10, 2048
_TILE_COLUMNS = 32


class SearchSizes(NamedTuple):
    layout: int
    length: int
    k: int
    capacity: int
    room: int
    shares: int
    flip: int
    infinity: int


class ShortSizes(NamedTuple):
    layout: int
    outer: int
    length: int
    inner: int
    k: int
    tile_outers: int
    tile_columns: int
    column_tiles: int
    flip: int
    infinity: int


class FetchSizes(NamedTuple):
    layout: int
    length: int
    k: int
    inner: int


def _key(loop: TopK) -> DType:
    return int64 if loop.source.dtype.size == 8 else int32


def variants(loop: TopK) -> list[Variant]:
    bits, floats = UNSIGNED_BY_SIZE[loop.source.dtype.size], loop.source.dtype.kind == "float"
    return [
        Variant("search.top_k_kernel.search", (bits, _key(loop), floats)),
        Variant("search.top_k_kernel.fetch", (bits,)),
        best.rank_variant(_key(loop)),
        Variant("search.top_k_short_kernel.search", (bits, _key(loop), floats)),
    ]


def _by_insertion(loop: TopK, source: Array) -> Step | None:
    (outer, length, inner), k, item = loop.source.around(loop.axis), loop.k, loop.source.dtype.size
    most = _MOST_INSERTIONS if outer * inner >= best.LANES // 2 else _FEW_INSERTIONS
    if k > MOST_INSERTED or length * k > most or length > (_SHORT_ROW if inner == 1 else _SHORT_COLUMN):
        return None
    columns = inner if length * inner <= TILE or inner < 2 * _TILE_COLUMNS else _TILE_COLUMNS
    outers = min(outer, round_up(ceil_div(TILE, length * inner), best.LANES // inner or 1)) if columns == inner else 1
    tiles, layout = ceil_div(inner, columns), layout_of(source)
    return job(
        variants(loop)[-1],
        [layout, outer, length, inner, k, outers, columns, tiles, loop.key_flip, loop.infinity_bits],
        blocks=ceil_div(outer, outers) * tiles,
        work=outer * inner * (length * (16 + 4 * k) + 64 * k),
        scratch=0 if layout is None else outers * length * columns * item,
    )


def prepare(loop: TopK, inputs: Sequence[Array], out: Array | None) -> Step:
    (outer, length, inner), dtype, key, k = loop.source.around(loop.axis), loop.source.dtype, _key(loop), loop.k
    if not (rows := outer * inner) * k:
        return lambda *arrays: None
    if short := _by_insertion(loop, inputs[0]):
        return short
    order = sorted(range(inputs[0].ndim), key=lambda axis: axis == loop.axis % inputs[0].ndim)
    layout, work = (
        layout_of(inputs[0] if order == sorted(order) else inputs[0].transpose(order)),
        rows * (4 * length + 512 * k),
    )
    shares, capacity = best.shares_for(length, k, ceil_div(threads_for(work), rows)), best.capacity(k) + STEP
    room, (searching, fetching, *_) = best.room_for(capacity + STEP), variants(loop)
    search = job(
        searching,
        [layout, length, k, capacity, room, shares, loop.key_flip, loop.infinity_bits],
        blocks=rows * shares,
        work=work,
        scratch=room * (8 + key.size) + TILE * dtype.size,
    )
    rank = best.ranking(key, rows, shares, k)
    fetch = job(fetching, [layout, length, k, inner], blocks=rows, work=64 * rows * k)
    new_keys, new_places = (allocator_for((rows, shares, k), each.numpy) for each in (key, int64))
    new_sorted_keys, new_sorted_places = (allocator_for((rows, k), each.numpy) for each in (key, int64))

    def step(source: Array, values: Array, indices: Array) -> None:
        found = new_keys(), new_places()
        ranked = found if shares == 1 else (new_sorted_keys(), new_sorted_places())
        search(source, *found)
        rank(*found, *ranked)
        fetch(source, ranked[1], values, indices)

    return step


LOOPS = {TopK: Planner(prepare, variants)}

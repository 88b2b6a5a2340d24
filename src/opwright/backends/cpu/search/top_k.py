"""Planning the choice of the k least keys of each row, with ties to the lower place. `hamming.py` builds on it.

A search keeps candidates in a buffer in the order of their places, and takes only keys below a bound. When the buffer
is full it keeps the best k, which lowers the bound. Threads may each search a share of a row. Ranking then chooses
among the shares' best, and sorts. Short rows are sorted by insertion instead, several side by side.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.search import TopK

LANES = 8
"""Candidates are counted, and short rows sorted, this many at a time."""
STEP = 32
"""Elements are tested this many at a time."""
TILE = 4096
"""Elements are read this many at a time."""
MOST_INSERTED = 64

_SHORT_ROW, _SHORT_COLUMN = 256, 4096
_MOST_INSERTIONS, _MOST_WITH_IDLE_LANES = 32 << 10, 2048
_TILE_COLUMNS = 32


class Buffer(NamedTuple):
    k: int
    capacity: int
    """With this many candidates it is full."""
    room: int
    """Its places: also for those that come after it is full, and for padding."""


class Rows(NamedTuple):
    """The source, as (outer, length, inner). A row runs along the middle axis."""

    layout: Address
    outer: int
    length: int
    inner: int


class KeyBits(NamedTuple):
    """`TopK.key_flip` and `TopK.infinity_bits`."""

    flip: int
    infinity: int


class SearchSizes(NamedTuple):
    rows: Rows
    key_bits: KeyBits
    buffer: Buffer
    shares: int


class InsertionSizes(NamedTuple):
    rows: Rows
    key_bits: KeyBits
    k: int
    tile_outers: int
    tile_columns: int
    column_tiles: int


class RankSizes(NamedTuple):
    k: int
    shares: int
    room: int


def _room_for(candidates: int) -> int:
    return round_up(candidates + 2 * LANES, 2 * LANES)


def buffer_for(k: int, step: int = 0) -> Buffer:
    """`step` candidates may arrive at once, if that is more than `LANES`."""
    capacity = k + greater(k, LANES) + step
    return Buffer(k=k, capacity=capacity, room=_room_for(capacity + step))


def shares_for(length: int, k: int, wanted: int) -> int:
    """Every share fills its buffer anew, so it must be long beside k."""
    return greater(1, lesser(wanted, length // (16 * k + 1024)))


def candidates_allocator(key: DType, count: int) -> Callable[[], tuple[Array, Array]]:
    new_keys, new_places = allocator_for((count,), key.numpy), allocator_for((count,), int64.numpy)
    return lambda: (new_keys(), new_places())


def ranking(key: DType, rows: int, shares: int, k: int) -> Job:
    """A job from keys and places, each (rows, shares, k), to sorted ones, each (rows, k). It may work in place."""
    sizes = RankSizes(k=k, shares=shares, room=_room_for(greater(shares, 2) * k))
    variant, work = Variant("search.top_k_kernel.rank", (key,)), rows * (64 * shares * k + 256)
    return job(variant, sizes, blocks=rows, work=work, scratch=sizes.room * (8 + key.size))


def _key_dtype(loop: TopK) -> DType:
    return int64 if loop.source.dtype.size == 8 else int32


def _variant(function: str, loop: TopK) -> Variant:
    dtype = loop.source.dtype
    constants = UNSIGNED_BY_SIZE[dtype.size], _key_dtype(loop), dtype.kind == "float"
    return Variant(f"search.top_k_kernel.{function}", constants)


def _rows(loop: TopK, source: Meta) -> Rows:
    outer, length, inner = loop.source.around(loop.axis)
    return Rows(layout=layout_of(source), outer=outer, length=length, inner=inner)


def _suits_insertion(loop: TopK) -> bool:
    outer, length, inner = loop.source.around(loop.axis)
    if length > (_SHORT_ROW if inner == 1 else _SHORT_COLUMN) or loop.k > MOST_INSERTED:
        return False
    insertions, fills_lanes = length * loop.k, outer * inner >= LANES // 2
    return insertions <= (_MOST_INSERTIONS if fills_lanes else _MOST_WITH_IDLE_LANES)


def _by_insertion(loop: TopK, source: Meta, key_bits: KeyBits) -> Step:
    rows, k = _rows(loop, source), loop.k
    if rows.inner < 2 * _TILE_COLUMNS or rows.length * rows.inner <= TILE:
        outers_to_a_vector = greater(1, LANES // rows.inner)
        outers = lesser(rows.outer, round_up(ceil_div(TILE, rows.length * rows.inner), outers_to_a_vector))
        columns = rows.inner
    else:
        outers, columns = 1, _TILE_COLUMNS
    tiles = ceil_div(rows.inner, columns)
    return job(
        _variant("insert", loop),
        InsertionSizes(rows=rows, key_bits=key_bits, k=k, tile_outers=outers, tile_columns=columns, column_tiles=tiles),
        blocks=ceil_div(rows.outer, outers) * tiles,
        work=rows.outer * rows.inner * (rows.length * (16 + 4 * k) + 64 * k),
        scratch=0 if rows.layout is None else outers * rows.length * columns * source.itemsize,
    )


def _by_search(loop: TopK, source: Meta, key_bits: KeyBits) -> Step:
    axis_last = sorted(range(source.ndim), key=lambda axis: axis == loop.axis % source.ndim)
    rows = _rows(loop, source if axis_last == sorted(axis_last) else source.transpose(axis_last))
    count, k, key = rows.outer * rows.inner, loop.k, _key_dtype(loop)
    work = count * (4 * rows.length + 512 * k)
    shares = shares_for(rows.length, k, ceil_div(threads_for(work), count))
    sizes = SearchSizes(rows=rows, key_bits=key_bits, buffer=buffer_for(k, STEP), shares=shares)
    scratch = sizes.buffer.room * (8 + key.size) + TILE * source.itemsize
    search = job(_variant("search", loop), sizes, blocks=count * shares, work=work, scratch=scratch)
    rank = ranking(key, count, shares, k)
    fetch_variant = Variant("search.top_k_kernel.fetch", (UNSIGNED_BY_SIZE[source.itemsize],))
    fetch = job(fetch_variant, sizes, blocks=count, work=64 * count * k)
    new_found = candidates_allocator(key, count * shares * k)
    new_ranked = candidates_allocator(key, count * k) if shares > 1 else None

    def step(source: Array, values: Array, indices: Array) -> None:
        found = new_found()
        keys, places = new_ranked() if new_ranked else found
        search(source, *found)
        rank(*found, keys, places)
        fetch(source, places, values, indices)

    return step


def prepare(loop: TopK, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size or not loop.k:
        return lambda *arrays: None
    strategy = _by_insertion if _suits_insertion(loop) else _by_search
    return strategy(loop, inputs[0], KeyBits(flip=loop.key_flip, infinity=loop.infinity_bits))


LOOPS = {TopK: Planner(prepare)}

"""Planning the choice of the k least keys of each row, with ties to the lower place. `hamming.py` builds on it.

A search keeps candidates in a buffer in the order of their places, and takes only keys below a bound. When the buffer
is full it keeps the best k, which lowers the bound. Threads may each search a share of a row. Ranking then chooses
among the shares' best, and sorts. Where k is a fair part of a row, the sorting family finds the places instead.
The very few best of short rows are sorted by insertion, several side by side.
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
from opwright.backends.cpu.sorting.quicksort import key_dtype, signed_like, sorter
from opwright.backends.cpu.sorting.rows import first_places
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int64
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.search import TopK
from opwright.loops.sorting import MOST_WIDE_PLACES, KeyMap, axes_last

LANES = 8
"""Candidates are counted, and short rows sorted, this many at a time."""
STEP = 32
"""Elements are tested this many at a time."""
TILE = 4096
"""Elements are read this many at a time."""
MOST_INSERTED = 8
MOST_FEW = STEP // 2
"""Up to this k, a search starts from a good bound, and sorts what it finds."""

_SHORT_ROW, _SHORT_COLUMN = 2 * STEP - 1, 4096
_MOST_INSERTED_IN_ROWS = 4
# How long a row must be, for each of the k, to be searched. A few get a good bound before the search starts.
_ELEMENTS_PER_FEW, _ELEMENTS_PER_MANY = 16, 128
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


class SearchSizes(NamedTuple):
    rows: Rows
    key_map: KeyMap
    buffer: Buffer
    shares: int


class InsertionSizes(NamedTuple):
    rows: Rows
    key_map: KeyMap
    k: int
    tile_outers: int
    tile_columns: int
    column_tiles: int


class RankSizes(NamedTuple):
    k: int
    candidates: int
    sorter: Address


class FetchSizes(NamedTuple):
    rows: Rows
    k: int
    pitch: int
    """Between the places of one row and the next."""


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
    sizes = RankSizes(k=k, candidates=shares * k, sorter=sorter(int64))
    variant, work = Variant("search.top_k_kernel.rank", (key,)), rows * (64 * shares * k + 256)
    return job(variant, sizes, blocks=rows, work=work, scratch=sizes.candidates * (16 + key.size))


def _variant(function: str, loop: TopK) -> Variant:
    dtype = loop.source.dtype
    return Variant(f"search.top_k_kernel.{function}", (signed_like(dtype), dtype.kind == "float"))


def _rows(loop: TopK, source: Meta) -> Rows:
    outer, length, inner = loop.source.around(loop.axis)
    return Rows(layout=layout_of(source), outer=outer, length=length, inner=inner)


def _suits_insertion(loop: TopK) -> bool:
    _, length, inner = loop.source.around(loop.axis)
    if inner == 1:
        return length <= _SHORT_ROW and loop.k <= _MOST_INSERTED_IN_ROWS
    return length <= _SHORT_COLUMN and loop.k <= MOST_INSERTED


def _by_insertion(loop: TopK, source: Meta) -> Step:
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
        InsertionSizes(
            rows=rows, key_map=loop.sort.key_map, k=k, tile_outers=outers, tile_columns=columns, column_tiles=tiles
        ),
        blocks=ceil_div(rows.outer, outers) * tiles,
        work=rows.outer * rows.inner * (rows.length * (16 + 4 * k) + 64 * k),
        scratch=0 if rows.layout is None else outers * rows.length * columns * source.itemsize,
    )


def _fetching(loop: TopK, rows: Rows, pitch: int) -> Job:
    count = rows.outer * rows.inner * loop.k
    variant = Variant("search.top_k_kernel.fetch", (signed_like(loop.source.dtype),))
    return job(variant, FetchSizes(rows=rows, k=loop.k, pitch=pitch), blocks=ceil_div(count, TILE), work=64 * count)


def _along_rows(loop: TopK, source: Meta) -> Rows:
    order = axes_last(loop.sort)
    return _rows(loop, source if order == sorted(order) else source.transpose(order))


def _by_sorting(loop: TopK, source: Meta) -> Step:
    rows, (find, pitch) = _along_rows(loop, source), first_places(loop.sort, source, loop.k)
    fetch, new_places = _fetching(loop, rows, pitch), allocator_for((rows.outer * rows.inner * pitch,), int64.numpy)

    def step(source: Array, values: Array, indices: Array) -> None:
        find(source, places := new_places())
        fetch(source, places, values, indices)

    return step


def _by_search(loop: TopK, source: Meta) -> Step:
    rows = _along_rows(loop, source)
    count, k, key = rows.outer * rows.inner, loop.k, key_dtype(loop.source.dtype)
    work = count * (4 * rows.length + 512 * k)
    shares = shares_for(rows.length, k, ceil_div(threads_for(work), count))
    sizes = SearchSizes(rows=rows, key_map=loop.sort.key_map, buffer=buffer_for(k, STEP), shares=shares)
    scratch = sizes.buffer.room * (8 + key.size) + TILE * source.itemsize
    search = job(_variant("search", loop), sizes, blocks=count * shares, work=work, scratch=scratch)
    rank, fetch = ranking(key, count, shares, k) if shares > 1 or k > MOST_FEW else None, _fetching(loop, rows, k)
    new_found = candidates_allocator(key, count * shares * k)
    new_ranked = candidates_allocator(key, count * k) if shares > 1 else None

    def step(source: Array, values: Array, indices: Array) -> None:
        found = new_found()
        keys, places = new_ranked() if new_ranked else found
        search(source, *found)
        if rank:
            rank(*found, keys, places)
        fetch(source, places, values, indices)

    return step


def prepare(loop: TopK, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size or not loop.k:
        return lambda *arrays: None
    if _suits_insertion(loop):
        return _by_insertion(loop, inputs[0])
    length = loop.source.sizes[loop.axis]
    searches = length >= loop.k * (_ELEMENTS_PER_FEW if loop.k <= MOST_FEW else _ELEMENTS_PER_MANY)
    return (_by_search if searches or length > MOST_WIDE_PLACES else _by_sorting)(loop, inputs[0])


LOOPS = {TopK: Planner(prepare)}

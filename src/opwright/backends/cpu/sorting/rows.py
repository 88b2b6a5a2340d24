"""Planning sorts and quantiles. Both see their source as rows, and put each row's keys in order, wholly or in part.

One thread does a row, unless rows are few and long. Then a sample of each gives *splitters*, which divide the keys into
*buckets*. Threads partition *chunks* of the row by those, within the cache, and then each gathers a bucket from all
the chunks and finishes it. The result does not depend on how a row was divided. A few quantiles of a very long row
are first tried in one pass, as `brackets_kernel.py` describes.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.elementwise import map as maps
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sorting.quicksort import key_dtype, signed_like, sorter
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Map
from opwright.loops.sorting import KeyMap, Quantile, Sort, axes_last
from opwright.scalar import element

Goal = Literal["elements", "places", "ranks"]
"""What a kernel writes: the sorted elements, their places, or the elements around quantiles."""

SAMPLES_PER_BUCKET = 16
BRACKETED_BLOCK = 8192

_TILE = 2048
_SHORTEST_BRACKETED, _MOST_BRACKETS = 1 << 17, 3
_SHORTEST_SPLIT, _LONGEST_UNSPLIT = 16 << 10, 1 << 22
_ROWS_PER_THREAD, _BUCKETS_PER_THREAD, _MOST_BUCKETS = 4, 8, 1024
_CHUNK_BYTES = L2_BYTES // 4
# For each byte of the keys.
_WORK = {"elements": 12, "places": 32, "ranks": 6}


class Rows(NamedTuple):
    layout: Address
    total: int
    length: int
    kept: int
    """How many of a row's first places are wanted."""
    key_map: KeyMap
    sorter: Address
    """For the words that are sorted: keys, or for places int64."""


class Levels(NamedTuple):
    values: Address
    total: int
    skip_nan: int


class TileSizes(NamedTuple):
    rows: Rows
    levels: Levels
    tile_rows: int


class BucketSizes(NamedTuple):
    rows: Rows
    levels: Levels
    key_sorter: Address
    buckets: int
    chunk: int
    chunks: int


class BracketSizes(NamedTuple):
    rows: Rows
    levels: Levels
    samples: int
    margin: int
    """How many samples a bracket reaches to either side."""
    room: int
    """For the keys inside one."""


class Bracket(NamedTuple):
    """Two keys, and how many of the row's are below the first, up to it, inside, up to the second, and missing."""

    low: int
    high: int
    below: int = 0
    to_low: int = 0
    inside: int = 0
    to_high: int = 0
    missing: int = 0


_NO_LEVELS = Levels(values=None, total=0, skip_nan=0)


def works_in_result(bits: DType, goal: Goal) -> bool:
    """Whether the result's elements are as wide as the words that are sorted."""
    return goal == "places" or (goal == "elements" and bits == key_dtype(bits))


def _by_tiles(rows: Rows, levels: Levels, source: Meta, bits: DType, goal: Goal, work: int) -> Step:
    key, tile_rows = key_dtype(bits), ceil_div(_TILE, rows.length)
    if grain_of(source):
        # Rows that share cache lines are read together.
        tile_rows = round_up(tile_rows, lesser(CACHE_LINE // bits.size, ceil_div(rows.total, threads_for(work))))
    tile_rows = lesser(tile_rows, rows.total)
    holds_keys = goal == "places" or not works_in_result(bits, goal)
    return job(
        Variant("sorting.rows_kernel.tiles", (bits, goal)),
        TileSizes(rows=rows, levels=levels, tile_rows=tile_rows),
        blocks=ceil_div(rows.total, tile_rows),
        work=work,
        scratch=rows.length * (tile_rows * key.size * holds_keys + 8 * (rows.kept < rows.length)),
    )


def _by_buckets(rows: Rows, levels: Levels, bits: DType, goal: Goal, work: int) -> Step:
    key, threads, size = key_dtype(bits), ceil_div(threads_for(work), rows.total), rows.total * rows.length
    chunk = lesser(_CHUNK_BYTES // key.size, round_up(ceil_div(rows.length, 2 * threads), CACHE_LINE))
    chunks = ceil_div(rows.length, chunk)
    # Splitting is all of a quantile's work. A sort would make those passes anyway, but outside the cache.
    buckets = _BUCKETS_PER_THREAD * threads
    buckets = lesser(buckets // 2 if goal == "ranks" else greater(buckets, chunks), _MOST_BUCKETS)
    sizes = BucketSizes(rows=rows, levels=levels, key_sorter=sorter(key), buckets=buckets, chunk=chunk, chunks=chunks)
    samples = SAMPLES_PER_BUCKET * buckets

    def stage(name: str, *constants: Any, blocks: int, work: int, scratch: int = 0) -> Step:
        variant = Variant(f"sorting.buckets_kernel.{name}", (bits, *constants))
        return job(variant, sizes, blocks=rows.total * blocks, work=work, scratch=scratch)

    sample = stage("sample", goal == "places", blocks=1, work=rows.total * samples * 256, scratch=samples * key.size)
    split = stage("split", goal, blocks=chunks, work=work // 2)
    finish = stage("finish", goal, blocks=buckets, work=work // 2)
    new_splitters, new_cuts = _new(rows.total * buckets * 2, int64), _new(rows.total * chunks * (buckets + 2), int32)
    new_keys, new_spare = _new(size, key), _new(0 if goal == "elements" and bits == key else size, key)

    def step(source: Array, *results: Array) -> None:
        # The spare array holds the keys' places within their chunks, or else the gathered buckets.
        splitters, shared = new_splitters(), (new_cuts(), new_keys(), new_spare())
        sample(source, splitters)
        split(source, splitters, *shared)
        finish(source, *shared, *results)

    return step


def _by_brackets(rows: Rows, levels: Levels, bits: DType, otherwise: Step) -> Step:
    # About length ** (2 / 3) samples balance their cost against that of the keys inside. The margin is 4 deviations.
    key, half_log, brackets = key_dtype(bits), rows.length.bit_length() // 3 - 1, rows.total * levels.total
    samples, margin = 1 << 2 * half_log, (2 << half_log) + 4
    room = 4 * margin * ceil_div(rows.length, samples)
    sizes = BracketSizes(rows=rows, levels=levels, samples=samples, margin=margin, room=room)

    def stage(name: str, blocks: int, work: int, scratch: int = 0) -> Job:
        variant = Variant(f"sorting.brackets_kernel.{name}", (bits,))
        return job(variant, sizes, blocks=blocks, work=blocks * work, scratch=scratch * key.size)

    sample = stage("sample", rows.total, 256 * samples, samples)
    blocks = rows.total * ceil_div(rows.length, BRACKETED_BLOCK)
    collect = stage("collect", blocks, BRACKETED_BLOCK * key.size * (1 + levels.total), 2 * BRACKETED_BLOCK)
    finish = stage("finish", brackets, 2 * room * key.size)
    new_brackets, new_inside = _new(brackets * len(Bracket._fields), int64), _new(brackets * room, key)

    def step(source: Array, *results: Array) -> None:
        shared = new_brackets(), new_inside()
        sample(source, shared[0])
        collect(source, *shared)
        if finish(source, *shared, *results):
            otherwise(source, *results)

    return step


def _new(count: int, dtype: DType) -> Callable[[], Array]:
    return allocator_for((count,), dtype.numpy)


def _ordering(
    loop: Sort | Quantile, source: Meta, goal: Goal, length: int, kept: int, levels: Levels = _NO_LEVELS
) -> tuple[Step, int]:
    """A step from the source to results whose rows are dense, and the pitch of those rows."""
    order, bits = axes_last(loop), signed_like(loop.source.dtype)
    source, key = source if order == sorted(order) else source.transpose(order), key_dtype(bits)
    rows = Rows(
        layout=layout_of(source),
        total=source.size // length,
        length=length,
        kept=kept,
        key_map=loop.key_map,
        sorter=sorter(int64 if goal == "places" else key),
    )
    work = source.size * key.size * _WORK[goal]
    threads = threads_for(work) if length >= _SHORTEST_SPLIT else 0
    if rows.total < _ROWS_PER_THREAD * threads and (rows.total % threads or length > _LONGEST_UNSPLIT):
        step, pitch = _by_buckets(rows, levels, bits, goal, work), length
    else:
        step, pitch = _by_tiles(rows, levels, source, bits, goal, work), kept
    if 0 < levels.total <= _MOST_BRACKETS and length >= _SHORTEST_BRACKETED and not grain_of(source):
        step = _by_brackets(rows, levels, bits, otherwise=step)
    return step, pitch


def first_places(loop: Sort, source: Meta, kept: int) -> tuple[Step, int]:
    """A step that finds so many of each row's places, for one row after another, and the room that each takes."""
    return _ordering(loop, source, "places", loop.source.sizes[loop.axis], kept)


def prepare_sort(loop: Sort, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size:
        return lambda *arrays: None
    outer, length, inner = loop.source.around(loop.axis)
    order, _ = _ordering(loop, inputs[0], "places" if loop.gives_places else "elements", length, length)
    if inner == 1:
        return order
    bits = UNSIGNED_BY_SIZE[loop.result.dtype.size]
    in_rows, spec = Meta((outer, inner, length), bits.numpy), Spec((outer, length, inner), bits, "rows")
    transpose = maps.prepare(Map(element(spec), spec), [in_rows.transpose((0, 2, 1))], None)
    new_rows = _new(spec.size, bits)

    def step(source: Array, result: Array) -> None:
        order(source, rows := new_rows())
        transpose(rows, result)

    return step


def prepare_quantile(loop: Quantile, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size or not loop.levels:
        fill = maps.prepare(loop.of_nothing, [], None)
        return lambda source, result: fill(result)
    levels = Levels(values=np.array(loop.levels, np.float64), total=len(loop.levels), skip_nan=loop.skip_nan)
    (pick, _), last = _ordering(loop, inputs[0], "ranks", loop.length, loop.length, levels), loop.interpolation
    interpolate = maps.prepare(last, [Meta(each.sizes, each.dtype.numpy) for each in last.inputs], None)
    allocators = {each.name: _new(each.size, each.dtype) for each in last.inputs}

    def step(source: Array, result: Array) -> None:
        picked = {name: new() for name, new in allocators.items()}
        pick(source, picked["lower"], picked["upper"], picked["fraction"])
        interpolate(*picked.values(), result)

    return step


LOOPS = {Sort: Planner(prepare_sort), Quantile: Planner(prepare_quantile)}

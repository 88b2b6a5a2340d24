"""The movers that rearrange vectors, each piece being one lane. `boxes.py` says what a mover takes.

The source is contiguous along the inner loop and the target along the outer one, except in `step`. Where a count is
no multiple of a vector, the last vector overlaps the one before.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import record
from opwright.backends.cpu.jit.simd import counting, join, least, load, most, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, literal, select
from opwright.backends.cpu.layout.move_kernel import deinterleave, interleave
from opwright.backends.cpu.layout.tiles import Plane
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, uint8


def transposed(rows: list[Vector]) -> list[Vector]:
    """Transpose squares that lie below each other, each in its own part of the same vectors."""
    side, lanes = rows[0].lanes, len(rows)
    vectors, half = [join(rows[row::side]) for row in range(side)], side // 2
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    # Each round zips the first half of the vectors with the second, which moves one bit of the row into the column.
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle([pick + start for pick in low], b) for a, b in pairs for start in (0, half)]
    return vectors


def _row_offsets(pitch: int, live: int, count: int) -> tuple[int, ...]:
    """Rows past the live ones stand in for the last of those, which may be before the first of these."""
    return tuple(least(row, live - 1) * pitch for row in range(count))


def _live_lanes(live: int, dtype: DType, lanes: int) -> Vector:
    kept = counting(lanes, dtype) < splat(least(most(live, 0), lanes), dtype, lanes)
    return select(kept, literal(-1, dtype, lanes), literal(0, dtype, lanes))


def _turn(target: int, pitch: int, source: int, offsets: tuple[int, ...], mask: Vector, side: int) -> None:
    rows = [load(pointer(source + offset, mask.dtype), side) for offset in offsets]
    for row, vector in enumerate(transposed(rows)):
        store(pointer(target + row * pitch, mask.dtype), vector & mask)


def _prefetch_each(base: int, offsets: tuple[int, ...]) -> None:
    for offset in offsets:
        prefetch(pointer(base + offset, uint8))


def _prefetch_rows(base: int, pitch: int, count: int) -> None:
    _prefetch_each(base, tuple(row * pitch for row in range(count)))


def transpose(dtype: DType, side: int, squares: int, padded: bool) -> Callable[..., int]:
    """Unless `padded`, every row has a source."""
    width, depth = dtype.size, side * squares

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane, row = record(words, Plane), 0
        while row < outer:
            row, column = least(row, outer - depth), 0
            live = plane.live - row if padded else depth
            offsets, mask = _row_offsets(plane.outer_source, live, depth), _live_lanes(live, dtype, depth)
            while column < inner:
                column = least(column, inner - side)
                at, to = (
                    source + row * plane.outer_source + column * width,
                    target + column * plane.inner_target + row * width,
                )
                # Each side is prefetched once for a cache line's worth of its rows.
                if plane.source_ahead and column * width & CACHE_LINE - 1 < side * width:
                    _prefetch_each(at + plane.source_ahead, offsets)
                if plane.target_ahead and row * width & CACHE_LINE - 1 < depth * width:
                    _prefetch_rows(to + plane.target_ahead, plane.inner_target, side)
                _turn(to, plane.inner_target, at, offsets, mask, side)
                column += side
            row += depth
        return 0

    return mover


def _weave(target: int, source: int, pitch: int, dtype: DType, group: int) -> None:
    parts = [load(pointer(source + part * pitch, dtype), 32 // dtype.size) for part in range(group)]
    store(pointer(target, dtype), interleave(parts))


def weave(dtype: DType, group: int) -> Callable[..., int]:
    """For `group` source rows and a contiguous target."""
    width, lanes = dtype.size, 32 // dtype.size

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        done = 0
        while done < inner:
            done = least(done, inner - lanes)
            _prefetch_rows(source + done * width + 1024, plane.outer_source, group)
            _weave(target + done * width * group, source + done * width, plane.outer_source, dtype, group)
            done += lanes
        return 0

    return mover


def _separate(target: int, source: int, pitch: int, dtype: DType, group: int) -> None:
    prefetch(pointer(source, uint8), 2048, 32 * group)
    for part, vector in enumerate(deinterleave(load(pointer(source, dtype), 32 // dtype.size * group), group)):
        store(pointer(target + part * pitch, dtype), vector)


def separate(dtype: DType, group: int) -> Callable[..., int]:
    """For a contiguous source and `group` target rows."""
    width, lanes = dtype.size, 32 // dtype.size

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        done = 0
        while done < outer:
            done = least(done, outer - lanes)
            _separate(target + done * width, source + done * width * group, plane.inner_target, dtype, group)
            done += lanes
        return 0

    return mover


def _picked(source: Pointer, stride: int, lanes: int, *, behind: bool = False) -> Vector:
    """Elements `stride` apart. The load takes in the gap after the last in memory, or if `behind`, before the first."""
    places = [lane * stride for lane in range(lanes)]
    loaded = max(1, abs(stride) * lanes)
    first = max(places) + 1 - loaded if behind else min(places)
    return load(source + first, loaded).shuffle([at - first for at in places])


def _picked_exactly(source: Pointer, stride: int, lanes: int) -> Vector:
    """Without loading anything before the first element or after the last."""
    if stride < 2:
        return _picked(source, stride, lanes)
    half = lanes // 2
    return join([_picked(source, stride, half), _picked(source + half * stride, stride, half, behind=True)])


def step(dtype: DType, stride: int) -> Callable[..., int]:
    """For a target that is contiguous along the inner loop, where the source steps by a few elements."""
    widths = [size // dtype.size for size in (32, 16, 8) if size >= 4 * dtype.size]

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        for lanes in (*widths, 1):
            while outer and inner >= lanes:
                to, at, last = pointer(target, dtype), pointer(source, dtype), inner - lanes
                for done in range(0, last, lanes):
                    prefetch(at + done * stride, plane.source_ahead, lanes * dtype.size * abs(stride))
                    store(to + done, _picked(at + done * stride, stride if lanes > 1 else 0, lanes))
                prefetch(at + last * stride, plane.source_ahead)
                store(to + last, _picked_exactly(at + last * stride, stride if lanes > 1 else 0, lanes))
                target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return mover

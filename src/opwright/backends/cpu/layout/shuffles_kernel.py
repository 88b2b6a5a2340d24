"""The microkernels that rearrange vectors, each piece being one lane. `microkernels.py` says what they take.

The source is contiguous along the inner loop and the target along the outer one, except in `step`. Where a count is
no multiple of a vector, the last vector overlaps the one before.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import record
from opwright.backends.cpu.jit.simd import counting, join, least, load, most, pointer, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, literal, select
from opwright.backends.cpu.layout.microkernels import Plane
from opwright.backends.cpu.machine import CACHE_LINE, MEMORY_RUN_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, uint8


def deinterleave(mixed: Vector, group: int) -> list[Vector]:
    dtype, lanes = mixed.dtype, mixed.lanes // group
    if group in (4, 8) and lanes > group:
        # LLVM does better in two steps: order each 32 bytes by part, then move the runs that this makes.
        order = sorted(range(mixed.lanes), key=lambda lane: (lane // lanes, lane % group))
        mixed = mixed.shuffle(order).bitcast(UNSIGNED_BY_SIZE[32 // group])
    return [mixed.shuffle(range(place, mixed.lanes, group)).bitcast(dtype) for place in range(group)]


def interleave(parts: list[Vector]) -> Vector:
    dtype, group, lanes = parts[0].dtype, len(parts), parts[0].lanes
    padded = join(parts + parts[:1] * ((1 << (group - 1).bit_length()) - group))
    if group in (4, 8) and lanes > group:
        # The two steps of `deinterleave`, backwards.
        runs = padded.bitcast(UNSIGNED_BY_SIZE[32 // group])
        runs = runs.shuffle([lane % group * group + lane // group for lane in range(runs.lanes)]).bitcast(dtype)
        run = lanes // group
        return runs.shuffle(
            [lane // lanes * lanes + lane % group * run + lane % lanes // group for lane in range(runs.lanes)]
        )
    return padded.shuffle([lane % group * lanes + lane // group for lane in range(group * lanes)])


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


def _transpose_squares(target: int, pitch: int, source: int, offsets: tuple[int, ...], mask: Vector, side: int) -> None:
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
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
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
                _transpose_squares(to, plane.inner_target, at, offsets, mask, side)
                column += side
            row += depth
        return 0

    return microkernel


def interleave_rows(dtype: DType, group: int) -> Callable[..., int]:
    """For `group` source rows and a contiguous target."""
    width, lanes = dtype.size, 32 // dtype.size

    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        for start in range(0, inner, lanes):
            done = least(start, inner - lanes) * width
            _prefetch_rows(source + done + MEMORY_RUN_BYTES, plane.outer_source, group)
            rows = [load(pointer(source + done + row * plane.outer_source, dtype), lanes) for row in range(group)]
            store(pointer(target + done * group, dtype), interleave(rows))
        return 0

    return microkernel


def deinterleave_rows(dtype: DType, group: int) -> Callable[..., int]:
    """For a contiguous source and `group` target rows."""
    width, lanes = dtype.size, 32 // dtype.size

    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        for start in range(0, outer, lanes):
            done = least(start, outer - lanes) * width
            mixed = pointer(source + done * group, dtype)
            prefetch(mixed, 2 * MEMORY_RUN_BYTES, 32 * group)
            for row, vector in enumerate(deinterleave(load(mixed, lanes * group), group)):
                store(pointer(target + done + row * plane.inner_target, dtype), vector)
        return 0

    return microkernel


def _picked(source: Pointer, stride: int, lanes: int, *, behind: bool = False) -> Vector:
    """Elements `stride` apart. The load takes in the gap after the last in memory, or if `behind`, before the first."""
    places = [lane * stride for lane in range(lanes)]
    loaded = max(1, abs(stride) * lanes)
    first = max(places) + 1 - loaded if behind else min(places)
    return load(source + first, loaded).shuffle([at - first for at in places])


def picked_exactly(source: Pointer, stride: int, lanes: int) -> Vector:
    """Without loading anything before the first element or after the last."""
    if stride < 2:
        return _picked(source, stride, lanes)
    half = lanes // 2
    return join([_picked(source, stride, half), _picked(source + half * stride, stride, half, behind=True)])


def step(dtype: DType, stride: int) -> Callable[..., int]:
    """For a target that is contiguous along the inner loop, where the source steps by a few elements."""
    widths = [size // dtype.size for size in (32, 16, 8) if size >= 4 * dtype.size]

    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        for lanes in (*widths, 1):
            while outer and inner >= lanes:
                to, at, last = pointer(target, dtype), pointer(source, dtype), inner - lanes
                for done in range(0, last, lanes):
                    prefetch(at + done * stride, plane.source_ahead, lanes * dtype.size * abs(stride))
                    store(to + done, _picked(at + done * stride, stride if lanes > 1 else 0, lanes))
                prefetch(at + last * stride, plane.source_ahead)
                store(to + last, picked_exactly(at + last * stride, stride if lanes > 1 else 0, lanes))
                target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return microkernel

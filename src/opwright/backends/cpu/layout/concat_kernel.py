"""The kernels that join parts and cut them apart: row by row, or for equal parts by tiles."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.jit.control import bisected, both_ways, chosen
from opwright.backends.cpu.jit.frame import held_array, objects_of, read, read_rows, record, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    either_store,
    finish_streams,
    join,
    least,
    load,
    pointer,
    prefetch,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.concat import MOST_STREAMS, MOST_TILE_PARTS, RowSizes, StackSizes
from opwright.backends.cpu.layout.shuffles_kernel import deinterleave, interleave
from opwright.backends.cpu.layout.strided_kernel import split, tile_of
from opwright.backends.cpu.machine import CACHE_LINE, MEMORY_RUN_BYTES
from opwright.core.dtypes import DType, int64, uint8


class _Route(NamedTuple):
    """Where a part's pieces come from and go to."""

    source: int
    source_pitch: int
    target: int
    target_pitch: int

    def after(self, rows: int) -> "_Route":
        source, target = self.source + rows * self.source_pitch, self.target + rows * self.target_pitch
        return self._replace(source=source, target=target)

    def move(self, size: int) -> None:
        store(pointer(self.target, uint8), load(pointer(self.source, uint8), size))


def _route(call: int, size: RowSizes, part: int) -> _Route:
    starts = pointer(size.starts, int64)
    whole = address_of(tensor(call, size.joins * size.parts, uint8)) + starts[part], starts[size.parts]
    own = address_of(tensor(call, part + 1 - size.joins, uint8)), starts[part + 1] - starts[part]
    return _Route(*(chosen(size.joins > 0, a, b) for a, b in zip(own + whole, whole + own, strict=True)))


@staged
def _move_wide(call: int, size: RowSizes, first: int, end: int, unrolled: int, move: int) -> None:
    """Each piece of an even number of rows is moved as `move` bytes, and what comes later overwrites the excess."""
    if unrolled:
        routes = tuple(_route(call, size, part).after(first) for part in range(unrolled))
        for _ in range(first, end, 2):
            for route in (*routes, *(route.after(1) for route in routes)):
                route.move(move)
            routes = tuple(route.after(2) for route in routes)
        return
    words = len(_Route._fields)
    table = stack_array(int64, words * MOST_STREAMS)
    for part in range(size.parts):
        for field, value in enumerate(_route(call, size, part)):
            table[words * part + field] = value
    for row in range(first, end):
        for part in range(size.parts):
            route = record(address_of(table + words * part), _Route).after(row)
            # There are too many streams for the hardware to follow.
            prefetch(pointer(route.source, uint8), 4 * CACHE_LINE, move)
            prefetch(pointer(route.target, uint8), 4 * CACHE_LINE, move)
            route.move(move)


@staged
def _copy_exactly(call: int, size: RowSizes, start: int, left: int) -> None:
    """So many bytes of the whole."""
    starts = pointer(size.starts, int64)
    row, column = split(start, starts[size.parts])
    part = bisected(0, size.parts, lambda part: starts[part + 1] <= column)
    skipped = column - starts[part]
    objects, whole = objects_of(call) + 8 * (1 - size.joins), tensor(call, size.joins * size.parts, uint8) + start
    for joins in both_ways(size.joins > 0):
        while left:
            piece = starts[part + 1] - starts[part]
            count, own = least(left, piece - skipped), held_array(objects, part, uint8) + (row * piece + skipped)
            copy_bytes(whole if joins else own, own if joins else whole, count, size.streaming)
            whole, left, skipped, part = whole + count, left - count, 0, part + 1
            if part == size.parts:
                row, part = row + 1, 0


def rows(unrolled: int, move: int) -> Callable[..., int]:
    """With a `move`, blocks are whole rows of narrow pieces. `unrolled` is then the count of parts, or 0 for any."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size = sizes(call, RowSizes)
        start, end = first * size.block_bytes, least(last * size.block_bytes, size.total)
        if move:
            pitch = pointer(size.starts, int64)[size.parts]
            row = divide(start, pitch)[0]
            wide = divide(end, pitch)[0] - size.margin - row & -2
            if wide > 0:
                _move_wide(call, size, row, row + wide, unrolled, move)
                start += wide * pitch
        _copy_exactly(call, size, start, end - start)
        finish_streams(size.streaming)
        return 0

    return kernel


def _prefetch_each(parts: tuple[Pointer, ...], row: int, ahead: int) -> None:
    """There are too many parts for the hardware to follow."""
    for part in parts:
        prefetch(part + row, ahead)


def _outputs(call: int, part: int, group: int, dtype: DType) -> tuple[Pointer, ...]:
    return tuple(tensor(call, part + (1 + place), dtype) for place in range(group))


def _deinterleave_line(
    outputs: tuple[Pointer, ...], row: int, source: Pointer, pitch: int, whole: bool, streaming: int
) -> None:
    """Fill one cache line of each output. With `whole`, a row holds these parts and no others."""
    dtype, group = outputs[0].dtype, len(outputs)
    lanes = 32 // dtype.size
    targets = [output + row for output in outputs]

    def body(put: Callable[..., None]) -> None:
        # The loads belong here too: LLVM finds good shuffles only beside their load.
        halves = []
        for half in (0, lanes):
            if whole:
                mixed = load(view(source, dtype) + half * group, lanes * group)
            else:
                mixed = join([load(view(source + (half + lane) * pitch, dtype), group) for lane in range(lanes)])
            halves.append(deinterleave(mixed, group))
        for target, low, high in zip(targets, *halves, strict=True):
            put(target, low)
            put(target + lanes, high)

    either_store(targets, streaming, body)


def unstack(dtype: DType, group: int, whole: bool) -> Callable[..., int]:
    """With a `group`, each piece is one element of `dtype`, and that many parts are shuffled apart at once."""
    line, consumed = CACHE_LINE // dtype.size, CACHE_LINE * group

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, StackSizes), scratch(call, worker, uint8)
        piece, row_bytes, layout = size.piece.size, size.parts.size * size.piece.size, pointer(size.layouts, int64)[0]
        for block in range(first, last):
            (row, rows), (part, parts), (byte, length) = tile_of(block, size.rows, size.parts, size.piece)
            start, span = row * row_bytes + part * piece + byte, (parts - 1) * piece + length
            tile, pitch = read_rows(tensor(call, 0, uint8), layout, start, rows, row_bytes, span, buffer)
            shuffled, upcoming = rows & -line if group and parts >= group else 0, tile + rows * pitch
            if group and shuffled:
                for unshuffled in range(0, parts, group):
                    done = least(unshuffled, parts - group)  # The last group overlaps the one before.
                    outputs = _outputs(call, part + done, group, dtype)
                    later = _outputs(call, part + least(done + group, parts - group), group, dtype)
                    for step in range(0, shuffled, line):
                        if not whole and not size.streaming:
                            _prefetch_each(later, row + step, CACHE_LINE // 2)
                        source = tile + (step * pitch + done * piece)
                        prefetch(source if whole else upcoming, 2 * MEMORY_RUN_BYTES if whole else 0, consumed)
                        upcoming = upcoming + consumed
                        _deinterleave_line(outputs, row + step, source, pitch, whole, size.streaming)
            for place in range(parts if shuffled < rows else 0):
                output, source = tensor(call, 1 + part + place, uint8) + (row * piece + byte), tile + place * piece
                for step in range(shuffled, rows):
                    copy_bytes(output + step * piece, source + step * pitch, length, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel


def _interleave_vectors(
    target: Pointer, pitch: int, sources: tuple[Pointer, ...], row: int, whole: bool, streaming: int
) -> None:
    """Take 32 bytes from each source. With `whole`, a row holds these parts and no others."""
    dtype, group = sources[0].dtype, len(sources)
    lanes = 32 // dtype.size

    def interleaved() -> Vector:
        return interleave([load(source + row, lanes) for source in sources])

    if whole:
        either_store([target], streaming, lambda put: put(view(target, dtype), interleaved()))
        return
    mixed = interleaved()
    for lane in range(lanes):
        store(view(target + lane * pitch, dtype), mixed.shuffle(range(lane * group, (lane + 1) * group)))


def stack(dtype: DType, group: int, whole: bool) -> Callable[..., int]:
    """The reverse of `unstack`, with the same constants."""
    lanes, consumed = 32 // dtype.size, 32 * group

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, StackSizes), scratch(call, worker, uint8)
        starts, layouts = stack_array(int64, MOST_TILE_PARTS), pointer(size.layouts, int64)
        piece, pitch = size.piece.size, size.parts.size * size.piece.size
        for block in range(first, last):
            (row, rows), (part, parts), (byte, length) = tile_of(block, size.rows, size.parts, size.piece)
            start, span = row * piece + byte, (rows - 1) * piece + length
            tile = tensor(call, size.parts.size, uint8) + (row * pitch + part * piece + byte)
            for place in range(parts):
                source, layout = tensor(call, part + place, uint8), layouts[part + place]
                starts[place] = address_of(read(source, layout, start, span, buffer + place * span))
            shuffled, upcoming = rows & -lanes if group and parts >= group else 0, tile + rows * pitch
            if group and shuffled:
                for unshuffled in range(0, parts, group):
                    done = least(unshuffled, parts - group)  # The last group overlaps the one before.
                    sources = tuple(pointer(starts[done + each], dtype) for each in range(group))
                    for step in range(0, shuffled, lanes):
                        if not whole:
                            prefetch(upcoming, 0, consumed)
                            upcoming = upcoming + consumed
                            _prefetch_each(sources, step, 2 * CACHE_LINE)
                        target = tile + (step * pitch + done * piece)
                        _interleave_vectors(target, pitch, sources, step, whole, size.streaming)
            for step in range(shuffled, rows):
                for place in range(parts):
                    source = pointer(starts[place], uint8) + step * piece
                    copy_bytes(tile + (step * pitch + place * piece), source, length, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel

"""Running a map: its blocks, and finding its operands for `expression_kernel.py`. These variants serve all maps."""

from collections.abc import Callable

from llvmlite import ir

from opwright.backends.cpu.elementwise.map import BLOCK, BlockSizes, Target, TileSizes
from opwright.backends.cpu.elementwise.map_layout import (
    MOST_VECTOR_BYTES,
    Code,
    Cursor,
    LineRead,
    Lines,
    SpanRead,
    Spans,
)
from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.frame import call_function, held_array, objects_of, record, sizes, tensor, words_in
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    finish_streams,
    least,
    load,
    most,
    pointer,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, builder, stack_array, word
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes, memcpy
from opwright.backends.cpu.layout.strided_kernel import Band, bands, offset_in, split, tile_of
from opwright.core.dtypes import DType, int64, uint8

_NEVER = -1 << 62


def _bytes(positions: int, log_bits: int) -> int:
    return positions << log_bits >> 3


def _compute(
    call: int, target: Target, start: int, length: int, buffer: Pointer, rows: int = 1, pitch: int = 0
) -> None:
    """Spans of positions, from the job's own arrays."""
    start, pitch, length = (_bytes(each, target.log_bits) for each in (start, pitch, length))
    call_function(pointer(target.layout, int64)[0], target.layout, objects_of(call), start, rows, pitch, length, buffer)


def _result_at(call: int, target: Target, position: int) -> Pointer:
    return tensor(call, target.place, uint8) + _bytes(position, target.log_bits)


def blocks() -> Callable[..., None]:
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, start = sizes(call, BlockSizes), first * BLOCK
        count = least(last * BLOCK, size.positions) - start
        _compute(call, size.target, start, count, _result_at(call, size.target, start))

    return kernel


def tiles() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size = sizes(call, TileSizes)
        for block in range(first, last):
            (plane, planes), (line, lines), (column, length) = tile_of(block, size.planes, size.lines, size.columns)
            rows, pitch = planes * lines, size.columns.size
            start = (plane * size.lines.size + line) * pitch + column
            if length == pitch:
                rows, length = 1, rows * length
            _compute(call, size.target, start, length, _result_at(call, size.target, start), rows, pitch)

    return kernel


def repeated(bits: DType) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, values = sizes(call, BlockSizes), stack_array(bits, BLOCK)
        for start in range(first * BLOCK, last * BLOCK, BLOCK):
            count = least(BLOCK, size.positions - start)
            _compute(call, size.target, start, count, view(values, uint8))
            for copy in range(size.outer):
                row = tensor(call, size.target.place, bits) + (copy * size.positions + start) * size.inner
                if size.inner == 1:
                    for done, lanes in in_vectors(count, 16):
                        store(row + done, load(values + done, lanes))
                    continue
                for done in range(count):
                    value = load(values + done, 1)
                    for column, lanes in in_vectors(size.inner, 16):
                        store(row + (done * size.inner + column), splat(value, bits, lanes))

    return kernel


def _stack_space(size: int) -> Pointer:
    space = builder().alloca(ir.IntType(8), word(size).ir)
    space.align = 64
    return Pointer(uint8, space)


def _set_cursor(area: Pointer, number: int, cursor: Cursor) -> None:
    for field, value in enumerate(cursor):
        view(area, int64)[words_in(Cursor) * number + field] = value


def _compute_few(code: Code, area: Pointer, spare: Pointer, start: int, count: int, target: Pointer) -> None:
    """Less than a vector of positions, whose operands are in buffers with room for a whole one."""
    call_function(code.loop, area, code.constants, spare, start, code.lanes, 0, 1, 0, 0)
    memcpy(target, spare, _bytes(count, code.log_bits))


@staged
def _compute_band(layout: int, objects: int, area: Pointer, band: Band) -> None:
    words = record(layout, Lines)
    code, line, left, target = words.code, band.line, band.lines, band.target
    few, buffers = band.columns < code.lanes, area + MOST_VECTOR_BYTES * words.read_count
    while left:
        lines = 1 if few else least(left, words.lines - split(line, words.lines)[1])
        for number in range(words.read_count):
            read = record(words.reads + 8 * words_in(LineRead) * number, LineRead)
            place = held_array(objects, read.place, uint8) + (offset_in(read.axes, line) + band.column * read.step)
            if few and read.step:
                copy_bytes(buffers + MOST_VECTOR_BYTES * number, place, band.columns * read.step, 0)
                place = buffers + MOST_VECTOR_BYTES * number
            _set_cursor(area, number, Cursor(address=address_of(place), pitch=read.pitch))
        start = line * words.columns + band.column
        if few:
            spare = buffers + MOST_VECTOR_BYTES * words.read_count
            _compute_few(code, area, spare, start, band.columns, pointer(target, uint8))
        else:
            rows = lines, band.pitch, words.columns
            call_function(code.loop, area, code.constants, target, start, band.columns, 0, *rows)
        line, left, target = line + lines, left - lines, target + lines * band.pitch


def by_lines() -> Callable[..., None]:
    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> None:
        """Like a gather, this writes `rows` spans of `length` bytes, here of the result that `layout` describes."""
        words = record(layout, Lines)
        area = _stack_space(MOST_VECTOR_BYTES * (2 * words.read_count + 1))
        for band in bands(words.columns, words.code.log_bits, start, rows, pitch, length, buffer):
            _compute_band(layout, objects, area, band)

    return kernel


def _span_read(words: Spans, number: int) -> SpanRead:
    return record(words.reads + 8 * words_in(SpanRead) * number, SpanRead)


def _gather(read: SpanRead, objects: int, area: Pointer, first: int, count: int, rows: int = 1, pitch: int = 0) -> None:
    source, spans = held_array(objects, read.place, uint8), (first * read.width, rows, pitch * read.width)
    call_function(pointer(read.layout, int64)[0], read.layout, source, *spans, count * read.width, area + read.buffer)


@staged
def _find_operands(
    layout: int, objects: int, area: Pointer, position: int, count: int, in_tile: int, tile: int
) -> None:
    """Set the cursors for a span of a tile with `tile` positions. Unless `in_tile` is negative, it is so far in."""
    words = record(layout, Spans)
    for number in range(words.read_count):
        read = _span_read(words, number)
        single, run, cycle, lasts = read.repeats
        place, first, wanted, phase = area + read.buffer, position - read.lag, count, 0
        if single:
            first, wanted = 0, 1
        elif run > 1:
            first, phase = split(first, run)
            wanted = split(phase + count - 1, run)[0] + 1
        if read.transposed and in_tile >= 0:
            place = place + in_tile * read.width
        elif lasts and tile > cycle:
            phase = split(first, cycle)[1]
        elif read.layout:
            _gather(read, objects, area, first, least(wanted, cycle + words.code.lanes) if cycle else wanted)
        else:
            stored = held_array(objects, read.place, uint8) + first * read.step * read.width
            if count >= words.code.lanes or single:
                place = stored
            else:
                memcpy(place, stored, ((wanted - 1) * read.step + 1) * read.width)
        _set_cursor(area, number, Cursor(address=address_of(place), phase=phase, length=cycle or run))


@staged
def _compute_tile(
    layout: int, objects: int, area: Pointer, start: int, rows: int, pitch: int, length: int, target: Pointer
) -> None:
    """Here the sizes count positions."""
    words = record(layout, Spans)
    code, in_tile = words.code, 0 if start >= words.lag else _NEVER
    for number in range(words.read_count):
        read = _span_read(words, number)
        if read.transposed and not in_tile:
            _gather(read, objects, area, start - read.lag, length, rows, pitch)
        elif read.repeats.lasts and read.repeats.cycle < rows * length:
            _gather(read, objects, area, 0, read.repeats.cycle + code.lanes)
    for row in range(rows):
        position, left = start + row * pitch, length
        while left:
            # Spans are whole vectors. They start at a multiple of one too, where streaming needs that.
            unaligned = -position & code.lanes - 1 & -words.streaming
            count = least(left, unaligned if unaligned else words.extents.span)
            count = least(count, words.extents.slab - split(position, words.extents.slab)[1])
            if count > code.lanes:
                count &= -code.lanes
            if position < words.lag:
                count = least(count, words.lag - position)
                for byte in range(_bytes(count, code.log_bits)):
                    target[byte] = 0
            else:
                _find_operands(layout, objects, area, position, count, in_tile, rows * length)
                if count >= code.lanes:
                    call_function(code.loop, area, code.constants, target, position, count, words.streaming, 1, 0, 0)
                else:
                    _compute_few(code, area, area + words.extents.spare, position, count, target)
            position, left, in_tile = position + count, left - count, in_tile + count
            target = target + _bytes(count, code.log_bits)
        target = target + _bytes((pitch - length) * words.spread, code.log_bits)


def by_spans() -> Callable[..., None]:
    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> None:
        """Like `by_lines`."""
        words = record(layout, Spans)
        area, tile, log_bits = _stack_space(words.extents.area_bytes), words.extents.tile, words.code.log_bits
        first, step, positions = start << 3 >> log_bits, pitch << 3 >> log_bits, length << 3 >> log_bits
        together = rows if rows * positions <= tile else most(divide(tile, positions)[0], 1)
        for row in range(0, rows, together):
            for done in range(0, positions, tile):
                target = pointer(buffer + row * (pitch if words.spread else length) + _bytes(done, log_bits), uint8)
                lines, count = least(together, rows - row), least(tile, positions - done)
                _compute_tile(layout, objects, area, first + row * step + done, lines, step, count, target)
        finish_streams(words.streaming)

    return kernel

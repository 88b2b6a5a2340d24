"""Running a map: finding its operands a span at a time, for the inner loop of `map.py`. One kernel serves all maps."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.elementwise.map import BLOCK, Sizes
from opwright.backends.cpu.elementwise.map_loop import CURSOR_WORDS
from opwright.backends.cpu.elementwise.map_program import Program, Read
from opwright.backends.cpu.jit.frame import call_function, held_array, objects_of, record, sizes, tensor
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
from opwright.backends.cpu.layout.bytes_kernel import memcpy
from opwright.core.dtypes import DType, int64, uint8

_NEVER = -1 << 62


def _entry(layout: int, number: int) -> int:
    """The address of a read's words. The constants follow the last."""
    return layout + 8 * (len(Program._fields) + number * len(Read._fields))


def stack_space(size: int) -> Pointer:
    space = builder().alloca(ir.IntType(8), word(size).ir)
    space.align = 64
    return Pointer(uint8, space)


def _gather(read: Any, source: Pointer, first: int, count: int, buffer: Pointer, rows: int = 1, pitch: int = 0) -> None:
    _, size, _, layout, *_ = read
    call_function(pointer(layout, int64)[0], layout, source, first * size, rows, pitch * size, count * size, buffer)


@staged
def _find_operands(
    layout: int, objects: int, area: Pointer, position: int, count: int, in_tile: int, cycles: int
) -> None:
    """Set the cursors for a span. It is `in_tile` positions into the gathered tile, unless that is negative.

    The buffer of a cycle up to `cycles` long is filled whole, and if `cycles` is negative it already has been.
    """
    program = record(layout, Program)
    for number in range(program.reads):
        read, cursor = record(_entry(layout, number), Read), view(area, int64) + CURSOR_WORDS * number
        source, place = held_array(objects, read.place, uint8), area + read.buffer
        first, wanted, phase = position - read.lag, count, 0
        if read.run > 1:
            first, phase = divide(first, read.run)
            wanted = divide(phase + count - 1, read.run)[0] + 1
        if read.period == 1:
            first, wanted = 0, 1
        elif first >= read.period:
            first = divide(first, read.period)[1]
        if read.tiled and in_tile >= 0:
            place = place + in_tile * read.size
        elif read.cycle and most(cycles, -cycles) > read.cycle:
            phase = first
            if cycles > 0:
                _gather(read, source, 0, read.cycle + program.lanes, place)
        elif not read.dense or first + wanted > read.period:
            _gather(read, source, first, wanted, place)
        elif count >= program.lanes:
            place = source + first * read.size
        else:
            memcpy(place, source + first * read.size, wanted * read.size)
        cursor[0], cursor[1], cursor[2] = address_of(place), phase, read.cycle or read.run


@staged
def _evaluate_tile(
    layout: int, objects: int, area: Pointer, start: int, rows: int, pitch: int, length: int, target: Pointer
) -> None:
    """Here the sizes count positions."""
    program = record(layout, Program)
    constants, lanes, width = _entry(layout, program.reads), program.lanes, program.log_bits
    cycles, in_tile = rows * length, 0 if start >= program.lag else _NEVER
    for number in range(program.reads):
        read = record(_entry(layout, number), Read)
        if read.tiled and not in_tile:
            source = held_array(objects, read.place, uint8)
            _gather(read, source, start - read.lag, length, area + read.buffer, rows, pitch)
    for row in range(rows):
        position, left = start + row * pitch, length
        while left:
            # Spans are whole vectors. They start at a multiple of one too, where streaming needs that.
            ragged = -position & lanes - 1 & -program.streaming
            count = least(left, ragged if ragged else program.span)
            if position < program.lag:
                count = least(count, program.lag - position)
                for byte in range(count << width >> 3):
                    target[byte] = 0
            else:
                whole = count & -lanes
                count = whole if whole else count
                _find_operands(layout, objects, area, position, count, in_tile, cycles)
                cycles = least(cycles, -cycles)
                if whole:
                    call_function(program.loop, area, constants, target, position, count, program.streaming, 1, 0, 0)
                else:
                    call_function(program.loop, area, constants, area + program.spare, position, lanes, 0, 1, 0, 0)
                    memcpy(target, area + program.spare, count << width >> 3)
            position, left, in_tile = position + count, left - count, in_tile + count
            target = target + (count << width >> 3)
        target = target + ((pitch - length) * program.spread << width >> 3)


def evaluate() -> Callable[..., int]:
    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        """Like a gather, this writes `rows` spans of `length` bytes, here of the result that `layout` describes."""
        program, row = record(layout, Program), 0
        area, width = stack_space(program.area_bytes), program.log_bits
        first, step, positions = start << 3 >> width, pitch << 3 >> width, length << 3 >> width
        together = rows if rows * positions <= program.tile else most(divide(program.tile, positions)[0], 1)
        while row < rows:
            done = 0
            while done < positions:
                target = pointer(buffer + row * (pitch if program.spread else length) + (done << width >> 3), uint8)
                lines, count = least(together, rows - row), least(program.tile, positions - done)
                _evaluate_tile(layout, objects, area, first + row * step + done, lines, step, count, target)
                done += count
            row += together
        finish_streams(program.streaming)
        return 0

    return kernel


def compute(call: int, layout: int, start: int, length: int, target: Pointer, rows: int = 1, pitch: int = 0) -> None:
    """Bytes of the result, from the job's own arrays."""
    call_function(pointer(layout, int64)[0], layout, objects_of(call), start, rows, pitch, length, target)


def each_block() -> Callable[..., None]:
    def emit(call: int, first: int, last: int, worker: int) -> None:
        size = sizes(call, Sizes)
        start, end = first * size.block_bytes, least(last * size.block_bytes, size.total_bytes)
        compute(call, size.program, start, end - start, tensor(call, size.inputs, uint8) + start)

    return emit


def each_block_repeated(bits: DType) -> Callable[..., int]:
    unit = bits.size

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, values = sizes(call, Sizes), stack_array(bits, BLOCK)
        positions, inner = divide(size.total_bytes, unit)[0], size.inner
        for start in range(first * BLOCK, last * BLOCK, BLOCK):
            count = least(BLOCK, positions - start)
            compute(call, size.program, start * unit, count * unit, view(values, uint8))
            for copy in range(size.outer):
                row = tensor(call, size.inputs, bits) + (copy * positions + start) * inner
                done = 0
                while inner == 1 and done + 16 <= count:
                    store(row + done, load(values + done, 16))
                    done += 16
                while done < count:
                    value, column = load(values + done, 1), 0
                    while column + 16 <= inner:
                        store(row + (done * inner + column), splat(value, bits, 16))
                        column += 16
                    while column < inner:
                        store(row + (done * inner + column), value)
                        column += 1
                    done += 1
        return 0

    return kernel

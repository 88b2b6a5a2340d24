"""Gathering spans by shuffles. `plans/patterns.py` says what cells, periods and chunks are."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from opwright.backends.cpu.jit.expressions import fenced
from opwright.backends.cpu.jit.frame import call_function, record, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, least, load, most, pointer, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, Vector, builder, literal, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.patterns import (
    CHUNK_BYTES,
    COPIED_BLOCK,
    LONGEST_PERIOD,
    UNROLLED,
    CopySizes,
    Pattern,
)
from opwright.backends.cpu.layout.strided_kernel import in_bands, offset_in, split
from opwright.core.dtypes import UNSIGNED_BY_SIZE, float32, int32, uint8


def _looked_up(values: Vector, picks: Vector) -> Vector:
    """LLVM makes one instruction of this, where the CPU has it."""
    # It would otherwise load the lanes one by one.
    values, picks = (fenced(each.bitcast(float32)).bitcast(each.dtype) for each in (values, picks))
    result = values.ir.type(ir.Undefined)
    for lane in map(WORD, range(picks.lanes)):
        place = builder().zext(builder().extract_element(picks.ir, lane), WORD)
        result = builder().insert_element(result, builder().extract_element(values.ir, place), lane)
    return values.having(result)


def _move_chunks(target: Pointer, source: Pointer, words: Pattern, first: int, lane: int) -> None:
    dtype, lanes = UNSIGNED_BY_SIZE[lane], CHUNK_BYTES[lane] // lane
    for chunk in (first + number for number in range(UNROLLED)):
        places, picks = pointer(words.places, int32) + 2 * chunk, pointer(words.picks, dtype) + chunk * lanes
        values = load(view(source + places[0], dtype), lanes)
        store(view(target + places[1], dtype), _looked_up(values, load(picks, lanes)))


@staged
def _move_span(words: Pattern, lane: int, origin: Pointer, first: int, left: int, target: Pointer) -> None:
    """A period goes by way of the stack if it repeats, is not wanted whole, or would be stored past the span's end."""
    excess, period, repeats = CHUNK_BYTES[lane], words.period_cells * words.cell, words.cell_stride == 0
    spare, copied, filled = stack_array(uint8, LONGEST_PERIOD + excess), stack_array(uint8, excess), False
    cell, skipped = split(first, words.cell)
    if words.held:
        store(copied, literal(0, uint8, excess))
        copy_bytes(copied, origin + words.lowest, words.held, 0)
        origin = copied + -words.lowest
    while left:
        direct = not (repeats or skipped) and left >= period + excess
        back = most(cell + words.period_cells - words.plane_cells, 0)
        cell, skipped = cell - back, skipped + back * words.cell
        into, source = target if direct else spare, origin + cell * words.cell_stride
        for chunk in range(0, 0 if filled else words.chunks, UNROLLED):
            _move_chunks(into, source, words, chunk, lane)
        filled = repeats
        taken = least(left, period - skipped)
        if not direct:
            copy_bytes(target, spare + skipped, taken, 0)
        cell, skipped, target, left = cell + words.period_cells, 0, target + taken, left - taken


@staged
def _move_planes(
    words: Pattern, lane: int, base: int, plane: int, planes: int, first: int, count: int, target: int, pitch: int
) -> None:
    for each in range(planes):
        origin = pointer(base + offset_in(words.outer_axes, plane + each), uint8)
        _move_span(words, lane, origin, first, count, pointer(target + each * pitch, uint8))


def gather(lane: int) -> Callable[..., int]:
    @staged
    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words = record(layout, Pattern)
        fill = partial(_move_planes, words, lane, base)
        in_bands(fill, words.plane_cells * words.cell, 3, start, rows, pitch, length, buffer)
        return 0

    return kernel


def copy() -> Callable[..., None]:
    def emit(call: int, first: int, last: int, worker: int) -> None:
        size, start = sizes(call, CopySizes), first * COPIED_BLOCK
        source, target = address_of(tensor(call, 0, uint8)) + size.start, tensor(call, 1, uint8) + start
        length = least(last * COPIED_BLOCK, size.total) - start
        call_function(record(size.layout, Pattern).gather, size.layout, source, start, 1, 0, length, target)

    return emit

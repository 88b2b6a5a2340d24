"""Running a map whose operands are all read where they lie, a plane of lines at a time."""

from collections.abc import Callable
from functools import partial

from opwright.backends.cpu.elementwise.map_loop import CURSOR_WORDS
from opwright.backends.cpu.elementwise.map_planes import VECTOR_ROOM, Operand, Planes
from opwright.backends.cpu.elementwise.spans_kernel import stack_space
from opwright.backends.cpu.jit.frame import call_function, held_array, record
from opwright.backends.cpu.jit.simd import address_of, least, pointer, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.strided_kernel import in_bands, offset_in, split
from opwright.core.dtypes import int64, uint8


def _entry(layout: int, number: int) -> int:
    """The address of an operand's words. The constants follow the last."""
    return layout + 8 * (len(Planes._fields) + number * len(Operand._fields))


@staged
def _compute_lines(
    layout: int, objects: int, area: Pointer, line: int, left: int, first: int, count: int, target: int, pitch: int
) -> None:
    planes = record(layout, Planes)
    constants, ragged = _entry(layout, planes.operands), count < planes.lanes
    spare = area + VECTOR_ROOM * 2 * planes.operands
    while left:
        lines = 1 if ragged else least(left, planes.lines - split(line, planes.lines)[1])
        for number in range(planes.operands):
            operand, cursor = record(_entry(layout, number), Operand), view(area, int64) + CURSOR_WORDS * number
            place = held_array(objects, operand.place, uint8) + (offset_in(operand.axes, line) + first * operand.step)
            if ragged and operand.step:
                padded = area + VECTOR_ROOM * (planes.operands + number)
                copy_bytes(padded, place, count * operand.step, 0)
                place = padded
            cursor[0], cursor[3] = address_of(place), operand.pitch
        start = line * planes.columns + first
        if ragged:
            call_function(planes.loop, area, constants, spare, start, planes.lanes, 0, 1, 0, 0)
            copy_bytes(pointer(target, uint8), spare, count << planes.log_bits >> 3, 0)
        else:
            call_function(planes.loop, area, constants, target, start, count, 0, lines, pitch, planes.columns)
        line, left, target = line + lines, left - lines, target + lines * pitch


def evaluate() -> Callable[..., int]:
    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        """Like `spans.evaluate`."""
        planes = record(layout, Planes)
        compute = partial(_compute_lines, layout, objects, stack_space(VECTOR_ROOM * (2 * planes.operands + 1)))
        in_bands(compute, planes.columns, planes.log_bits, start, rows, pitch, length, buffer)
        return 0

    return kernel

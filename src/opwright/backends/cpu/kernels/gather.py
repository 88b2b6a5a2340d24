"""Reading spans of a strided or byte-swapped input into a buffer. `layout.py` describes the input."""

from collections.abc import Callable

from opwright.backends.cpu.kernels.macros import macro
from opwright.backends.cpu.kernels.simd import divide, least, load, pointer, store, view
from opwright.backends.cpu.kernels.values import Pointer
from opwright.core.dtypes import DType, int64, uint8


@macro
def _move(target: Pointer, source: Pointer, size: int, unit: int, swapped: bool, copies: int = 1) -> None:
    picks = [place ^ (unit - 1 if swapped else 0) for place in range(size)] * copies
    store(target, load(view(source, uint8), size).shuffle(picks))


def gather(dtype: DType, swapped: bool) -> Callable[..., int]:
    unit = dtype.size
    lanes = 32 // unit

    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words, target = pointer(layout, int64), pointer(buffer, uint8)
        columns, column_stride, lines, line_stride = words[2], words[3], words[4], words[5]
        for row in range(rows):
            position, left = divide(start + row * pitch, unit)[0], divide(length, unit)[0]
            while left:
                # Divide once for each plane of the two innermost axes, and count within it.
                rest, column = divide(position, columns)
                rest, line = divide(rest, lines)
                plane = pointer(base, uint8)
                for axis in range(2, words[1]):
                    rest, place = divide(rest, words[2 + 2 * axis])
                    plane = plane + place * words[3 + 2 * axis]
                while left and line < lines:
                    source = plane + (line * line_stride + column * column_stride)
                    count = least(left, columns - column)
                    done = 0
                    while column_stride == unit and done + lanes <= count:
                        _move(target + done * unit, source + done * unit, 32, unit, swapped)
                        done += lanes
                    while not column_stride and done + lanes <= count:
                        _move(target + done * unit, source, unit, unit, swapped, lanes)
                        done += lanes
                    while done < count:
                        _move(target + done * unit, source + done * column_stride, unit, unit, swapped)
                        done += 1
                    target = target + count * unit
                    position, left, line, column = position + count, left - count, line + 1, 0
        return 0

    return kernel

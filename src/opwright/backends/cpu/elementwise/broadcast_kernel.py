"""Reading spans of a dense operand that repeats along some axes: `gather.py`'s job, at the speed of short runs."""

from collections.abc import Callable

from opwright.backends.cpu.jit.simd import divide, least, load, pointer, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.core.dtypes import DType, int64, uint8


def _spread(target: Pointer, source: Pointer, pitch: int, runs: int, lanes: int) -> None:
    for run in range(runs):
        store(target + run * pitch, splat(load(source + run, 1), source.dtype, lanes))


def expand(bits: DType) -> Callable[..., int]:
    """The kernel may write a vector past the end of its span."""
    unit, lanes, half = bits.size, 32 // bits.size, 16 // bits.size

    @staged
    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words, target = pointer(layout, int64), pointer(buffer, bits)
        elements, columns, column_stride, lines, line_stride = words[2], words[3], words[4], words[5], words[6]
        position, left = divide(start, unit)[0], divide(length, unit)[0]
        while left:
            # Divide once for each plane of the two innermost axes, and count within it.
            rest, column = divide(position, columns)
            rest, line = divide(rest, lines)
            offset = line * line_stride
            for axis in range(2, words[1]):
                rest, place = divide(rest, words[3 + 2 * axis])
                offset += place * words[4 + 2 * axis]
            wanted = least(left, (lines - line) * columns - column)
            position, left = position + wanted, left - wanted
            written = 0
            while wanted:
                source = pointer(base, bits) + (offset + column * column_stride)
                count, done = least(wanted, columns - column), 0
                if not line_stride and not column and written >= columns:
                    # The lines are all alike, so what has been written of them is doubled.
                    count = least(wanted, written)
                    copy_bytes(view(target, uint8), view(target + -written, uint8), count * unit, 0)
                elif column_stride:
                    whole = least(count, elements - offset - column - lanes + 1)
                    while done < whole:
                        store(target + done, load(source + done, lanes))
                        done += lanes
                    while done < count:
                        store(target + done, load(source + done, 1))
                        done += 1
                elif count == columns and count <= lanes:
                    # Each store's excess is overwritten by the next. Narrow ones cross fewer cache lines.
                    runs = divide(wanted, columns)[0]
                    while 2 * columns <= lanes and done + 4 <= runs:
                        _spread(target + done * columns, source + done, columns, 4, half)
                        done += 4
                    while done < runs:
                        _spread(target + done * columns, source + done, columns, 1, lanes)
                        done += 1
                    count, offset = runs * columns, offset + runs - 1
                else:
                    value = splat(load(source, 1), bits, lanes)
                    while done < count:
                        store(target + done, value)
                        done += lanes
                written = 0 if column else written + count
                target, wanted, offset, column = target + count, wanted - count, offset + line_stride, 0
        return 0

    return kernel

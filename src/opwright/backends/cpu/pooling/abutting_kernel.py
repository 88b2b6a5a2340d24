"""The kernel that spreads windows which abut, as `plans/abutting.py` describes it."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, load_bits, most, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.pooling.abutting import LANES, Sizes
from opwright.backends.cpu.pooling.lines_kernel import table_at
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, uint8


@staged
def _clear(place: Pointer, length: int) -> None:
    for done in range(0, length, LANES):
        store(place + done, splat(0, place.dtype, LANES))


@staged
def _repeat(line: Pointer, shares: Pointer, windows: int, size: Sizes, pairs: bool) -> None:
    """What a vector writes past a window, the next one covers."""
    if pairs:
        for window in range(0, windows, LANES):
            store(
                line + 2 * window, load_bits(shares + window, LANES).shuffle([lane // 2 for lane in range(2 * LANES)])
            )
    elif size.inner == 1:
        for window in range(windows):
            share = load_bits(shares + window, 1).shuffle([0] * LANES)
            store(line + window * size.size, share)
            for done in range(LANES, size.size, LANES):
                store(line + (window * size.size + done), share)
    else:
        for window in range(windows):
            for tap in range(window * size.size, (window + 1) * size.size):
                for done in range(0, size.inner, LANES):
                    store(line + (tap * size.inner + done), load_bits(shares + (window * size.inner + done), LANES))


def spread(dtype: DType, pairs: bool) -> Callable[..., int]:
    bits, kind = UNSIGNED_BY_SIZE[dtype.size], dtype.compute

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, values = sizes(call, Sizes), scratch(call, worker, dtype)
        shares, line, inner = values + size.buffer, view(values + 2 * size.buffer, bits), size.inner
        for block in range(first, last):
            band, tile = divide(block, size.window_tiles)
            top, window = band * size.tile_lines, tile * size.tile_windows
            lines, windows = least(size.tile_lines, size.lines - top), least(size.tile_windows, size.windows - window)
            start, count = (top * size.windows + window) * inner, lines * windows * inner
            source = read(tensor(call, 0, dtype), size.layout, start, count, values)
            if not size.layout and size.lines * size.windows * inner < start + count + LANES:
                copy_bytes(view(values, uint8), view(source, uint8), count * dtype.size, 0)
                source = values  # A vector would run past the end.

            # Past the last window, on either axis, are zeros.
            origin = window * size.size - size.left
            low = most(origin, 0)
            high = size.width if window + windows == size.windows else origin + windows * size.size
            divisors = table_at((size.table, size.head, size.cut), window, inner, kind)
            plane, row = divide(top, size.rows)
            for _ in range(lines):
                row_divisor = table_at((size.row_table, size.row_head, size.row_cut), row, 1, kind)
                for done in range(0, windows * inner, LANES):
                    divisor = load(divisors + done, LANES) * splat(load(row_divisor, 1), kind, LANES)
                    store(shares + done, load(source + done, LANES) / divisor)
                _repeat(line, view(shares, bits), windows, size, pairs)
                _clear(line + windows * size.size * inner, (high - origin - windows * size.size) * inner)
                end = (row + 1) * size.row_size - size.top
                for y in range(most(end - size.row_size, 0), size.height if row + 1 == size.rows else end):
                    if y == end:
                        _clear(line, (high - origin) * inner)
                    target = tensor(call, 1, dtype) + ((plane * size.height + y) * size.width + low) * inner
                    held, length = line + (low - origin) * inner, (high - low) * inner * dtype.size
                    copy_bytes(view(target, uint8), view(held, uint8), length, size.streaming)
                source = source + windows * inner
                plane, row = (plane, row + 1) if row + 1 < size.rows else (plane + 1, 0)
        finish_streams(size.streaming)
        return 0

    return kernel

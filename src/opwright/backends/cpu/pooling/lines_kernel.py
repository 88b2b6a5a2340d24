"""Work on the lines of a tile once they are in the scratch. All but `copy` may run up to a vector past their end."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.flow import Word, chosen, each, either, when
from opwright.backends.cpu.jit.simd import address_of, least, load, most, pointer, store, stream, view
from opwright.backends.cpu.jit.values import Pointer, builder
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.pooling.scans_kernel import scan_lanes, scan_rows
from opwright.backends.cpu.pooling.sums_kernel import Run, load_first, method_named
from opwright.backends.cpu.pooling.terms_kernel import folded, merged, padding_at
from opwright.core.dtypes import DType, uint8


def table_at(table: Any, window: Word, columns: Word, dtype: DType) -> Pointer:
    """A window's place in a table of divisors, from which `cut` equal ones after the `head` are left out."""
    address, head, cut = table
    return pointer(address, dtype) + (window - least(most(window - head, 0), cut)) * columns


def copy(target: Pointer, source: Pointer, length: Word, streaming: Word = 0) -> None:
    size, target, source = length * target.dtype.size, view(target, uint8), view(source, uint8)

    def move(done: Word, width: int) -> None:
        store(target + done, load(source + done, width))

    with either(size >= CACHE_LINE) as (long, short):
        with long:
            # Whole lines go in the loop; the ragged ends overlap them.
            head = -address_of(target) & CACHE_LINE - 1
            with when(head > 0):
                move(0, CACHE_LINE)
            with each(head, size - (CACHE_LINE - 1), CACHE_LINE) as done:
                stream(target + done, load(source + done, CACHE_LINE), streaming)
            with when(size - head & CACHE_LINE - 1 > 0):
                move(size - CACHE_LINE, CACHE_LINE)
        with short:
            for width in (32, 16, 8, 4, 2, 1):
                with when(size & width > 0):
                    move(size & -2 * width, width)


def fill(target: Pointer, length: Word) -> None:
    with each(0, length, 16) as done:
        store(target + done, padding_at(target, 16))


def merge_into(target: Pointer, source: Pointer, length: Word) -> None:
    with each(0, length, 16) as done:
        store(target + done, merged(load(target + done, 16), load(source + done, 16)))


def stuff(target: Pointer, source: Pointer, weights: Pointer, size: Any, lines: Word, count: Word) -> None:
    """Weigh `count` positions of each line, and set them `spacing` apart among the zeros."""
    zeros, columns, spacing = padding_at(target, 8), size.tile_columns, size.spacing

    def put(runs: Word, length: Word, gaps: bool) -> None:
        with each(0, lines) as line, each(0, runs) as run:
            place, first = target + (line * size.pitch + run * spacing * length), run * length
            with each(0, length, 8) as done:
                values = load_first(source + (line * size.pitch + first + done), least(length - done, 8), zeros)
                shares = values * load(weights + (first + done), 8)
                if gaps:
                    shares = shares.shuffle([8 if lane % 2 else lane // 2 for lane in range(16)], zeros)
                store(place + done * (1 + gaps), shares)

    with either((spacing > 1) & (spacing * columns < 3)) as (alternately, otherwise):
        with alternately:
            put(1, count, True)
        with otherwise:
            put(chosen(spacing > 1, count, 1), chosen(spacing > 1, columns, count * columns), False)


class Lines(NamedTuple):
    """The horizontal pass."""

    size: Any
    scratch: Pointer
    lines: Word
    windows: Word

    def pool(self, target: Pointer, source: Pointer, taps: Word, method: str, stride: int) -> None:
        if not method.startswith("scan"):
            self._directly(target, source, taps, method_named(method, stride))
            return
        # A scan finds the window at every position. Those at a larger stride are then picked as windows of one tap.
        picks, scanned = self.size.run_stride > 1, self.scratch + self.size.scanned
        scans = taps > (8 if method == "scan_lanes" else 1)
        with when(scans):
            self._scan(chosen_place(picks, scanned, target), source, taps, method == "scan_lanes")
        with when(picks | ~scans):
            rest = chosen(scans, 1, taps)
            self._directly(target, chosen_place(scans, scanned, source), rest, method_named("rows", 0))

    def _directly(self, target: Pointer, source: Pointer, taps: Word, pool: Callable[..., None]) -> None:
        size, joined, columns = self.size, self.size.joins_lines > 0, self.size.tile_columns
        count = chosen(joined, most(self.lines - 1, 0) * size.steps + self.windows, self.windows)
        run = Run(count, columns, taps, size.run_stride, columns, columns, size.dilation)
        with each(0, chosen(joined, 1, self.lines)) as line:
            pool(target + line * size.totals_pitch, source + line * size.pitch, run, None)

    def _scan(self, target: Pointer, source: Pointer, taps: Word, in_lanes: bool) -> None:
        size, shared = self.size, self.scratch + self.size.shared
        step, rows = size.dilation * size.tile_columns, taps - 1 & (-8 if in_lanes else -1)
        length = ((self.windows - 1) * size.run_stride + 1) * size.tile_columns
        fill(shared, step + 32)
        scan = scan_lanes if in_lanes else scan_rows
        with each(0, self.lines * size.pitch, size.pitch) as line, each(line, line + length, rows * step) as done:
            head, tail = source + done, source + (done + (taps - 1) * step)
            if in_lanes:
                store(shared, folded(padding_at(shared, 1), rows, taps - 1, lambda tap: load(head + tap, 1)))
            scan(target + done, head, shared, tail, (step, step), rows, step, self.scratch + size.rests)


def chosen_place(condition: Word, place: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(place.dtype, builder().select(condition.ir, place.ir, otherwise.ir))

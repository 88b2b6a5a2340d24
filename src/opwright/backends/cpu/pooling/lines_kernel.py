"""The horizontal pass: the totals of the windows of a line that has its pads.

| Method | Serves | A vector's lanes are |
|---|---|---|
| "rows" | Several columns, or stride 1 | Columns, and at stride 1 the following windows too |
| "shuffles" | One column, at a small stride | Windows |
| "dots" | One column, at a large stride | The taps of one window, as in a dot product |
| "scan_rows", "scan_lanes" | Much overlap, with several columns or with one | Columns, or successive positions |

A scan finds the windows that start at successive positions. Each is the rest of a *head* from its own start, a
*shared* middle, and a *tail* up to its own end. Nothing is subtracted, so an infinity, a NaN or a huge value reaches
only the windows that hold it.

A method may write a vector past the last total, and read `SLACK` elements, or a scan one window, past the line.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.simd import counting, divide, join, least, load, most, prefetch, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.pooling.planes import LANES
from opwright.backends.cpu.pooling.separable import Method, Sizes
from opwright.backends.cpu.pooling.terms_kernel import every, folded, merged, neutral, padding, total_of_each
from opwright.backends.cpu.sum_order import POOLING_SCAN_RUN
from opwright.core.dtypes import DType, float32, float64, int32

_SHARED_STRIDES = 64


class Rows(NamedTuple):
    first: Pointer
    pitch: Word

    def at(self, row: Word) -> Pointer:
        return self.first + row * self.pitch


class _Run(NamedTuple):
    windows: Word
    columns: Word
    taps: Word
    stride: Word
    dilation: Word


@staged
def fill(target: Pointer, length: Word, value: Vector | None = None) -> None:
    """With padding by default. It may run up to a vector past the end."""
    for done in range(0, length, 16):
        store(target + done, padding(target.dtype, 16) if value is None else value)


def load_first(source: Pointer, count: Word, otherwise: Vector) -> Vector:
    """Eight lanes, of which those past `count` come from `otherwise`."""
    return select(counting(8, int32) < splat(least(count, 8), int32, 8), load(source, 8), otherwise)


def carry_type(totals: DType) -> DType:
    return float64 if totals == float32 else totals


def _prefetch(place: Pointer, length: int) -> None:
    """A line may lie in the source."""
    if place.dtype.kind == "float":
        prefetch(place, PREFETCH_BYTES // 2, length * place.dtype.size)


@staged
def _by_rows(target: Pointer, source: Pointer, run: _Run) -> None:
    step, is_flat = run.columns * run.dilation, run.stride < 2
    length = chosen(is_flat, run.windows * run.columns, run.columns)

    def pool(totals: Pointer, first: Pointer, lanes: int) -> None:
        for start in range(0, length, lanes):
            done = most(least(start, length - lanes), 0)  # The last vector overlaps the one before.
            _prefetch(first + (done + run.taps * step), lanes)
            total = folded(load(first + done, lanes), 1, run.taps, lambda tap: load(first + (done + tap * step), lanes))  # noqa: B023
            store(totals + done, total)

    for window in range(chosen(is_flat, 1, run.windows)):
        places = target + window * run.columns, source + window * run.stride * run.columns
        if length >= LANES:
            pool(*places, LANES)
        else:
            pool(*places, 8)


@staged
def _by_shuffles(target: Pointer, source: Pointer, run: _Run, stride: int) -> None:
    def groups(place: Pointer, reduced: Callable[[Vector], Vector]) -> Vector:
        return join([reduced(load(place + lane * stride, 8 * stride)) for lane in range(0, LANES, 8)])

    whole = chosen(run.dilation > 1, 0, divide(run.taps, stride)[0])
    for done in range(0, run.windows, LANES):
        first, total = source + done * stride, neutral(source.dtype, LANES)
        _prefetch(first, LANES * stride)
        for nth in range(whole):
            total = merged(total, groups(first + nth * stride, total_of_each))
        for tap in range(whole * stride, run.taps):
            total = merged(total, groups(first + tap * run.dilation, lambda mixed: every(mixed, 0, stride)))
        store(target + done, total)


@staged
def _in_eight_lanes(source: Pointer, count: Word) -> Vector:
    total = neutral(source.dtype, LANES)
    for done in range(0, count & -LANES, LANES):
        _prefetch(source + done, LANES)
        total = merged(total, load(source + done, LANES))
    for half in (16, 8):
        total = merged(total.shuffle(tuple(range(half))), total.shuffle(tuple(range(half, 2 * half))))
    total = folded(total, count & -LANES, count & -8, lambda done: load(source + done, 8), 8)
    if count & 7:
        total = merged(total, load_first(source + (count & -8), count & 7, neutral(source.dtype, 8)))
    return total


@staged
def _by_dots(target: Pointer, source: Pointer, run: _Run) -> None:
    """A window is some whole strides, whose totals it shares with its neighbours, and the head of one more."""
    whole = divide(run.taps, run.stride)[0]
    whole = chosen((run.stride < 2 * LANES) | (whole >= _SHARED_STRIDES), 0, whole)
    head, ring = run.taps - whole * run.stride, _SHARED_STRIDES - 1
    shared, totals = stack_array(source.dtype, 8 * _SHARED_STRIDES), stack_array(source.dtype, 64)
    store(totals, neutral(source.dtype, 64))
    for step in range(run.windows + whole):
        row, window = source + step * run.stride, step - whole
        total = _in_eight_lanes(row, head)
        if whole > 0 and window + 1 < run.windows:
            store(shared + 8 * (step & ring), merged(total, _in_eight_lanes(row + head, run.stride - head)))
        if window >= 0:
            total = folded(total, window, step, lambda earlier: load(shared + 8 * (earlier & ring), 8))
            store(totals + 8 * (window & 7), total)
            if window & 7 == 7 or window + 1 == run.windows:
                store(target + (window & -8), total_of_each(load(totals, 64)))


@staged
def _running_totals(first: Vector, steps: Word, term: Callable[[Word], Vector]) -> Iterator[tuple[Word, Vector]]:
    """Each step, and `first` with the terms up to its own. float32 goes in short runs, which meet in float64."""
    if first.dtype != float32:
        for step in range(steps):
            first = merged(first, term(step))
            yield step, first
        return
    carried = convert(first, float64)
    for start in range(0, steps, POOLING_SCAN_RUN):
        before, running = convert(carried, float32), neutral(float32, first.lanes)
        for step in range(start, least(start + POOLING_SCAN_RUN, steps)):
            running += term(step)
            yield step, before + running
        carried += convert(running, float64)


@staged
def _scan_rows(totals: Rows, head: Pointer, shared: Pointer, tail: Pointer, count: Word, rests: Pointer) -> None:
    pitch = totals.pitch

    def scan(column: Word) -> None:
        heads, tails = Rows(head + ((count - 1) * pitch + column), -pitch), Rows(tail + column, pitch)
        for back, total in _running_totals(load(shared + column, LANES), count, lambda nth: load(heads.at(nth), LANES)):
            store(rests + (count - 1 - back) * LANES, total)
        for row, total in _running_totals(neutral(head.dtype, LANES), count, lambda nth: load(tails.at(nth), LANES)):
            _prefetch(tails.at(row + count), LANES)
            store(totals.at(row) + column, merged(total, load(rests + row * LANES, LANES)))

    for start in range(0, pitch, LANES):
        scan(most(0, least(start, pitch - LANES)))  # The last vector overlaps the one before.


def _running_in_lanes(value: Vector, carried: Vector, backward: bool) -> tuple[Vector, Vector]:
    """The running totals of eight lanes that follow `carried`, and what to carry past them."""
    flip = 7 if backward else 0
    for half in (1, 2, 4):
        # The second half of each group gains the last lane of the first half.
        picks = [(lane & -half) - 1 ^ flip if lane & half else 8 for lane in range(8)]
        value = merged(value, value.shuffle([picks[lane ^ flip] for lane in range(8)], neutral(value.dtype, 8)))
    last = convert(value.shuffle([7 ^ flip]), carried.dtype)
    return merged(value, splat(carried, value.dtype, 8)), merged(carried, last)


@staged
def _scan_lanes(totals: Rows, head: Pointer, shared: Pointer, tail: Pointer, count: Word, rests: Pointer) -> None:
    """For a multiple of 8 positions."""
    carried = convert(load(shared, 1), carry_type(head.dtype))
    for done in range(count - 8, -1, -8):
        running, carried = _running_in_lanes(load(head + done, 8), carried, True)
        store(rests + done, running)
    carried = neutral(carried.dtype, 1)
    for done in range(0, count, 8):
        running, carried = _running_in_lanes(load(tail + done, 8), carried, False)
        store(totals.first + done, merged(running, load(rests + done, 8)))


@staged
def _scan(target: Pointer, source: Rows, lines: Word, run: _Run, size: Sizes, space: Pointer, in_lanes: bool) -> None:
    """The window at every position, in lines at the pitch of the scratch."""
    shared, rests = space + size.buffers.shared, space + size.buffers.rests
    step, count = run.dilation * run.columns, run.taps - 1 & (-8 if in_lanes else -1)
    scan = _scan_lanes if in_lanes else _scan_rows
    fill(shared, step + LANES)
    for line in range(lines):
        for done in range(0, ((run.windows - 1) * run.stride + 1) * run.columns, count * step):
            head = source.at(line) + done
            if in_lanes:
                middle = padding(head.dtype, 1)
                for tap in range(count, run.taps - 1):
                    middle = merged(middle, load(head + tap, 1))
                store(shared, middle)
            totals = Rows(target + (line * size.lines.pitch + done), step)
            scan(totals, head, shared, head + (run.taps - 1) * step, count, rests)


@staged
def pool_lines(
    method: Method, size: Sizes, space: Pointer, source: Rows, lines: Word, windows: Word, taps: Word
) -> None:
    """Into the buffer for totals."""
    totals = Rows(space + size.buffers.totals, size.lines.totals_pitch)
    run = _Run(windows, size.tile.columns, taps, size.lines.stride, size.across.dilation)
    if method.scans and taps > (8 if method.name == "scan_lanes" else 1):
        scanned = space + size.buffers.scanned if run.stride > 1 else totals.first
        _scan(scanned, source, lines, run, size, space, method.name == "scan_lanes")
        if run.stride == 1:
            return
        # The windows at a larger stride are then picked, as windows of one tap.
        source, run = Rows(scanned, size.lines.pitch), run._replace(taps=1)
    if size.lines.joined:
        lines, run = 1, run._replace(windows=most(lines - 1, 0) * size.lines.steps + windows)
    for line in range(lines):
        if method.name == "shuffles":
            _by_shuffles(totals.at(line), source.at(line), run, method.stride)
        elif method.name == "dots":
            _by_dots(totals.at(line), source.at(line), run)
        else:
            _by_rows(totals.at(line), source.at(line), run)

"""Each short window's first maximum, tap by tap, for elements or positions too wide to share a word.

A vertical pass leaves the best rank of each column and its position, and a horizontal one chooses among those.
"""

from typing import Any

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import counting, divide, join, least, load, most, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, select
from opwright.backends.cpu.pooling.terms_kernel import load_ranks
from opwright.backends.cpu.pooling.tiles_kernel import Tile, ceil_divide, clipped
from opwright.core.dtypes import int64

_LANES = 4
_LEAST = int64.limits[0]


def _offer(ranks: Pointer, marks: Pointer, rank: Vector, mark: Vector) -> None:
    """A mark is the complement of a position, so that the greater one wins a tie."""
    best, held = load(ranks, rank.lanes), load(marks, rank.lanes)
    wins = (rank > best) | apply_primitive("equal", rank, best) & (mark > held)
    store(ranks, select(wins, rank, best))
    store(marks, select(wins, mark, held))


def _offer_elements(ranks: Pointer, marks: Pointer, source: Pointer, position: Any, lanes: int, code: Any) -> None:
    mark = splat(-1 - position, int64, lanes) - counting(lanes, int64)
    _offer(ranks, marks, convert(load_ranks(source, lanes, code), int64), mark)


def _spaced(place: Pointer, step: Any) -> Vector:
    return join([load(place + lane * step, 1) for lane in range(_LANES)])


@staged
def _clear(ranks: Pointer, marks: Pointer, length: int) -> None:
    for done in range(0, length, _LANES):
        store(ranks + done, splat(_LEAST, int64, _LANES))
        store(marks + done, splat(_LEAST, int64, _LANES))


@staged
def _down(x: Pointer, size: Any, space: Pointer, tile: Tile, line: int, start: int, stop: int) -> None:
    """For the positions of a line from `start` to `stop`, which may lie in the padding."""
    ranks, marks, spare = space + size.staged, space + size.more, view(space + size.spare, x.dtype)
    plane, row = divide(line, tile.rows)
    top = (tile.row + row * size.period) * size.row_stride - size.top
    top, rows = clipped(top, size.row_size, size.row_dilation, size.height)
    first = most(start, 0)
    spans, length = tile.spans(size, most(least(stop, size.width) - first, 0))
    _clear(ranks, marks, (stop - start) * size.tile_columns)
    for tap in range(rows if length else 0):
        corner = plane * size.plane_length + (top + tap * size.row_dilation) * size.row_length + tile.column
        for span in range(spans):
            position, at = corner + (first + span) * size.inner, (first + span - start) * size.tile_columns
            source = read(x, size.layout, tile.plane * size.plane_length + position, length, spare)
            for low, high, lanes in ((0, length & -_LANES, _LANES), (length & -_LANES, length, 1)):
                for done in range(low, high, lanes):
                    _offer_elements(
                        ranks + (at + done), marks + (at + done), source + done, position + done, lanes, size.code
                    )


@staged
def _across(best: Pointer, totals: Pointer, size: Any, space: Pointer, windows: int, taps: int) -> None:
    columns, advance = size.tile_columns, size.run_stride * size.tile_columns
    for tap in range(taps):
        ranks = space + (size.staged + tap * size.dilation * columns)
        marks = space + (size.more + tap * size.dilation * columns)
        spaced = windows & -_LANES if columns == 1 else 0
        for window in range(0, spaced, _LANES):
            at = window * advance
            _offer(best + window, totals + window, _spaced(ranks + at, advance), _spaced(marks + at, advance))
        for window in range(spaced, windows):
            for low, high, lanes in ((0, columns & -_LANES, _LANES), (columns & -_LANES, columns, 1)):
                for done in range(low, high, lanes):
                    to, at = window * columns + done, window * advance + done
                    _offer(best + to, totals + to, load(ranks + at, lanes), load(marks + at, lanes))


@staged
def searched(x: Pointer, size: Any, space: Pointer, tile: Tile) -> Pointer:
    """The marks of a tile's windows."""
    origin, reach, best = tile.window * size.stride - size.left, (tile.windows - 1) * size.stride, space + size.running
    # Long windows go some taps at a time, and those that only ever meet padding are left out.
    first_tap = ceil_divide(-origin - reach, size.dilation)
    end_tap = least(size.size, ceil_divide(size.width - origin, size.dilation))
    for line in range(tile.planes * tile.rows):
        totals = space + (size.totals + line * size.totals_pitch)
        _clear(best, totals, tile.windows * size.tile_columns)
        for tap in range(first_tap, end_tap, size.tile_taps):
            start, taps = origin + tap * size.dilation, least(size.tile_taps, end_tap - tap)
            _down(x, size, space, tile, line, start, start + reach + (taps - 1) * size.dilation + 1)
            _across(best, totals, size, space, tile.windows, taps)
    return space + size.totals

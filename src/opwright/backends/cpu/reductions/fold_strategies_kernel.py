"""Folding a patch into totals: along long rows, along several short rows at once, or down columns."""

from collections.abc import Callable

from opwright.backends.cpu.jit.flow import Variables, Word, each, when
from opwright.backends.cpu.jit.simd import counting, least, prefetch, splat
from opwright.backends.cpu.jit.values import Pointer, select, word
from opwright.backends.cpu.reductions.folds_kernel import Fold, State
from opwright.backends.cpu.reductions.tiles_kernel import Patch, Totals, each_until, on_stack, pieces
from opwright.backends.cpu.reductions.tiling import (
    BAND,
    CHAINS,
    FEW_COLUMNS,
    PATCH_BYTES,
    ROWS_AT_ONCE,
    VECTOR_BYTES,
    Sizes,
    column_lanes,
)
from opwright.core.dtypes import UNSIGNED_BY_SIZE


def row_lanes(fold: Fold, long: bool) -> int:
    return CHAINS * VECTOR_BYTES // fold.near.size if long else min(16, VECTOR_BYTES // fold.near.size)


def _along_row(fold: Fold, place: Pointer, count: Word, lanes: int, ahead: Word) -> State:
    near, vectors, left = Variables(fold.nothing(lanes)), count >> lanes.bit_length() - 1, count & lanes - 1
    with each_until(0, vectors, 1, lambda: fold.settled(near.values)) as step:
        prefetch(place + step * lanes, ahead, lanes * place.dtype.size)
        near.values = fold.combine(near.values, fold.term(place + step * lanes, lanes, step))
    with when(left > 0):
        near.values = fold.combine(near.values, fold.first_terms(place + vectors * lanes, lanes, vectors, left))
    return near.values


def _long_rows(patch: Patch, totals: Totals, start: Word, size: Sizes) -> None:
    fold = totals.fold
    lanes = row_lanes(fold, long=True)
    with each(0, patch.rows) as row, each(0, patch.length, lanes * fold.longest_chain) as done:
        count = least(lanes * fold.longest_chain, patch.length - done)
        near = _along_row(fold, patch.place + (row * patch.row_pitch + done), count, lanes, size.ahead)
        (totals + row).include(fold.collapsed(near, start + done))


def _short_rows(patch: Patch, totals: Totals, start: Word, size: Sizes) -> None:
    """Each row gets a vector, and they all collapse together, which costs little more than one does alone."""
    fold = totals.fold
    lanes = row_lanes(fold, long=False)
    together, kind = min(lanes, ROWS_AT_ONCE), UNSIGNED_BY_SIZE[fold.near.size]
    last = patch.length - 1 & -lanes
    with each(0, patch.rows, together) as first:
        places = [patch.place + (first + row) * patch.row_pitch for row in range(together)]
        nears = [Variables(fold.nothing(lanes)) for _ in places]
        with each(0, last, lanes) as at:
            prefetch(places[0] + at * together, size.ahead, together * lanes * patch.place.dtype.size)
            indices = splat(at, kind, lanes) + counting(lanes, kind)
            for near, place in zip(nears, places, strict=True):
                near.values = fold.combine(near.values, fold.term(place + at, lanes, indices))
        prefetch(places[0] + last * together, size.ahead, together * lanes * patch.place.dtype.size)
        indices = splat(last, kind, lanes) + counting(lanes, kind)
        states = [
            fold.combine(near.values, fold.first_terms(place + last, lanes, indices, patch.length - last))
            for near, place in zip(nears, places, strict=True)
        ]
        (totals + first).include(fold.each_collapsed(states, start))


def lanes_of(totals: Totals) -> int:
    return column_lanes(totals.fold.near, totals.fold.far[-1])


def _down_band(fold: Fold, band: Pointer, count: Word, pitch: Word, lanes: int, ahead: Word) -> State:
    near = Variables(fold.nothing(lanes))
    with each(0, count) as step:
        prefetch(band + step * pitch, ahead, lanes * band.dtype.size)
        near.values = fold.combine(near.values, fold.term(band + step * pitch, lanes, step))
    return near.values


def _few_columns(place: Pointer, length: Word, width: Word, totals: Totals) -> Word:
    """Takes as many lines end to end as there are lanes, so that none is idle. Returns how many lines it took."""
    fold, least_lanes = totals.fold, lanes_of(totals)
    lanes = CHAINS * least_lanes
    wide = Totals(fold, tuple(on_stack(part, lanes * FEW_COLUMNS) for part in fold.far))
    whole = select((width < FEW_COLUMNS) & (length >= 4 * lanes), length & -lanes, word(0))
    with each(0, whole, BAND * lanes) as done:
        count = least(BAND, whole - done >> lanes.bit_length() - 1)
        with each(0, width * lanes, lanes) as column:
            near = _down_band(fold, place + (done * width + column), count, width * lanes, lanes, PATCH_BYTES)
            (wide + column).set(fold.widened(near, 0))
        with each(0, width, least_lanes) as column:
            total = Variables((totals + column).get(least_lanes))
            with each(0, lanes) as line:
                total.values = fold.combine(total.values, (wide + (line * width + column)).get(least_lanes))
            (totals + column).set(total.values)
    return whole


def _columns(patch: Patch, totals: Totals, start: Word, size: Sizes) -> None:
    fold, least_lanes = totals.fold, lanes_of(totals)
    covered = patch.width + size.column_step - 1 & 0 - size.column_step
    with each(0, patch.rows) as row:
        place, own = patch.place + row * patch.row_pitch, totals + row * size.totals_pitch
        taken = _few_columns(place, patch.length, size.inner, own) if own.in_any_order else 0
        with each(taken, patch.length, size.band) as done:
            band, count = place + done * patch.pitch, least(size.band, patch.length - done)
            for column, lanes in pieces(covered, CHAINS * least_lanes, least_lanes):
                near = _down_band(fold, band + column, count, patch.pitch, lanes, size.ahead)
                (own + column).include(fold.widened(near, start + done))


FOLD_PATCH: dict[str, Callable[[Patch, Totals, Word, Sizes], None]] = {
    "long": _long_rows,
    "short": _short_rows,
    "columns": _columns,
}
"""Each takes the patch, the totals of its first row, and the index along the axis at which it starts."""

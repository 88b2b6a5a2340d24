"""Folding down columns in the order that the strategies for rows follow, which makes a float sum's bits the same.

There, term i of a row goes to lane i % lanes. Here each lane is a line of near states in memory, one for each column.
"""

from opwright.backends.cpu.jit.flow import Word
from opwright.backends.cpu.jit.frame import read_rows
from opwright.backends.cpu.jit.simd import least, prefetch, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.reductions.fold_strategies_kernel import lanes_of, row_lanes
from opwright.backends.cpu.reductions.folds_kernel import Fold, State
from opwright.backends.cpu.reductions.tiles_kernel import Totals
from opwright.backends.cpu.reductions.tiling import CHAINS, GATHERED_COLUMNS, Sizes


@staged
def _chained(
    fold: Fold, near: Totals, fresh: Word, terms: Pointer, depth: Word, pitch: Word, lanes: int, ahead: Word
) -> State:
    state = fold.nothing(lanes) if fresh else near.get(lanes)
    for step in range(depth):
        prefetch(terms + step * pitch, ahead, lanes * terms.dtype.size)
        state = fold.combine(state, fold.term(terms + step * pitch, lanes, 0))
    return state


@staged
def _add_lines(
    fold: Fold,
    near: Totals,
    fresh: Word,
    terms: Pointer,
    depth: Word,
    pitch: Word,
    count: Word,
    lanes: int,
    ahead: Word,
) -> None:
    """Each of `count` near states takes in `depth` terms, which lie `pitch` apart."""
    if count < lanes:
        for at in range(count):
            (near + at).set(_chained(fold, near + at, fresh, terms + at, depth, pitch, 1, ahead))
        return
    # The last vector overlaps the one before, so it is computed from the old states and stored after them.
    last, at = count - lanes, 0
    ragged = count & lanes - 1
    end = _chained(fold, near + last, fresh, terms + last, depth if ragged else 0, pitch, lanes, ahead)
    for width in (CHAINS * lanes, lanes):
        while at + width <= count:
            (near + at).set(_chained(fold, near + at, fresh, terms + at, depth, pitch, width, ahead))
            at += width
    if ragged:
        (near + last).set(end)


def _in_halves(fold: Fold, states: list[State], count: int) -> list[State]:
    """What `Fold.halved` does to lanes."""
    while (half := len(states) // 2) >= count:
        states = list(map(fold.merge, states[:half], states[half:]))
    return states


def _collapsed(fold: Fold, lanes: list[State], long: bool) -> State:
    """What `collapsed` does to the lanes of a long row, and `each_collapsed` to those of a short one."""
    if long:
        return _in_halves(fold, [fold.widened(each, 0) for each in _in_halves(fold, lanes, len(lanes) // CHAINS)], 1)[0]
    while len(lanes) > 1:
        lanes = list(map(fold.merge, lanes[::2], lanes[1::2]))
    return fold.widened(lanes[0], 0)


def _lanes_at(near: Totals, width: Word, count: int, columns: int) -> list[State]:
    return [(near + lane * width).get(columns) for lane in range(count)]


def _workspace(fold: Fold, memory: Pointer, elements: Word) -> tuple[Totals, Pointer]:
    """An array for each part of the near states, and a buffer after them."""
    first, parts = view(memory, fold.near), fold.nothing(1)
    arrays = tuple(view(first + place * elements, part.dtype) for place, part in enumerate(parts))
    return Totals(fold, arrays), first + len(parts) * elements


@staged
def _lane(fold: Fold, terms: Pointer, exists: Word, columns: int) -> State:
    return fold.combine(fold.nothing(columns), fold.term(terms, columns, 0)) if exists else fold.nothing(columns)


@staged
def fold_across(
    source: Pointer, size: Sizes, origin: Word, length: Word, width: Word, totals: Totals, memory: Pointer, long: bool
) -> None:
    """`length` lines of `width` columns from position `origin`."""
    fold, columns, pitch = totals.fold, lanes_of(totals), size.line_pitch
    lanes, (near, buffer) = row_lanes(fold, long), _workspace(fold, memory, size.work_elements)
    chain = lanes * fold.longest_chain if long else length
    if not long and length <= lanes and (width <= GATHERED_COLUMNS or not size.layout):
        # With one term in each lane, the states need no memory.
        whole = width & -columns
        lines_at, apart = read_rows(source, size.layout, origin, length if whole else 0, pitch, whole, buffer)
        for column in range(0, whole, columns):
            terms = lines_at + column
            states = [_lane(fold, terms + lane * apart, length > lane, columns) for lane in range(lanes)]
            (totals + column).include(_collapsed(fold, states, long))
        origin, width = origin + whole, width - whole
    else:
        whole = 0
    span = GATHERED_COLUMNS if size.layout else lanes * width
    for start in range(0, length if width else 0, chain):
        lines = least(chain, length - start)
        for done in range(0, lines, lanes * size.band):
            # The lanes below `extra` have one more term.
            left, lane = least(lines - done, lanes * size.band), 0
            steps, extra = left >> lanes.bit_length() - 1, left & lanes - 1
            while lane < (lanes if steps or not done else extra):
                # Lines that follow on in the source are taken as one.
                together = (extra if lane < extra else lanes) - lane if pitch == width else 1
                depth, first = steps + 1 if lane < extra else steps, origin + (start + done + lane) * pitch
                for at in range(0, together * width, span):
                    count = least(span, together * width - at)
                    terms, apart = read_rows(source, size.layout, first + at, depth, lanes * pitch, count, buffer)
                    own = near + (lane * width + at)
                    _add_lines(fold, own, not done, terms, depth, apart, count, columns, size.ahead)
                lane += together
        for column in range(0, width, columns):
            (totals + (whole + column)).include(_collapsed(fold, _lanes_at(near + column, width, lanes, columns), long))

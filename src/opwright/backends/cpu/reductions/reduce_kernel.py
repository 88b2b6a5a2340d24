"""The kernel of reductions. Its arrays are the source, the result and, if there are segments, their totals."""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import rarely, require
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.frame import read_rows, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, any_lane
from opwright.backends.cpu.layout.strided_kernel import offset_in
from opwright.backends.cpu.reductions.folds_kernel import Fold, first_lanes, fold_for
from opwright.backends.cpu.reductions.reduce import ACROSS_DEPTH, GATHERED_COLUMNS, Kind, Sizes
from opwright.backends.cpu.reductions.tiling import Phase, Tiling
from opwright.backends.cpu.reductions.tiling_kernel import (
    Block,
    Totals,
    block_at,
    down_band,
    fold_patch,
    overread_by,
    pieces,
    read_patch,
    row_lanes,
    segment_totals,
    store_first,
    workspace,
)
from opwright.backends.cpu.sum_order import CHAINS
from opwright.core.dtypes import DType


def reduce(kind: Kind, source: DType, near: DType, result: DType, strategy: str) -> Callable[..., None]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, source), tensor(call, 1, result)
        tiling, phase, memory = size.tiling, size.phase, workspace(call, worker)
        fold, buffer = fold_for(kind, source, near, result, size.operands), memory + tiling.totals.bytes
        for number in range(first, last):
            block = block_at(tiling, number)
            results = _Results(
                fold, y + block.result, block.rows * block.width, tiling.view.inner, size.operands.field_pitch
            )
            if not strategy.startswith("long") and phase == Phase.DIRECT:
                _fold_segment(strategy, x, size, block, results, buffer)
                continue
            own = memory if phase == Phase.WHOLE else segment_totals(call, tiling, block.tile, block.segment)
            totals = Totals.at(fold, own, tiling)
            if phase == Phase.MERGE:
                for segment in range(1, tiling.segments.total):
                    later = Totals.at(fold, segment_totals(call, tiling, block.tile, segment), tiling)
                    totals.include_rows(later, block.rows, totals.lanes)
            else:
                totals.fill(block.rows)
                _fold_segment(strategy, x, size, block, totals, buffer)
            if kind in ("truth", "first truth") and size.operands.must_settle:
                require(fold.settled(totals.get(1)))
            if phase != Phase.MEASURE:
                _write(strategy, results, block, totals)

    return kernel


class _Results(Totals):
    """Stands in for totals that would take in one state each, and writes their results at once."""

    def __init__(self, fold: Fold, place: Pointer, room: Word, pitch: Word, field_pitch: Word) -> None:
        self.fold, self.place, self.room, self.pitch, self.in_any_order = fold, place, room, pitch, False
        self.field_pitch = field_pitch

    def __add__(self, places: Word) -> "_Results":
        return _Results(self.fold, self.place + places, self.room - places, self.pitch, self.field_pitch)

    @staged
    def include(self, later: State) -> None:
        """What spills past the end of a row is written over by the next. The kernel returns 1 for a suspect result."""
        suspect = self.fold.suspect(later)
        if suspect is not None and rarely(any_lane(suspect)):
            require(~any_lane(suspect & first_lanes(self.room, later[0])))
        for field, result in tuple(enumerate(self.fold.results(later))):
            store_first(self.place + field * self.field_pitch, result, self.room)


@staged
def _write(strategy: str, results: _Results, block: Block, totals: Totals) -> None:
    # With one column, the rows' results follow each other.
    rows, width = (1, block.rows) if strategy in ("long", "short") else (block.rows, block.width)
    for row in range(rows):
        for column in range(0, width, totals.lanes):
            (results.from_row(row) + column).include((totals.from_row(row) + column).get(totals.lanes))


@staged
def _fold_segment(strategy: str, x: Pointer, size: Sizes, block: Block, totals: Totals, buffer: Pointer) -> None:
    slabs, segments = size.tiling.view, size.tiling.segments
    group, part = divide(block.segment, segments.along_length)
    first, start = group * segments.repeats, part * segments.length
    stop = least(start + segments.length, slabs.length)
    for repeat in range(first, least(first + segments.repeats, slabs.repeats)):
        origin = block.origin + offset_in(slabs.repeated_axes, repeat)
        if strategy.endswith("across"):
            for row in range(block.rows):
                position, own = origin + row * slabs.row_pitch + start * slabs.line_pitch, totals.from_row(row)
                _fold_across(x, size, position, stop - start, block.width, own, buffer, strategy == "long across")
        else:
            _fold_patches(strategy, x, size.tiling, block._replace(origin=origin), start, stop, totals, buffer)


@staged
def _fold_patches(
    strategy: str, x: Pointer, tiling: Tiling, block: Block, start: Word, stop: Word, totals: Totals, buffer: Pointer
) -> None:
    slabs, patches, overread = tiling.view, tiling.patches, overread_by(strategy, tiling)
    for row in range(0, block.rows, patches.rows):
        rows, own = least(patches.rows, block.rows - row), totals.from_row(row)
        for at in range(start, stop, patches.length):
            position, length = (
                block.origin + row * slabs.row_pitch + at * slabs.line_pitch,
                least(patches.length, stop - at),
            )
            patch = read_patch(x, tiling, position, rows, length, block.width, buffer, overread)
            fold_patch(strategy, patch, own, at, tiling)
            if strategy == "long" and own.fold.settled(own.get(1)) and rows == 1:
                break


@staged
def _fold_across(
    x: Pointer, size: Sizes, origin: Word, length: Word, width: Word, totals: Totals, memory: Pointer, long: bool
) -> None:
    """Fold `length` lines of `width` columns in the order of long or short rows, so that a float sum has their bits.

    There, term i of a row goes to lane i % lanes. Here each lane is a line of near states, one for each column.
    """
    fold, lanes = totals.fold, row_lanes(totals.fold, long)
    done = 0 if long else _across_in_registers(x, size, origin, length, width, totals, memory)
    origin, width, totals = origin + done, width - done, totals + done
    parts, start = fold.nothing(1), view(memory, fold.near)
    near = Totals(fold, tuple(view(start + n * size.across.states, part.dtype) for n, part in enumerate(parts)), width)
    buffer, chain = start + len(parts) * size.across.states, lanes * fold.longest_chain if long else length
    for line in range(0, length if width else 0, chain):
        _fill_lanes(
            x, size, origin + line * size.tiling.view.line_pitch, least(chain, length - line), near, lanes, buffer
        )
        for column in range(0, width, totals.lanes):
            states = [(near.from_row(lane) + column).get(totals.lanes) for lane in range(lanes)]
            (totals + column).include(collapsed_lanes(fold, states, long))


@staged
def _across_in_registers(
    x: Pointer, size: Sizes, origin: Word, length: Word, width: Word, totals: Totals, buffer: Pointer
) -> Word:
    """With at most one term in each lane, the states need no memory. Returns how many columns it took."""
    fold, lanes, columns = totals.fold, row_lanes(totals.fold, long=False), totals.lanes
    layout, whole = size.tiling.reading.layout, width & -columns
    if length > lanes or not whole or (layout and width > GATHERED_COLUMNS):
        return 0
    lines, pitch = read_rows(x, layout, origin, length, size.tiling.view.line_pitch, whole, buffer)

    def lane_at(lane: int, column: Word) -> State:
        nothing = fold.nothing(columns)
        return fold.step(nothing, lines + (lane * pitch + column), 0) if lane < length else nothing

    for column in range(0, whole, columns):
        (totals + column).include(collapsed_lanes(fold, [lane_at(lane, column) for lane in range(lanes)], long=False))
    return whole


@staged
def _fill_lanes(x: Pointer, size: Sizes, origin: Word, lines: Word, near: Totals, lanes: int, buffer: Pointer) -> None:
    """Row n of `near` becomes the fold of lines n, n + lanes, and so on."""
    layout, pitch, width = size.tiling.reading.layout, size.tiling.view.line_pitch, near.pitch
    span = GATHERED_COLUMNS if layout else lanes * width
    for done in range(0, lines, lanes * ACROSS_DEPTH):
        # The lanes below `extra` have one more term.
        left, lane = least(lines - done, lanes * ACROSS_DEPTH), 0
        steps, extra = left >> lanes.bit_length() - 1, left & lanes - 1
        while lane < (lanes if steps or not done else extra):
            # Lines that follow on in the source are taken as one.
            together = (extra if lane < extra else lanes) - lane if pitch == width else 1
            depth, first = steps + 1 if lane < extra else steps, origin + (done + lane) * pitch
            for at in range(0, together * width, span):
                count = least(span, together * width - at)
                terms, apart = read_rows(x, layout, first + at, depth, lanes * pitch, count, buffer)
                _add_lines(near.from_row(lane) + at, not done, terms, depth, apart, count, size.across.ahead)
            lane += together


@staged
def _add_lines(near: Totals, fresh: Word, terms: Pointer, depth: Word, pitch: Word, count: Word, ahead: Word) -> None:
    """Each of `count` near states takes in `depth` terms, which lie `pitch` apart."""

    def added(column: Word, lanes: int, lines: Word) -> State:
        before = near.fold.nothing(lanes) if fresh else (near + column).get(lanes)
        return down_band(near.fold, before, terms + column, lines, pitch, ahead)

    if count < near.lanes:
        for at in range(count):
            (near + at).set(added(at, 1, depth))
        return
    # The last vector overlaps the one before, so it is computed from the old states and stored after them.
    last, ragged = count - near.lanes, count & near.lanes - 1
    end = added(last, near.lanes, depth if ragged else 0)
    for at, width in pieces(count, CHAINS * near.lanes, near.lanes):
        (near + at).set(added(at, width, depth))
    if ragged:
        (near + last).set(end)


def collapsed_lanes(fold: Fold, lanes: list[State], long: bool) -> State:
    """What `Fold.collapsed` does to the lanes of a long row, and `Fold.each_collapsed` to those of a short one."""

    def halved(states: list[State], count: int) -> list[State]:
        while (half := len(states) // 2) >= count:
            states = list(map(fold.merge, states[:half], states[half:]))
        return states

    if long:
        return halved([fold.widened(each, 0) for each in halved(lanes, len(lanes) // CHAINS)], 1)[0]
    while len(lanes) > 1:
        lanes = list(map(fold.merge, lanes[::2], lanes[1::2]))
    return fold.widened(lanes[0], 0)

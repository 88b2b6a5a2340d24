"""The kernel of reductions. Its arrays are the source, the result and, if there are segments, their totals."""

from collections.abc import Callable

from opwright.backends.cpu.jit.flow import Word, each, require, when
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least
from opwright.backends.cpu.jit.values import Pointer, any_lane
from opwright.backends.cpu.layout.strided_kernel import offset_in
from opwright.backends.cpu.reductions.across_kernel import fold_across
from opwright.backends.cpu.reductions.fold_strategies_kernel import FOLD_PATCH, lanes_of
from opwright.backends.cpu.reductions.folds_kernel import (
    NEVER,
    Arithmetic,
    FirstPlace,
    Fold,
    Greatest,
    GreatestInAnyOrder,
    Mean,
    Product,
    ScaledMean,
    ScaledProduct,
    State,
    Truth,
    first_lanes,
)
from opwright.backends.cpu.reductions.tiles_kernel import (
    Block,
    Totals,
    block_at,
    chosen,
    each_until,
    in_phase,
    partials_of,
    read_patch,
    store_first,
    workspace,
)
from opwright.backends.cpu.reductions.tiling import Phase, Sizes
from opwright.core.dtypes import DType


def _fold(kind: str, source: DType, near: DType, result: DType, size: Sizes) -> Fold:
    if kind == "multiply" and near.kind == "float":
        return Product(near, result)
    if kind in ("add", "multiply"):
        return Arithmetic(kind, near, result)
    if kind == "mean":
        return Mean(source, near, result, size.divisor)
    if kind == "scaled mean":
        return ScaledMean(near, result, size.divisor)
    if kind == "scaled multiply":
        return ScaledProduct(near, result)
    if kind == "greatest" and near.kind == "float":
        return GreatestInAnyOrder(source, size.flip)
    greatest = Truth(source, size.flip, size.mask) if kind.endswith("truth") else Greatest(source, size.flip)
    return FirstPlace(greatest) if kind.startswith("first") else greatest


class _Results(Totals):
    """Stands in for totals that would take in one state each, and writes their results at once."""

    def __init__(self, fold: Fold, place: Pointer, room: Word) -> None:
        self.fold, self.place, self.room, self.in_any_order = fold, place, room, False

    def __add__(self, places: Word) -> "_Results":
        return _Results(self.fold, self.place + places, self.room - places)

    def include(self, later: State) -> None:
        """What spills past the end of a row is written over by the next. The kernel returns 1 for a suspect result."""
        if (suspect := self.fold.suspect(later)) is not None:
            with when(any_lane(suspect), likely=False):
                require(~any_lane(suspect & first_lanes(self.room, later[0])))
        store_first(self.place, self.fold.result(later), self.room)


def _fold_patches(
    x: Pointer, size: Sizes, block: Block, start: Word, stop: Word, totals: Totals, buffer: Pointer, strategy: str
) -> None:
    with each(0, block.rows, size.patch_rows) as row:
        rows, own = least(size.patch_rows, block.rows - row), totals + row * size.totals_pitch
        settled = (lambda: (rows < 2) & totals.fold.settled(own.get(1))) if strategy == "long" else lambda: NEVER
        with each_until(start, stop, size.patch_length, settled) as at:
            position, length = (
                block.origin + row * size.row_pitch + at * size.line_pitch,
                least(size.patch_length, stop - at),
            )
            FOLD_PATCH[strategy](read_patch(x, size, position, rows, length, block.width, buffer), own, at, size)


def _fold_segment(x: Pointer, size: Sizes, block: Block, totals: Totals, buffer: Pointer, strategy: str) -> None:
    group, part = divide(block.segment, size.length_parts)
    first, start = group * size.segment_repeats, part * size.segment_length
    stop = least(start + size.segment_length, size.length)
    with each(first, least(first + size.segment_repeats, size.repeats)) as repeat:
        origin = block.origin + offset_in(size.repeated_axes, repeat)
        if strategy.endswith("across"):
            with each(0, block.rows) as row:
                position, own = (
                    origin + row * size.row_pitch + start * size.line_pitch,
                    totals + row * size.totals_pitch,
                )
                fold_across(x, size, position, stop - start, block.width, own, buffer, strategy == "long across")
        else:
            _fold_patches(x, size, block._replace(origin=origin), start, stop, totals, buffer, strategy)


def _merge(size: Sizes, block: Block, totals: Totals, partial: Callable[[Word], Pointer]) -> None:
    lanes = lanes_of(totals)
    with each(1, size.segments) as segment:
        later = Totals.at(totals.fold, partial(segment), size)
        with each(0, block.rows * size.totals_pitch, lanes) as at:
            (totals + at).include((later + at).get(lanes))


def _write(results: _Results, size: Sizes, block: Block, totals: Totals, strategy: str) -> None:
    lanes = lanes_of(totals)
    lines, width = (block.rows, block.width) if strategy not in ("long", "short") else (1, block.rows)
    with each(0, lines) as line, each(0, width, lanes) as column:
        (results + (line * width + column)).include((totals + (line * size.totals_pitch + column)).get(lanes))


def reduce(kind: str, source: DType, near: DType, result: DType, strategy: str) -> Callable[..., None]:
    def emit(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, source), tensor(call, 1, result)
        fold, memory = _fold(kind, source, near, result, size), workspace(call, worker)
        buffer = memory + size.totals_bytes
        with each(first, last) as number:
            block = block_at(size, number)
            results = _Results(fold, y + block.result, block.rows * block.width)
            with when(in_phase(size, Phase.DIRECT)):
                if not strategy.startswith("long"):
                    _fold_segment(x, size, block, results, buffer, strategy)
            partial = partials_of(call, size, block.tile)
            totals = Totals.at(fold, chosen(in_phase(size, Phase.WHOLE), memory, partial(block.segment)), size)
            with when(in_phase(size, Phase.WHOLE, Phase.MEASURE)):
                totals.fill(block.rows * size.totals_pitch)
                _fold_segment(x, size, block, totals, buffer, strategy)
            with when(in_phase(size, Phase.MERGE)):
                _merge(size, block, totals, partial)
            with when(in_phase(size, Phase.WHOLE, Phase.MERGE)):
                _write(results, size, block, totals, strategy)

    return emit

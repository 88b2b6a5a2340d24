"""The kernel of running sums. Its arrays are the source, the result and, if there are segments, their totals."""

from collections.abc import Callable, Iterator

from opwright.backends.cpu.jit.control import both_ways
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, prefetch, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, literal, select
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.reductions.folds_kernel import Arithmetic, first_lanes
from opwright.backends.cpu.reductions.scan import Sizes
from opwright.backends.cpu.reductions.tiling_kernel import (
    Patch,
    Totals,
    block_at,
    read_patch,
    segment_totals,
    store_first,
    workspace,
)
from opwright.core.dtypes import DType, float32, float64, int32

# The lanes of a vector, and of those for what is left.
_MANY, _FEW = 16, 4


def scan(source: DType, result: DType, along_rows: bool, exclusive: bool, reverse: bool) -> Callable[..., None]:
    wide = float64 if result.kind == "float" else result
    fold = Arithmetic("add", wide, result)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, source), tensor(call, 1, result)
        tiling, scanner, memory = size.tiling, _Scanner(size, wide, exclusive, reverse), workspace(call, worker)
        slabs, patches, segments = tiling.view, tiling.patches, tiling.segments
        totals, buffer = Totals.at(fold, memory, tiling), memory + tiling.totals.bytes
        overread = -(slabs.length if along_rows else slabs.inner) & _FEW - 1
        for number in range(first, last):
            block = block_at(tiling, number)
            totals.fill(block.rows, [scanner.start])
            for turn in range(scanner.in_order(block.segment, segments.total)):
                earlier = segment_totals(call, tiling, block.tile, scanner.in_order(turn, segments.total))
                totals.include_rows(Totals.at(fold, earlier, tiling), block.rows, _FEW)
            start = block.segment * segments.length
            stop = least(start + segments.length, slabs.length)
            count = divide(stop - start + patches.length - 1, patches.length)[0]
            for row in range(0, block.rows, patches.rows):
                for turn in range(count):
                    at = start + scanner.in_order(turn, count) * patches.length
                    rows, length = least(patches.rows, block.rows - row), least(patches.length, stop - at)
                    position = block.origin + (row * slabs.length + at) * slabs.inner
                    patch = read_patch(x, tiling, position, rows, length, block.width, buffer, overread)
                    (scanner.rows if along_rows else scanner.columns)(patch, y + position, totals.from_row(row))
        finish_streams(size.streaming)

    return kernel


class _Scanner:
    def __init__(self, size: Sizes, wide: DType, exclusive: bool, reverse: bool) -> None:
        self.slabs, self.ahead, self.streaming = size.tiling.view, size.tiling.reading.ahead, size.streaming
        self.wide, self.exclusive, self.reverse = wide, exclusive, reverse
        self.start = literal(0 if exclusive else -0.0, wide, _FEW)

    def in_order(self, turn: Word, count: Word) -> Word:
        """Which of `count` things to take in this turn."""
        return count - 1 - turn if self.reverse else turn

    def _picked(self, values: Vector, picks: list[int | None]) -> Vector:
        """A shuffle in which lanes count in the direction of the scan, and None adds nothing."""
        mirror = (values.lanes - 1) * self.reverse
        ordered = picks[::-1] if self.reverse else picks
        return values.shuffle([values.lanes if pick is None else pick ^ mirror for pick in ordered], values.like(-0.0))

    def _sums(self, place: Pointer, lanes: int, count: Word, carry: Vector, result: DType) -> tuple[Vector, Vector]:
        """The next carry, which has one value in all its lanes, and the running sums of these elements."""
        values, distance = load(place, lanes), 1
        # The sums of a few narrow elements are as good in 32 bits, where twice as many fit a vector.
        sums = convert(values, carry.dtype if place.dtype.size > 2 else float32 if result.kind == "float" else int32)
        if count is not None:
            sums = select(first_lanes(count, sums), sums, sums.like(-0.0))
        while distance < lanes:
            sums += self._picked(sums, [(lane & -distance) - 1 if lane & distance else None for lane in range(lanes)])
            distance *= 2
        after = carry + convert(self._picked(sums, [lanes - 1] * carry.lanes), carry.dtype)
        if self.exclusive:
            sums = self._picked(sums, [None, *range(lanes - 1)])
        added = sums.dtype if result.kind == "float" else result
        before = convert(carry, added).shuffle([lane % carry.lanes for lane in range(lanes)])
        return after, convert(convert(sums, added) + before, result.compute)

    @staged
    def _vectors(self, length: Word, widths: tuple[int, ...]) -> Iterator[tuple[Word, int, Word]]:
        """In the order of the scan: each vector's place and lanes, and for the ragged end how many are elements."""
        borders = 0, *[length & -lanes for lanes in widths]
        runs = tuple(zip(borders, borders[1:], widths, strict=False))
        if self.reverse and borders[-1] < length:
            yield borders[-1], _FEW, length - borders[-1]
        for start, stop, lanes in reversed(runs) if self.reverse else runs:
            for at in range(start, stop, lanes):
                yield start + stop - lanes - at if self.reverse else at, lanes, None
        if not self.reverse and borders[-1] < length:
            yield borders[-1], _FEW, length - borders[-1]

    @staged
    def _row(self, patch: Patch, target: Pointer, row: Word, carry: Vector, *widths: int) -> Vector:
        place, results = patch.place + row * patch.row_pitch, target + row * self.slabs.length
        rows_left = 1 if patch.length < self.slabs.length else patch.rows - row
        for at, lanes, count in self._vectors(patch.length, widths):
            carry, sums = self._sums(place + at, lanes, count, carry, target.dtype)
            if count is None:
                prefetch(place + at, PREFETCH_BYTES // (-2 if self.reverse else 2), lanes * place.dtype.size)
                stream(results + at, sums, self.streaming if lanes == _MANY else 0)
            else:
                # What spills past the end of a row is written over by the next.
                store_first(results + at, sums, rows_left * patch.length - at)
        return carry

    @staged
    def rows(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        if self.slabs.length < _MANY:
            # A short row has too few terms to drift, and so needs no wider type.
            for has_vectors in both_ways(self.slabs.length >= _FEW):
                for row in range(patch.rows):
                    self._row(patch, target, row, convert(self.start, target.dtype.compute), *[_FEW] * has_vectors)
        else:
            for row in range(patch.rows):
                carry = self._row(patch, target, row, (totals + row).get(1)[0].shuffle([0] * _FEW), _MANY, _FEW)
                (totals + row).set([carry.shuffle([0])])

    def _added(self, place: Pointer, before: Vector, result: DType) -> tuple[Vector, Vector]:
        """The new totals, and the results."""
        after = before + convert(load(place, before.lanes), self.wide)
        return after, convert(before if self.exclusive else after, result.compute)

    @staged
    def columns(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        """Most columns go a line at a time. The last few go down the patch, with their sums in a register."""
        inner, whole = self.slabs.inner, patch.width & -_MANY
        for row in range(patch.rows):
            own, terms = totals.from_row(row), patch.place + row * patch.row_pitch
            results = target + row * self.slabs.row_pitch
            for turn in range(patch.length if whole else 0):
                line = self.in_order(turn, patch.length)
                for column in range(0, whole, _MANY):
                    place = terms + (line * patch.pitch + column)
                    prefetch(place, self.ahead, _MANY * place.dtype.size)
                    after, sums = self._added(place, (own + column).get(_MANY)[0], target.dtype)
                    (own + column).set([after])
                    stream(results + (line * inner + column), sums, self.streaming)
            for column in range(whole, patch.width, _FEW):
                carry = (own + column).get(_FEW)[0]
                for turn in range(patch.length):
                    line = self.in_order(turn, patch.length)
                    carry, sums = self._added(terms + (line * patch.pitch + column), carry, target.dtype)
                    store_first(results + (line * inner + column), sums, patch.width - column)
                (own + column).set([carry])

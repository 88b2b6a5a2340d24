"""The kernel of running sums. Its arrays are the source, the result and, if there are segments, their totals."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from opwright.backends.cpu.jit.convert import convert, narrow
from opwright.backends.cpu.jit.flow import Variable, Word, chosen, each, when
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, prefetch, store, stream, view
from opwright.backends.cpu.jit.values import Pointer, Vector, literal, select, word
from opwright.backends.cpu.reductions.folds_kernel import Arithmetic, first_lanes
from opwright.backends.cpu.reductions.tiles_kernel import (
    Patch,
    Totals,
    block_at,
    partials_of,
    read_patch,
    store_first,
    workspace,
)
from opwright.backends.cpu.reductions.tiling import Sizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, float32, float64, int32

_MANY, _FEW = 16, 4
_AHEAD = 2048


class _Scanner:
    def __init__(self, size: Sizes, wide: DType, exclusive: bool, reverse: bool) -> None:
        self.size, self.wide, self.exclusive, self.reverse = size, wide, exclusive, reverse
        self.start = literal(0 if exclusive else -0.0, wide, _FEW)

    def in_order(self, at: Word, start: Word, stop: Word, step: Word) -> Word:
        """The value of `range(start, stop, step)` to take in the turn of `at`. `stop` is a whole step past the last."""
        return start + stop - step - at if self.reverse else at

    def picked(self, values: Vector, picks: list[int | None]) -> Vector:
        """A shuffle in which lanes count in the direction of the scan, and None adds nothing."""
        mirror = (values.lanes - 1) * self.reverse
        ordered = picks[::-1] if self.reverse else picks
        return values.shuffle([values.lanes if pick is None else pick ^ mirror for pick in ordered], values.like(-0.0))

    def next_sums(self, place: Pointer, lanes: int, carry: Variable, result: DType, count: Word = None) -> Vector:
        """The running sums of these elements, which join the carry. That has one value in all its lanes."""
        values, before, distance = load(place, lanes), carry.value, 1
        # The sums of a few narrow elements are as good in 32 bits, where twice as many fit a vector.
        sums = convert(values, before.dtype if place.dtype.size > 2 else float32 if result.kind == "float" else int32)
        if count is not None:
            sums = select(first_lanes(count, sums), sums, sums.like(-0.0))
        while distance < lanes:
            sums += self.picked(sums, [(lane & -distance) - 1 if lane & distance else None for lane in range(lanes)])
            distance *= 2
        carry.value = before + convert(self.picked(sums, [lanes - 1] * before.lanes), before.dtype)
        if self.exclusive:
            sums = self.picked(sums, [None, *range(lanes - 1)])
        added = sums.dtype if result.kind == "float" else result
        start = convert(before, added).shuffle([lane % before.lanes for lane in range(lanes)])
        return convert(convert(sums, added) + start, result.compute)

    def _row(self, patch: Patch, target: Pointer, row: Word, carry: Variable, *widths: int) -> None:
        place, sums = patch.place + row * patch.row_pitch, target + row * self.size.length
        rows_left = chosen(patch.length < self.size.length, 1, patch.rows - row)
        borders = [0, *(patch.length & -lanes for lanes in widths)]

        def whole(start: Word, stop: Word, lanes: int) -> None:
            with each(start, stop, lanes) as turn:
                at = self.in_order(turn, start, stop, lanes)
                values = self.next_sums(place + at, lanes, carry, target.dtype)
                prefetch(place + at, -_AHEAD if self.reverse else _AHEAD, lanes * place.dtype.size)
                stream(sums + at, values, self.size.streaming if lanes == _MANY else 0)

        def ragged(at: Word) -> None:
            """What spills past the end of a row is written over by the next."""
            with when(at < patch.length):
                values = self.next_sums(place + at, _FEW, carry, target.dtype, patch.length - at)
                store_first(sums + at, values, rows_left * patch.length - at)

        parts = [partial(whole, *span, lanes) for span, lanes in zip(pairwise(borders), widths, strict=True)]
        for part in [*parts, partial(ragged, borders[-1])][:: -1 if self.reverse else 1]:
            part()

    def rows(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        # A short row has too few terms to drift, and so needs no wider type.
        length, start = word(self.size.length), convert(self.start, target.dtype.compute)
        with when(length < _FEW), each(0, patch.rows) as row:
            self._row(patch, target, row, Variable(start))
        with when((length >= _FEW) & (length < _MANY)), each(0, patch.rows) as row:
            self._row(patch, target, row, Variable(start), _FEW)
        with when(length >= _MANY), each(0, patch.rows) as row:
            carry = Variable((totals + row).get(1)[0].shuffle([0] * _FEW))
            self._row(patch, target, row, carry, _MANY, _FEW)
            (totals + row).set([carry.value.shuffle([0])])

    def _added(self, place: Pointer, before: Vector, result: DType) -> tuple[Vector, Vector]:
        """The new totals, and the results."""
        after = before + convert(load(place, before.lanes), self.wide)
        return after, convert(before if self.exclusive else after, result.compute)

    def columns(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        """Most columns go a line at a time. The last few go down the patch, with their sums in a register."""
        size, whole = self.size, patch.width & -_MANY
        with each(0, patch.rows) as row:
            own, terms = totals + row * size.totals_pitch, patch.place + row * patch.row_pitch
            results = target + row * size.row_pitch
            with each(0, select(whole > 0, patch.length, word(0))) as turn:
                line = self.in_order(turn, 0, patch.length, 1)
                with each(0, whole, _MANY) as column:
                    place, total = terms + (line * patch.pitch + column), own + column
                    prefetch(place, size.ahead, _MANY * place.dtype.size)
                    after, sums = self._added(place, total.get(_MANY)[0], target.dtype)
                    total.set([after])
                    stream(results + (line * size.inner + column), sums, size.streaming)
            with each(whole, patch.width, _FEW) as column:
                carry = Variable((own + column).get(_FEW)[0])
                with each(0, patch.length) as turn:
                    line = self.in_order(turn, 0, patch.length, 1)
                    place = terms + (line * patch.pitch + column)
                    carry.value, sums = self._added(place, carry.value, target.dtype)
                    _store_few(results + (line * size.inner + column), sums, patch.width - column)
                (own + column).set([carry.value])


def _store_few(place: Pointer, values: Vector, count: Word) -> None:
    """The first `count` lanes, and no more."""
    bits = narrow(values, place.dtype).bitcast(UNSIGNED_BY_SIZE[place.dtype.size])
    for lane in range(_FEW):
        with when(count > lane):
            store(view(place, bits.dtype) + lane, bits.shuffle([lane]))


def scan(source: DType, result: DType, along_rows: bool, exclusive: bool, reverse: bool) -> Callable[..., None]:
    wide = float64 if result.kind == "float" else result
    fold = Arithmetic("add", wide, result)

    def emit(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, source), tensor(call, 1, result)
        scanner, memory = _Scanner(size, wide, exclusive, reverse), workspace(call, worker)
        totals, buffer = Totals.at(fold, memory, size), memory + size.totals_bytes
        with each(first, last) as number:
            block = block_at(size, number)
            totals_of, count = partials_of(call, size, block.tile), block.rows * size.totals_pitch
            totals.fill(count, [scanner.start])
            with each(0, scanner.in_order(block.segment, 0, size.segments, 1)) as turn:
                earlier = Totals.at(fold, totals_of(scanner.in_order(turn, 0, size.segments, 1)), size)
                with each(0, count, _FEW) as at:
                    (totals + at).include((earlier + at).get(_FEW))
            start = block.segment * size.segment_length
            stop = least(start + size.segment_length, size.length)
            patches = divide(stop - start + size.patch_length - 1, size.patch_length)[0]
            with each(0, block.rows, size.patch_rows) as row, each(0, patches) as turn:
                at = start + scanner.in_order(turn, 0, patches, 1) * size.patch_length
                rows, length = least(size.patch_rows, block.rows - row), least(size.patch_length, stop - at)
                position = block.origin + (row * size.length + at) * size.inner
                patch = read_patch(x, size, position, rows, length, block.width, buffer)
                (scanner.rows if along_rows else scanner.columns)(patch, y + position, totals + row * size.totals_pitch)
        finish_streams(size.streaming)

    return emit

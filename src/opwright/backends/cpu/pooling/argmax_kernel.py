"""The kernel that finds each window's first maximum and acts on it, region by region, as `separable.Regions` says."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen, in_vectors
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least, load, splat, store, view, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, Vector, Word, builder, literal
from opwright.backends.cpu.pooling.planes import signed_like
from opwright.backends.cpu.pooling.separable import ArgmaxSizes, Method
from opwright.backends.cpu.pooling.separable_kernel import Passes, Tile, tile_at
from opwright.backends.cpu.pooling.terms_kernel import ceil_divide, load_placed_ranks, position_mask
from opwright.core.dtypes import DType, float64, int64


class _Search(Passes):
    def term(self, place: Pointer, lanes: int, *, tap: Word, offset: Word, position: Word) -> Vector:
        return load_placed_ranks(place, lanes, self.size.source.code, position, self.space.dtype)


def _quotient(value: Word, divisor: Word) -> Word:
    """Exact below 2^50. The reciprocal leaves the loop, and an integer division would take most of its time."""
    reciprocal = literal(1, float64, 0) / convert(divisor, float64)
    return value.having(builder().fptosi(((convert(value, float64) + 0.5) * reciprocal).ir, WORD))


class _Region(NamedTuple):
    """Its methods are the actions, on the totals of `length` windows from the one numbered `result`."""

    call: Word
    own: ArgmaxSizes
    frame: Word
    """The start of its first plane, from which `start` and the totals' positions count."""
    start: Word
    extent: Word
    held: Pointer
    """The region's sums, or the values to take from."""
    spare: Pointer

    def _offset(self, total: Pointer) -> Word:
        return (~view(total, int64)[0] & position_mask(total.dtype)) - self.start

    @staged
    def _maxima(self, totals: Pointer, length: Word) -> Iterator[tuple[Word, Word]]:
        """Each window whose maximum lies in the region, and the offset of that."""
        for nth in range(length):
            offset = self._offset(totals + nth)
            if within(offset, self.extent):
                yield nth, offset

    @staged
    def put(self, totals: Pointer, result: Word, length: Word) -> None:
        values = read(tensor(self.call, 1, self.spare.dtype), self.own.values_layout, result, length, self.spare)
        for done, lanes in in_vectors(length, 8):
            # All the places come first, so that no load waits to learn where an earlier store goes.
            offsets = [self._offset(totals + (done + nth)) for nth in range(lanes)]
            terms = convert(load(values + done, lanes), self.held.dtype)
            for nth, offset in enumerate(offsets):
                if within(offset, self.extent):
                    store(self.held + offset, load(self.held + offset, 1) + terms.shuffle([nth]))

    @staged
    def take(self, totals: Pointer, result: Word, length: Word) -> None:
        for nth, offset in self._maxima(totals, length):
            store(tensor(self.call, 2, self.held.dtype) + (result + nth), load(self.held + offset, 1))

    @staged
    def locate(self, totals: Pointer, result: Word, length: Word) -> None:
        for nth, offset in self._maxima(totals, length):
            place = self.frame + self.start + offset
            in_plane = place - _quotient(place, self.own.plane_length) * self.own.plane_length
            tensor(self.call, 1, int64)[result + nth] = _quotient(in_plane, self.own.channels)


@staged
def _tiles(own: ArgmaxSizes, plane: Word, low: Word, high: Word) -> Iterator[Tile]:
    """Those of the windows that touch the positions from `low` to `high` of the axis that is cut."""
    size, cut, period = own.passes, own.regions, own.passes.vertical.period
    first, end = ceil_divide(low + cut.left - cut.span + 1, cut.stride), ceil_divide(high + cut.left, cut.stride)
    rows, windows = [
        (chosen(is_cut, first, 0), chosen(is_cut, least(end, axis.windows), axis.windows))
        for is_cut, axis in ((size.down.width > 1, size.down), (size.down.width < 2, size.across))
    ]
    bands = ceil_divide(rows[1] - rows[0], size.tile.rows * period) * period
    for number in range(bands * ceil_divide(windows[1] - windows[0], size.tile.windows) * size.tile.column_tiles):
        yield tile_at(size, plane, number, rows, windows)


def argmax(action: str, dtype: DType, pairs: DType, sums: DType | None, method: Method) -> Callable[..., int]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        own, space = sizes(call, ArgmaxSizes), scratch(call, worker, pairs)
        size, cut, source = own.passes, own.regions, own.passes.source
        search = _Search(method, tensor(call, 0, dtype), size, space)
        for block in range(first, last):
            group, part = divide(block, cut.parts)
            plane, low = group * size.tile.planes, part * cut.part_length
            planes, high = least(size.tile.planes, source.planes - plane), least(low + cut.part_length, cut.width)
            frame, start = plane * source.plane_length, low * cut.unit
            extent = (planes - 1) * source.plane_length + (high - low) * cut.unit
            held = view(space + size.buffers.end, sums or signed_like(dtype))
            if action == "put":
                dx = tensor(call, 2, dtype) + (frame + start)
                held = dx if sums == dtype else held
                for done, lanes in in_vectors(extent, 16):
                    store(held + done, splat(0, held.dtype, lanes))
            if action == "take":
                held = read(tensor(call, 1, held.dtype), own.values_layout, frame + start, extent, held)
            act = getattr(_Region(call, own, frame, start, extent, held, search.spare), action)
            for tile in _tiles(own, plane, low, high):
                totals, (spans, length) = search.totals(tile), tile.spans(size, tile.windows)
                for line in range(tile.lines):
                    result = tile.first_result(size) + line * size.vertical.period * size.across.windows * source.inner
                    for span in range(spans):
                        act(totals.at(line) + span * size.tile.columns, result + span * source.inner, length)
            if action == "put" and sums != dtype:
                for done, lanes in in_vectors(extent, 16):
                    store(dx + done, load(held + done, lanes))
        return 0

    return kernel

"""The kernel that finds each window's first maximum and acts on it, as `plans/choices.py` describes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Word, chosen, each, when
from opwright.backends.cpu.jit.frame import own_words, read, record, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, divide, least, load, store, view, within
from opwright.backends.cpu.jit.values import WORD, Pointer, builder, literal
from opwright.backends.cpu.pooling.choices import INT128, Regions
from opwright.backends.cpu.pooling.planes import Sizes, signed_like
from opwright.backends.cpu.pooling.search_kernel import searched
from opwright.backends.cpu.pooling.terms_kernel import padding_at
from opwright.backends.cpu.pooling.tiles_kernel import Pooler, Tile, ceil_divide
from opwright.core.dtypes import DType, float64, int64


def _copy(target: Pointer, source: Pointer | None, length: Word) -> None:
    """None stands for zeros."""
    for start, stop, lanes in ((0, length & -16, 16), (length & -16, length, 1)):
        with each(start, stop, lanes) as done:
            store(target + done, padding_at(target, lanes) if source is None else load(source + done, lanes))


def _quotient(value: Word, divisor: Word) -> Word:
    """Exact below 2^50. The reciprocal leaves the loop, and an integer division would take most of its time."""
    reciprocal = literal(1, float64, 0) / convert(divisor, float64)
    return value.having(builder().fptosi(((convert(value, float64) + 0.5) * reciprocal).ir, WORD))


class _Region(NamedTuple):
    """Positions count from `frame`, the start of its first plane."""

    call: int
    own: Any
    frame: Word
    start: Word
    extent: Word
    held: Pointer
    """The region's sums, or the values to take from."""
    spare: Pointer
    mask: int
    """The bits of a total that hold its position."""

    def _position(self, totals: Pointer, nth: Word) -> Word:
        return ~view(totals + nth, int64)[0] & self.mask

    def put(self, totals: Pointer, result: Word, length: Word) -> None:
        values = read(tensor(self.call, 1, self.spare.dtype), self.own.layout, result, length, self.spare)
        for start, stop, count in ((0, length & -8, 8), (length & -8, length, 1)):
            with each(start, stop, count) as done:
                # All the places come first, so that no load waits to learn where an earlier store goes.
                offsets = [self._position(totals, done + nth) - self.start for nth in range(count)]
                terms = convert(load(values + done, count), self.held.dtype)
                for nth, offset in enumerate(offsets):
                    with when(within(offset, self.extent)):
                        store(self.held + offset, load(self.held + offset, 1) + terms.shuffle([nth]))

    def _chosen(self, totals: Pointer, length: Word) -> Iterator[tuple[Word, Word]]:
        """Each window whose maximum lies in the region, and the place of that in the source."""
        with each(0, length) as nth:
            position = self._position(totals, nth)
            with when(within(position - self.start, self.extent)):
                yield nth, self.frame + position

    def take(self, totals: Pointer, result: Word, length: Word) -> None:
        for nth, place in self._chosen(totals, length):
            value = load(self.held + (place - self.frame - self.start), 1)
            store(tensor(self.call, 2, self.held.dtype) + (result + nth), value)

    def locate(self, totals: Pointer, result: Word, length: Word) -> None:
        own = self.own
        for nth, place in self._chosen(totals, length):
            inside = place - _quotient(place, own.plane_length) * own.plane_length
            tensor(self.call, 1, int64)[result + nth] = _quotient(inside, own.channels)


def choose(action: str, dtype: DType, sums: DType | None, item: int, method: str, stride: int) -> Callable[..., None]:
    widens, mask = sums != dtype, 0xFFFF_FFFF if item == 8 and method != "taps" else -1

    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        own, x = record(address_of(own_words(call) + len(Sizes._fields)), Regions), tensor(call, 0, dtype)
        space = scratch(call, worker, int64 if item == 8 else INT128)
        pooler = Pooler("argmax", (method, stride), x, size, space)
        search = partial(searched, x, size, space) if method == "taps" else pooler.totals
        with each(first, last) as block:
            group, part = divide(block, own.parts)
            plane, low = group * size.tile_planes, part * own.part_length
            planes, high = least(size.tile_planes, size.outer - plane), least(low + own.part_length, own.length)
            held = ceil_divide(low + own.left - own.span + 1, own.stride), ceil_divide(high + own.left, own.stride)
            rows, windows = (
                (chosen(is_cut, held[0], 0), chosen(is_cut, least(held[1], count), count))
                for is_cut, count in ((size.height > 1, size.rows), (size.height < 2, size.windows))
            )
            frame, start = plane * size.plane_length, low * own.unit
            extent, kept = (
                (planes - 1) * size.plane_length + (high - low) * own.unit,
                view(space + size.end, sums or dtype.compute),
            )
            if action == "put":
                dx = tensor(call, 2, dtype) + (frame + start)
                kept = kept if widens else dx
                _copy(kept, None, extent)
            if action == "take":
                bits = signed_like(dtype)
                kept = read(tensor(call, 1, bits), own.layout, frame + start, extent, view(kept, bits))
            act = getattr(_Region(call, own, frame, start, extent, kept, pooler.spare, mask), action)
            bands = ceil_divide(rows[1] - rows[0], size.tile_rows * size.period) * size.period
            with each(0, bands * ceil_divide(windows[1] - windows[0], size.tile_windows) * size.column_tiles) as number:
                tile = Tile.numbered(size, plane, number, rows, windows)
                totals, (spans, length) = search(tile), tile.spans(size, tile.windows)
                with each(0, planes * tile.rows) as line:
                    result = tile.first_result(size) + line * size.period * size.windows * size.inner
                    with each(0, spans) as span:
                        act(
                            totals + (line * size.totals_pitch + span * size.tile_columns),
                            result + span * size.inner,
                            length,
                        )
            if action == "put" and widens:
                _copy(dx, kept, extent)

    return kernel

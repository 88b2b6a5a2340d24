"""Bands of outer rows that share their ids. Transposed, a band's single elements make slices that fill a vector."""

from collections.abc import Callable, Iterator

from opwright.backends.cpu.groups.tables import BAND
from opwright.backends.cpu.indexing.indexed_kernel import picked
from opwright.backends.cpu.jit.flow import Word, both_ways, each, same
from opwright.backends.cpu.jit.simd import address_of, least, load, prefetch, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import UNSIGNED_BY_SIZE

_AHEAD = 32


def _overlapping(count: Word, lanes: int) -> Iterator[tuple[Word, int]]:
    """Like `in_vectors`, but if there is a whole vector, the last overlaps the one before."""
    for whole in both_ways(count >= lanes):
        with each(0, count, lanes if whole else 1) as done:
            yield (least(done, count - lanes), lanes) if whole else (done, 1)


class Band:
    """Rows `pitch` apart. The last of the `live` ones stands in for those that are missing."""

    def __init__(self, first: Pointer, pitch: Word, live: Word) -> None:
        self.bits, self.pitch = UNSIGNED_BY_SIZE[first.dtype.size], pitch
        self.rows = [first + least(row, live - 1) * pitch for row in range(BAND)]
        self.side = min(BAND, 16 // self.bits.size)

    def read(self, count: Word, slices: Pointer, ahead: Word) -> None:
        """For dense rows. Prefetches `ahead` elements on."""
        rows, slices, side = [view(row, self.bits) for row in self.rows], view(slices, self.bits), self.side
        for done, lanes in _overlapping(count, CACHE_LINE // self.bits.size):
            if lanes == 1:
                store(slices + done * BAND, picked([row + done for row in rows], 1))
                continue
            for row in rows:
                prefetch(row + (done + ahead))
            for first in range(0, lanes, side):
                for column, vector in enumerate(transposed([load(row + (done + first), side) for row in rows])):
                    store(slices + (done + first + column) * BAND, vector)

    def read_apart(self, count: Word, slices: Pointer, step: Word) -> None:
        """For rows whose elements are `step` apart. Those of a transposed array make slices as they lie."""
        rows, slices = [view(row, self.bits) for row in self.rows], view(slices, self.bits)
        for adjacent in both_ways(same(address_of(rows[-1]), address_of(rows[0] + (BAND - 1))) & same(self.pitch, 1)):
            with each(0, count) as done:
                prefetch(rows[-1] + (done + _AHEAD) * step)
                places = [row + done * step for row in rows]
                store(slices + done * BAND, load(places[0], BAND) if adjacent else picked(places, 1))

    def write(self, count: Word, slices: Pointer, put: Callable[[Pointer, Vector], None]) -> None:
        """`put` gets the bits of each vector."""
        slices, side = view(slices, self.bits), self.side
        for done, lanes in _overlapping(count, BAND):
            for first in range(0, BAND, side):
                pieces = [load(slices + ((done + column) * BAND + first), side) for column in range(lanes)]
                vectors = transposed(pieces) if lanes > 1 else [pieces[0].shuffle([row]) for row in range(side)]
                for row, vector in zip(self.rows[first:], vectors, strict=False):
                    put(row + done, vector)

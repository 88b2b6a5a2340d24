"""Taking short pieces that lie close together, several with one load and one shuffle.

It is what `strided.py` does for cells, but here the indices decide the shuffles, so the kernel makes them.
"""

from opwright.backends.cpu.indexing.gather import TILE
from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.permutes import looked_up
from opwright.backends.cpu.jit.simd import counting, divide, least, load, most, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.strided import CHUNK_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int64, uint8

# Short of these on average, pieces are quicker to move one by one. The first few chunks are not held to that.
_LEAST_PIECES_IN_CHUNK, _TRIED_CHUNKS = 3, 4
_MOST_CHUNKS = TILE // _LEAST_PIECES_IN_CHUNK + _TRIED_CHUNKS + 1
_FEWEST_TILES = 16
"""Fewer do not repay finding the chunks."""
_CHUNKS, _COVERED, _LOWEST, _EXTENT = range(4)


class Shuffles:
    """The chunks of the first pieces of a tile, for tiles that all have the same offsets."""

    def __init__(self, piece: int) -> None:
        lane = 4 if piece >= 4 else 1
        self.piece, self.dtype, self.bytes = piece, UNSIGNED_BY_SIZE[lane], CHUNK_BYTES[lane]
        self.lanes = self.bytes // lane
        self.picks = stack_array(self.dtype, _MOST_CHUNKS * self.lanes)
        self.places = stack_array(int64, 2 * _MOST_CHUNKS)
        """For each chunk, its offsets from the lowest piece and in the target."""
        self.found = stack_array(int64, 4)
        self.found[_CHUNKS], self.found[_COVERED] = -1, 0

    @staged
    def _find(self, offsets: Pointer, count: Word) -> None:
        """No load passes the highest piece, and no store the tile's end."""
        piece, lane, held = self.piece, self.dtype.size, self.bytes // self.piece
        lowest, highest, misaligned = offsets[0], offsets[0], 0
        for place in range(count):
            lowest, highest = least(lowest, offsets[place]), most(highest, offsets[place])
            misaligned |= offsets[place] - offsets[0] & lane - 1
        chunks, done, last_load = 0, 0, most(lowest, highest + piece - self.bytes)
        while done + held <= count and (chunks - _TRIED_CHUNKS) * _LEAST_PIECES_IN_CHUNK <= done and not misaligned:
            low, high, taken = offsets[done], offsets[done], 1
            while taken < held:
                following = offsets[done + taken]
                if most(high, following) - least(low, following) > self.bytes - piece:
                    break
                low, high, taken = least(low, following), most(high, following), taken + 1
            start, picks = least(low, last_load), self.picks + chunks * self.lanes
            store(picks, splat(0, self.dtype, self.lanes))
            for each in range(taken):
                first = splat(divide(offsets[done + each] - start, lane)[0], self.dtype, piece // lane)
                store(picks + each * (piece // lane), first + counting(piece // lane, self.dtype))
            self.places[2 * chunks], self.places[2 * chunks + 1] = start - lowest, done * piece
            chunks, done = chunks + 1, done + taken
        pays = done >= chunks * _LEAST_PIECES_IN_CHUNK
        self.found[_CHUNKS], self.found[_COVERED] = chosen(pays, chunks, 0), chosen(pays, done, 0)
        self.found[_LOWEST], self.found[_EXTENT] = lowest, highest + piece - lowest

    @staged
    def take(self, target: Pointer, source: Pointer, offsets: Pointer, count: Word, tiles_left: Word) -> Word:
        """Gives how many of the pieces it has moved."""
        if self.found[_CHUNKS] < 0 and tiles_left >= _FEWEST_TILES:
            self._find(offsets, count)
        if self.found[_CHUNKS] > 0:
            source = source + self.found[_LOWEST]
            if self.found[_EXTENT] < self.bytes:
                copy = stack_array(uint8, self.bytes)
                copy_bytes(copy, source, self.found[_EXTENT], 0)
                source = copy
            for chunk in range(self.found[_CHUNKS]):
                values = load(view(source + self.places[2 * chunk], self.dtype), self.lanes)
                picks = load(self.picks + chunk * self.lanes, self.lanes)
                store(view(target + self.places[2 * chunk + 1], self.dtype), looked_up(values, picks))
        return self.found[_COVERED]

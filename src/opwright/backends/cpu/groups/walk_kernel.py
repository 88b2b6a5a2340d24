"""Passing over groups by their offsets. Those may hold anything, so they are clamped."""

from collections.abc import Callable, Iterator

from opwright.backends.cpu.groups.entries_kernel import Arrays
from opwright.backends.cpu.jit.flow import Variable, Word, again_while, bisected, chosen, each, same, when
from opwright.backends.cpu.jit.simd import least, most


class Walk:
    """A pass over the sorted entries of a tile's groups. They are staged a chunk at a time."""

    def __init__(self, arrays: Arrays, tile: Word) -> None:
        self.offsets, self.size = arrays.offsets, arrays.size
        self.low, self.high = self._first_group(tile), self._first_group(tile + 1)
        self.place = Variable(least(most(self.offsets[self.low], 0), self.size.entries))
        self.stop = least(most(self.offsets[self.high], self.place.value), self.size.entries)
        self.staged_from, self.staged_to = Variable(self.place.value), Variable(self.place.value)

    def _first_group(self, tile: Word) -> Word:
        """Tiles have equal shares of the entries and the groups together, so that empty groups count as work too."""
        size = self.size
        start = chosen(tile < size.tiles, 0, size.groups)
        return bisected(start, size.groups, lambda group: self.offsets[group] + group < tile * size.tile)

    def groups(self) -> Iterator[tuple[Word, Word, Word]]:
        """Each group, and where its entries begin and end."""
        with each(self.low, self.high) as group:
            yield group, self.place.value, least(most(self.offsets[group + 1], self.place.value), self.stop)

    def is_staged(self, end: Word, longest: Word) -> Word:
        """Whether a group that ends here is one piece, and is staged already."""
        return end <= least(self.staged_to.value, self.place.value + longest)

    def whole(self, end: Word) -> Iterator[tuple[Word, Word]]:
        """`pieces`, for such a group."""
        yield self.place.value - self.staged_from.value, end - self.staged_from.value
        self.place.value = end

    def pieces(
        self, end: Word, chunk: Word, longest: Word, stage: Callable[[Word, Word], None]
    ) -> Iterator[tuple[Word, Word]]:
        """The places among the staged entries at which each piece of a group starts and ends. There is at least one."""
        place = self.place
        with again_while(lambda: place.value < end):
            with when(same(place.value, self.staged_to.value), likely=False), when(place.value < end):
                self.staged_from.value, self.staged_to.value = place.value, least(place.value + chunk, self.stop)
                stage(place.value, self.staged_to.value - place.value)
            until = least(least(end, self.staged_to.value), place.value + longest)
            yield place.value - self.staged_from.value, until - self.staged_from.value
            place.value = until

"""Rows with one axis so long that a device must cut it into tiles, and share it among its cores."""

import math
from collections.abc import Callable

from opwright.tables.binding import Binding
from opwright.tables.generation import edits
from opwright.tables.row import Row

Step = tuple[Row, Binding]

# Each is a little past a power of two, and so has a tail. The first is past any on-chip buffer, and past 16 bits.
_LENGTHS = (70_001, 1_048_583, 9_001, 20_011, 4_099, 270_001)
# Past twice the number of a device's cores, and a multiple of none.
_BREADTH = 97
_MOST_ELEMENTS = 1_100_000
"""Of one tensor."""
_MOST_FULL_TENSORS = 6
# An operator may have to be run to show its outputs, which may grow with the square of a size.
_GROWTH = 8


def enlarged(start: Step, turn: int, is_valid: Callable[[Row, Binding], bool]) -> Step:
    """The row, as near to the turn's length as it can be. Turns go through the axes from the last, then the lengths."""
    shapes = sorted(edits.shapes_of(start[0]), key=math.prod, reverse=True)
    sizes = list(dict.fromkeys(size for shape in shapes for size in shape[::-1] if size > 1)) or [1]
    size, length = sizes[turn % len(sizes)], _LENGTHS[turn // len(sizes) % len(_LENGTHS)]
    lengths = [length // _GROWTH**power for power in range(5, -1, -1) if length // _GROWTH**power > max(sizes)]
    steps = [start]

    def resize(old: int, new: int) -> int:
        """The size that it became: some must be even, or a multiple of what they were."""
        for rounded in dict.fromkeys(-(-new // unit) * unit for unit in (1, 2, 16, old)):
            for row in edits.linked(steps[-1][0], old, rounded):
                if _fits(row) and (step := edits.repaired(row)) and _fits(*step):
                    steps.append(step)
                    return rounded
        return old

    others, room = [each for each in sizes if each != size], _MOST_ELEMENTS // length
    # First it passes all the others, so that none of them is taken for it.
    size = resize(size, _BREADTH + 1 if size <= _BREADTH else size)
    for place, other in enumerate(others):
        room //= resize(other, max(1, min(room, other if place else _BREADTH)))
    for new in lengths:
        if new > size:
            size = resize(size, new)
    for new in (length // 2, length // 4):
        if new > size:  # A result, or a size that cannot shrink, took the room.
            size = resize(size, new)
    return next((step for step in steps[:0:-1] if is_valid(*step)), start)


def _fits(row: Row, binding: Binding | None = None) -> bool:
    specs = (*row.specs, *((*binding.outputs, *binding.scratch) if binding else ()))
    counts = [math.prod(size or 1 for size in spec.sizes) for spec in specs]
    return max(counts, default=0) <= _MOST_ELEMENTS and sum(counts) <= _MOST_FULL_TENSORS * _MOST_ELEMENTS

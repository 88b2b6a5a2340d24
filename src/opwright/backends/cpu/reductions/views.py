"""How the reduce family sees a tensor: as slabs shaped (rows, length, inner), of which `length` is reduced.

Each axis further out is either kept, or reduced too and then called repeated. Strides and pitches count elements: of
the input's memory if it is read in place, and otherwise of its C order.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from opwright.loops.layout import dense_strides

Strategy = Literal["long", "short", "columns"]
Axis = tuple[int, int]
"""A size and a stride."""

LONGEST_SHORT_ROW = 255


def last_run(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    """The last of these axes that are adjacent, leaving aside those of size 1."""
    runs = groupby((axis for axis, size in enumerate(shape) if size != 1), axes.__contains__)
    return [[], *(list(run) for among, run in runs if among)][-1]


class View(NamedTuple):
    outer: tuple[Axis, ...]
    repeated: tuple[Axis, ...]
    rows: int
    length: int
    inner: int
    row_pitch: int
    line_pitch: int

    @classmethod
    def dense(cls, rows: int, length: int, inner: int) -> "View":
        return cls((), (), rows, length, inner, length * inner, inner)

    @classmethod
    def of(
        cls, shape: Sequence[int], axes: Sequence[int], chain: Sequence[int] | None = None, strides: Sequence[int] = ()
    ) -> "View":
        """Of the reduced `axes`, those of the `chain` make the length as far as the strides allow."""
        chain, strides = last_run(shape, axes) if chain is None else chain, strides or dense_strides(shape, 1)

        def merged(wanted: Iterable[int]) -> list[Axis]:
            found: list[Axis] = []
            for size, stride in reversed([(shape[axis], strides[axis]) for axis in wanted if shape[axis] != 1]):
                if found and stride == math.prod(found[-1]):
                    size, stride = size * found[-1][0], found.pop()[1]
                found.append((size, stride))
            return found

        kept, border = [axis for axis in range(len(shape)) if axis not in axes], max(chain, default=-1)
        (inner, _), *beside = merged(axis for axis in kept if axis > border) or [(1, 1)]
        (length, line_pitch), *repeated = merged(chain) or [(1, inner)]
        (rows, row_pitch), *outer = beside + merged(axis for axis in kept if axis < border) or [(1, length * inner)]
        repeated += merged(axis for axis in axes if axis not in chain)
        return cls(tuple(outer), tuple(repeated), rows, length, inner, row_pitch, line_pitch)

    def as_rows(self) -> "View":
        """The same numbers of results and terms, with each result's terms in rows."""
        return View.dense(self.slabs * self.rows * self.inner, self.length, 1)._replace(repeated=self.repeated)

    @property
    def extent(self) -> int:
        """One more than the last position."""
        axes = *self.outer, *self.repeated, (self.rows, self.row_pitch), (self.length, self.line_pitch)
        return self.inner + sum((size - 1) * stride for size, stride in axes if stride > 0)

    @property
    def repeats(self) -> int:
        return math.prod(size for size, _ in self.repeated)

    @property
    def slabs(self) -> int:
        return math.prod(size for size, _ in self.outer)

    @property
    def elements(self) -> int:
        return self.slabs * self.repeats * self.rows * self.length * self.inner

    @property
    def strategy(self) -> Strategy:
        return "columns" if self.inner > 1 else "short" if self.length <= LONGEST_SHORT_ROW else "long"

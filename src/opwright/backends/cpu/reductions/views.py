"""How the family sees a tensor: as slabs shaped (rows, length, inner), of which `length` is reduced.

Each axis further out is either kept, or reduced too and then called repeated. A line is the `inner` elements at one
step along the length. Strides and pitches count elements: of the input's memory if it is read in place, and otherwise
of its C order. A reduction takes the axes in the order of memory, so that a transposed or sliced input needs no gather.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from opwright.backends.cpu.layout.strided import Grain, grain_of, layout_of, memory_strides
from opwright.backends.cpu.runtime.words import Words
from opwright.backends.cpu.sum_order import LONGEST_PLAIN_COLUMN, LONGEST_SHORT_ROW
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.symbols import greater
from opwright.loops.layout import dense_strides

Strategy = Literal["long", "short", "columns"]
Axis = tuple[int, int]
"""A size and a stride."""

_FEWEST_REARRANGED = 1024
_LONGEST_TINY_ROW, _TINY_ROW_BYTES = 7, 16
# Columns in shorter lines than this, with gaps between, would leave most lanes idle.
_LEAST_LINE_BYTES, _LEAST_LINE = 128, 16


def _last_run(order: Iterable[int], axes: Sequence[int]) -> list[int]:
    """The last of the `axes` that are adjacent in this order."""
    return [[], *(list(run) for among, run in groupby(order, axes.__contains__) if among)][-1]


def long_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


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
        cls, shape: Sequence[int], axes: Sequence[int], along: Sequence[int] | None = None, strides: Sequence[int] = ()
    ) -> "View":
        """Of the reduced `axes`, those named by `along` make the length, as far as the strides allow."""
        along = _last_run(long_axes(shape), axes) if along is None else along
        strides = strides or dense_strides(shape, 1)

        def merged(wanted: Iterable[int]) -> list[Axis]:
            """The fewest axes, from the innermost out."""
            found: list[Axis] = []
            for size, stride in reversed([(shape[axis], strides[axis]) for axis in wanted if shape[axis] != 1]):
                if found and stride == math.prod(found[-1]):
                    size, stride = size * found[-1][0], found.pop()[1]
                found.append((size, stride))
            return found

        kept, border = [axis for axis in range(len(shape)) if axis not in axes], max(along, default=-1)
        (inner, _), *beside = merged(axis for axis in kept if axis > border) or [(1, 1)]
        (length, line_pitch), *repeated = merged(along) or [(1, inner)]
        (rows, row_pitch), *outer = beside + merged(axis for axis in kept if axis < border) or [(1, length * inner)]
        repeated += merged(axis for axis in axes if axis not in along)
        return cls(tuple(outer), tuple(repeated), rows, length, inner, row_pitch, line_pitch)

    def as_rows(self) -> "View":
        """The same numbers of results and terms, with each result's terms in rows."""
        return View.dense(self.slabs * self.rows * self.inner, self.length, 1)._replace(repeated=self.repeated)

    @property
    def extent(self) -> int:
        """One more than the last position."""
        axes = *self.outer, *self.repeated, (self.rows, self.row_pitch), (self.length, self.line_pitch)
        return self.inner + sum((size - 1) * greater(stride, 0) for size, stride in axes)

    @property
    def repeats(self) -> int:
        return math.prod(size for size, _ in self.repeated)

    @property
    def slabs(self) -> int:
        return math.prod(size for size, _ in self.outer)

    @property
    def terms(self) -> int:
        """Of each result."""
        return self.repeats * self.length

    @property
    def elements(self) -> int:
        return self.slabs * self.rows * self.terms * self.inner

    @property
    def strategy(self) -> Strategy:
        return "columns" if self.inner > 1 else "short" if self.length <= LONGEST_SHORT_ROW else "long"


class Source(NamedTuple):
    """An input as a kernel reads it."""

    view: View
    layout: Words | None = None
    """How to gather it, unless it is read in place."""
    grain: Grain | None = None
    """How it lies, if what is gathered is transposed."""
    kept: Sequence[int] = ()
    """The axes that a reduction leaves, in the order in which their results come."""

    @classmethod
    def of(cls, array: Meta, view: View, kept: Sequence[int] = ()) -> "Source":
        return cls(view, layout_of(array), grain_of(array), kept)


def in_c_order(array: Meta, shape: Sequence[int], axes: Sequence[int]) -> Source:
    return Source.of(array, View.of(shape, axes), [axis for axis in long_axes(shape) if axis not in axes])


def in_memory_order(
    array: Meta, shape: Sequence[int], axes: Sequence[int], *, reorders_terms: bool, reorders_results: bool
) -> Source:
    """As far as the terms of each result, and the results, may leave their C order."""
    strides = None if array.is_dense else memory_strides(array)
    if strides is None or array.size < _FEWEST_REARRANGED or array.shape != tuple(shape):
        return in_c_order(array, shape, axes)

    def distance(axis: int) -> float:
        return abs(strides[axis]) or math.inf

    order = sorted(long_axes(shape), key=distance, reverse=True)
    kept = [axis for axis in order if axis not in axes]
    if kept != sorted(kept) and not reorders_results:
        return in_c_order(array, shape, axes)
    along = _last_run(order if reorders_terms else sorted(order), axes)
    if along and not reorders_terms:
        inner = [axis for axis in kept if all(distance(axis) < distance(other) for other in along)]
        repeated = sorted(set(order) - {*kept, *along})
        order = [*repeated, *kept[: len(kept) - len(inner)], *along, *inner]
    turned, along = array.transpose(order), [order.index(axis) for axis in along]
    reduced = [place for place, axis in enumerate(order) if axis in axes]
    if view := _in_place(turned, reduced, along, reorders_terms):
        return Source(view, kept=kept)
    return Source.of(turned, View.of(turned.shape, reduced, along), kept)


def _in_place(array: Meta, axes: Sequence[int], along: Sequence[int], reorders_terms: bool) -> View | None:
    """The view with the array's own strides, if the kernels can follow those."""
    size = array.itemsize
    if not array.dtype.isnative or array.strides[-1] != size or any(stride % size for stride in array.strides):
        return None
    view = View.of(array.shape, axes, along, [stride // size for stride in array.strides])
    # Short rows are loaded in groups, which may run on past the last row, but not before the first.
    if view.row_pitch < 0 and view.strategy == "short":
        return None
    is_broken_up = view.length < math.prod(array.shape[axis] for axis in along)
    if is_broken_up and (not reorders_terms or view.length * view.inner <= LONGEST_SHORT_ROW):
        return None
    has_gaps = view.line_pitch != view.inner
    return None if has_gaps and view.inner < max(_LEAST_LINE, _LEAST_LINE_BYTES // size) else view


def tiny_rows_as_columns(source: Source, array: Meta) -> Source:
    """A vector for each of many tiny rows would be nearly empty, so they are shuffled apart into columns."""
    view, line_bytes = source.view, source.view.inner * array.itemsize
    if view.inner == 1:
        is_tiny = view.length <= min(_LONGEST_TINY_ROW, _TINY_ROW_BYTES // array.itemsize)
    else:
        is_tiny = line_bytes <= 8 and view.length <= LONGEST_PLAIN_COLUMN and int(line_bytes) in UNSIGNED_BY_SIZE
    if not is_tiny or view.length < 2 or view.rows < _FEWEST_REARRANGED:
        return source
    if source.layout is not None or view != View.dense(view.rows, view.length, view.inner):
        return source
    lines = Meta((view.rows, view.length), UNSIGNED_BY_SIZE[int(line_bytes)].numpy)
    columns = View.dense(1, view.length, view.rows * view.inner)
    return Source(columns, layout_of(lines.transpose((1, 0))), kept=source.kept)

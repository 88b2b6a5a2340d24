"""Following a reduction's input in the order in which it lies, so that a transposed or sliced one needs no gather."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from opwright.backends.cpu.layout.movers import SHORT_LOOP
from opwright.backends.cpu.layout.strided import Grain, grain_of, layout_of, memory_strides
from opwright.backends.cpu.reductions.tiling import LONGEST_PLAIN_COLUMN
from opwright.backends.cpu.reductions.views import LONGEST_SHORT_ROW, View, last_run
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.parameters import Array

_FEWEST_ELEMENTS = 1024
_MOST_SEPARATED_BYTES = 16
# Columns in shorter lines than this, which do not follow on, would leave most lanes idle.
_LEAST_LINE_BYTES, _LEAST_LINE = 128, 16


class Oriented(NamedTuple):
    view: View
    kept: list[int]
    """The axes that remain, in the order of the results."""
    layout: Array | None = None
    grain: Grain | None = None


def as_given(array: Array, shape: Sequence[int], axes: Sequence[int]) -> Oriented:
    kept = [axis for axis, size in enumerate(shape) if axis not in axes and size != 1]
    return Oriented(View.of(shape, axes), kept, layout_of(array), grain_of(array))


def _in_place(array: Array, axes: Sequence[int], chain: Sequence[int], any_order: bool) -> View | None:
    """The view with the array's own strides, if the kernels can follow those."""
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        return None
    strides = [stride // array.itemsize for stride in array.strides]
    innermost = max(axis for axis, size in enumerate(array.shape) if size > 1)
    whole = View.of(array.shape, axes, chain, strides)
    # Short rows are loaded in groups, which may run on past the last row, but not before the first.
    if strides[innermost] != 1 or (whole.row_pitch < 0 and whole.strategy == "short"):
        return None
    broken = whole.length < math.prod(array.shape[axis] for axis in chain)
    if broken and (not any_order or whole.length * whole.inner <= LONGEST_SHORT_ROW):
        return None
    if whole.line_pitch != whole.inner and whole.inner < max(_LEAST_LINE, _LEAST_LINE_BYTES // array.itemsize):
        return None
    return whole


def oriented(array: Array, shape: Sequence[int], axes: Sequence[int], any_order: bool, reorders: bool) -> Oriented:
    """Unless `any_order`, each result takes its terms in C order. Unless `reorders`, the results come in C order."""
    found = _as_it_lies(array, shape, axes, any_order, reorders)
    view = found.view
    piece, dense = view.inner * array.itemsize, View.dense(view.rows, view.length, view.inner)
    if view.inner == 1:
        tiny = view.length < SHORT_LOOP and view.length * piece <= _MOST_SEPARATED_BYTES
    else:
        tiny = view.length <= LONGEST_PLAIN_COLUMN and piece in UNSIGNED_BY_SIZE
    if not tiny or view.length < 2 or view.rows < _FEWEST_ELEMENTS or view != dense or found.layout is not None:
        return found
    # A vector for each row would be nearly empty, so the rows are shuffled apart into columns.
    pieces = as_strided(array, (view.rows, view.length * view.inner), (view.length * piece, array.itemsize))
    columns = pieces.view(UNSIGNED_BY_SIZE[piece].numpy).T
    return Oriented(View.dense(1, view.length, view.rows * view.inner), found.kept, layout_of(columns))


def _as_it_lies(array: Array, shape: Sequence[int], axes: Sequence[int], any_order: bool, reorders: bool) -> Oriented:
    strides = memory_strides(array)
    if strides is None or array.flags.c_contiguous or array.size < _FEWEST_ELEMENTS or array.shape != tuple(shape):
        return as_given(array, shape, axes)

    def distance(axis: int) -> float:
        return abs(strides[axis]) or math.inf

    single = [axis for axis, size in enumerate(shape) if size == 1]
    order = sorted((axis for axis in range(array.ndim) if axis not in single), key=distance, reverse=True)
    kept, chain = [axis for axis in order if axis not in axes], last_run(shape, axes)
    if kept != sorted(kept) and not reorders:
        return as_given(array, shape, axes)
    if any_order:
        chain = [order[place] for place in last_run([2] * len(order), [order.index(a) for a in order if a in axes])]
    elif chain:
        inner = [axis for axis in kept if distance(axis) < min(map(distance, chain))]
        repeated = sorted(set(order) - {*kept, *chain})
        order = [*repeated, *kept[: len(kept) - len(inner)], *chain, *inner]
    turned = array.squeeze(tuple(single)).transpose([sorted(order).index(axis) for axis in order])
    places, links = [place for place, axis in enumerate(order) if axis in axes], list(map(order.index, chain))
    if view := _in_place(turned, places, links, any_order):
        return Oriented(view, kept)
    return Oriented(View.of(turned.shape, places, links), kept, layout_of(turned), grain_of(turned))

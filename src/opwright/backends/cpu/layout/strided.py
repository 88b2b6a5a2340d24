"""Describing an input that is not dense, so that kernels can read it a span at a time with no full copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.movers import (
    FEWEST_SHUFFLED,
    LONGEST_SHORT,
    SHORT_LOOP,
    Shuffle,
    movers,
    nearest,
    plain_mover,
    shuffle_for,
)
from opwright.backends.cpu.layout.patterns import GATHER_PATTERN, Pattern, period_of
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.layout import Stride, dense_strides, in_memory, whole_tracks

GATHER = Variant("layout.strided_kernel.gather")

_AHEAD, _TURNED_AHEAD = 4096, 256
# A plane of so few units does not repay a call, so each of its runs is followed through many planes.
_LEAST_PLANE = 48


class Computed(Meta):
    """What to plan for in place of an input that is computed as it is read, by the code that `layout` names."""

    def __init__(self, spec: Spec, layout: Words, grain: "Grain | None" = None) -> None:
        super().__init__(spec.sizes, spec.dtype.numpy, (0,) * len(spec.sizes))
        self.layout, self.grain, self.is_dense = layout, grain, False


def is_computed(array: Meta | Array) -> bool:
    return isinstance(array, Computed)


def held(arrays: Sequence[Array]) -> Array:
    """What a step gets in place of a computed input: the arrays that it is computed from, as objects."""
    return np.fromiter(arrays, object, len(arrays))


class Strided(NamedTuple):
    """The words that `kernels/gather.py` reads. Sizes count units, of up to 8 bytes, and strides count bytes.

    Columns are the innermost axis. Lines are the next, or if the array is transposed, the axis along which it lies.
    Where that would make tiny planes, they are an axis further out.
    """

    gather: int
    log_unit: int
    columns: int
    column_stride: int
    inner_axes: Address
    """A table of the axes between the columns and the lines."""
    line_units: int
    lines: int
    line_stride: int
    planes: int
    plane_stride: int
    outer_axes: Address
    in_runs: int
    """Whether the columns are contiguous, and so are moved as one piece."""
    mover: int
    ahead: int
    quick_mover: int
    """For a plane with at least so many lines and columns."""
    least_lines: int
    least_columns: int
    quick_ahead: int
    target_ahead: int = 0


class Grain(NamedTuple):
    """How a transposed input lies: elements that are `pitch` apart in C order are neighbours, `lines` in a row."""

    pitch: int
    lines: int


def axis_table(axes: Sequence[Sequence[int]]) -> Words:
    """A count, then the size and the stride of each axis, which come from the innermost out."""
    return Words(len(axes), [axis[:2] for axis in axes])


def _axes(array: Meta | Array, unit: int) -> list[Stride]:
    """The fewest, from the innermost out, for a copy into dense memory."""
    shape, strides = (*array.shape, array.itemsize // unit), (*array.strides, unit)
    return in_memory(whole_tracks(shape), strides, dense_strides(shape, unit))[2]


def grain_of(array: Meta | Array) -> Grain | None:
    """None unless the input is transposed. One that is should be read at least a cache line's worth of lines at once.

    `frame.read_rows` does that for rows at the grain's pitch, and `frame.read` for a span of several pitches.
    """
    if isinstance(array, Computed):
        return array.grain
    if Meta.of(array).is_dense:
        return None
    axes = _axes(array, array.itemsize)
    place = nearest(axes)
    return Grain(axes[place].target // array.itemsize, axes[place].size) if place else None


def memory_strides(array: Meta | Array) -> tuple[int, ...] | None:
    """None for a computed input."""
    return None if isinstance(array, Computed) else array.strides


def memory_order(array: Meta | Array) -> tuple[int, ...]:
    """The axes from the outermost in memory. Those of one element stay where they are."""
    long = [axis for axis, size in enumerate(array.shape) if size > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(array.strides[axis])))
    return tuple(next(ranked) if axis in long else axis for axis in range(array.ndim))


def shuffled(axes: Sequence[Stride], width: int) -> Words | None:
    """The words for reading these axes by shuffles, if that pays."""
    if (period := period_of(axes, width)) is None:
        return None
    along, outer = axes[period.axes], axis_table(axes[period.axes + 1 :])
    sizes, tables = (along.target, along.source, along.size, period.cells), (period.picks, period.places, outer)
    gather = GATHER_PATTERN[period.picks.itemsize].address()
    picks, places, outer_axes = tables
    words = Pattern(gather, *sizes, len(period.picks), picks, places, outer_axes, period.lowest, period.held)
    return Words(words)


def shuffled_layout(array: Meta | Array) -> Words | None:
    return shuffled(_axes(array, array.itemsize), array.itemsize)


def layout_of(array: Meta | Array) -> Words | None:
    """None for a dense array. Otherwise the words through which `frame.read` gathers or computes its spans."""
    if isinstance(array, Computed):
        return array.layout
    # A dtype with no row keeps its byte order in the result.
    swapped = not array.dtype.isnative and as_dtype(array.dtype).opaque is None
    if array.size == 0 or (Meta.of(array).is_dense and not swapped):
        return None
    if not swapped and (shuffles := shuffled_layout(array)) is not None:
        return shuffles
    width = array.itemsize
    unit = width // 2 if swapped and as_dtype(array.dtype).kind == "complex" else min(width & -width, 8)
    axes = _axes(array, unit) or [Stride(1, unit, unit)]
    place = 1 if axes[0].source == unit else max(1, nearest(axes))
    while place + 1 < len(axes) and axes[place + 1].target <= _LEAST_PLANE * unit:
        place += 1
    columns, (lines, planes, *outer) = axes[0], axes[place:] + [Stride(1, 0, array.nbytes)] * 2
    tables = axis_table(axes[1:place]), axis_table([axis for axis in outer if axis.size > 1])
    words = Strided(
        *(GATHER.address(), unit.bit_length() - 1, *columns[:2], tables[0]),
        *(lines.target // unit, *lines[:2], *planes[:2], tables[1]),
        *_movers(columns, lines, unit, unit * (swapped and unit > 1), array.size),
    )
    return Words(words)


def turning(grain: Grain, unit: int) -> Words:
    """The words with which `gather.move_plane` turns a buffer that has this grain, and whose rows are short."""
    columns, lines = Stride(grain.pitch, grain.lines * unit, unit), Stride(grain.lines, unit, grain.pitch * unit)
    movers = _movers(columns, lines, unit, 0, grain.pitch * grain.lines)
    words = Strided(0, unit.bit_length() - 1, *columns[:2], 0, 0, *lines[:2], 0, 0, 0, *movers)
    return Words(words._replace(ahead=0, quick_ahead=0, target_ahead=64))


def _movers(columns: Stride, lines: Stride, unit: int, swapped_unit: int, size: int) -> tuple[int, ...]:
    """The last words of `Strided`."""
    run = columns.size * max(abs(columns.source), 1)
    ahead = lines.source * ceil_div(_AHEAD, run) if run < 2 * _AHEAD else columns.source * max(16, _AHEAD // unit)
    mover, quick = plain_mover(unit, swapped_unit), None
    if columns.source == unit:
        mover = plain_mover(LONGEST_SHORT + 1, swapped_unit)
        quick = Shuffle(plain_mover(run, swapped_unit), 1, columns.size)
    elif size >= FEWEST_SHUFFLED and not swapped_unit:
        quick = shuffle_for(unit, [columns, lines]) if nearest([columns, lines]) else None
        stepping = shuffle_for(unit, [columns])
        if quick is None and stepping is None and columns.size < SHORT_LOOP:
            quick = Shuffle(mover, SHORT_LOOP, 1)
        mover = stepping.mover if stepping else mover
    if quick is None:
        return False, mover.address(), ahead, 0, lines.size + 1, 0, 0
    below = 2 * quick.outer * columns.source if columns.size > 2 * quick.outer else _TURNED_AHEAD
    return columns.source == unit, mover.address(), ahead, quick.mover.address(), quick.inner, quick.outer, below


GATHERS = list(
    dict.fromkeys([GATHER, *GATHER_PATTERN.values(), *(mover for width in UNSIGNED_BY_SIZE for mover in movers(width))])
)

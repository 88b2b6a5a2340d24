"""Describing an input that is not dense, so that kernels can read it a span at a time with no full copy.

A *layout* is a table of words. The first is the address of the code that `frame.read` calls to fill a buffer with spans
of the input, in C order. That code gathers a strided input, or computes one that fusion never stores.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.microkernels import (
    FEWEST_SHUFFLED,
    LONGEST_SHORT_PIECE,
    SHORT_LOOP,
    Microkernel,
    piecewise,
    shuffled_step,
    shuffling,
    source_innermost,
)
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import fixed, greater
from opwright.loops.layout import Stride, dense_strides, in_memory, whole_tracks

# A plane of so few units does not repay a call, so each of its runs is followed through many planes.
_LEAST_PLANE = 48


class Grain(NamedTuple):
    """How a transposed input lies: elements that are `pitch` apart in C order are neighbours, `lines` in a row."""

    pitch: int
    lines: int


class Computed(Meta):
    """What to plan for in place of an input that is computed as it is read, by the code that `layout` names."""

    def __init__(self, spec: Spec, layout: Words, grain: Grain | None = None) -> None:
        super().__init__(spec.sizes, spec.dtype.numpy, (0,) * len(spec.sizes))
        self.layout, self.grain, self.is_dense = layout, grain, False


def is_computed(array: Meta) -> bool:
    return isinstance(array, Computed)


def held(arrays: Sequence[Array]) -> Array:
    """What a step gets in place of a computed input: the arrays that it is computed from, as objects."""
    return np.fromiter(arrays, object, len(arrays))


def memory_strides(array: Meta) -> tuple[int, ...] | None:
    """None for a computed input."""
    return None if isinstance(array, Computed) else array.strides


def memory_order(array: Meta) -> tuple[int, ...]:
    """The axes from the outermost in memory. Those of one element stay where they are."""
    long = [axis for axis, size in enumerate(array.shape) if size > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(array.strides[axis])))
    return tuple(next(ranked) if axis in long else axis for axis in range(array.ndim))


def grain_of(array: Meta) -> Grain | None:
    """None unless the input is transposed. One that is should be read at least a cache line's worth of lines at once.

    `frame.read_rows` does that for rows at the grain's pitch, and `frame.read` for a span of several pitches.
    """
    if isinstance(array, Computed):
        return array.grain
    if array.is_dense:
        return None
    axes = _axes(array, array.itemsize)
    place = source_innermost(axes)
    return Grain(axes[place].target // array.itemsize, axes[place].size) if place else None


def step_of(array: Meta) -> int:
    """How many elements apart all of an input's lie, if that is a few, and otherwise 1."""
    if array.is_dense or is_computed(array) or not array.dtype.isnative:
        return 1
    axes = _axes(array, array.itemsize)
    return max(1, shuffled_step(array.itemsize, axes[0].source) or 1) if len(axes) == 1 else 1


def swapped_unit_of(array: Meta) -> int:
    """How many bytes at a time a copy reverses, or 0. A dtype with no row keeps its byte order in the result."""
    if array.dtype.isnative or (dtype := as_dtype(array.dtype)).opaque is not None:
        return 0
    return dtype.size // 2 if dtype.kind == "complex" else dtype.size


def layout_of(array: Meta) -> Words | None:
    """None for a dense array."""
    if isinstance(array, Computed):
        return array.layout
    width, swapped_unit = array.itemsize, swapped_unit_of(array)
    if (array.is_dense and not swapped_unit) or not array.size:
        return None
    by_cells = None if swapped_unit else cells_layout(_axes(array, width), width)
    return by_cells or _planes_layout(array, swapped_unit)


def axis_table(axes: Sequence[Sequence[int]]) -> Words:
    """A count, then the size and the stride of each axis, which come from the innermost out."""
    return Words(len(axes), [(size, stride) for size, stride, *_ in axes])


def _axes(array: Meta, unit: int) -> list[Stride]:
    """The fewest, from the innermost out, for a copy into dense memory."""
    shape, strides = (*array.shape, array.itemsize // unit), (*array.strides, unit)
    return in_memory(whole_tracks(shape), strides, dense_strides(shape, unit))[2]


class Tiled(NamedTuple):
    """An axis that is cut into tiles. `strided_kernel.tile_of` finds a block's place along several."""

    size: int
    extent: int
    tiles: int

    @staticmethod
    def of(size: int, extent: int) -> "Tiled":
        return Tiled(size, extent, ceil_div(size, extent))


class Axis(NamedTuple):
    size: int
    stride: int


class Microkernels(NamedTuple):
    """The one for any plane, and a quicker one for planes with at least so many lines and columns."""

    general: Address
    general_ahead: int
    quick: Address
    quick_ahead: int
    least_lines: int
    least_columns: int
    in_runs: int
    """Whether the columns are contiguous, and so are moved as one piece."""


class Strided(NamedTuple):
    """The layout for reading a plane at a time. Sizes count units, of up to 8 bytes, and strides count bytes."""

    gather: Address
    log_unit: int
    columns: Axis
    """The innermost axis."""
    inner_axes: Address
    """A table of the axes between the columns and the lines."""
    line_units: int
    lines: Axis
    """The next axis, or the source's innermost. Where that would make tiny planes, one further out."""
    planes: Axis
    outer_axes: Address
    microkernels: Microkernels


def _planes_layout(array: Meta, swapped_unit: int) -> Words:
    unit = swapped_unit or min(array.itemsize & -array.itemsize, 8)
    axes = _axes(array, unit) or [Stride(1, unit, unit)]
    place = 1 if axes[0].source == unit else max(1, source_innermost(axes))
    while place + 1 < len(axes) and axes[place + 1].target <= _LEAST_PLANE * unit:
        place += 1
    columns, (lines, planes, *_) = axes[0], axes[place:] + [Stride(1, 0, array.nbytes)] * 2
    return Words(
        Strided(
            gather=Variant("layout.strided_kernel.gather"),
            log_unit=unit.bit_length() - 1,
            columns=Axis(columns.size, columns.source),
            inner_axes=axis_table(axes[1:place]),
            line_units=lines.target // unit,
            lines=Axis(lines.size, lines.source),
            planes=Axis(planes.size, planes.source),
            outer_axes=axis_table(axes[place + 2 :]),
            microkernels=_microkernels(columns, lines, unit, swapped_unit, array.size),
        )
    )


def _microkernels(columns: Stride, lines: Stride, unit: int, swapped_unit: int, size: int) -> Microkernels:
    in_runs, run = columns.source == unit, columns.size * greater(abs(columns.source), 1)
    general, quick = piecewise(LONGEST_SHORT_PIECE + 1 if in_runs else unit, swapped_unit), None
    if in_runs:
        quick = Microkernel(piecewise(run, swapped_unit), least_outer=columns.size)
    elif size >= FEWEST_SHUFFLED and not swapped_unit:
        quick = shuffling(unit, [columns, lines]) if source_innermost([columns, lines]) else None
        if stepping := shuffling(unit, [columns]):
            general = stepping.variant
        elif quick is None and columns.size < SHORT_LOOP:
            # The inner loop then runs down the lines.
            quick = Microkernel(general, least_inner=SHORT_LOOP)
    if run < 2 * PREFETCH_BYTES:
        general_ahead = lines.source * ceil_div(PREFETCH_BYTES, run)
    else:
        general_ahead = columns.source * (PREFETCH_BYTES // unit)
    quick = quick or Microkernel(general, least_inner=lines.size + 1)
    two_turns = 2 * quick.least_outer
    return Microkernels(
        general=general,
        general_ahead=general_ahead,
        quick=quick.variant,
        quick_ahead=two_turns * columns.source if not in_runs and columns.size > two_turns else 4 * CACHE_LINE,
        least_lines=quick.least_inner,
        least_columns=quick.least_outer,
        in_runs=in_runs,
    )


CHUNK_BYTES = {1: 16, 4: 32}
"""By the bytes in a lane: the widest vectors that most CPUs can shuffle freely."""
UNROLLED_CHUNKS = 4
LONGEST_PERIOD = 1024

_USUAL_PERIOD = 384
_LONGEST_CELL = LONGEST_PERIOD // 2
# Short of these, the microkernels are as quick.
_LEAST_BYTES, _LEAST_CELLS_BYTES, _LEAST_REPEATED_BYTES, _LEAST_PIECES_IN_CHUNK = 4096, 512, 2048, 1.9
_LONGEST_REPEATED_PIECE = 48


class Period(NamedTuple):
    """A few cells, cut into *chunks* that each come from one load and one shuffle."""

    cells: int
    chunks: int
    picks: Address
    """A vector for each chunk, with the lane that each of its own comes from."""
    places: Address
    """For each chunk, its offsets in the source and the target, as int32."""
    lowest: int
    copied: int
    """If this is not 0, a plane repeats so few bytes, from `lowest` on, that they are loaded from a copy."""


class Cells(NamedTuple):
    """The layout for an input whose innermost axes are short and close together, and so make a *cell*.

    Reversed channels, the colours of RGBA pixels and a broadcast along a short axis are all cells of a few bytes, at a
    fixed stride. They are read by shuffles that are data, not code.
    """

    gather: Address
    cell_bytes: int
    cells: Axis
    outer_axes: Address
    period: Period


def cells_layout(axes: Sequence[Stride], width: int) -> Words | None:
    """For a copy into dense memory, with the axes from the innermost out. None where the microkernels do better."""
    if len(axes) < 2 or abs(axes[0].source) > CHUNK_BYTES[1]:
        return None
    piece = axes[0].size * width if axes[0].source == width else width
    if piece > (CHUNK_BYTES[1] if axes[1].source else _LONGEST_REPEATED_PIECE):
        return None
    if (not axes[0].source or axes[0].size * width >= CHUNK_BYTES[1]) and shuffling(width, axes[:1]):
        return None
    if axes[-1].size * axes[-1].target < _LEAST_BYTES:
        return None
    # The longest cell whose planes are worth finding.
    for count in range(len(axes) - 1, 0, -1):
        cell, along = tuple(axes[:count]), axes[count]
        if not _is_cell(cell, along, width):
            continue
        period = _period(*fixed((cell, along.source, width, piece)))
        if period and along.size >= period.cells:
            gather = Variant("layout.strided_kernel.gather_cells", (period.picks.itemsize,))
            cells, outer_axes = Axis(along.size, along.source), axis_table(axes[count + 1 :])
            return Words(
                Cells(gather=gather, cell_bytes=along.target, cells=cells, outer_axes=outer_axes, period=period)
            )
    return None


def _is_cell(cell: Sequence[Stride], along: Stride, width: int) -> bool:
    """A period's tables are made for exact sizes and strides, so these must all be small."""
    if along.target > _LONGEST_CELL or any(abs(axis.source) > _LONGEST_CELL for axis in (*cell, along)):
        return False
    if len(cell) == 1 and cell[0].source == width and abs(along.source) >= CHUNK_BYTES[4]:
        return False  # Each chunk would hold one piece.
    return along.size * along.target >= (_LEAST_CELLS_BYTES if along.source else _LEAST_REPEATED_BYTES)


@lru_cache(256)
def _period(cell: tuple[Stride, ...], stride: int, width: int, piece: int) -> Period | None:
    lane = 1 if any(size % 4 for size in (width, stride, *(axis.source for axis in cell))) else 4
    offsets = np.arange(0, width, lane)
    for axis in cell:
        offsets = np.add.outer(np.arange(axis.size) * axis.source, offsets).ravel()
    size, extent = len(offsets) * lane, int(np.ptp(offsets)) + lane
    missing = max(0, CHUNK_BYTES[lane] - extent)
    cells = max(1, _USUAL_PERIOD // size, 1 - missing // -abs(stride) if stride else 1)
    if cells * size > LONGEST_PERIOD:
        return None
    whole = np.add.outer(np.arange(cells) * stride, offsets).ravel() // lane
    chunks = _chunks(whole.tolist(), CHUNK_BYTES[lane] // lane)
    if stride and cells * size < _LEAST_PIECES_IN_CHUNK * piece * len(chunks):
        return None
    chunks += chunks[-1:] * (-len(chunks) % UNROLLED_CHUNKS)
    return Period(
        cells=cells,
        chunks=len(chunks),
        picks=np.array([picks for picks, _, _ in chunks], f"u{lane}"),
        places=np.array([(source, target) for _, source, target in chunks], np.int32) * lane,
        lowest=int(offsets.min()),
        copied=extent if missing and not stride else 0,
    )


def _chunks(offsets: Sequence[int], lanes: int) -> list[tuple[list[int], int, int]]:
    """Loads stay within the period, if it has enough lanes. Each store's excess is overwritten by the next."""
    chunks, done, last_load = [], 0, max(min(offsets), max(offsets) + 1 - lanes)
    while done < len(offsets):
        low = high = offsets[done]
        picks = []
        for offset in offsets[done : done + lanes]:
            if max(high, offset) - min(low, offset) >= lanes:
                break
            low, high = min(low, offset), max(high, offset)
            picks.append(offset)
        source = min(low, last_load)
        chunks.append(([pick - source for pick in picks] + [0] * (lanes - len(picks)), source, done))
        done += len(picks)
    return chunks

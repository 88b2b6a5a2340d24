"""Planning small windows at stride 1 on short rows, where a vector should hold results of several rows.

A block is some whole planes, taken as one long line. Every element has the window whose place is its own, and tables
say which of its taps lie on the plane. Any results past the last window of an axis are dropped afterwards.
The sums are those of `unrolled.py`, bit for bit.
"""

from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.microkernels import Plane, piecewise
from opwright.backends.cpu.pooling.planes import (
    Axis,
    Counted,
    Planes,
    Source,
    axis_of,
    counted_of,
    kernel_type,
    source_of,
)
from opwright.backends.cpu.pooling.unrolled import Form
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.symbols import lesser
from opwright.loops.pooling import WindowReduce

VECTOR_BYTES = 64
BUFFERS = 6

_LONGEST_ROW_BYTES, _LARGEST_PLANE_BYTES, _BLOCK_BYTES = 4 * VECTOR_BYTES, 16 << 10, 4 << 10
# Fewer do not repay making the tables.
_FEWEST_ROWS = 256


class Crop(NamedTuple):
    """What copies the results that are kept."""

    microkernel: Address
    plane: Address


class Sizes(NamedTuple):
    source: Source
    down: Axis
    across: Axis
    counted: Counted
    block_planes: int
    margin: int
    """How many elements before and after a block may be loaded."""
    buffer: int
    """The bytes in each part of the scratch."""
    crop: Crop
    streaming: int


def _term_bytes(loop: WindowReduce) -> int:
    return (loop.source.dtype.compute if loop.averages else loop.source.dtype).size


def suits(loop: WindowReduce, planes: Planes, form: Form) -> bool:
    (outer, down, across, _), row = planes, planes.across.width * planes.inner * _term_bytes(loop)
    if form.method != "runs" or row > _LONGEST_ROW_BYTES or down.stride != 1 or outer * down.width < _FEWEST_ROWS:
        return False
    if row * down.width > _LARGEST_PLANE_BYTES or 2 * down.count * across.count < down.width * across.width:
        return False
    return all(each.count <= each.width and 0 <= each.left < each.span <= 2 * each.width for each in (down, across))


def prepare(loop: WindowReduce, planes: Planes, form: Form, x: Meta) -> Step:
    (outer, down, across, inner), dtype, item = planes, loop.source.dtype, _term_bytes(loop)
    source = source_of(x, dtype, planes=outer, height=down.width, width=across.width, inner=inner)
    block_planes = lesser(outer, ceil_div(_BLOCK_BYTES // item, source.plane_length))
    margin = round_up((down.span - 1) * source.row_length + (across.span - 1) * inner + 1, VECTOR_BYTES // item)
    margin += VECTOR_BYTES // item
    kept, crop = across.count * inner * dtype.size, Crop(None, None)
    if down.count * across.count < down.width * across.width:
        rows = Plane(source.row_length * dtype.size, kept, source.plane_length * dtype.size, down.count * kept)
        crop = Crop(piecewise(kept), Words(rows))
    sizes = Sizes(
        source=source,
        down=axis_of(down),
        across=axis_of(across),
        counted=counted_of(down, across),
        block_planes=block_planes,
        margin=margin,
        buffer=round_up((block_planes * source.plane_length + 2 * margin) * item, VECTOR_BYTES),
        crop=crop,
        streaming=should_stream(x.nbytes),
    )
    constants = loop.averages, kernel_type(loop), form.rows, form.taps, form.pads_rows or form.pads
    return job(
        Variant("pooling.short_rows_kernel.pool", constants),
        sizes,
        blocks=ceil_div(outer, block_planes),
        work=4 * x.nbytes,
        scratch=BUFFERS * sizes.buffer,
    )

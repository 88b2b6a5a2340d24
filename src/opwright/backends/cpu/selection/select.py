"""Planning a selection: mark the chosen positions with a bit each, count them by block, then write them out.

The bits follow the offsets in the table that `sized.py` describes.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.cpu.selection.sized import (
    Source,
    block_count,
    counting_job,
    gathering,
    shares_a_list,
    writing_job,
)
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bool_, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.selection import Compress, Coordinates, FindRuns

BLOCK = 4096
BLOCK_WORDS = BLOCK // 64
SET_PLACES = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1 ^ 1, kind="stable").astype(np.uint16)
"""For each byte, the places of its set bits come first."""

_TURN_BYTES = 32 << 10


class Marks(NamedTuple):
    blocks: int
    set_places: Address


class WriteSizes(NamedTuple):
    marks: Marks
    source: Source
    parts: int
    """Into how many turns the slices of a block are divided."""
    with_lengths: int


class CoordinateSizes(NamedTuple):
    marks: Marks
    rank: int
    shape: Address
    """From the innermost axis out."""


def _marks(positions: int) -> Marks:
    return Marks(blocks=block_count(positions, BLOCK), set_places=SET_PLACES)


def _selecting(marked: Meta, dtype: DType, write: Step, *, changes: bool = False) -> Step:
    """The step that marks its last input's `changes`, or else what is not zero, and then writes from its first."""
    if dtype.is_integer or (dtype == bool_ and not changes):
        dtype = UNSIGNED_BY_SIZE[dtype.size]
    variant = Variant("selection.select_kernel.mark", (dtype.as_number, changes, dtype.is_time))
    mark = counting_job(variant, marked, BLOCK)
    new_table = allocator_for((2 + block_count(marked.size, BLOCK) * (1 + BLOCK_WORDS),), int64.numpy)

    def step(*inputs: Array) -> object:
        mark(inputs[-1], table := new_table())
        return write(table, table, inputs[0])

    return step


def _copying(source: Source, count: int, *, with_lengths: bool = False) -> Job:
    variant, marks = Variant("selection.select_kernel.write", (source.fixed_bytes,)), _marks(source.length)
    block_bytes = lesser(BLOCK, source.length) * source.slice_bytes
    parts = lesser(BLOCK, greater(1, block_bytes // _TURN_BYTES))
    return job(
        variant,
        WriteSizes(marks=marks, source=source, parts=parts, with_lengths=with_lengths),
        blocks=source.outer * marks.blocks * parts if source.slice_bytes and count else 0,
        work=source.outer * (count * (2 * source.slice_bytes + 16) + 64) + source.length // 8,
        scratch=source.scratch,
    )


def _prepare_runs(loop: FindRuns, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (x,), dtype = inputs, loop.source.dtype
    source = Source(layout=layout_of(x), outer=1, length=x.size, slice_bytes=dtype.size)
    plan = partial(_copying, source, with_lengths=True)
    write = writing_job(plan, lambda count: Spec((count,), dtype), lambda count: Spec((count,), int64))
    return _selecting(x, dtype, write, changes=True)


def _listing(condition: Meta, count: int) -> Job:
    sizes = CoordinateSizes(marks=_marks(condition.size), rank=condition.ndim, shape=Words(condition.shape[::-1]))
    variant, work = Variant("selection.select_kernel.write_coordinates"), 16 * sizes.rank * count + condition.size // 8
    return job(variant, sizes, blocks=sizes.marks.blocks if sizes.rank else 0, work=work)


def _prepare_compress(loop: Compress, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (outer, length, inner), (x, condition) = loop.around, inputs
    source = Source(layout=layout_of(x), outer=outer, length=length, slice_bytes=inner * x.itemsize)

    def plan(count: int) -> Job:
        if loop.axis is not None and shares_a_list(source, count):
            return gathering(x, loop.source, loop.axis, count, _listing(condition, count))
        return _copying(source, count)

    return _selecting(condition, loop.condition.dtype, writing_job(plan, loop.result))


def _prepare_coordinates(loop: Coordinates, inputs: Sequence[Meta], out: Meta | None) -> Step:
    return _selecting(inputs[0], loop.condition.dtype, writing_job(partial(_listing, inputs[0]), loop.result))


LOOPS = {
    FindRuns: Planner(_prepare_runs),
    Compress: Planner(_prepare_compress),
    Coordinates: Planner(_prepare_coordinates),
}

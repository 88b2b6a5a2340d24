"""Planning a repeat: add up the lengths by block, then fill tiles of the result, each from the run it starts in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.indexing.sort import densifier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, job, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import first_word
from opwright.backends.cpu.selection.sized import (
    Source,
    block_count,
    counting_job,
    gathering,
    shares_a_list,
    writing_job,
)
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64
from opwright.core.parameters import Array
from opwright.loops.selection import Repeat

BLOCK = 256

_PARTS_PER_THREAD = 8
# Below these, copying each element of several rows from a list is quicker than storing vectors.
_SHORT_ROW_BYTES, _SHORT_RUN = 1024, 4


class FillSizes(NamedTuple):
    source: Source
    """It has a slice for each run."""
    blocks: int
    parts: int
    """The tiles are dealt into this many."""
    streaming: int


def _stores_vectors(source: Source, total: int) -> bool:
    if not source.fixed_bytes:
        return False
    return source.outer <= 1 or total >= _SHORT_ROW_BYTES // source.fixed_bytes + _SHORT_RUN * source.length


def _filling(source: Source, length: DType, total: int, *, numbers: bool) -> Job:
    """With `numbers`, a run's value is its number."""
    if _stores_vectors(source, total):
        variant = Variant("selection.repeat_kernel.fill", (length, UNSIGNED_BY_SIZE[source.fixed_bytes], numbers))
    else:
        variant = Variant("selection.repeat_kernel.fill_listed", (length, source.fixed_bytes))
    result_bytes = source.outer * total * source.slice_bytes
    work = result_bytes + source.outer * source.length * (source.slice_bytes + 32)
    threads = threads_for(work)
    sizes = FillSizes(
        source=source,
        blocks=block_count(source.length, BLOCK),
        parts=1 if threads == 1 else _PARTS_PER_THREAD * threads,
        streaming=should_stream(result_bytes),
    )
    return job(variant, sizes, blocks=sizes.parts if source.slice_bytes else 0, work=work, scratch=source.scratch)


def prepare(loop: Repeat, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (outer, runs, inner), numbers, size = loop.repeated.around(loop.axis), loop.values is None, loop.size
    # A uint64 past int64 turns negative, and so is still refused.
    length = int32 if loop.lengths.dtype.limits[1] <= int32.limits[1] else int64
    dense, lengths_place = densifier(inputs[-1], length), len(inputs) - 1
    count = counting_job(Variant("selection.repeat_kernel.count", (length,)), Meta((runs,), length.numpy), BLOCK)
    new_table = allocator_for((block_count(runs, BLOCK) + 2,), int64.numpy)
    layout = None if numbers else layout_of(inputs[0])
    source = Source(layout=layout, outer=outer, length=runs, slice_bytes=inner * loop.repeated.dtype.size)

    def plan(total: int) -> Job:
        if _stores_vectors(source, total) or not shares_a_list(source, total):
            return _filling(source, length, total, numbers=numbers)
        listing = _filling(Source(layout=None, outer=1, length=runs, slice_bytes=8), length, total, numbers=True)
        return gathering(inputs[0], loop.repeated, loop.axis, total, listing)

    fill: Any = writing_job(plan, loop.result) if size is None else plan(size)

    def step(*arrays: Array) -> object:
        lengths, table = dense(arrays[lengths_place]), new_table()
        if not count(lengths, table):
            if size is None:
                if outputs := fill(table, lengths, table, arrays[0]):
                    return outputs
            elif first_word(table) == size and not fill(lengths, table, arrays[0], arrays[-1]):
                return None
        loop.check_total(loop.total(arrays[lengths_place]))
        raise RuntimeError(f"{loop.lengths.name} changed during the call")

    return step


LOOPS = {Repeat: Planner(prepare)}

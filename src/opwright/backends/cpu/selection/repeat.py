"""Planning a repeat: add up the lengths by block, then fill tiles of the result, each from the run that it starts in.

The table of words holds the total, each block's offset and the total again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import first_word
from opwright.backends.cpu.selection.sized import SPAN_BYTES, counting_job, writing_job
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64
from opwright.core.parameters import Array
from opwright.loops.selection import Repeat

BLOCK = 256
TILE_BYTES = 8 << 10

_PARTS_PER_THREAD = 8
# Below these, copying each element of several rows from a list is quicker than storing vectors.
_SHORT_ROW, _SHORT_RUN = 64, 4


class CountSizes(NamedTuple):
    phases: int
    runs: int
    blocks: int


class FillSizes(NamedTuple):
    layout: int
    runs: int
    blocks: int
    outer: int
    piece: int
    parts: int
    """The tiles, however many there turn out to be, are dealt into this many."""
    streaming: int


def _length_dtype(loop: Repeat) -> DType:
    return int32 if loop.lengths.dtype.limits[1] <= int32.limits[1] else int64


def _count_variant(loop: Repeat) -> Variant:
    return Variant("selection.repeat_kernel.count", (_length_dtype(loop),))


def _fill_variant(loop: Repeat, piece: int, listed: bool) -> Variant:
    if listed or piece not in UNSIGNED_BY_SIZE:
        return Variant(
            "selection.repeat_kernel.fill_listed", (_length_dtype(loop), piece if piece in UNSIGNED_BY_SIZE else 0)
        )
    return Variant("selection.repeat_kernel.fill", (_length_dtype(loop), UNSIGNED_BY_SIZE[piece], loop.values is None))


def variants(loop: Repeat) -> list[Variant]:
    if loop.values is None:
        return [_count_variant(loop), _fill_variant(loop, 8, False)]
    pieces = [piece for piece in (0, *UNSIGNED_BY_SIZE) if piece % (loop.values.dtype.size or 1) == 0]
    fills = {_fill_variant(loop, piece, listed): None for piece in pieces for listed in (False, True)}
    return [_count_variant(loop), *fills]


def prepare(loop: Repeat, inputs: Sequence[Array], out: Array | None) -> Step:
    (outer, runs, inner), dtype = loop.repeated.around(loop.axis), _length_dtype(loop).numpy
    piece, blocks, place = inner * loop.repeated.dtype.size, max(1, ceil_div(runs, BLOCK)), len(inputs) - 1
    layout = None if loop.values is None else layout_of(inputs[0])
    ready = inputs[place].dtype == dtype and inputs[place].flags.c_contiguous
    count = counting_job(_count_variant(loop), [runs, blocks], blocks=blocks, work=runs * dtype.itemsize, scratch=0)
    new_table = allocator_for((blocks + 2,), np.dtype(np.int64))

    def plan_fill(total: int) -> Job:
        work = outer * (total * piece + runs * (piece + 32))
        parts = 1 if threads_for(work) == 1 else _PARTS_PER_THREAD * threads_for(work)
        return job(
            _fill_variant(loop, piece, outer > 1 and total < _SHORT_ROW + _SHORT_RUN * runs),
            [layout, runs, blocks, outer, piece, parts, should_stream(outer * total * piece)],
            blocks=parts if piece else 0,
            work=work,
            scratch=0 if layout is None else max(piece, SPAN_BYTES),
        )

    size = loop.size
    write: Callable[..., Any] = writing_job(plan_fill, loop.result) if size is None else plan_fill(size)

    def step(*arrays: Array) -> object:
        # A uint64 past int64 turns negative here, and so is still refused.
        lengths, table = arrays[place] if ready else arrays[place].astype(dtype, order="C"), new_table()
        if not count(lengths, table):
            if size is None:
                if outputs := write(table, lengths, table, arrays[0]):
                    return outputs
            elif first_word(table) == size and not write(lengths, table, arrays[0], arrays[-1]):
                return None
        loop.check_total(loop.total(arrays[place]))
        raise RuntimeError(f"{loop.lengths.name} changed during the call")

    return step


LOOPS = {Repeat: Planner(prepare, variants)}

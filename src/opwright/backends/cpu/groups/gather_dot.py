"""Planning the dot products of pairs of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import Placement, placement, reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import L1_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.sum_order import DOT_LANES
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, float64, int32, int64
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.groups import GatherDot
from opwright.loops.indexing import changed
from opwright.scalar.folds import MOST_FLOAT32_TERMS

_MOST_AHEAD = 24
_MOST_BYTE_PRODUCTS = int32.limits[1] // 255**2


class Factor(NamedTuple):
    placement: Placement
    rows: int


class Sizes(NamedTuple):
    x1: Factor
    x2: Factor
    entries: int
    heads: int
    width: int
    block_entries: int
    ahead: int


def _total_dtype(loop: GatherDot) -> DType:
    if not loop.dtype.is_integer:
        return float64 if loop.width > MOST_FLOAT32_TERMS * DOT_LANES[0] else loop.dtype.compute
    are_bytes = loop.x1.dtype.size == loop.x2.dtype.size == 1
    return int32 if are_bytes and loop.width <= _MOST_BYTE_PRODUCTS else int64


def _multiplier(loop: GatherDot, x1: Meta, x2: Meta) -> Job:
    """A function of the step's arrays, with dense indices."""
    dtypes = loop.x1.dtype, loop.x2.dtype, loop.dtype, _total_dtype(loop)
    count, row_bytes = loop.rows1.size, loop.heads * loop.width * max(dtypes[0].size, dtypes[1].size)
    (model1, dense1), (model2, dense2) = reread(x1, loop.x1, 0, count), reread(x2, loop.x2, 0, count)
    sizes = Sizes(
        x1=Factor(placement=placement(model1, 0), rows=loop.x1.sizes[0]),
        x2=Factor(placement=placement(model2, 0), rows=loop.x2.sizes[0]),
        entries=count,
        heads=loop.heads,
        width=loop.width,
        block_entries=ceil_div(L1_BYTES // 3, row_bytes),
        ahead=greater(1, lesser(_MOST_AHEAD, PREFETCH_BYTES // row_bytes)),
    )
    lanes = next(lanes for lanes in DOT_LANES if lanes <= loop.width)
    indices = sort.index_dtype(loop.rows1), sort.index_dtype(loop.rows2)
    gathers = sizes.x1.placement.layout is not None or sizes.x2.placement.layout is not None
    dots = job(
        Variant("groups.gather_dot_kernel.dots", (*dtypes, *indices, lanes, loop.absorbing)),
        sizes,
        blocks=ceil_div(count, sizes.block_entries),
        work=count * (2 * row_bytes + 32),
        scratch=2 * row_bytes if gathers else 0,
    )
    return lambda x1, rows1, x2, rows2, result: dots(dense1(x1), rows1, dense2(x2), rows2, result)


def _no_terms(*arrays: Array) -> int:
    in_python(np.ndarray.fill, arrays[-1], 0)
    return 0


def prepare(loop: GatherDot, inputs: Sequence[Meta], out: Meta | None) -> Step:
    count, index1, index2 = loop.rows1.size, sort.index_dtype(loop.rows1), sort.index_dtype(loop.rows2)
    dense1, dense2 = sort.densifier(inputs[1], index1), sort.densifier(inputs[3], index2)
    has_terms = count * loop.heads * loop.width > 0
    multiply = _multiplier(loop, inputs[0], inputs[2]) if has_terms else _no_terms
    checks = []
    if out is not None or not has_terms:
        # The caller's own array must not be written before a bad index is found.
        checks = [sort.range_check(index1, count, loop.x1.sizes[0]), sort.range_check(index2, count, loop.x2.sizes[0])]

    def step(x1: Array, rows1: Array, x2: Array, rows2: Array, result: Array) -> None:
        rows = dense1(rows1), dense2(rows2)
        is_bad = any(check(each) for check, each in zip(checks, rows, strict=False))
        if is_bad or multiply(x1, rows[0], x2, rows[1], result):
            loop.check_indices(rows1, rows2)
            raise changed(loop.rows1)

    return step


LOOPS = {GatherDot: Planner(prepare)}

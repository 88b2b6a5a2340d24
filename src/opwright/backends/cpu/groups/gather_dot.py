"""Planning the dot products of pairs of rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import placement, reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job
from opwright.core.dtypes import float64
from opwright.core.parameters import Array
from opwright.loops.groups import GatherDot
from opwright.loops.indexing import changed
from opwright.scalar.folds import MOST_FLOAT32_TERMS

_LANES = (32, 16, 8, 4, 2, 1)


class Sizes(NamedTuple):
    layout1: int
    pitch1: int
    layout2: int
    pitch2: int
    rows1: int
    rows2: int
    entries: int
    heads: int
    width: int
    block: int
    ahead: int


def _variant(loop: GatherDot, lanes: int, ragged: bool) -> Variant:
    compute = float64 if loop.width > MOST_FLOAT32_TERMS * _LANES[0] else loop.x1.dtype.compute
    return Variant(
        "groups.gather_dot_kernel.dots",
        (loop.x1.dtype, compute, *map(sort.index_dtype, (loop.rows1, loop.rows2)), lanes, ragged, loop.absorbing),
    )


def variants(loop: GatherDot) -> Iterator[Variant]:
    yield from (_variant(loop, lanes, ragged) for lanes in _LANES for ragged in (False, True))
    yield from copy.variants_for(loop.x1.dtype)
    yield from (sort.check_variant(sort.index_dtype(rows)) for rows in (loop.rows1, loop.rows2))


def prepare(loop: GatherDot, inputs: Sequence[Array], out: Array | None) -> Step:
    count, row_bytes = loop.rows1.size, loop.heads * loop.width * loop.x1.dtype.size
    if not count * row_bytes:

        def no_terms(x1: Array, rows1: Array, x2: Array, rows2: Array, out: Array) -> None:
            loop.check_indices(rows1, rows2)
            out[...] = 0

        return no_terms
    (model1, table1), (model2, table2) = reread(inputs[0], loop.x1, 0, count), reread(inputs[2], loop.x2, 0, count)
    lying, bounds = (placement(model1, 0), placement(model2, 0)), (loop.x1.sizes[0], loop.x2.sizes[0])
    lanes, block = next(lanes for lanes in _LANES if lanes <= loop.width), ceil_div(16 << 10, row_bytes)
    dots = job(
        _variant(loop, lanes, loop.width % lanes > 0),
        [
            *lying[0][:2],
            *lying[1][:2],
            *bounds,
            count,
            loop.heads,
            loop.width,
            block,
            max(1, min(24, 4096 // row_bytes)),
        ],
        blocks=ceil_div(count, block),
        work=count * (2 * row_bytes + 32),
        scratch=2 * row_bytes * any(each.layout is not None for each in lying),
    )
    index1, index2 = map(sort.index_dtype, (loop.rows1, loop.rows2))
    native1, native2 = sort.densifier(inputs[1], index1), sort.densifier(inputs[3], index2)
    # The caller's own array must not be written before a bad index is found.
    checks = [
        sort.range_check(index, count, bound)
        for index, bound in zip((index1, index2), bounds, strict=True)
        if out is not None
    ]

    def step(x1: Array, rows1: Array, x2: Array, rows2: Array, out: Array) -> None:
        dense1, dense2 = native1(rows1), native2(rows2)
        if (checks and (checks[0](dense1) or checks[1](dense2))) or dots(table1(x1), dense1, table2(x2), dense2, out):
            loop.check_indices(rows1, rows2)
            raise changed(loop.rows1)

    return step


LOOPS = {GatherDot: Planner(prepare, variants)}

"""Planning products by group. The rows are put in the groups' order, and each result goes straight to its own row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from opwright.backends import Step, cpu
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.products import blocks
from opwright.backends.cpu.products.blocks import Arithmetic, Blocks, Matrix
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.groups import SortedSpec
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import lesser
from opwright.loops import Gather
from opwright.loops.indexing import changed
from opwright.loops.products import GroupProduct


class Sizes(NamedTuple):
    blocks: Blocks
    groups: int
    entries: int
    side: int
    """The length of a row of the left factor."""
    columns: int
    matrix_stride: int
    block_entries: int
    """A group is cut into pieces this long. A block takes the pieces that start among so many entries."""


def prepare(loop: GroupProduct, inputs: Sequence[Meta], out: Meta | None) -> Step:
    order, offsets, sorting = _sorter(loop, inputs[2])
    left, to_left = _in_order(loop.left, inputs[0], order)
    right, to_right = _in_order(loop.right, inputs[1], order if loop.is_outer else None)
    multiply: Job = _job(loop, left, right, order, offsets) if loop.result.size else lambda *arrays: 0

    def step(left: Array, right: Array, *rest: Array) -> None:
        order, offsets = sorting(*rest[:-1])
        multiply(to_left(left, order), to_right(right, order), order, offsets, rest[-1])

    return step


def _sorter(loop: GroupProduct, ids: Meta) -> tuple[Spec | None, DType, Callable[..., Sequence[Array]]]:
    """The order's spec, the offsets' dtype, and a function from the ids and any sorting of theirs to those two."""
    if isinstance(loop.ids, SortedSpec):
        if (given := loop.ids.order) is None:
            return None, loop.inputs[-1].dtype, lambda ids, offsets: (offsets, offsets)
        return given, loop.inputs[-1].dtype, lambda ids, order, offsets: (order, offsets)
    count, size, index = loop.ids.size, loop.bound.size, sort.index_dtype(loop.ids)
    position = sort.position_dtype(count)
    fill, dense = sort.sorter(index, count, size, position), sort.densifier(ids, index)
    new_order, new_offsets = (allocator_for((length,), position.numpy) for length in (count, size + 1))

    def sorting(ids: Array) -> Sequence[Array]:
        if fill(dense(ids), order := new_order(), offsets := new_offsets()):
            loop.bound.check(ids, loop.ids)
            raise changed(loop.ids)
        return order, offsets

    return Spec((count,), position), position, sorting


def _in_order(rows: Spec, model: Meta, order: Spec | None) -> tuple[Meta, Callable[[Array, Array], Array]]:
    """What to plan for, and a function of the rows and the order that gives it."""
    if order is None:
        model, read = blocks.readable(model, rows)
        return model, lambda array, _: read(array)
    take = cpu.prepare(Gather(rows, order, 0), [model, Meta(order.sizes, order.dtype.numpy)], None)
    allocate = allocator_for(rows.sizes, rows.dtype.numpy)

    def taken(array: Array, order: Array) -> Array:
        take(array, order, in_order := allocate())
        return in_order

    return Meta(rows.sizes, rows.dtype.numpy), taken


def _job(loop: GroupProduct, left: Meta, right: Meta, order: Spec | None, offsets: DType) -> Job:
    dtype, groups, (entries, side), columns = loop.result.dtype, loop.bound.size, left.shape, loop.result.sizes[-1]
    how, result = blocks.arithmetic_for(dtype, dtype, dtype), Matrix(dtype, columns * dtype.size, dtype.size)
    scatters = order is not None and not loop.is_outer
    if loop.is_outer:
        a, b = Matrix(dtype, *left.strides[::-1]), Matrix(dtype, *right.strides[::-1])
        work = groups * blocks.work_of(how, side, ceil_div(entries, groups), columns)
        # One group may have nearly all the entries, so each is divided among the threads unless most are short.
        counts = blocks.cut(how, a, side, columns, ceil_div(groups * groups, entries + 1), work, False)
        extent, stride = (blocks.most_rows(side, counts[0]), entries, columns), side * result.line_stride
        count = groups * counts[0] * counts[1]
    else:
        a, b = Matrix(dtype, *left.strides), Matrix(dtype, *right.strides[1:][:: 1 if loop.transposed else -1])
        used = lesser(groups, entries)
        work = used * blocks.work_of(how, ceil_div(entries, used), side, columns)
        counts = blocks.cut(how, a, entries, columns, 1, work, False)
        extent, stride = (blocks.most_rows(entries, counts[0]), side, columns), right.strides[0]
        count = counts[0] * counts[1]

    def job_for(how: Arithmetic, each: Blocks) -> Job:
        if loop.is_outer:
            variant = Variant("products.blocks_kernel.outer_products", (offsets, *how.shape))
        else:
            variant = Variant("products.blocks_kernel.rows_by_group", (offsets, order and order.dtype, *how.shape))
        sizes = Sizes(each, groups, entries, side, columns, stride, extent[0])
        return job(variant, sizes, blocks=count, work=work, scratch=each.scratch.end)

    plan = partial(blocks.blocks_for, a, b, result, extent, counts, scatters=scatters)
    return blocks.in_tries(how, plan, job_for, loop.absorbing)


LOOPS = {GroupProduct: Planner(prepare)}

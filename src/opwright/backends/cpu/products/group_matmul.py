"""Products by group: the rows are sorted, go to the BLAS group by group, and are put back."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial

import numpy as np

from opwright.backends import Step, cpu
from opwright.backends.absorbing import absorbing_product
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.products import matmul
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.group_products import Product, multiply_by_group
from opwright.backends.meta import Meta
from opwright.core.groups import SortedSpec
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather
from opwright.loops.indexing import changed
from opwright.loops.products import GroupProduct

_MOST_COPIED = 8192

blas_for_groups: ContextVar[matmul.Multiply | None] = ContextVar("blas_for_groups", default=None)
"""Like `other_blas`, but it need not have the bits of the framework's own `matmul`."""


def prepare(loop: GroupProduct, inputs: Sequence[Meta], out: Meta | None) -> Step:
    order, sorting = _sorter(loop, inputs[2])
    to_left = _rows_in_order(loop.left, inputs[0], order)
    if loop.is_outer:
        to_right = _rows_in_order(loop.right, inputs[1], order)
    else:  # Where few rows leave most matrices unread, each is converted as it is used.
        to_right = _rows_in_order(loop.right, inputs[1], None, widens=loop.ids.size >= loop.bound.size)
    run = partial(_by_group, partial(_product, blas_for_groups.get() or np.matmul), loop.transposed, loop.absorbing)

    def multiply(left: Array, right: Array, order: Array, offsets: Array, out: Array) -> None:
        in_python(matmul.without_warnings, run, to_left(left, order), to_right(right, order), offsets, out)

    write = matmul.rounding_once(multiply, loop.result)
    if order and not loop.is_outer:
        write = _putting_back(write, loop.result, order)
    return lambda left, right, *rest: write(left, right, *sorting(*rest[:-1]), rest[-1])


def _sorter(loop: GroupProduct, ids: Meta) -> tuple[Spec | None, Callable[..., Sequence[Array]]]:
    """The order's spec, and a function from the ids and any sorting of theirs to the order and the offsets."""
    if isinstance(loop.ids, SortedSpec):
        if (given := loop.ids.order) is None:
            return None, lambda ids, offsets: (ids, offsets)
        return given, lambda ids, order, offsets: (order, offsets)
    count, size, index = loop.ids.size, loop.bound.size, sort.index_dtype(loop.ids)
    position = sort.position_dtype(count)
    fill, dense = sort.sorter(index, count, size, position), sort.densifier(ids, index)
    new_order, new_offsets = (allocator_for((length,), position.numpy) for length in (count, size + 1))

    def sorting(ids: Array) -> Sequence[Array]:
        if fill(dense(ids), order := new_order(), offsets := new_offsets()):
            loop.bound.check(ids, loop.ids)
            raise changed(loop.ids)
        return order, offsets

    return Spec((count,), position), sorting


def _taker(rows: Spec, model: Meta, order: Spec) -> Step:
    return cpu.prepare(Gather(rows, order, 0), [model, Meta(order.sizes, order.dtype.numpy)], None)


def _rows_in_order(rows: Spec, model: Meta, order: Spec | None, widens: bool = True) -> Callable[[Array, Array], Array]:
    """A function of the rows and the order, which widens halves too."""
    dtype = rows.dtype.compute if widens else rows.dtype
    if order is None:
        convert = matmul.converter(rows, model, dtype)
        return lambda array, _: convert(array)
    take, allocate = _taker(rows, model, order), allocator_for(rows.sizes, rows.dtype.numpy)
    convert = matmul.converter(rows, Meta(rows.sizes, rows.dtype.numpy), dtype)

    def taken(array: Array, order: Array) -> Array:
        take(array, order, in_order := allocate())
        return convert(in_order)

    return taken


def _putting_back(write: Step, result: Spec, order: Spec) -> Step:
    take = _taker(result, Meta(result.sizes, result.dtype.numpy), order)
    new_rows, new_places = cpu.allocator(result), cpu.allocator(order)

    def step(left: Array, right: Array, order: Array, offsets: Array, out: Array) -> None:
        write(left, right, order, offsets, rows := new_rows())
        in_python(_invert, order, places := new_places())
        take(rows, places, out)

    return step


def _invert(order: Array, places: Array) -> None:
    places[order] = np.arange(len(order), dtype=order.dtype)


def _by_group(
    product: Product, swaps: bool, absorbing: bool, left: Array, right: Array, offsets: Array, out: Array
) -> None:
    right = right.mT if swaps else right
    multiply_by_group(product, _MOST_COPIED, left, right, offsets, out)
    if absorbing and out.size:
        # A factor that is not finite spoils a whole row or column of its group's product, so the first of each tell.
        first_rows = out[:, 0] if out.ndim == 3 else out[offsets[:-1][offsets[1:] > offsets[:-1]]]
        if not math.isfinite(out[..., 0].sum() + first_rows.sum()):
            multiply_by_group(partial(_absorbing, product), _MOST_COPIED, left, right, offsets, out)


def _absorbing(product: Product, a: Array, b: Array, out: Array | None) -> Array:
    found: Array = product(a, b, out)
    if (is_nan := np.isnan(found)).any():
        np.copyto(found, absorbing_product(a, b.astype(a.dtype, copy=False), np), where=is_nan)
    return found


def _product(blas: matmul.Multiply, a: Array, b: Array, out: Array | None) -> Array:
    out = np.empty((*a.shape[:-1], b.shape[-1]), a.dtype) if out is None else out
    b, terms = b.astype(a.dtype, copy=False), out.size * a.shape[-1]
    if terms > matmul.TERMS_PER_CALL:
        matmul.in_parts(blas, matmul.TERMS_PER_CALL, a, b, out)
    else:
        (blas if terms >= matmul.FEWEST_THREADED else np.matmul)(a, b, out)
    return out


LOOPS = {GroupProduct: Planner(prepare)}

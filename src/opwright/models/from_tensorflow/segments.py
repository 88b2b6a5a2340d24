"""TensorFlow's three families of segment reductions, and its counts."""

import math
from collections.abc import Callable

from opwright.core.dtypes import int64
from opwright.core.errors import ShapeError
from opwright.core.spec import Spec
from opwright.graph.building.node import Macro
from opwright.graph.building.value import Value
from opwright.loops.indexing import STRAYS
from opwright.models.compose import maths
from opwright.models.compose.indexing import group_mean, group_sizes, positions
from opwright.models.compose.shapes import along, cast, constant, dims, filled, known, ow, reshaped, scalar, sliced
from opwright.models.limits import checked_shape
from opwright.models.translation import Table, Translation


def _reduced(data: Value, ids: Value, count: Value, rows: Value | None = None, *, reduce: str) -> list[Value]:
    """By sorted ids. An empty segment gives 0, or 1 for a product. With `rows`, those rows of the data are reduced."""
    if (size := scalar(count)) < 0:
        raise ShapeError("segment_ids", "are out of order, or their number is negative", "ids that never decrease")
    checked_shape([size], data.dtype, "the result")
    if reduce == "sqrt_n":
        (sums,) = _reduced(cast(data, data.dtype.compute), ids, count, rows, reduce="sum")
        sizes = along(cast(ow.maximum(group_sizes(ids, size), 1), sums.dtype), 0, data.ndim)
        return [cast(sums / ow.sqrt(sizes), data.dtype)]
    if rows is None or data.dtype.is_integer:
        data = data if rows is None else ow.gather(data, rows)
        if reduce == "mean" and data.dtype.is_integer:
            return [group_mean(data, ids, size)]
        return [cast(ow.group_reduce(data, ids, size=size, reduce=reduce), data.dtype)]
    return [cast(ow.gather_reduce(data, rows, ids, size=size, reduce=reduce), data.dtype)]


# A macro of its own, so that a run is planned anew for each number of segments and not for each list of ids.
_REDUCED = Macro("tensorflow.sorted_segments", _reduced)


def _sorted(reduce: str, data: Value, ids: Value, rows: Value | None = None, count: Value | None = None) -> Value:
    ids.spec.with_rank(1)
    rising = ow.all(sliced(ids, {0: slice(1, None)}) >= sliced(ids, {0: slice(-1)}))
    if count is None:
        count = ow.sum(cast(sliced(ids, {0: slice(-1, None)}), int64) + 1)
    inputs = [data, ids, ow.where(rising, count, -1), *([] if rows is None else [rows])]
    result = Spec(data.spec.replacing(0, None), data.dtype)
    return data.graph.add_macro(_REDUCED, inputs, {"reduce": reduce}, [result])[0]


def _unsorted(reduce: str, data: Value, ids: Value, count: Value) -> Value:
    """Negative ids are dropped. An extreme starts from the dtype's finite limit, which an empty segment keeps."""
    if (size := scalar(count)) < 0:
        raise ShapeError("num_segments", f"is {size}", "0 or more")
    ids.spec.matching(tuple(dims(data)[: ids.ndim]), "the start of the data's")
    checked_shape([size], data.dtype, "the result")
    if ids.ndim != 1:
        data, ids = reshaped(data, [ids.size, *data.sizes[ids.ndim :]]), reshaped(ids, [ids.size])
    drops = not ids.node.is_folded or bool((known(ids) < 0).any())
    if drops:
        # One more segment takes them, and an id that named that one must still be refused.
        ids = cast(ids, int64)
        ids = ow.where(ids < 0, size, ow.where(ids >= size, STRAYS[0], ids))
    lowest, highest = maths.finite_extremes(data.dtype)
    start = {"max": lowest, "min": highest}.get(reduce)
    y = cast(ow.group_reduce(data, ids, size=size + drops, reduce=reduce, fill=start), data.dtype)
    y = sliced(y, {0: slice(size)}) if drops else y
    return (
        y
        if start is None or data.dtype.is_integer
        else ow.maximum(y, start)
        if reduce == "max"
        else ow.minimum(y, start)
    )


def _numbered(reduce: str) -> Callable[..., Value]:
    """Ids past the number of segments are dropped."""
    return lambda data, ids, count, /: _unsorted(reduce, data, ow.where(ids < count, ids, -1), count)


def _count(ids: Value, size: Value, weights: Value, lines: Value | None, line_count: int) -> Value:
    bins, ids = scalar(size), cast(ids, int64)
    if bins < 0:
        raise ShapeError("size", f"is {bins}", "0 or more")
    places = ow.where((ids >= 0) & (ids < bins), ids if lines is None else lines * bins + ids, -1)
    terms = weights if weights.size else filled(weights, ids.sizes, 1)
    return _unsorted("sum", terms, places, constant(ids, line_count * bins))


def _dense_bincount(ids: Value, size: Value, weights: Value, /, *, binary_output: bool = False) -> Value:
    lines = ids.sizes[:1] if ids.ndim == 2 else ()
    weights = filled(weights, [0], 0) if binary_output else weights
    counts = _count(ids, size, weights, positions(ids, 0) if lines else None, math.prod(lines))
    return reshaped(cast(counts > 0, counts.dtype) if binary_output else counts, [*lines, scalar(size)])


def _segment(reduce: str) -> Callable[..., Value]:
    return lambda data, ids, /: _sorted(reduce, data, ids)


def _sparse(reduce: str) -> Callable[..., Value]:
    return lambda data, rows, ids, count=None, /: _sorted(reduce, data, ids, rows, count)


def _any_order(reduce: str) -> Callable[..., Value]:
    return lambda data, ids, count, /: _unsorted(reduce, data, ids, count)


TABLE: Table = {
    "Bincount": Translation(lambda ids, size, weights, /: _count(ids, size, weights, None, 1), gives=(2,)),
    "DenseBincount": Translation(_dense_bincount, gives=(2,)),
    "SegmentMax": _segment("max"),
    "SegmentMaxV2": _numbered("max"),
    "SegmentMean": _segment("mean"),
    "SegmentMin": _segment("min"),
    "SegmentMinV2": _numbered("min"),
    "SegmentProd": _segment("prod"),
    "SegmentProdV2": _numbered("prod"),
    "SegmentSum": _segment("sum"),
    "SegmentSumV2": _numbered("sum"),
    "SparseSegmentMean": _sparse("mean"),
    "SparseSegmentMeanWithNumSegments": _sparse("mean"),
    "SparseSegmentSqrtN": _sparse("sqrt_n"),
    "SparseSegmentSqrtNWithNumSegments": _sparse("sqrt_n"),
    "SparseSegmentSum": _sparse("sum"),
    "SparseSegmentSumWithNumSegments": _sparse("sum"),
    "UnsortedSegmentMax": _any_order("max"),
    "UnsortedSegmentMin": _any_order("min"),
    "UnsortedSegmentProd": _any_order("prod"),
    "UnsortedSegmentSum": _any_order("sum"),
}

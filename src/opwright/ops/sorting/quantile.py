"""`quantile`, and `median`, which is its middle level."""

import math
from fractions import Fraction
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Widened
from opwright.loops.sorting import Quantile, axes_last
from opwright.ops.gradients import Zeros, counting, counting_dtype, times
from opwright.ops.reductions.shared import Axes, axes_of, reduced_shape, without_nans
from opwright.ops.sorting.shared import INTERPOLATED, ORDERED, Levels, levels_of, neighbours, with_levels

_HALF = 0.5
# The difference, the fraction's complement, their product and the sum.
ROUNDINGS = 4


def _shape(x: Spec, q: Levels, axis: Axes, keepdims: bool) -> Shape:
    return with_levels(q, reduced_shape(x, axis, keepdims))


def _lower(x: Spec, y: Spec, q: Levels, axis: Axes, skip_nan: bool) -> Quantile:
    return Quantile(x, y, axes_of(x, axis), levels_of(q), skip_nan)


def exact_quantile(row: Array, level: float) -> Any:
    """Of numbers. Beside an infinity it is that infinity."""
    if row.dtype.kind in "mM":
        return np.quantile(row, level)
    rank, fraction = divmod(level * (len(row) - 1), 1)
    low, high = np.sort(row)[[int(rank), int(rank) + (fraction > 0)]].tolist()
    if math.isinf(low) or math.isinf(high):
        return low + high
    return float(Fraction(low) + (Fraction(high) - Fraction(low)) * Fraction(fraction))


def _oracle(x: Array, axis: Axes, skip_nan: bool, call: Call) -> Array:
    axes, result, q = axes_of(call.arguments["x"], axis), call.outputs[0], call.arguments.get("q", _HALF)
    rows = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    answers = np.full((np.size(q), *rows.shape[: x.ndim - len(axes)]), None, x.dtype if result.dtype.is_time else float)
    for place in np.ndindex(answers.shape):
        row = np.ravel(rows[place[1:]])
        numbers = row[row == row]
        if len(numbers) and (skip_nan or len(numbers) == len(row)):
            answers[place] = exact_quantile(numbers, float(np.ravel(q)[place[0]]))
    return answers.reshape(result.sizes)


def _error_scale(x: Array, axis: Axes, skip_nan: bool, call: Call) -> Any:
    """The arithmetic is in float64, so only that dtype has more than its last rounding."""
    if call.outputs[0].dtype.is_time:
        return 0
    answers = abs(_oracle(x, axis, skip_nan, call))
    largest = np.max(abs(x.astype(float)), axis, initial=0, where=np.isfinite(x))
    terms = np.resize(largest, answers.shape)
    return answers + ROUNDINGS * terms * 2.0 ** (call.outputs[0].dtype.compute.precision - 53)


def _gradient(grad: Any, x: Any, skip_nan: bool, call: Call, zeros: Zeros) -> Any:
    spec, loop = call.arguments["x"], call.lower()
    if not spec.size or not loop.levels:
        return zeros(spec)
    order, index_dtype = axes_last(loop), counting_dtype(spec.size)
    rows = ow.transpose(x, axes=tuple(order)).reshape((loop.rows, loop.length))
    counts = ow.sum(ow.equal(rows, rows), axis=1)
    row_length = ow.sum(ow.logical_not(zeros(Spec((loop.length,), "bool"))))
    starts = ow.multiply(counting(loop.rows, zeros), row_length)
    places = ow.add(ow.argsort(rows), starts.reshape((loop.rows, 1))).reshape((spec.size,))
    total, flat = zeros(Spec((spec.size,), spec.dtype)), (loop.result.size,)
    for ranks, weights in neighbours(ow.maximum(ow.subtract(counts, 1), 0), loop.levels, index_dtype):
        # Unless they are skipped, the result is the first NaN.
        taken = ranks if skip_nan else ow.where(ow.less(counts, row_length), counts, ranks)
        shares = times(grad.reshape(flat), ow.astype(weights, dtype=spec.dtype.name).reshape(flat))
        total = ow.index_add(total, ow.gather(places, ow.add(taken, starts).reshape(flat)), shares)
    in_order = total.reshape(tuple(spec.sizes[axis] for axis in order))
    return without_nans(ow.transpose(in_order, axes=tuple(map(order.index, range(len(order))))), x, skip_nan)


def _cases(**level: Any) -> list[Case]:
    return [
        example([], gives=nan, **level),
        case((3, 9, 4), axis=(0, 2), keepdims=True, **level).only("floats int8 uint16 int32 uint64 bool times"),
        refused([1, 2], axis=1, raises=ShapeError, **level),
        refused([1j], raises=DTypeError, **level),
    ]


_declared = partial(
    operator,
    inputs={"x": ORDERED},
    outputs={"y": INTERPOLATED},
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
)


@_declared(
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    cases=[
        example([4, 1, 3, 2, 5], q=0.375, gives=2.5),
        example([[1, 5], [2, inf]], q=(0, 0.25, 1), axis=1, gives=[[1, 2], [2, inf], [5, inf]]),
        case((2, 300), q=(0.9, 0.1), axis=1, skip_nan=True).only("float32 int64 times"),
        *_cases(q=0.3),
        refused([1, 2], q=50, raises=ShapeError),
    ],
)
def quantile(
    x: ArrayLike,
    *,
    q: float | tuple[float, ...],
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
) -> Array:
    """The quantiles of x over `axis`: one axis, several, or all of them by default.

    `q` is a number from 0 to 1, or a sequence of them, which gives the result a new first axis. Among n sorted
    elements, a quantile lies at the index q * (n - 1), and is interpolated linearly, as by NumPy's default.
    Integers and bools give float64, and dates stay dates. NaN and NaT propagate, unless `skip_nan` leaves them out.
    The quantile of nothing is NaN.
    """


@_declared(
    shape=reduced_shape,
    lower=lambda x, y, axis, skip_nan: _lower(x, y, _HALF, axis, skip_nan),
    oracle=_oracle,
    batched=["x"],
    cases=[
        example([[1, 9, 2, 4], [5, 6, 7, nan]], axis=1, gives=[3, nan]),
        example([[5, 6, 7, nan], [nan] * 4], axis=1, skip_nan=True, gives=[6, nan]),
        *_cases(),
    ],
)
def median(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, skip_nan: bool = False
) -> Array:
    """The middle element of x over `axis`, or the mean of the middle two. This is `quantile` with `q=0.5`."""

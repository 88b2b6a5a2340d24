"""What the group operators' declarations share: their ids, and checks."""

from typing import Any

import numpy as np

from opwright.core.dtypes import DType, bool_, int32, int64
from opwright.core.errors import ArgumentTypeError, DTypeError, ShapeError
from opwright.core.open_sizes import surely
from opwright.core.parameters import DTypeVar, Input
from opwright.core.spec import Spec
from opwright.loops.groups import FOR_DATES, FOR_DURATIONS, reduced_dtype
from opwright.ops.indexing.shared import draw_below
from opwright.scalar.folds import GIVE_BOOLS, GIVE_INTEGERS, Reduction

_KINDS = ("bool", "int", "float")
"""Each holds the values of those before it."""


def draw_ids(rng: np.random.Generator, ids: Spec, size: int) -> Any:
    if ids.dtype.kind == "bool":
        return draw_below(rng, min(size, 2), Spec(ids.shape, "uint8")).astype(bool)
    return draw_below(rng, size, ids)


def ids_input() -> Input:
    return Input(DTypeVar("integers bool"), draw=draw_ids, groups=lambda size: size)


def given_size(size: int | None) -> int:
    if size is None:
        raise ShapeError("size", "is missing", "the number of groups, or a Groups for ids")
    return size


def check_one_id_each(values: Spec, ids: Spec, axis: int) -> None:
    ids.with_rank(1)
    ids.matching((values.length(axis),), f"an id for each slice of {values.name} along axis {axis}")


def result_dtype(values: Spec, reduce: Reduction, dtype: DType | None) -> DType:
    return dtype or reduced_dtype(values, reduce)


def check_beyond_reals(values: Spec, reduce: Reduction, fill: float | None, skip_nan: bool) -> None:
    """Only some reductions make sense for complex numbers, dates and durations."""
    dtype, is_complex = values.dtype, values.dtype.kind == "complex"
    if not (is_complex or dtype.is_time):
        return
    names = ("sum", "mean") if is_complex else FOR_DATES if dtype.numpy.kind == "M" else FOR_DURATIONS
    if reduce not in names:
        choices = ", ".join(names if is_complex else (*names, "median", "nunique"))
        raise DTypeError(values.name, f"has dtype {dtype}", f"real numbers for {reduce}, or reduce among {choices}")
    if is_complex and skip_nan:
        raise DTypeError(values.name, f"has dtype {dtype}", "real numbers for skip_nan; give complex NaNs the skip_id")
    if is_complex and fill is not None and fill != 0 and fill == fill:
        raise ArgumentTypeError("fill", f"is {fill}", "0 or NaN, for complex values")


def check_result(values: Spec, ids: Spec, reduce: Reduction, dtype: DType | None, fill: float | None) -> None:
    """That the result's dtype loses no fraction or position, and holds `fill`."""
    dtype = result_dtype(values, reduce, dtype)
    if reduce in GIVE_INTEGERS:
        count = ids.length(0)
        choices = [each for each in (int32, int64) if count is None or not surely(count > each.limits[1])]
        if dtype not in choices:
            raise ArgumentTypeError("dtype", f"is {dtype}", f"{' or '.join(map(str, choices))}, for {reduce}")
    elif reduce in GIVE_BOOLS or values.dtype.is_time:
        if dtype != (own := bool_ if reduce in GIVE_BOOLS else values.dtype):
            raise ArgumentTypeError("dtype", f"is {dtype}", f"{own}, for the {reduce} of {values.dtype}")
    elif "complex" in (dtype.kind, values.dtype.kind):
        if dtype.kind != values.dtype.kind:
            raise ArgumentTypeError(
                "dtype", f"is {dtype}", "a complex dtype for complex values, and a real one for real"
            )
    elif _rank(dtype) < (least := _rank(values.dtype if reduce in ("sum", "prod") else reduced_dtype(values, reduce))):
        expected = f"{' or '.join(_KINDS[least:])} of any width, for the {reduce} of {values.dtype}"
        raise ArgumentTypeError("dtype", f"is {dtype}", expected)
    if fill is not None and dtype.part.kind != "float":
        low, high = (0, 1) if dtype == bool_ else dtype.as_number.limits
        if not (fill % 1 == 0 and low <= fill <= high):
            raise ArgumentTypeError("fill", f"is {fill}", f"an integer that fits the result's dtype, {dtype}")


def _rank(dtype: DType) -> int:
    return _KINDS.index("int" if dtype.is_integer else dtype.kind)

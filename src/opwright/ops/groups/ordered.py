"""What the operators that take a group in order share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.errors import ArgumentTypeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.ops.groups import shared

ORDERED = "floats integers bool times"


def checked_size(values: Spec, ids: Spec, size: int | None, axis: int, fill: float | None, result: DType) -> int:
    """The number of groups, once the arguments are known to agree."""
    shared.check_one_id_each(values, ids, axis)
    if fill is not None and result.kind != "float":
        low, high = (0, 1) if result.kind == "bool" else result.as_number.limits
        if not (fill % 1 == 0 and low <= fill <= high):
            raise ArgumentTypeError("fill", f"is {fill}", f"an integer that fits the result's dtype, {result}")
    return shared.given_size(size)


def filled(shape: tuple[int, ...], fill: float | None, dtype: Any) -> Array:
    """An oracle's result, before any entry has come."""
    kind = np.dtype(dtype).kind
    default = "NaT" if kind in "mM" else np.nan if kind == "f" else 0
    return np.full(shape, np.array(default if fill is None else fill if kind == "f" else int(fill), dtype))


def columns_of_groups(entries: Array, ids: Array, skip_nan: bool) -> Iterator[tuple[int, Any, Array, Array]]:
    """For oracles, with the entries along the first axis: a group, a column, and its positions and values, if any."""
    order = np.argsort(ids, kind="stable")
    groups, starts = np.unique(ids[order], return_index=True)
    for group, members in zip(groups, np.split(order, starts[1:]), strict=False):
        for column in np.ndindex(entries.shape[1:]):
            line = entries[(members, *column)]
            kept = (line == line) | (not skip_nan)
            if kept.any():
                yield int(group), column, members[kept], line[kept]

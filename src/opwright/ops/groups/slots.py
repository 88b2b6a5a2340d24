"""Ids with the skipped ones moved to a group of their own, after the last."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example
from opwright.core.dtypes import DType, int32, int64, uint64
from opwright.core.function import operator
from opwright.core.open_sizes import surely
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.scalar import apply, cast, constant, element, where


def _dtype(size: int) -> DType:
    return int64 if surely(size >= int32.limits[1]) else int32


def _lower(ids: Spec, slots: Spec, size: int, skip_id: int) -> Map:
    """Other ids out of range stay so, and keep their values where they can."""
    wide = int32 if ids.dtype.size < 4 or ids.dtype == int32 else int64
    wide = int64 if slots.dtype == int64 else wide
    given, spare, (low, high) = cast(element(ids), wide), constant(size, wide), slots.dtype.limits
    kept = where(apply("equal", given, spare), given + 1, given)
    kept = kept if wide == slots.dtype else apply("maximum", apply("minimum", kept, high), low)
    least, most = (0, 1) if ids.dtype.kind == "bool" else ids.dtype.limits
    if least <= skip_id <= most:
        kept = where(
            apply("equal", given, cast(constant(skip_id, uint64 if skip_id > 0 else int64), wide)), spare, kept
        )
    return Map(cast(kept, slots.dtype), slots)


def _oracle(ids: Array, size: int, skip_id: int) -> Array:
    wide, limits = ids.astype(np.int64), np.iinfo(_dtype(size).numpy)
    return np.where(ids == skip_id, size, np.clip(wide + (wide == size), limits.min, limits.max)).astype(limits.dtype)


@operator(
    inputs={"ids": DTypeVar("integers bool")},
    outputs={"slots": DTypeVar("int32 int64", rule=_dtype)},
    shape=lambda ids: ids.shape,
    lower=_lower,
    oracle=_oracle,
    batched=["ids"],
    cases=[example([0, -1, 2, -2], size=2, skip_id=-1, gives=[0, 2, 3, -2]), case((40,), size=9, skip_id=1)],
)
def _group_slots(ids: ArrayLike, *, size: NonNegative = 0, skip_id: float = -1) -> Array:
    """The ids, with `size` in place of `skip_id`. That is declared a real number, so it may have any magnitude."""


def slots_of(ids: Any, size: int, skip_id: float) -> Any:
    return _group_slots(ids, size=size, skip_id=skip_id)

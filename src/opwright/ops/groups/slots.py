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
from opwright.loops.indexing import STRAYS
from opwright.scalar import apply, cast, constant, element, where


def _dtype(size: int) -> DType:
    return int64 if surely(size >= int32.limits[1]) else int32


def _lower(ids: Spec, slots: Spec, size: int, skip_id: int) -> Map:
    """Other ids out of range become strays. One that is already has been through here before."""
    wide = int32 if ids.dtype.size < 4 or ids.dtype == int32 else int64
    wide = int64 if slots.dtype == int64 else wide
    given, spare = cast(element(ids), wide), constant(size, wide)
    first, second = (constant(each, wide) for each in STRAYS)
    stray = where(apply("equal", given, first), second, first)
    kept = where(apply("less", given, constant(0, wide)), stray, where(apply("less", given, spare), given, stray))
    least, most = (0, 1) if ids.dtype.kind == "bool" else ids.dtype.limits
    if least <= skip_id <= most:
        kept = where(
            apply("equal", given, cast(constant(skip_id, uint64 if skip_id > 0 else int64), wide)), spare, kept
        )
    return Map(cast(kept, slots.dtype), slots)


def _oracle(ids: Array, size: int, skip_id: int) -> Array:
    wide = ids.astype(np.int64)
    kept = np.select([ids == skip_id, wide == STRAYS[0], (wide < 0) | (wide >= size)], [size, *STRAYS[::-1]], wide)
    return kept.astype(_dtype(size).numpy)


@operator(
    inputs={"ids": DTypeVar("integers bool")},
    outputs={"slots": DTypeVar("int32 int64", rule=_dtype)},
    shape=lambda ids: ids.shape,
    lower=_lower,
    oracle=_oracle,
    batched=["ids"],
    cases=[
        example([0, -1, 2, -2], size=2, skip_id=-1, gives=[0, 2, STRAYS[0], STRAYS[0]]),
        case((40,), size=9, skip_id=1),
    ],
)
def _group_slots(ids: ArrayLike, *, size: NonNegative = 0, skip_id: float = -1) -> Array:
    """The ids, with `size` in place of `skip_id`. That is declared a real number, so it may have any magnitude."""


def slots_of(ids: Any, size: int, skip_id: float) -> Any:
    return _group_slots(ids, size=size, skip_id=skip_id)

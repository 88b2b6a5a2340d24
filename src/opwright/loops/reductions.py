"""The reductions family: combine the elements along some axes, at once or as a running total."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, Literal

from opwright.core.dtypes import DType, bool_, float64
from opwright.core.spec import Spec
from opwright.loops.loop import OverSource
from opwright.scalar.folds import Fold, Kind, Rescaled, compute_type, may_overflow

Running = Literal["add", "multiply", "minimum", "maximum"]
Combine = Literal[Running, "argmin", "argmax", "mean", "var", "std", "norm", "logsumexp"]

_KINDS: dict[str, Any] = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}


@cache
def _fold(kind: Kind, dtype: DType, skip_nan: bool, counts: Any, rescaled: bool, raw: bool, order: float) -> Fold:
    """One object for each, so that its expressions are built once."""
    return (Rescaled if rescaled else Fold)(kind, dtype, skip_nan, counts, raw, order)


@dataclass(frozen=True)
class Reduce(OverSource):
    """The elements along `axes`, which are sorted and not negative, combined. Only the result's size matters.

    They are converted to the result's type, so for a bool result "maximum" means any and "minimum" all. But "argmin"
    and "argmax" give the first place of the extreme, or of a NaN, along one axis or all of them taken in C order.
    """

    result: Spec
    axes: tuple[int, ...]
    combine: Combine
    divisor: int = 1
    _: KW_ONLY
    skip_nan: bool = False
    """Whether NaNs are left out. Only floats have any."""
    ddof: float = 0
    order: float = 2
    """Of a "norm": 1, 2 or infinity."""
    raw: bool = False
    """For backends: whether the result is the carried state, with an array of bits for each field."""

    @property
    def terms(self) -> int:
        return math.prod(self.source.sizes[axis] for axis in self.axes)

    @property
    def locates(self) -> bool:
        return self.combine in ("argmin", "argmax")

    @property
    def is_truth(self) -> bool:
        """If so, the fold takes 0 or 1 for each element, and the result is whether it ends above 0."""
        return self.result.dtype == bool_

    @property
    def is_plain(self) -> bool:
        """Whether it is a sum, a product, an extreme or its place, of every element."""
        return (self.combine in _KINDS or self.locates) and not (self.skip_nan or self.raw)

    @property
    def fold(self) -> Fold:
        """Its "count", if that is given, is the divisor."""
        kind = "mean" if self.divisor != 1 else _KINDS.get(self.combine, self.combine)
        terms_type = (self.source if self.locates or self.raw else self.result).dtype
        keeps_count = self.combine == "mean" or (self.skip_nan and kind in ("min", "max"))
        dtype = compute_type(terms_type, terms_type, self.terms if keeps_count or self.locates else 0)
        # These may be in range where their sums are not.
        may_leave = kind in ("var", "std") or (kind == "norm" and self.order == 2)
        may_leave |= kind == "mean" and (may_overflow(terms_type) or may_overflow(self.source.dtype))
        if may_leave or (self.raw and dtype.kind != "float"):
            dtype = float64
        rescaled = may_leave and self.source.dtype == float64 and self.divisor == 1
        counts = "kept" if keeps_count else "given" if kind == "mean" else "unused"
        return _fold(kind, dtype, self.skip_nan, counts, rescaled, self.raw, self.order)


@dataclass(frozen=True)
class Scan(OverSource):
    """Running totals along `axis`, which is not negative, or through all elements in C order if it is None."""

    result: Spec
    axis: int | None
    exclusive: bool = False
    reverse: bool = False
    combine: Running = "add"

    @property
    def around(self) -> tuple[int, int, int]:
        return (1, self.source.size, 1) if self.axis is None else self.source.around(self.axis)

    @property
    def fold(self) -> Fold:
        dtype = compute_type(self.result.dtype, self.result.dtype, 0)
        drifts = self.combine == "add" and dtype.kind == "float"
        return _fold(_KINDS[self.combine], float64 if drifts else dtype, False, "unused", False, False, 2)

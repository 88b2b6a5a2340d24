"""The keys family: finding the distinct keys, and which of them each entry has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from opwright.core.dtypes import int64
from opwright.core.spec import Spec

Tensor = TypeVar("Tensor")


@dataclass(frozen=True)
class Factorize:
    """Number the distinct keys from 0, by their first appearance or by their order. The data sets how many there are.

    An entry's key is an element of each column, in C order, or else its slice along `axis`. Keys are compared part by
    part. All NaNs or NaTs are equal and greatest, and 0.0 equals -0.0. A unique is a copy of its key's first entry.
    """

    columns: tuple[Spec, ...]
    axis: int | None = None
    sort: bool = False
    counts: bool = False
    """Whether the results are (*uniques, ids, counts), and not (ids, *uniques)."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.columns

    @property
    def ids(self) -> Spec:
        shape = self.columns[0].sizes
        return Spec(shape if self.axis is None else (shape[self.axis],), int64)

    def width(self, column: Spec) -> int:
        """How many of this column's elements are in one key."""
        return 1 if self.axis is None else math.prod(Spec(column.replacing(self.axis), column.dtype).sizes)

    def uniques(self, count: int | None) -> list[Spec]:
        return [Spec((count,) if self.axis is None else x.replacing(self.axis, count), x.dtype) for x in self.columns]

    def arranged(self, ids: Tensor, uniques: Sequence[Tensor], counts: Tensor) -> tuple[Tensor, ...]:
        return (*uniques, ids, counts) if self.counts else (ids, *uniques)

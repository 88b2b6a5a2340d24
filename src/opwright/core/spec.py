"""What is known of a tensor without its data."""

import math
from dataclasses import dataclass, field
from typing import Any

from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import ShapeError
from opwright.core.open_sizes import expected
from opwright.core.symbols import greater

Shape = tuple[int | None, ...] | None
"""None stands for an unknown size, or in place of the tuple for an unknown rank."""

MOST_AXES = 64
_MOST_BYTES = 1 << 60


@dataclass(init=False, slots=True)
class Spec:
    shape: Shape
    dtype: DType
    name: str = field(compare=False)
    """The argument that this describes, for messages and for loops to refer to."""
    sizes: tuple[int, ...] = field(compare=False, repr=False)
    """The shape, for code that runs only once it is fully known."""

    def __init__(self, shape: Shape, dtype: Any, name: str = "") -> None:
        self.shape = self.sizes = None if shape is None else tuple(shape)  # type: ignore[assignment, arg-type]
        self.dtype = as_dtype(dtype)
        self.name = name

    def __hash__(self) -> int:
        """Symbols are left out, since to hash one would fix it."""
        return hash((self.dtype, *(size for size in self.shape or () if type(size) is int)))

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.size

    def check_possible(self) -> None:
        """Refuse a result that no memory could hold. An empty axis does not excuse the others, as in NumPy."""
        if len(self.sizes) > MOST_AXES:
            raise ShapeError("the result", f"would have rank {len(self.sizes)}", f"at most {MOST_AXES} axes")
        if math.prod(greater(size, 1) for size in self.sizes) * self.dtype.size > _MOST_BYTES:
            raise ShapeError("the result", f"would have shape {self.shape}", "at most 2**60 bytes")

    def around(self, axis: int) -> tuple[int, int, int]:
        """The (outer, axis, inner) view in which loops see a tensor of any rank."""
        axis %= len(self.sizes)
        return math.prod(self.sizes[:axis]), self.sizes[axis], math.prod(self.sizes[axis + 1 :])

    def with_rank(self, rank: int) -> tuple[int | None, ...]:
        """The shape, which must have this rank."""
        if self.shape is None:
            return (None,) * rank
        if len(self.shape) != rank:
            raise ShapeError(self.name, f"has shape {self.shape}", f"rank {rank}")
        return self.shape

    def length(self, axis: int) -> int | None:
        """The size along `axis`, which must exist."""
        if self.shape is None:
            return None
        rank = len(self.shape)
        if rank == 0:
            raise ShapeError(self.name, "has shape ()", "rank 1 or more")
        if not -rank <= axis < rank:
            raise ShapeError("axis", f"is {axis}", f"{-rank} to {rank - 1} for {self.name} of rank {rank}")
        return self.shape[axis]

    def replacing(self, axis: int, *lengths: int | None) -> Shape:
        """The shape with `axis` replaced by these axes, or removed if there are none."""
        if self.shape is None:
            return None
        self.length(axis)
        axis %= len(self.shape)
        return (*self.shape[:axis], *lengths, *self.shape[axis + 1 :])

    def matching(self, shape: Shape, reason: str) -> Shape:
        """All that this shape and `shape` tell together. They must agree."""
        if self.shape is None or shape is None:
            return shape if self.shape is None else self.shape
        pairs = list(zip(self.shape, shape, strict=False))
        if len(self.shape) != len(shape) or not all(a is None or b is None or expected(a == b) for a, b in pairs):
            raise ShapeError(self.name, f"has shape {self.shape}", f"{shape}: {reason}")
        return tuple(b if a is None else a for a, b in pairs)

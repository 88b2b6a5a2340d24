"""All that a planner may know of an array."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from opwright.loops.layout import dense_strides


class Meta:
    """An array with no data, whose attributes and views have NumPy's meanings. Its sizes and strides may be symbols."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] | None = None) -> None:
        """Without `strides` it is dense."""
        self.shape, self.dtype, self.itemsize, self.ndim = tuple(shape), dtype, dtype.itemsize, len(shape)
        if strides is None:
            self.is_dense = True
        else:
            self.strides = tuple(strides)

    @staticmethod
    def of(array: Any) -> "Meta":
        if isinstance(array, Meta):
            return array
        if (meta := getattr(array, "meta", None)) is not None:  # A rehearsal's stand-in.
            return cast(Meta, meta)
        return Meta(array.shape, array.dtype, None if array.flags.c_contiguous else array.strides)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(dense_strides(self.shape, self.itemsize))

    @cached_property
    def is_dense(self) -> bool:
        """Whether its elements follow each other in C order."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.itemsize), strict=True)
        return not self.size or all(size == 1 or stride == dense for size, stride, dense in axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def transpose(self, order: Sequence[int]) -> "Meta":
        """An axis of one element may be left out."""
        return Meta([self.shape[axis] for axis in order], self.dtype, [self.strides[axis] for axis in order])

    def broadcast_to(self, shape: Sequence[int]) -> "Meta":
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return Meta(shape, self.dtype, [0] * (len(shape) - self.ndim) + own)


def metas_of(inputs: Sequence[Any], out: Any) -> tuple[list[Meta], Meta | None]:
    """An array that is given twice has one `Meta`, since a planner tells by identity whether it works in place."""
    metas = {id(each): Meta.of(each) for each in (*inputs, out) if each is not None}
    return [metas[id(each)] for each in inputs], metas.get(id(out))

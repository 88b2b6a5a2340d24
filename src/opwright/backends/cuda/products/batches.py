"""A `GroupProduct` on rows that are sorted by group, as calls of a BLAS, for arrays with NumPy's indexing."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opwright.core.parameters import Array

Product = Callable[[Any, Any, Any], Any]
"""Multiplies two matrices or batches into the third, or into a new array if that is None. It returns the product."""

# To pick out a batch takes several calls itself.
_FEWEST_BATCHED = 4


def multiply_by_group(product: Product, most_copied: int, left: Any, right: Any, offsets: Array, out: Any) -> None:
    """A call of `product` costs about as much as copying `most_copied` elements."""
    is_outer = right.ndim == 2
    terms, columns = left.shape[1], out.shape[-1]
    longest = (most_copied - terms * columns) // max(1, terms + columns)
    for rows, groups in _batches(offsets, longest, with_empty=is_outer):
        a, b, place = (left[rows].mT, right[rows], groups) if is_outer else (left[rows], right[groups], rows)
        if type(rows) is slice:
            product(a, b, out[place])
        else:
            out[place] = product(a, b, None)


def _batches(offsets: Array, longest: int, with_empty: bool) -> Iterator[tuple[Any, Any]]:
    """Indexes of the rows and of their groups: a slice and a number, or arrays for short groups of one length.

    So the calls are bounded by the lengths up to `longest`, and by the longer groups, which repay theirs.
    """
    lengths = offsets[1:] - offsets[:-1]
    alone = np.ones(len(lengths), bool) if with_empty else lengths > 0
    short = np.flatnonzero(alone & (lengths <= longest))
    if len(short) >= _FEWEST_BATCHED:
        short = short[lengths[short].astype(np.min_scalar_type(longest)).argsort(kind="stable")]
        counts = np.bincount(lengths[short])
        ends = counts.cumsum()
        for length in np.flatnonzero(counts >= _FEWEST_BATCHED):
            groups = short[ends[length] - counts[length] : ends[length]]
            alone[groups] = False
            yield offsets[groups, None] + np.arange(length), groups
    for group in np.flatnonzero(alone).tolist():
        yield slice(offsets.item(group), offsets.item(group + 1)), group

"""The search family in plain NumPy."""

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.search import NearestCodes, TopK


def _top_k(loop: TopK, source: Array, values: Array, indices: Array) -> None:
    numbers = source.astype(loop.source.dtype.compute.numpy)
    is_nan = numbers != numbers
    if loop.largest:
        numbers, is_nan = -numbers if loop.source.dtype.kind == "float" else ~numbers, ~is_nan
    indices[...] = np.lexsort([numbers, is_nan], loop.axis).take(range(loop.k), loop.axis)
    values[...] = np.take_along_axis(source, indices, loop.axis)


def _nearest_codes(loop: NearestCodes, queries: Array, codes: Array, distances: Array, indices: Array) -> None:
    for place in np.ndindex(queries.shape[:-1]):
        differing = (codes ^ queries[place]).astype(f"u{codes.itemsize}")
        counts = np.bitwise_count(differing).sum(axis=1)
        indices[place] = np.lexsort([counts])[: loop.k]
        distances[place] = counts[indices[place]]


LOOPS = {TopK: _top_k, NearestCodes: _nearest_codes}

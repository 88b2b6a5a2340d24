"""The search family in plain NumPy."""

import numpy as np

from opwright.backends import reference
from opwright.core.parameters import Array
from opwright.loops.search import NO_DISTANCE, NO_ROW, NearestCodes, TopK


def _top_k(loop: TopK, source: Array, values: Array, indices: Array) -> None:
    reference.prepare(loop.sort, [source])(source, places := np.empty(source.shape, np.int64))
    indices[...] = places.take(range(loop.k), loop.axis)
    values[...] = np.take_along_axis(source, indices, loop.axis)


def _nearest_codes(loop: NearestCodes, queries: Array, codes: Array, *rest: Array) -> None:
    *mask, distances, indices = rest
    allowed = np.broadcast_to(mask[0] if mask else True, (*queries.shape[:-1], len(codes)))
    distances[...], indices[...] = NO_DISTANCE, NO_ROW
    for place in np.ndindex(queries.shape[:-1]):
        differing = (codes ^ queries[place]).astype(f"u{codes.itemsize}")
        counts = np.bitwise_count(differing).sum(axis=1)
        rows = np.flatnonzero(allowed[place] & (counts <= loop.farthest))
        rows = rows[np.lexsort([counts[rows]])[: loop.k]]
        distances[place][: len(rows)], indices[place][: len(rows)] = counts[rows], rows


LOOPS = {TopK: _top_k, NearestCodes: _nearest_codes}

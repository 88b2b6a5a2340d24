"""The bits family in plain NumPy."""

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.elementwise import UnpackBits
from opwright.loops.search import NearestCodes


def _unpack_bits(loop: UnpackBits, source: Array, out: Array) -> None:
    out[...] = np.unpackbits(source, axis=-1)


def _nearest_codes(loop: NearestCodes, queries: Array, codes: Array, distances: Array, indices: Array) -> None:
    for place in np.ndindex(queries.shape[:-1]):
        differing = (codes ^ queries[place]).astype(f"u{codes.itemsize}")
        counts = np.bitwise_count(differing).sum(axis=1)
        indices[place] = np.lexsort([counts])[: loop.k]
        distances[place] = counts[indices[place]]


LOOPS = {UnpackBits: _unpack_bits, NearestCodes: _nearest_codes}

"""The indexing family in plain NumPy."""

import numpy as np

from opwright.core.parameters import Array
from opwright.loops import Gather
from opwright.loops.indexing import PutAlong, TakeAlong


def _gather(loop: Gather, source: Array, indices: Array, out: Array) -> None:
    loop.check_indices(indices)
    if out.size:
        out[...] = np.take(source, indices.astype(np.int64), loop.axis)


def _take(loop: TakeAlong, source: Array, indices: Array, out: Array) -> None:
    loop.lookup.check_indices(indices)
    if out.size:
        out[...] = np.take_along_axis(source, indices.astype(np.int64), loop.axis)


def _put(loop: PutAlong, target: Array, indices: Array, updates: Array, out: Array) -> None:
    loop.lookup.check_indices(indices)
    out[...], indices = target, indices.astype(np.int64).reshape(loop.index_sizes)
    # NumPy does not promise which of two duplicates is written last.
    for turn in range(updates.shape[loop.axis] if updates.size else 0):
        np.put_along_axis(out, indices.take([turn], loop.axis), updates.take([turn], loop.axis), loop.axis)


LOOPS = {Gather: _gather, PutAlong: _put, TakeAlong: _take}

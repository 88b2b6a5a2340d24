"""The selection family in plain NumPy."""

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.selection import Compress, Coordinates, FindRuns, Repeat


def _compress(loop: Compress, source: Array, condition: Array) -> tuple[Array]:
    return (np.compress(condition.ravel(), source, loop.axis).astype(loop.source.dtype.numpy, order="C"),)


def _locate(loop: Coordinates, condition: Array) -> tuple[Array]:
    return (np.argwhere(condition != 0).astype(np.int64, order="C"),)


def _find_runs(loop: FindRuns, source: Array) -> tuple[Array, Array]:
    flat = source.astype(loop.source.dtype.numpy).ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1])[: flat.size])
    return flat[starts], np.diff(starts, append=flat.size)


def _repeat(loop: Repeat, *arrays: Array) -> tuple[Array]:
    lengths = arrays[len(loop.inputs) - 1]
    loop.check_total(loop.total(lengths))
    values = np.arange(lengths.size) if loop.values is None else arrays[0]
    result = np.repeat(values.astype(loop.repeated.dtype.numpy), lengths.astype(np.int64), loop.axis)
    if loop.size is not None:
        arrays[-1][...] = result
    return (result,)


LOOPS = {Compress: _compress, Coordinates: _locate, FindRuns: _find_runs, Repeat: _repeat}

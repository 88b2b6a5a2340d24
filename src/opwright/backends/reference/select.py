"""The select family in plain NumPy."""

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.search import TopK
from opwright.loops.selection import Compress, Coordinates


def _compress(loop: Compress, source: Array, condition: Array) -> tuple[Array]:
    return (np.compress(condition.ravel(), source, loop.axis).astype(loop.source.dtype.numpy, order="C"),)


def _locate(loop: Coordinates, condition: Array) -> tuple[Array]:
    return (np.argwhere(condition != 0).astype(np.int64, order="C"),)


def _top_k(loop: TopK, source: Array, values: Array, indices: Array) -> None:
    numbers = source.astype(loop.source.dtype.compute.numpy)
    is_nan = numbers != numbers
    if loop.largest:
        numbers, is_nan = -numbers if loop.source.dtype.kind == "float" else ~numbers, ~is_nan
    indices[...] = np.lexsort([numbers, is_nan], loop.axis).take(range(loop.k), loop.axis)
    values[...] = np.take_along_axis(source, indices, loop.axis)


LOOPS = {Compress: _compress, Coordinates: _locate, TopK: _top_k}

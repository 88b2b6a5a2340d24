"""The sorting family in plain NumPy."""

import numpy as np

from opwright.backends import reference
from opwright.core.parameters import Array
from opwright.loops.sorting import Quantile, SearchSorted, Sort, axes_last


def _numbers(array: Array) -> Array:
    """In a dtype whose missing values NumPy sorts last."""
    is_half = array.dtype.kind not in "biuMm" and array.itemsize < 4
    return array.astype(np.float32) if is_half else array


def _sort(loop: Sort, source: Array, result: Array) -> None:
    ranks = np.unique(_numbers(source), return_inverse=True)[1].reshape(source.shape)
    criteria = [ranks]
    if loop.source.dtype.kind == "float" and not loop.gives_places:
        # Zeros and NaNs are told apart by their bits.
        bits = source.astype(loop.source.dtype.numpy).view(f"i{source.itemsize}")
        criteria.insert(0, (bits ^ np.where(bits < 0, np.iinfo(bits.dtype).max, 0).astype(bits.dtype)))
        criteria.insert(1, (bits < 0) & (source != source))
    places = np.lexsort([~each if loop.descending else each for each in criteria], loop.axis)
    result[...] = places if loop.gives_places else np.take_along_axis(source, places, loop.axis)


def _quantile(loop: Quantile, source: Array, result: Array) -> None:
    flat = np.empty(loop.result.size, loop.result.dtype.as_number.numpy)
    if loop.length:
        rows = np.sort(_numbers(source).transpose(axes_last(loop)).reshape(loop.rows, loop.length))
        counts = np.sum(rows == rows, 1)
        positions = np.multiply.outer(loop.levels, counts - 1)
        positions = np.where(counts >= (1 if loop.skip_nan else loop.length), positions, loop.length - 1)
        lower, upper = (
            rows[range(loop.rows), rounded(positions).astype(int)].astype(loop.source.dtype.as_number.numpy).ravel()
            for rounded in (np.floor, np.ceil)
        )
        known = {"lower": lower, "upper": upper, "fraction": positions.ravel() % 1}
        inputs = [known[each.name] for each in loop.interpolation.inputs]
        reference.prepare(loop.interpolation, inputs)(*inputs, flat)
    else:
        reference.prepare(loop.of_nothing, [])(flat)
    result[...] = flat.view(loop.result.dtype.numpy).reshape(result.shape)


def _search_sorted(loop: SearchSorted, edges: Array, source: Array, result: Array) -> None:
    edges, source = (each.astype(loop.dtype.compute.numpy) for each in (edges, source))
    result[...] = np.searchsorted(edges, source, "right" if loop.right else "left")


LOOPS = {Sort: _sort, Quantile: _quantile, SearchSorted: _search_sorted}

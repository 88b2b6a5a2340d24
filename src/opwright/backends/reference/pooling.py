"""The pooling family in plain NumPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opwright.core.parameters import Array
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, WindowSpread, WindowTake


def _axes(loop: WindowLoop) -> tuple[int, ...]:
    return tuple(range(loop.axis, loop.axis + len(loop.windows)))


def _each_window(loop: WindowLoop) -> Iterator[tuple[Any, Any, int]]:
    """The index of its result, the index of its elements, and its divisor."""
    lead = (slice(None),) * loop.axis
    for numbers in np.ndindex(*(each.count for each in loop.windows)):
        pairs = list(zip(loop.windows, numbers, strict=True))
        taps = [each.taps_within(number, 0, each.width) for each, number in pairs]
        elements = (slice(each.start, each.stop, each.step) for each in taps)
        divisor = math.prod(each.divisor(number) for each, number in pairs)
        yield (*lead, *(slice(number, number + 1) for number in numbers)), (*lead, *elements), divisor


def _reduce(loop: WindowReduce, source: Array, out: Array) -> None:
    values = source.astype(np.float64 if loop.averages else loop.source.dtype.compute.numpy)
    for window, elements, divisor in _each_window(loop):
        terms, axes = values[elements], _axes(loop)
        if loop.maximises:
            out[window] = (np.fmax if loop.skip_nan else np.maximum).reduce(terms, axes, keepdims=True)
        elif loop.skip_nan:
            out[window] = np.nansum(terms, axes, keepdims=True) / np.sum(terms == terms, axes, keepdims=True)
        else:
            out[window] = terms.sum(axes, keepdims=True) / float(divisor)


def _spread(loop: WindowSpread, source: Array, out: Array) -> None:
    values = source.astype(np.float64)
    sums = np.zeros(out.shape, values.dtype)
    for window, elements, divisor in _each_window(loop):
        sums[elements] += values[window] / float(divisor)
    out[...] = sums


def _flat(loop: WindowLoop, array: Array) -> Array:
    return array.reshape(loop.outer, math.prod(array.shape[axis] for axis in _axes(loop)), loop.inner)


def _positions(loop: WindowLoop, source: Array) -> Array:
    """Shaped (outer, windows, inner)."""
    values, widths = source.astype(loop.source.dtype.compute.numpy), [each.width for each in loop.windows]
    numbers = np.arange(math.prod(widths)).reshape(widths)
    found = [
        numbers[elements[loop.axis :]].ravel()[_flat(loop, values[elements]).argmax(1)]
        for _, elements, _ in _each_window(loop)
    ]
    return np.stack(found, 1)


def _argmax(loop: WindowArgmax, source: Array, out: Array) -> None:
    out[...] = _positions(loop, source).reshape(out.shape)


def _take(loop: WindowTake, source: Array, values: Array, out: Array) -> None:
    out[...] = np.take_along_axis(_flat(loop, values), _positions(loop, source), 1).reshape(out.shape)


def _put(loop: WindowPut, source: Array, values: Array, out: Array) -> None:
    sums = _flat(loop, np.zeros(out.shape))
    rows, columns = np.arange(loop.outer)[:, None, None], np.arange(loop.inner)
    np.add.at(sums, (rows, _positions(loop, source), columns), _flat(loop, values).astype(sums.dtype))
    out[...] = sums.reshape(out.shape)


LOOPS = {WindowReduce: _reduce, WindowSpread: _spread, WindowArgmax: _argmax, WindowTake: _take, WindowPut: _put}

"""NumPy's idioms."""

from functools import reduce
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array
from opwright.loops import Windows


def windows_of(problem: Problem, axis: int) -> tuple[Windows, Array]:
    """The windows of a pooling problem and their divisors, which a peer may work out beforehand."""
    given = problem.attributes
    windows = Windows.fitted(problem.inputs[0].shape[axis], given["ksize"], given["strides"], given["pads"])
    return windows, _divisors(windows)


def _divisors(windows: Windows) -> Array:
    starts = np.arange(windows.count) * windows.stride - windows.left
    divisors: Array = np.minimum(starts + windows.size, windows.width) - np.maximum(starts, 0)
    return divisors


def index_add(problem: Problem) -> Idioms:
    x, indices, updates = problem.inputs
    target = x.copy()
    place: Any = (slice(None), indices) if problem.attributes["axis"] else indices

    def add_at() -> Any:
        y = target if problem.in_place else x.copy()
        np.add.at(y, place, updates)
        return y

    # On larger inputs of higher rank it takes seconds, and is never near the fastest.
    if x.ndim == 1 or updates.size < 1 << (16 if problem.drawn else 23):
        yield "add.at", add_at
    if x.ndim == 1:
        yield "bincount", lambda: (x + np.bincount(indices, updates, len(x))).astype(x.dtype)


def compare_and_bitpack(problem: Problem) -> Idioms:
    x, threshold = problem.inputs
    yield "packbits", lambda: np.packbits(x > threshold, axis=-1)


def adjacent_difference(problem: Problem) -> Idioms:
    (x,), dtype = problem.inputs, np.dtype(problem.attributes["y_dtype"])

    def not_equal() -> Array:
        y = np.empty(x.shape, dtype)
        y[0] = 0
        np.not_equal(x[1:], x[:-1], out=y[1:])
        return y

    yield "not_equal", not_equal


def unpack(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]
    bits = x.view(f"u{x.itemsize}") if x.dtype.kind == "c" else None
    if bits is None:
        yield "copy", lambda: tuple([part.copy() for part in x.swapaxes(0, axis)])
        yield "transpose", lambda: tuple(x.swapaxes(0, axis).copy())
    else:
        yield "copy", lambda: tuple([part.copy().view(x.dtype) for part in bits.swapaxes(0, axis)])


def pack(problem: Problem) -> Idioms:
    (parts,), axis = problem.inputs, problem.attributes["axis"]
    yield "stack", lambda: np.stack(parts, axis)


def gather(problem: Problem) -> Idioms:
    (x, indices), axis = problem.inputs, problem.attributes["axis"]
    yield "take", lambda: x.take(indices, axis)


def avg_pool1d(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]
    windows, divisors = windows_of(problem, axis)
    divisors = divisors.astype(x.dtype).reshape(-1, *[1] * (2 - axis))
    pads = [problem.attributes["pads"] if each == axis else (0, 0) for each in range(3)]
    lead, reach = (slice(None),) * axis, (windows.count - 1) * windows.stride + 1

    def padded() -> Array:
        return np.pad(x, pads) if any(pads[axis]) else x

    def slices() -> Any:
        source = padded()
        taps = [source[(*lead, slice(tap, tap + reach, windows.stride))] for tap in range(windows.size)]
        total = reduce(lambda total, tap: np.add(total, tap, out=total), taps[2:], taps[0] + taps[1])
        return np.divide(total, divisors, out=total)

    def window_view() -> Any:
        view = np.lib.stride_tricks.sliding_window_view(padded(), windows.size, axis)
        return view[(*lead, slice(None, None, windows.stride))].sum(-1) / divisors

    yield ("slices", slices) if windows.size <= 32 else ("sliding_window_view", window_view)


def avg_pool1d_avg_matrix(problem: Problem) -> Idioms:
    channels_first = problem.attributes["format"] == "NCHW"
    (windows, _), dtype = windows_of(problem, 3 if channels_first else 2), problem.inputs[0].dtype

    def repeat() -> Array:
        weights = 1 / _divisors(windows).astype(dtype)
        return np.tile(weights, (1, 16, 1, 1)) if channels_first else weights.repeat(16).reshape(1, 1, -1, 16)

    yield "repeat", repeat

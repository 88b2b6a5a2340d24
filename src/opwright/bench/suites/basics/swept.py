"""The basics on random shapes."""

from typing import Any

import numpy as np

from opwright.bench.drawn import FLOATS, NUMBERS, RandomDraw
from opwright.bench.workloads import Problem
from opwright.core.dtypes import BY_NAME


def scattered(draw: RandomDraw) -> Problem:
    """A target, indices into it, and updates."""
    size = BY_NAME[draw.dtype].size
    shape = (draw.elements(size + 8),) if draw.position == "first" and draw.one_of(0, 0, 1) else draw.shape()
    count = shape[draw.axis]
    slots = max(1, count // draw.between(1, 100))
    inputs = draw.data(draw.along(shape, slots)), draw.rng.integers(slots, size=count), draw.data(shape)
    return Problem(inputs, {"axis": draw.axis})


def _added(draw: RandomDraw) -> Problem:
    problem = scattered(draw)
    return Problem(problem.inputs, problem.attributes, in_place=draw.one_of(True, False))


def _looked_up(draw: RandomDraw) -> Problem:
    return Problem(scattered(draw).inputs[:2], {"axis": draw.axis})


def _thresholded(draw: RandomDraw) -> Problem:
    rows, width = draw.sizes(2, draw.elements() / 8)
    return Problem((draw.data((rows, 8 * width)), 1))


def _keys(draw: RandomDraw) -> Problem:
    y_dtype = draw.one_of("int32", "int64")
    count = draw.elements(max(BY_NAME[y_dtype].size, BY_NAME[draw.dtype].size))
    return Problem((draw.data((count,)),), {"y_dtype": y_dtype})


def _interleaved(draw: RandomDraw) -> Problem:
    return Problem((draw.data(draw.shape(draw.few(48))),), {"axis": draw.axis})


def _separated(draw: RandomDraw) -> Problem:
    (joined,) = _interleaved(draw).inputs
    return Problem((tuple(part.copy() for part in np.moveaxis(joined, draw.axis, 0)),), {"axis": draw.axis})


def signals(draw: RandomDraw) -> tuple[Any, int, int, int, int]:
    """A tensor of rank 3, then an axis, and a window's size, stride and pad."""
    ksize = draw.few(32)
    outer, width, inner = draw.sizes(3, draw.elements() / ksize)
    shapes = {"first": (1, outer * width * ksize, inner), "middle": (outer, width * ksize, inner)}
    x = draw.data(shapes.get(draw.position, (outer, inner, width * ksize)))
    stride, pad = draw.one_of(1, ksize, draw.between(1, ksize)), draw.one_of(0, ksize // 2)
    return x, 2 if draw.position == "last" else 1, ksize, stride, pad


def _averaged(draw: RandomDraw) -> Problem:
    x, axis, ksize, stride, pad = signals(draw)
    return Problem((x,), {"ksize": ksize, "strides": stride, "pads": (pad, pad), "axis": axis})


def _divisors(draw: RandomDraw) -> Problem:
    ksize, layout = draw.few(32), draw.one_of("NCHW", "NHWC")
    stride = draw.between(1, ksize)
    width = ksize + stride * (draw.elements() // 16)
    x = np.zeros((1, 1, 1, width) if layout == "NCHW" else (1, 1, width, 1), draw.dtype)
    return Problem((x,), {"ksize": ksize, "strides": stride, "pads": (ksize // 2,) * 2, "format": layout})


SWEPT: dict[str, tuple[Any, ...]] = {
    "index_add": (_added, NUMBERS),
    "compare_and_bitpack": (_thresholded, NUMBERS),
    "adjacent_difference": (_keys, NUMBERS),
    "unpack": (_interleaved, NUMBERS),
    "avg_pool1d": (_averaged, FLOATS),
    "gather": (_looked_up, NUMBERS),
    "pack": (_separated, NUMBERS),
    "avg_pool1d_avg_matrix": (_divisors, (("float16",), ("float32",), ("float64",))),
}

"""Pooling and its gradients on random shapes."""

from typing import Any

from opwright.bench.drawn import FLOATS, NUMBERS, RandomDraw
from opwright.bench.suites.basics.swept import signals
from opwright.bench.suites.pooling import pooled
from opwright.bench.workloads import Problem


def _signals(draw: RandomDraw) -> Problem:
    x, axis, ksize, stride, pad = signals(draw)
    return Problem((x,), {"ksize": ksize, "strides": stride, "pads": pad, "axis": axis})


def _images(draw: RandomDraw) -> Problem:
    ksize = draw.one_of(2, 2, 3, 3, 3, draw.between(4, 5 if draw.size == "tiny" else 15))
    planes, area = draw.sizes(2, draw.elements() / ksize**2)
    batch, channels = draw.sizes(2, planes) if planes > 3 else (1, planes)
    height = draw.between(area**0.5 * ksize / 1.5, area**0.5 * ksize * 1.5)
    plane = max(ksize, height), max(ksize, area * ksize**2 // height)
    layout = "NHWC" if draw.position == "middle" else "NCHW"
    x = draw.data((batch, *plane, channels) if layout == "NHWC" else (batch, channels, *plane))
    stride, pad = draw.one_of(1, 2, ksize), draw.one_of(0, ksize // 2)
    return Problem((x,), {"ksize": (ksize,) * 2, "strides": (stride,) * 2, "pads": pad, "format": layout})


def _chosen(draw: RandomDraw) -> Problem:
    """The operators that follow a maximum take an axis in place of a format."""
    problem = _images(draw)
    problem.attributes["axis"] = -1 if problem.attributes.pop("format") == "NCHW" else -2
    return problem


def _backward(draw: RandomDraw, forward: Any) -> Problem:
    given = pooled(problem := forward(draw))
    shape = tuple(given.windows[axis].count if axis in given.windows else n for axis, n in enumerate(given.x.shape))
    return Problem((draw.data(shape), given.x), problem.attributes)


def _followed(draw: RandomDraw) -> Problem:
    (x,), attributes = (problem := _chosen(draw)).inputs, problem.attributes
    return Problem((draw.data(x.shape), x), attributes)


SWEPT: dict[str, tuple[Any, ...]] = {
    "max_pool1d": (_signals, NUMBERS),
    "max_pool2d": (_images, NUMBERS),
    "avg_pool2d": (_images, FLOATS),
    "avg_pool1d_backward": (_backward, FLOATS, _signals),
    "avg_pool2d_backward": (_backward, FLOATS, _images),
    "max_pool_backward": (_backward, FLOATS, _chosen),
    "max_pool_indices": (_chosen, FLOATS),
    "max_pool_take": (_followed, FLOATS),
}

"""Max pooling, and pooling over images."""

from typing import Any, NamedTuple

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME
from opwright.loops.pooling import Windows

# Past the cache, and no more: peers take seconds over each hundred megabytes.
_LARGE_BYTES = 80 << 20


def _batch(draw: Draw, elements: int, dtype: str) -> int:
    return draw.rows(elements, dtype, max(1, _LARGE_BYTES // elements // BY_NAME[dtype].size))


def _images(
    draw: Draw, dtype: str, layout: str, channels: int, side: int, ksize: int, stride: int, pad: int = 0, gap: int = 1
) -> Problem:
    """A `ksize` of 0 is the whole plane."""
    tiny = draw.size == "tiny"
    channels = channels if channels == 3 else draw.near(4 if tiny else channels)
    height, width = (max(draw.near(min(side, 12) if tiny else side), 4) for _ in range(2))
    plane = (height, width, channels) if layout == "NHWC" else (channels, height, width)
    x = draw.values((_batch(draw, height * width * channels, dtype), *plane), dtype)
    sizes = (ksize or height, ksize or width)
    attributes = {"ksize": sizes, "strides": (stride or height, stride or width), "pads": pad, "dilations": gap}
    return Problem((x,), attributes | {"format": layout})


def _signals(draw: Draw, dtype: str, axis: int, ksize: int, stride: int, pad: int = 0) -> Problem:
    width, channels = max(draw.width(1024), 2 * pad + 1), draw.near(8 if draw.size == "tiny" else 64)
    shape = _batch(draw, width * channels, dtype), *((width, channels) if axis == 1 else (channels, width))
    return Problem((draw.values(shape, dtype),), {"ksize": ksize, "strides": stride, "pads": pad, "axis": axis})


class Pooled(NamedTuple):
    """A problem as the peers need it."""

    x: Any
    windows: dict[int, Windows]
    """By axis."""
    pad: int

    @property
    def channels_last(self) -> bool:
        return 1 in self.windows

    def each(self, name: str) -> list[int]:
        return [getattr(windows, name) for windows in self.windows.values()]


def pooled(problem: Problem) -> Pooled:
    x, given = problem.inputs[-1], problem.attributes
    if x.ndim == 3:
        layouts = {given["axis"]: (given["ksize"], given["strides"])}
    else:
        first = 2 if given.get("format") == "NCHW" or given.get("axis") == -1 else 1
        layouts = dict(enumerate(zip(given["ksize"], given["strides"], strict=True), first))
    pads, gap = (given["pads"],) * 2, given.get("dilations", 1)
    windows = {axis: Windows.fitted(x.shape[axis], *layout, pads, gap) for axis, layout in layouts.items()}
    return Pooled(x, windows, given["pads"])


_IMAGES = {
    "k2 s2, NCHW": ("float32", "NCHW", 64, 112, 2, 2),
    "k3 s2, NCHW": ("float32", "NCHW", 64, 112, 3, 2, 1),
    "k3 s1, NCHW": ("float32", "NCHW", 64, 56, 3, 1, 1),
    "k2 s2, NCHW, small planes": ("float32", "NCHW", 256, 14, 2, 2),
    "k3 s1, NCHW, small planes": ("float32", "NCHW", 256, 14, 3, 1, 1),
    "k3 s2, NCHW, photos": ("float32", "NCHW", 3, 600, 3, 2, 1),
    "k3 s1 d2, NCHW": ("float32", "NCHW", 64, 56, 3, 1, 1, 2),
    "k13 s1, NCHW": ("float32", "NCHW", 64, 40, 13, 1, 6),
    "global, NCHW": ("float32", "NCHW", 512, 7, 0, 0),
    "k2 s2, NHWC": ("float32", "NHWC", 64, 112, 2, 2),
    "k3 s2, NHWC": ("float32", "NHWC", 64, 112, 3, 2, 1),
    "k3 s1, NHWC, small planes": ("float32", "NHWC", 256, 14, 3, 1, 1),
    "k2 s2, NHWC, photos": ("float32", "NHWC", 3, 600, 2, 2),
    "global, NHWC": ("float32", "NHWC", 512, 7, 0, 0),
    "k3 s2, NCHW, float16": ("float16", "NCHW", 64, 112, 3, 2, 1),
    "k3 s2, NHWC, bfloat16": ("bfloat16", "NHWC", 64, 112, 3, 2, 1),
}
_ON_IMAGES = {name: (_images, *arguments) for name, arguments in _IMAGES.items()}

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "max_pool1d": {
        "k2 s2": (_signals, "float32", 2, 2, 2),
        "k3 s2, float16": (_signals, "float16", 2, 3, 2, 1),
        "k3 s2, channels last": (_signals, "float32", 1, 3, 2, 1),
        "k65 s1": (_signals, "float32", 2, 65, 1, 32),
    },
    "max_pool2d": _ON_IMAGES,
    "avg_pool2d": _ON_IMAGES,
}

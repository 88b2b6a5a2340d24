"""Pooling over any axes, and convolution as a gather and a matrix product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwright.core.dtypes import int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import cast, dims, filled, length, ow, padded, permuted, product, reshaped
from opwright.models.limits import checked_shape


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ShapeError("a window", f"is {self}", "a size, a stride and a dilation of 1 or more")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, width: int) -> int:
        if (count := (width + sum(self.pads) - self.span) // self.stride + 1) < 0:
            raise ShapeError("a window", f"spans {self.span}", f"one that fits a width of {width} and pads {self.pads}")
        return count

    def sharing(self, total: int, extra_first: bool = False) -> "Window":
        """With this much padding, half on each side."""
        halves = total // 2, total - total // 2
        return replace(self, pads=halves[::-1] if extra_first else halves)

    def same(self, width: int, extra_first: bool = False) -> "Window":
        """Padded so that there is a window for every stride."""
        return self.sharing(max((-(-width // self.stride) - 1) * self.stride + self.span - width, 0), extra_first)


_NO_WINDOW = Window(1)
_PLANES = {"NCHW": [-2, -1], "NHWC": [-3, -2]}


def pool(kind: str, x: Value, windows: Sequence[Window], **flags: bool) -> Value:
    """The "max" or "avg" over a window for each axis of x."""
    axes = [axis - len(windows) for axis, window in enumerate(windows) if window != _NO_WINDOW]
    # A box is pooled exactly by pooling its axes in turn.
    y = cast(x, x.dtype.compute) if kind == "avg" and len(axes) > 1 and axes not in _PLANES.values() else x
    for layout, plane in _PLANES.items():
        if axes[-2:] == plane:
            y = getattr(ow, f"{kind}_pool2d")(y, format=layout, **attributes_of([windows[a] for a in plane]), **flags)
            del axes[-2:]
    for axis in axes:
        each = windows[axis]
        line = {"ksize": each.size, "strides": each.stride, "dilations": each.dilation, "pads": each.pads}
        y = getattr(ow, f"{kind}_pool1d")(y, axis=axis, **line, **flags)
    return cast(y, x.dtype)


def attributes_of(windows: Sequence[Window]) -> dict[str, tuple[int, ...]]:
    return {
        "ksize": tuple(each.size for each in windows),
        "strides": tuple(each.stride for each in windows),
        "dilations": tuple(each.dilation for each in windows),
        "pads": tuple(size for each in windows for size in each.pads),
    }


def window_sums(x: Value, windows: Sequence[Window]) -> Value:
    """Pads count as zeros."""
    x = padded(x, [each.pads for each in windows])
    return pool("avg", x, [replace(each, pads=(0, 0)) for each in windows]) * math.prod(w.size for w in windows)


def _taps(model: Value, windows: Sequence[Window], counts: Sequence[int], widths: Sequence[int]) -> Value:
    """For each window and each of its elements, the place in C order in an image of these widths."""
    shape = checked_shape([math.prod(counts), math.prod(each.size for each in windows)], int64, "the windows")
    axes = [
        (x.size, x.stride, x.dilation, count, width) for x, count, width in zip(windows, counts, widths, strict=True)
    ]
    return model.graph.from_sizes(_places, shape, int64, tuple(axes))


def _places(axes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> Array:
    places = np.zeros((1, 1), dtype)
    for size, stride, dilation, count, width in axes:
        along = np.arange(count)[:, None, None] * stride + np.arange(size) * dilation
        places = (places[:, None, :, None] * width + along).reshape(len(places) * count, places.shape[1] * size)
    return places


def contents(x: Value, windows: Sequence[Window]) -> Value:
    """(batch, channels, *image) gives (batch, channels, the elements of a window, *windows). Pads count as zeros."""
    counts = [window.count(length(x, axis)) for axis, window in enumerate(windows, 2)]
    x = padded(x, [(0, 0), (0, 0), *(each.pads for each in windows)])
    planes, widths = dims(x)[:2], [length(x, axis) for axis in range(2, x.ndim)]
    taps = permuted(_taps(x, windows, counts, widths), (1, 0))
    return ow.gather(reshaped(x, [*planes, math.prod(widths)]), reshaped(taps, [taps.sizes[0], *counts]), axis=2)


def _mixed(x: Value, weights: Value) -> Value:
    """(rows, taps, groups, channels) by (taps, channels, groups, filters) gives (rows, groups, filters)."""
    rows, (taps, channels, groups, filters) = dims(x)[0], weights.sizes
    if channels == 1 and groups > 1:
        wide = x.dtype.compute
        terms = cast(x, wide) * cast(reshaped(weights, [taps, groups, filters]), wide)
        return cast(ow.sum(terms, axis=(1,)), x.dtype)
    if groups == 1:
        return reshaped(
            reshaped(x, [rows, taps * channels]) @ reshaped(weights, [taps * channels, filters]), [rows, 1, filters]
        )
    x = reshaped(permuted(x, (2, 0, 1, 3)), [groups, rows, taps * channels])
    weights = reshaped(permuted(weights, (2, 0, 1, 3)), [groups, taps * channels, filters])
    return permuted(x @ weights, (1, 0, 2))


def _check_groups(x: Value, channels: int, filters: int, groups: int) -> None:
    if groups < 1 or length(x, -1) != channels or filters % groups or channels % groups:
        raise ShapeError("the input", f"has {length(x, -1)} channels", f"{channels}, in {groups} equal groups")


def convolve(x: Value, weights: Value, windows: Sequence[Window], groups: int) -> Value:
    """x is (batch, *image, channels), and `weights` (*window, channels of a group, filters)."""
    *_, channels, filters = weights.sizes
    _check_groups(x, channels * groups, filters, groups)
    batch, counts = dims(x)[0], [window.count(length(x, axis)) for axis, window in enumerate(windows, 1)]
    x = padded(x, [(0, 0), *(each.pads for each in windows), (0, 0)])
    widths, taps = [length(x, axis) for axis in range(1, x.ndim - 1)], math.prod(each.size for each in windows)
    if taps > 1 or counts != widths:
        x = reshaped(x, [batch, math.prod(widths), channels * groups])
        x = ow.gather(x, _taps(x, windows, counts, widths), axis=1)
    patches = reshaped(x, [product([batch, *counts]), taps, groups, channels])
    y = _mixed(patches, reshaped(weights, [taps, channels, groups, filters // groups]))
    return reshaped(y, [batch, *counts, filters])


def convolve_transposed(
    x: Value, weights: Value, windows: Sequence[Window], groups: int, widths: Sequence[int]
) -> Value:
    """x is (batch, *image, channels), and `weights` (*window, filters of a group, channels).

    The result has these widths, and starts after each window's first pad.
    """
    (batch, *counts, _), (*_, filters, channels) = x.sizes, weights.sizes
    _check_groups(x, channels, filters * groups, groups)
    taps, rows = math.prod(each.size for each in windows), batch * math.prod(counts)
    weights = permuted(reshaped(weights, [1, taps * filters, groups, channels // groups]), (0, 3, 2, 1))
    terms = _mixed(reshaped(x, [rows, 1, groups, channels // groups]), weights)
    terms = permuted(reshaped(terms, [rows, groups, taps, filters]), (0, 2, 1, 3))
    full = [(count - 1) * each.stride + each.span for count, each in zip(counts, windows, strict=True)]
    places = _taps(x, windows, counts, full)
    y = filled(x, [batch, math.prod(full), groups * filters], 0)
    y = ow.index_add(
        y, reshaped(places, [places.size]), reshaped(terms, [batch, places.size, groups * filters]), axis=1
    )
    crops = [(-w.pads[0], width + w.pads[0] - size) for w, width, size in zip(windows, widths, full, strict=True)]
    return padded(reshaped(y, [batch, *full, groups * filters]), [(0, 0), *crops, (0, 0)])

"""TensorFlow's pooling, convolution and resizing."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from opwright.core.dtypes import DType, float32, int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.graph.building.gradients import checked_seed, pull_back
from opwright.graph.building.value import Value
from opwright.models.compose import norms, resampling, windows
from opwright.models.compose.indexing import positions
from opwright.models.compose.shapes import cast, filled, length, moved, numbers, ow, reshaped, rounding_once
from opwright.models.compose.windows import Window
from opwright.models.errors import UnsupportedError
from opwright.models.translation import Table, Translation

Padding = Literal["SAME", "VALID", "EXPLICIT"]
Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
Sizes = Sequence[int]


def _windows(x: Value, sizes: Sizes, strides: Sizes, dilations: Sizes, padding: str, pads: Sizes) -> list[Window]:
    """One for each axis, the batch and the channels included."""
    x.spec.with_rank(rank := len(sizes))
    pairs = zip(pads[::2], pads[1::2], strict=True) if padding == "EXPLICIT" else [(0, 0)] * rank
    found = [Window(*each) for each in zip(sizes, strides, dilations or [1] * rank, pairs, strict=True)]
    if padding == "SAME":
        return [each.same(length(x, axis)) if each.size > 1 else each for axis, each in enumerate(found)]
    return found


def _pooling(kind: str) -> Callable[..., Value]:
    def translate(
        x: Value,
        /,
        ksize: Value | Sizes,
        strides: Value | Sizes,
        *,
        padding: Padding,
        explicit_paddings: Sizes = (),
        data_format: Layout = "NHWC",
    ) -> Value:
        found = _windows(x, numbers(ksize), numbers(strides), (), padding, explicit_paddings)
        if any(each.size > 1 and not each.count(length(x, axis)) for axis, each in enumerate(found)):
            return filled(x, list(map(Window.count, found, x.sizes)), 0)
        return windows.pool(kind, x, found)

    return translate


def _avg_pool_gradient(
    shape: Value, grad: Value, /, *, ksize: Sizes, strides: Sizes, padding: Padding, data_format: Layout = "NHWC"
) -> Value:
    x = filled(grad, numbers(shape), 0)
    y = _pooling("avg")(x, ksize, strides, padding=padding)
    return pull_back([y], [checked_seed(grad, y)], [x])[0]


def _max_pool_derivative(operator: str) -> Callable[..., Value]:
    def translate(
        x: Value,
        y: Value,
        grad: Value,
        /,
        ksize: Value | Sizes,
        strides: Value | Sizes,
        *,
        padding: Padding,
        explicit_paddings: Sizes = (),
        data_format: Literal["NHWC", "NCHW"] = "NHWC",
    ) -> Value:
        if x.dtype.kind != "float":
            raise UnsupportedError(f"a derivative of MaxPool on dtype {x.dtype}")
        first = data_format == "NCHW"
        sizes = numbers(ksize)[2:] if first else numbers(ksize)[1:3]
        found = _image_windows(x, sizes, numbers(strides), (), padding, explicit_paddings, first)
        result: Value = getattr(ow, operator)(grad, x, axis=-1 if first else -2, **windows.attributes_of(found))
        return result

    return translate


def _max_pool_with_argmax(
    x: Value,
    /,
    *,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    Targmax: DType = int64,
    include_batch_in_index: bool = False,
) -> list[Value]:
    found = _image_windows(x, ksize[1:3], strides, (), padding, (), first=False)
    places = ow.max_pool_indices(x, axis=-2, **windows.attributes_of(found)) * length(x, 3) + positions(x, 3)
    if include_batch_in_index:
        places += positions(x, 0) * math.prod(x.sizes[1:])
    return [windows.pool("max", x, [Window(1), *found, Window(1)]), cast(places, Targmax)]


def _image_windows(
    x: Value, sizes: Sizes, strides: Sizes, dilations: Sizes, padding: str, pads: Sizes, first: bool
) -> list[Window]:
    found = _windows(x, (1, 1, *sizes) if first else (1, *sizes, 1), strides, dilations, padding, pads)
    if found.pop(1 if first else -1) != Window(1) or found.pop(0) != Window(1):
        raise ShapeError("strides, dilations or pads", "step over the batch or the channels", "only the image's axes")
    return found


def _conv(
    x: Value,
    weights: Value,
    /,
    *,
    strides: Sizes,
    padding: Padding,
    explicit_paddings: Sizes = (),
    data_format: Layout = "NHWC",
    dilations: Sizes = (),
) -> Value:
    first = data_format.startswith("NC")
    found = _image_windows(x, weights.sizes[:-2], strides, dilations, padding, explicit_paddings, first)
    x = moved(x, 1, -1) if first else x
    y = windows.convolve(x, weights, found, length(x, -1) // max(weights.sizes[-2], 1))
    return moved(y, -1, 1) if first else y


def _depthwise_conv(
    x: Value,
    weights: Value,
    /,
    *,
    strides: Sizes,
    padding: Padding,
    explicit_paddings: Sizes = (),
    data_format: Layout = "NHWC",
    dilations: Sizes = (),
) -> Value:
    rows, columns, channels, multiplier = weights.sizes
    if length(x, data_format.index("C")) != channels:
        raise ShapeError("the input", f"has shape {x.shape}", f"the filter's {channels} channels")
    return _conv(
        x,
        reshaped(weights, [rows, columns, 1, channels * multiplier]),
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
        dilations=dilations,
    )


def _conv_transposed(
    shape: Value,
    weights: Value,
    x: Value,
    /,
    *,
    strides: Sizes,
    padding: Padding,
    explicit_paddings: Sizes = (),
    data_format: Layout = "NHWC",
    dilations: Sizes = (),
) -> Value:
    first, model = data_format.startswith("NC"), filled(x, numbers(shape), 0)
    found = _image_windows(model, weights.sizes[:-2], strides, dilations, padding, explicit_paddings, first)
    x, model = (moved(each, 1, -1) if first else each for each in (x, model))
    batch, *widths, channels = model.sizes
    x.spec.matching((batch, *map(Window.count, found, widths), None), "that of the convolution's result")
    y = windows.convolve_transposed(cast(x, x.dtype.compute), weights, found, channels // weights.sizes[-2], widths)
    return cast(moved(y, -1, 1) if first else y, x.dtype)


def _local_response_norm(
    x: Value, /, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    across = [*[Window(1)] * 3, Window(2 * depth_radius + 1).sharing(2 * depth_radius)]
    return norms.locally_normalized(x, across, bias, alpha, beta)


def _places(width: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where the new elements' corners or centres lie. TensorFlow works this out in float32."""
    if count < 1:
        raise ShapeError("size", f"has {count}", "1 or more")
    scale = np.float32(width - 1) / (count - 1) if align_corners and count > 1 else np.float32(width) / count
    places: Array = (resampling.new_elements(count) + 0.5 * half_pixel_centers).astype(np.float32) * scale
    return places


def _resize_bilinear(
    x: Value, size: Value, /, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    y = cast(x, float32)
    for axis, count in zip((1, 2), numbers(size), strict=True):
        places = _places(length(x, axis), count, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
        y = resampling.interpolated(y, axis, places)
    return y


def _resize_nearest(
    x: Value, size: Value, /, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, count in zip((1, 2), numbers(size), strict=True):
        places = _places(length(x, axis), count, align_corners, half_pixel_centers)
        x = resampling.nearest(x, axis, np.floor(places.astype(np.float64) + 0.5 * align_corners))
    return x


TABLE: Table = {
    "AvgPool": _pooling("avg"),
    "AvgPool3D": _pooling("avg"),
    "AvgPool3DGrad": Translation(_avg_pool_gradient, gives=(1,)),
    "AvgPoolGrad": Translation(_avg_pool_gradient, gives=(1,)),
    "Conv2D": _conv,
    "Conv2DBackpropInput": Translation(_conv_transposed, gives=(1,)),
    "Conv3D": _conv,
    "DepthwiseConv2dNative": _depthwise_conv,
    "LRN": rounding_once(_local_response_norm),
    "MaxPool": _pooling("max"),
    "MaxPool3D": _pooling("max"),
    "MaxPoolGrad": _max_pool_derivative("max_pool_backward"),
    "MaxPoolGradGrad": _max_pool_derivative("max_pool_take"),
    "MaxPoolGradGradV2": _max_pool_derivative("max_pool_take"),
    "MaxPoolGradV2": _max_pool_derivative("max_pool_backward"),
    "MaxPoolV2": _pooling("max"),
    "MaxPoolWithArgmax": Translation(_max_pool_with_argmax, gives=(0, "Targmax")),
    "ResizeBilinear": Translation(_resize_bilinear, gives=("float32",)),
    "ResizeNearestNeighbor": _resize_nearest,
}

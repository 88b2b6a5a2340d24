"""ONNX's pooling and convolution. Channels come first."""

import math
from dataclasses import replace
from typing import Literal

from opwright.core.dtypes import int32
from opwright.graph.building.value import Value
from opwright.models.compose import maths, norms, windows
from opwright.models.compose.indexing import positions
from opwright.models.compose.shapes import along, cast, length, moved, ow, permuted, rounding_once
from opwright.models.compose.windows import Window
from opwright.models.errors import UnsupportedError
from opwright.models.translation import Table

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes = tuple[int, ...]
_WHOLE = [Window(1), Window(1)]


def _windows(x: Value, sizes: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> list[Window]:
    rank = len(sizes)
    x.spec.with_rank(rank + 2)
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    pairs = zip(pads[:rank], pads[rank:], strict=True)
    found = [Window(*each) for each in zip(sizes, strides or [1] * rank, dilations or [1] * rank, pairs, strict=True)]
    if auto_pad.startswith("SAME"):
        return [each.same(length(x, axis), auto_pad == "SAME_LOWER") for axis, each in enumerate(found, 2)]
    return found


def _average_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad,
    count_include_pad: int,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    ceil_mode: int = 0,
) -> Value:
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if rounds_up and count_include_pad and max(dilations, default=1) > 1:
        # ONNX's reference and ONNX Runtime divide a last window by different numbers.
        raise UnsupportedError("AveragePool with dilations, ceil_mode and count_include_pad together")
    found = _WHOLE + _windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    return windows.pool("avg", x, found, ceil_mode=rounds_up, count_include_pad=bool(count_include_pad))


def _max_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    ceil_mode: int = 0,
    storage_order: Literal[0, 1] = 0,
    outputs: int,
) -> list[Value]:
    if outputs > 1 and len(kernel_shape) > 2:
        raise UnsupportedError("the Indices output of MaxPool over more than two axes")
    found = _windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    y = windows.pool("max", x, _WHOLE + found, ceil_mode=rounds_up)
    if outputs == 1:
        return [y]
    places = ow.max_pool_indices(x, ceil_mode=rounds_up, **windows.attributes_of(found))
    if storage_order and x.ndim == 4:
        places = places % x.sizes[3] * x.sizes[2] + places // x.sizes[3]
    planes = positions(x, 0) * x.sizes[1] + positions(x, 1)
    return [y, planes * math.prod(x.sizes[2:]) + places]


def _lp_pool(
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: AutoPad,
    p: int,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    ceil_mode: int = 0,
) -> Value:
    found = _windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and auto_pad == "NOTSET":
        found = [_with_partial_window(each, length(x, axis)) for axis, each in enumerate(found, 2)]
    return norms.window_norms(x, found, p)


def _with_partial_window(window: Window, width: int) -> Window:
    before, after = window.pads
    short = -(width + before + after - window.span) % window.stride
    starts_inside = window.count(width) * window.stride < width + before
    return replace(window, pads=(before, after + short * starts_inside))


def _local_response_norm(x: Value, /, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    across = [Window(size).sharing(size - 1) if axis == 1 else Window(1) for axis in range(x.ndim)]
    return norms.locally_normalized(x, across, bias, alpha / size, beta)


def _conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
) -> Value:
    found = _windows(x, weights.sizes[2:], strides, dilations, pads, auto_pad)
    y = windows.convolve(moved(x, 1, -1), permuted(weights, [*range(2, x.ndim), 1, 0]), found, group)
    return moved(y if bias is None else y + bias, -1, 1)


def _conv_integer(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    /,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
) -> Value:
    def centred(y: Value, zero: Value | None) -> Value:
        return cast(y, int32) if zero is None else cast(y, int32) - (along(zero, 0, y.ndim) if zero.ndim else zero)

    x, weights = centred(x, x_zero), centred(weights, weights_zero)
    return _conv(x, weights, auto_pad=auto_pad, group=group, strides=strides, dilations=dilations, pads=pads)


def _conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
) -> Value:
    found, widths = _windows(x, weights.sizes[2:], strides, dilations, pads, "NOTSET"), []
    for place, (window, count) in enumerate(zip(found, x.sizes[2:], strict=True)):
        full = (count - 1) * window.stride + window.span + (output_padding[place] if output_padding else 0)
        widths.append(full - sum(window.pads))
        if output_shape or auto_pad.startswith("SAME"):
            widths[place] = output_shape[place - len(found)] if output_shape else count * window.stride
            found[place] = window.sharing(max(full - widths[place], 0), auto_pad != "SAME_UPPER")
    weights = permuted(weights, [*range(2, x.ndim), 1, 0])
    y = windows.convolve_transposed(moved(x, 1, -1), weights, found, group, widths)
    return moved(y if bias is None else y + bias, -1, 1)


def _image_axes(x: Value) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


TABLE: Table = {
    "AveragePool": _average_pool,
    "Conv": rounding_once(_conv),
    "ConvInteger": _conv_integer,
    "ConvTranspose": rounding_once(_conv_transpose),
    "GlobalAveragePool": lambda x, /: maths.mean(x, _image_axes(x), True),
    "GlobalLpPool": rounding_once(lambda x, /, *, p: norms.norm(x, _image_axes(x), True, p)),
    "GlobalMaxPool": lambda x, /: maths.greatest(x, _image_axes(x), True),
    "LRN": rounding_once(_local_response_norm),
    "LpPool": rounding_once(_lp_pool),
    "MaxPool": _max_pool,
}

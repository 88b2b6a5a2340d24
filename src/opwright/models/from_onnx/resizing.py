"""ONNX's Resize, Upsample before it, and AffineGrid."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Literal

import numpy as np

from opwright.core.dtypes import bool_, float32, float64, uint64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.graph.building.value import Value
from opwright.models.compose import maths, resampling
from opwright.models.compose.resampling import as_fraction, evenly_spaced
from opwright.models.compose.shapes import (
    along,
    axes_of,
    cast,
    constant,
    dims,
    length,
    numbers,
    ow,
    reshaped,
    rounding_once,
)
from opwright.models.errors import UnsupportedError
from opwright.models.limits import checked_shape
from opwright.models.translation import Table

Mode = Literal["nearest", "linear", "cubic"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(transformation: str, width: int, count: int, scale: Fraction, start: Fraction, end: Fraction) -> Array:
    """Where each new element lies among the old."""
    step, last = 1 / scale, Fraction(width - 1)
    first = (step - 1) / 2
    match transformation:
        case "half_pixel_symmetric":
            first += (width - count * step) / 2
        case "pytorch_half_pixel" if count == 1:
            first = Fraction(0)
        case "align_corners":
            first, step = Fraction(0), last / max(count - 1, 1)
        case "asymmetric":
            first = Fraction(0)
        case "tf_half_pixel_for_nn":
            first = step / 2
        case "tf_crop_and_resize":
            first, step = (start if count > 1 else (start + end) / 2) * last, (end - start) * last / max(count - 1, 1)
    return evenly_spaced(count, first, step)


def _scaled_width(width: int, scale: float) -> int:
    """Exporters count on the product being rounded to float32, which holds every size only up to a point."""
    exact = math.floor(width * as_fraction(scale))
    return exact if max(exact, width) >> float32.precision else int(float32.round(width * scale))


def _targets(
    x: Value, axes: Sequence[int], scales: Sequence[float], sizes: Sequence[int], policy: str
) -> dict[int, tuple[int, Fraction]]:
    """The new size and the scale of each axis that changes."""
    if len(scales) + len(sizes) != len(axes) or min((*scales, *sizes), default=1) <= 0:
        raise ShapeError(
            "scales or sizes", f"are {scales or sizes}", f"one of them, positive for each of {len(axes)} axes"
        )
    if scales:
        pairs = [(axis, scale) for axis, scale in zip(axes, scales, strict=True) if scale != 1]
        return {axis: (_scaled_width(length(x, axis), scale), as_fraction(scale)) for axis, scale in pairs}
    ratios = [Fraction(size, length(x, axis)) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return dict(zip(axes, zip(sizes, ratios, strict=True), strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return {axis: (math.floor(scale * length(x, axis) + Fraction(1, 2)), scale) for axis in axes}


def _in_floats(x: Value) -> tuple[Value, Callable[[Value], Value]]:
    """x as floats to interpolate, and the way back. Integers round to the nearest, ties to even, and saturate."""
    if not x.dtype.is_integer:
        return cast(x, x.dtype.compute), lambda y: cast(y, x.dtype)
    if x.dtype.size < 8:
        return cast(x, float32 if x.dtype.size == 1 else float64), lambda y: cast(ow.round(y), x.dtype)
    # float64 lacks the digits of timestamps, but holds their offsets from an even number near them.
    origin = ow.clip(constant(x, 0), maths.least(x, None, False), maths.greatest(x, None, False))
    origin -= ow.fmod(origin, 2)
    bits, (lowest, highest) = cast(origin, uint64), x.dtype.limits
    room_below, room_above = bits + abs(lowest), highest - bits

    def restored(y: Value) -> Value:
        down, up = ow.minimum(cast(-ow.round(y), uint64), room_below), ow.minimum(cast(ow.round(y), uint64), room_above)
        return cast(bits + up - down, x.dtype)

    return cast(x - origin, float64), restored


def _resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | Sequence[float] | None = None,
    sizes: Value | None = None,
    /,
    *,
    mode: Mode,
    coordinate_transformation_mode: Transformation = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Sequence[int] = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    version: int = 11,
) -> Value:
    if mode != "nearest" and x.dtype is bool_:
        raise UnsupportedError(f"Resize that interpolates dtype {x.dtype}")
    if version == 10:
        roi, scales = None, roi
    chosen, crops = axes_of(axes or range(x.ndim), x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    factors, counts = (() if each is None else numbers(each) for each in (scales, sizes))
    targets = _targets(x, chosen, factors, counts, keep_aspect_ratio_policy)
    region = numbers(roi) if crops and roi is not None else (0,) * len(chosen) + (1,) * len(chosen)
    y, restored = (x, lambda y: y) if mode == "nearest" else _in_floats(x)
    outside = []
    for axis, start, end in zip(chosen, region[: len(chosen)], region[len(chosen) :], strict=True):
        if (start, end) == (0, 1) and targets.get(axis, (dims(x)[axis], 1)) == (dims(x)[axis], 1):
            continue
        width = length(x, axis)
        count, scale = targets.get(axis, (width, Fraction(1)))
        places = _places(coordinate_transformation_mode, width, count, scale, as_fraction(start), as_fraction(end))
        if mode == "nearest":
            # Opset 10 names no rounding. This is its exporters' and ONNX Runtime's.
            y = resampling.nearest(y, axis, _ROUNDINGS["ceil" if version == 10 and scale < 1 else nearest_mode](places))
        else:
            kernel, reach = (resampling.triangle, 1) if mode == "linear" else (resampling.cubic(cubic_coeff_a), 2)
            stretch = max(float(1 / scale), 1) if antialias else 1
            y = resampling.interpolated(y, axis, places, kernel, reach, stretch, bool(exclude_outside))
        outside += [along(constant(x, (places < 0) | (places > width - 1), bool_), axis, x.ndim)] * crops
    y, filler = restored(y), constant(x, extrapolation_value, float32)
    for mask in outside:
        y = ow.where(mask, cast(ow.round(filler) if x.dtype.is_integer else filler, x.dtype), y)
    return y


def _upsample(x: Value, /, scales: Value | Sequence[float], *, mode: Literal["nearest", "linear"]) -> Value:
    return _resize(x, None, scales, mode=mode)


def _affine_grid(theta: Value, size: Value, /, *, align_corners: int) -> Value:
    batch, _, *image = numbers(size)
    theta.spec.matching((batch, len(image), len(image) + 1), "a matrix for each image")
    checked_shape([*image, len(image) + 1], float64, "the grid")
    lines = [
        evenly_spaced(count, Fraction(-1), Fraction(2, max(count - 1, 1)))
        if align_corners
        else evenly_spaced(count, Fraction(1 - count, max(count, 1)), Fraction(2, max(count, 1)))
        for count in image
    ]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(image)], axis=-1).reshape(-1, len(image) + 1)
    return reshaped(ow.matmul(constant(theta, points), theta, transpose_x2=True), [batch, *image, len(image)])


TABLE: Table = {"AffineGrid": rounding_once(_affine_grid), "Resize": _resize, "Upsample": _upsample}

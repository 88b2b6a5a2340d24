"""ONNX's normalisations. Whatever `stash_type` says, none computes in less than float32 or its input's dtype."""

from collections.abc import Sequence
from typing import Literal

from opwright.core.dtypes import DType
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose import maths, norms
from opwright.models.compose.shapes import along, axis_of, cast, dims, length, ow, product, reshaped, rounding_once
from opwright.models.errors import UnsupportedError
from opwright.models.from_onnx.reductions import Flag
from opwright.models.from_onnx.specs import our_dtype
from opwright.models.translation import Table


def _widest(*inputs: Value) -> DType:
    return max((each.dtype.compute for each in inputs), key=lambda dtype: dtype.size)


def _from(axis: int, x: Value) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


def _batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float,
    momentum: float,
    training_mode: Flag = 0,
    outputs: int,
    version: int,
) -> list[Value]:
    if outputs > 1 and version < 14:
        raise UnsupportedError("BatchNormalization that trains, before opset 14")
    wide, axis = cast(x, _widest(x, scale, mean)), min(1, x.ndim - 1)
    scale, bias, centre, spread = (along(cast(v, wide.dtype), axis, x.ndim) for v in (scale, bias, mean, variance))
    if not training_mode:
        return [cast((wide - centre) * (scale * ow.rsqrt(spread + epsilon)) + bias, x.dtype)]
    axes = tuple(maths.other_axes(x, axis))
    moments = (moment(wide, axis=axes, keepdims=True) for moment in (ow.mean, ow.var))
    running = [old * momentum + new * (1 - momentum) for old, new in zip((centre, spread), moments, strict=True)]
    y = norms.by_rows(ow.layer_norm, wide, axes, epsilon) * scale + bias
    return [cast(y, x.dtype), *(cast(reshaped(each, [None]), mean.dtype) for each in running)]


def _instance_norm(x: Value, scale: Value, bias: Value, /, *, epsilon: float) -> Value:
    return norms.by_rows(ow.layer_norm, x, range(2, x.ndim), epsilon) * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


def _group_norm(x: Value, scale: Value, bias: Value, /, *, num_groups: int, epsilon: float, stash_type: int) -> Value:
    if num_groups < 1 or (channels := length(x, 1)) % num_groups:
        raise ShapeError("num_groups", f"is {num_groups}", f"a divisor of the {length(x, 1)} channels")
    for each in (scale, bias):
        each.spec.matching((channels,), "one for each channel")
    groups = reshaped(x, [dims(x)[0], num_groups, product([channels // num_groups, *dims(x)[2:]])])
    y = reshaped(ow.layer_norm(groups, eps=epsilon), dims(x))
    return y * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, /, *, axis: int, epsilon: float, stash_type: int
) -> list[Value]:
    wide, axes = cast(x, x.dtype.compute), _from(axis, x)
    y = norms.by_rows(ow.layer_norm, wide, axes, epsilon) * scale
    mean, deviation = (moment(wide, axis=axes, keepdims=True) for moment in (ow.mean, ow.std))
    stashed = [cast(each, our_dtype(stash_type)) for each in (mean, 1 / norms.padded_deviation(deviation, epsilon))]
    return [cast(y if bias is None else y + bias, x.dtype), *stashed]


def _rms_norm(x: Value, scale: Value, /, *, axis: int, epsilon: float, stash_type: int) -> Value:
    y = norms.by_rows(ow.rms_norm, cast(x, _widest(x, scale)), _from(axis, x), epsilon)
    return cast(y * scale, scale.dtype)


def _mean_variance_norm(x: Value, /, *, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    """Here epsilon is added after the root."""
    over = tuple(axes or range(x.ndim))
    deviation = ow.std(x, axis=over, keepdims=True)
    ratio = norms.padded_deviation(deviation, epsilon**2) / (deviation + epsilon)
    return norms.by_rows(ow.layer_norm, x, over, epsilon**2) * ratio


def _lp_norm(x: Value, /, *, axis: int, p: Literal[1, 2]) -> Value:
    return norms.normalized(x, (axis,), p)


TABLE: Table = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": rounding_once(_group_norm),
    "InstanceNormalization": rounding_once(_instance_norm),
    "LayerNormalization": _layer_norm,
    "LpNormalization": rounding_once(_lp_norm),
    "MeanVarianceNormalization": rounding_once(_mean_variance_norm),
    "RMSNormalization": _rms_norm,
}

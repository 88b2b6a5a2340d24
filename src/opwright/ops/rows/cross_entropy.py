from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.operator import Call
from opwright.core.pairing import leading
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Widened
from opwright.ops.gradients import Zeros, counting, counting_dtype, over, times
from opwright.ops.indexing.shared import draw_below
from opwright.ops.reductions.shared import summing_error

T = DTypeVar("floats")

# For each exponential and the logarithm.
_ROUNDINGS = 10


def _shape(logits: Spec, labels: Spec) -> Shape:
    if logits.length(-1) == 0:
        raise ShapeError("logits", f"has shape {logits.shape}", "at least one class")
    return labels.matching(logits.replacing(-1), "one for each row of logits")


def _oracle(logits: Array, labels: Array, ignore_index: int | None) -> Any:
    ignored = labels == ignore_index
    if (outside := labels[~ignored & ((labels < 0) | (labels >= logits.shape[-1]))]).size:
        raise IndexRangeError("labels", f"holds {outside[0]}", f"0 to {logits.shape[-1] - 1}")
    ascending = np.sort(logits, -1)
    shifted, peak = ascending - ascending[..., -1:], ascending[..., -1]
    chosen = np.take_along_axis(logits, np.where(ignored, 0, labels)[..., None], -1)[..., 0]
    return np.where(ignored, 0, peak - chosen + np.log1p(np.exp(shifted[..., :-1]).sum(-1) + shifted[..., -1]))


def _error_scale(logits: Array, labels: Array, ignore_index: int | None, call: Call) -> Any:
    """Rounding x - max(x) changes its exponential by as many units as it is large, until that underflows."""
    count, least = logits.shape[-1], np.finfo(call.outputs[0].dtype.compute.numpy).smallest_normal
    roundings = np.nan_to_num(np.ptp(logits, -1)).clip(max=750) + summing_error(1, count) + _ROUNDINGS
    return _oracle(logits, labels, ignore_index) * roundings + 4 * count * float(least)


def _losses(logits: Any, labels: Any) -> Any:
    peak = ow.max(logits, axis=-1, keepdims=True)
    is_peak = logits - peak == 0
    # The sum of the exponentials is 1 and a little, and rounding would lose the little.
    below = ow.sum(ow.where(is_peak, 0, ow.exp(logits - peak)), axis=-1, keepdims=True)
    peaks = ow.sum(is_peak.astype(logits.dtype), axis=-1, keepdims=True)
    chosen = ow.take_along_axis(logits, labels.reshape(peak.sizes))
    return (peak - chosen + ow.log1p(below + (peaks - 1))).reshape(labels.sizes)


def _gradient(grad: Any, logits: Any, labels: Any, ignore_index: int | None, zeros: Zeros) -> Any:
    """At the label, softmax - 1 would cancel. It is minus the other classes' share."""
    counted = grad if ignore_index is None else ow.where(ow.equal(labels, ignore_index), 0, grad)
    counted, labels = (each.reshape((*labels.shape, 1)) for each in (counted, labels))
    classes = logits.shape[-1]
    is_label = ow.equal(counting(classes, zeros), ow.astype(labels, dtype=counting_dtype(classes)))
    powers = ow.exp(ow.subtract(logits, ow.max(logits, axis=-1, keepdims=True)))
    total, others = (ow.sum(each, axis=-1, keepdims=True) for each in (powers, ow.where(is_label, 0, powers)))
    return times(over(counted, total), ow.where(is_label, ow.negative(others), powers))


@composite(
    inputs={
        "logits": T,
        "labels": Input(
            DTypeVar("int32 int64"),
            draw=lambda rng, logits, labels: draw_below(rng, logits.sizes[-1], labels),
            categorical=True,
            pairing=leading,
        ),
    },
    outputs={"loss": T},
    shape=_shape,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"logits": Widened(_gradient)},
    batched=["logits", "labels"],
    cases=[
        example([[0.0, 1000.0], [0.0, 1000.0], [5.0, 7.0]], [0, 1, -100], ignore_index=-100, gives=[1000.0, 0.0, 0.0]),
        case((5, 37), (5,)),
        case((2, 3, 4), (2, 3), ignore_index=1).only("float32 float64"),
        refused([[1.0, 2.0]], [2], raises=IndexRangeError),
        refused([[1.0, 2.0]], [0, 1], raises=ShapeError),
    ],
)
def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, ignore_index: int | None = None, out: Array | None = None
) -> Array:
    """For each row of logits, -log_softmax at its label, or 0 where the label is `ignore_index`.

    Any other label is in [0, row length). A loss near 0 keeps its digits. Take the mean or the sum yourself.
    """
    if ignore_index is None:
        return _losses(logits, labels)
    ignored = ow.equal(labels, ignore_index)
    return ow.where(ignored, 0, _losses(logits, ow.where(ignored, 0, labels)))

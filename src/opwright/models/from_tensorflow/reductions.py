"""TensorFlow's reductions, normalisations and matrix products."""

from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import DType, int32, int64
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose import maths, norms
from opwright.models.compose.checks import checked
from opwright.models.compose.einsum import einsum
from opwright.models.compose.indexing import one_hot
from opwright.models.compose.maths import Reduction
from opwright.models.compose.shapes import along, cast, constant, length, numbers, ow, rounding_once, scalar
from opwright.models.translation import Table, Translation


def _reducing(reduction: Reduction) -> Callable[..., Value]:
    """No axes means no reduction."""
    return lambda x, axes, /, *, keep_dims=False: reduction(x, numbers(axes), keep_dims)


def _arg(find: Callable[..., Value]) -> Translation:
    def translate(x: Value, axis: Value, /, *, output_type: DType = int64) -> Value:
        return cast(find(x, axis=scalar(axis)), output_type)

    return Translation(translate, gives=("output_type",))


def _top_k(x: Value, /, k: Value | int, *, sorted: bool = True, index_type: DType = int32) -> list[Value]:
    values, indices = ow.top_k(x, k=scalar(k))
    return [values, cast(indices, index_type)]


def _cumsum(x: Value, axis: Value, /, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return maths.running_sum(x, scalar(axis), exclusive, reverse)


def _matmul(a: Value, b: Value, /, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    for each in (a, b):
        each.spec.with_rank(2)
    return _batch_matmul(a, b, adj_x=transpose_a, adj_y=transpose_b)


def _batch_matmul(x: Value, y: Value, /, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    if any(each.shape is not None and each.ndim < 2 for each in (x, y)):
        raise ShapeError("the operands", f"have shapes {x.shape} and {y.shape}", "rank 2 or more")
    return ow.matmul(x, y, transpose_x1=adj_x, transpose_x2=adj_y)


def _mixed_matmul(x: Value, y: Value, /, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Value:
    return _batch_matmul(cast(x, Tout), cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


def _cross_entropy(logits: Value, labels: Value, /) -> list[Value]:
    """The loss, and its gradient."""
    return [-maths.total(maths.weighted(ow.log_softmax(logits), labels), (-1,)), ow.softmax(logits) - labels]


def _sparse_cross_entropy(logits: Value, labels: Value, /) -> list[Value]:
    classes = length(logits, -1)
    labels = checked(labels, ow.all((labels >= 0) & (labels < classes)), f"each label is in [0, {classes})")
    chosen = one_hot(labels, classes, constant(logits, 1), constant(logits, 0), -1)
    return [ow.cross_entropy(logits, labels), ow.softmax(logits) - chosen]


def _batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 9.999999747378752e-05,
    exponential_avg_factor: float = 1.0,
    data_format: Literal["NHWC", "NCHW", "NDHWC", "NCDHW"] = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    """The result and the running moments, and then what only TensorFlow's own gradient reads."""
    wide, axis, running = cast(x, scale.dtype), data_format.index("C"), [mean, variance]
    if is_training:
        axes = tuple(maths.other_axes(x, axis))
        y = norms.by_rows(ow.layer_norm, wide, axes, epsilon) * along(scale, axis, x.ndim)
        mean, variance = ow.mean(wide, axis=axes), ow.var(wide, axis=axes)
        count, share = maths.count_along(x, axes), exponential_avg_factor
        pairs = zip(running, [mean, variance * (count / max(count - 1, 1))], strict=True)
        running = [new if share == 1 else old * (1 - share) + new * share for old, new in pairs]
    else:
        y = (wide - along(mean, axis, x.ndim)) * along(scale * ow.rsqrt(variance + epsilon), axis, x.ndim)
    return [cast(y + along(offset, axis, x.ndim), x.dtype), *running, mean, variance, constant(scale, 0)]


TABLE: Table = {
    "All": _reducing(lambda x, axes, keepdims: ow.all(x, axis=axes, keepdims=keepdims)),
    "Any": _reducing(lambda x, axes, keepdims: ow.any(x, axis=axes, keepdims=keepdims)),
    "ArgMax": _arg(ow.argmax),
    "ArgMin": _arg(ow.argmin),
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "BatchMatMulV3": Translation(_mixed_matmul, gives=("Tout",)),
    "Cumsum": _cumsum,
    "Einsum": einsum,
    "EuclideanNorm": _reducing(maths.in_floats(norms.norm)),
    "FusedBatchNorm": Translation(_batch_norm, gives=(0, 1, 1, 1, 1)),
    "FusedBatchNormV2": Translation(_batch_norm, gives=(0, 1, 1, 1, 1)),
    "FusedBatchNormV3": Translation(_batch_norm, gives=(0, 1, 1, 1, 1, 1)),
    "L2Loss": rounding_once(lambda x, /: maths.total(x * (x / 2), None)),
    "LogSoftmax": maths.unary("log_softmax"),
    "MatMul": _matmul,
    "Max": _reducing(maths.greatest),
    "Mean": _reducing(maths.mean),
    "Min": _reducing(maths.least),
    "Prod": _reducing(maths.prod),
    "Softmax": maths.unary("softmax"),
    "SoftmaxCrossEntropyWithLogits": Translation(rounding_once(_cross_entropy), gives=(0, 0)),
    "SparseSoftmaxCrossEntropyWithLogits": Translation(rounding_once(_sparse_cross_entropy), gives=(0, 0)),
    "Sum": _reducing(maths.total),
    "TopK": Translation(_top_k, gives=(0, "index_type")),
    "TopKV2": Translation(_top_k, gives=(0, "index_type")),
}

"""ONNX's reductions and matrix products."""

from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import int32, int64
from opwright.graph.building.value import Value
from opwright.models.compose import maths, norms
from opwright.models.compose.einsum import einsum
from opwright.models.compose.maths import Axes, Reduction
from opwright.models.compose.shapes import (
    Integers,
    along,
    cast,
    constant,
    known,
    length,
    numbers,
    ow,
    rounding_once,
    scalar,
)
from opwright.models.translation import Table

Flag = Literal[0, 1]
"""ONNX's reference takes any other number for 1, and ONNX Runtime for 0."""


def reducing(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        x: Value, /, axes: Integers | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Value:
        chosen = () if axes is None else numbers(axes)
        return reduction(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))

    return translate


def _log_sum(x: Value, axes: Axes, keepdims: bool) -> Value:
    scaled, unit = norms.in_range(x, axes, 1)
    return maths.with_axes(ow.log(maths.total(scaled, axes, True)) + ow.log(unit), axes, keepdims)


def _sum_square(x: Value, axes: Axes, keepdims: bool) -> Value:
    return cast(maths.total(ow.square(cast(x, x.dtype.compute)), axes, keepdims), x.dtype)


def _arg(find: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Value:
        if select_last_index:
            return length(x, axis) - 1 - find(ow.flip(x, axis=(axis,)), axis=axis, keepdims=bool(keepdims))
        return find(x, axis=axis, keepdims=bool(keepdims))

    return translate


def _gemm(
    a: Value, b: Value, c: Value | None = None, /, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    y = _scaled(ow.matmul(a, b, transpose_x1=bool(transA), transpose_x2=bool(transB)), alpha)
    return cast(y if c is None or beta == 0 else y + _scaled(c, beta), a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    """A whole factor keeps integers exact."""
    if factor == 1:
        return x
    if x.dtype.is_integer and factor % 1 == 0:
        return x * cast(constant(x, int(factor), int64), x.dtype)
    return x * factor


def _integer_product(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None, /) -> Value:
    """The bytes are multiplied as they are. What their zero points add follows from the sums of rows and of columns."""
    y = ow.matmul(a, b, dtype=int32)
    are_matrices = a.ndim > 1 and b.ndim > 1
    if a_zero is not None and not _is_all_zero(a_zero):
        a_zero = cast(along(a_zero, -2, 2) if a_zero.ndim == 1 and a.ndim > 1 else a_zero, int32)
        if not are_matrices:
            return _integer_product(cast(a, int32) - a_zero, b, None, b_zero)
        y, a = y - a_zero * cast(ow.sum(b, axis=-2, keepdims=True), int32), cast(a, int32) - a_zero
    if b_zero is None or _is_all_zero(b_zero):
        return y
    if not are_matrices:
        return _integer_product(a, cast(b, int32) - cast(b_zero, int32))
    return y - cast(b_zero, int32) * cast(ow.sum(a, axis=-1, keepdims=True), int32)


def _is_all_zero(x: Value) -> bool:
    return x.node.is_folded and not known(x).any()


TABLE: Table = {
    "ArgMax": _arg(ow.argmax),
    "ArgMin": _arg(ow.argmin),
    "CumSum": lambda x, axis, /, *, exclusive, reverse: maths.running_sum(x, scalar(axis), exclusive, reverse),
    "Einsum": einsum,
    "Gemm": rounding_once(_gemm),
    "MatMul": maths.binary("matmul"),
    "MatMulInteger": _integer_product,
    "ReduceL1": reducing(lambda x, axes, keepdims: maths.total(abs(x), axes, keepdims)),
    "ReduceL2": reducing(maths.in_floats(norms.norm)),
    "ReduceLogSum": reducing(maths.in_floats(_log_sum)),
    "ReduceMax": reducing(maths.greatest),
    "ReduceMean": reducing(maths.mean),
    "ReduceMin": reducing(maths.least),
    "ReduceProd": reducing(maths.prod),
    "ReduceSum": reducing(maths.total),
    "ReduceSumSquare": reducing(_sum_square),
    "TopK": lambda x, /, k, *, axis, largest=1, sorted=1: ow.top_k(x, k=scalar(k), axis=axis, largest=largest),
}

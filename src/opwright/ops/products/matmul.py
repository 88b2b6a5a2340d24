import math
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType, int32, int64
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call, Rule
from opwright.core.pairing import Keys
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.promotion import promoted
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen, Widened
from opwright.loops.products import MatrixProduct
from opwright.ops.elementwise.declaring import broadcast_shape, floating
from opwright.ops.reductions.sum_to import sum_to

T = DTypeVar("floats integers bool", promotes=True)


def _pairing(rank: int, summed_is_last: bool) -> Keys:
    matrix = [None, "summed"] if summed_is_last else ["summed", None]
    return ["summed"] if rank == 1 else [*range(-rank, -2), *matrix]


_INPUTS = {
    "x1": Input(T, pairing=lambda rank, transpose_x1: _pairing(rank, not transpose_x1)),
    "x2": Input(T, pairing=lambda rank, transpose_x2: _pairing(rank, transpose_x2)),
}


def _as_multiplied(x: Spec, transposed: bool) -> Shape:
    if x.shape is not None and len(x.shape) < 1 + transposed:
        raise ShapeError(
            x.name, f"has shape {x.shape}", "rank 2 or more, to transpose" if x.shape else "rank 1 or more"
        )
    return (*x.shape[:-2], x.shape[-1], x.shape[-2]) if transposed and x.shape else x.shape


def _shape(x1: Spec, x2: Spec, transpose_x1: bool, transpose_x2: bool) -> Shape:
    left, right = _as_multiplied(x1, transpose_x1), _as_multiplied(x2, transpose_x2)
    if left is None or right is None:
        return None
    if None not in (left[-1], right[-2:][0]) and left[-1] != right[-2:][0]:
        raise ShapeError("x2", f"has shape {x2.shape}", f"{left[-1]} along the summed axis, as x1 {x1.shape} has")
    batch = broadcast_shape(Spec(left[:-2], x1.dtype), Spec(right[:-2], x2.dtype, "x2's batch")) or ()
    return (*batch, *left[-2:-1], *right[1:][-1:])


def _dtype(x1: Spec, x2: Spec, dtype: DType | None) -> DType:
    if dtype is None:
        return promoted(x1, x2)
    if dtype not in (int32, int64):
        raise DTypeError("dtype", f"is {dtype}", "int32, int64 or None")
    for x in x1, x2:
        if x.dtype.kind == "float" or x.dtype.size > dtype.size:
            raise DTypeError(x.name, f"has dtype {x.dtype}", f"integers that are no wider than the dtype, {dtype}")
    return dtype


def _lower(x1: Spec, x2: Spec, y: Spec, transpose_x1: bool, transpose_x2: bool) -> MatrixProduct:
    return MatrixProduct(x1, x2, y, (transpose_x1, transpose_x2))


def _oracle(x1: Array, x2: Array, transpose_x1: bool, transpose_x2: bool, dtype: DType | None) -> Any:
    x1, x2 = (x.astype(dtype.numpy) if dtype else x for x in (x1, x2))
    left, rows = ("k", "") if x1.ndim == 1 else ("...ki" if transpose_x1 else "...ik", "i")
    right, columns = ("k", "") if x2.ndim == 1 else ("...jk" if transpose_x2 else "...kj", "j")
    return np.einsum(f"{left},{right}->...{rows}{columns}", x1, x2)


def _error_scale(x1: Array, x2: Array, transpose_x1: bool, transpose_x2: bool) -> Any:
    return _oracle(abs(x1), abs(x2), transpose_x1, transpose_x2, None) * x1.shape[-1 - transpose_x1]


def _matrix_shapes(call: Call) -> tuple[tuple[int, ...], ...]:
    """The shapes of x1, x2 and the result, with an axis of 1 wherever a vector lacks one."""
    left, right, result = call.arguments["x1"].sizes, call.arguments["x2"].sizes, call.outputs[0].sizes
    if len(right) == 1:
        right, result = (*right, 1), (*result, 1)
    if len(left) == 1:
        left, result = (1, *left), (*result[:-1], 1, result[-1])
    if len(right) == 2 and not call.arguments["transpose_x1"]:
        # One tall product, where a batch would make a gradient of x2 for each of its items.
        left, result = ((math.prod(shape[:-1]), shape[-1]) for shape in (left, result))
    return left, right, result


def _fitted(product: Any, matrices: tuple[int, ...], x: Spec) -> Any:
    return (product if tuple(product.shape) == matrices else sum_to(product, shape=matrices)).reshape(x.sizes)


def _x1_gradient(grad: Any, x2: Any, transpose_x1: bool, transpose_x2: bool, call: Call) -> Any:
    left, right, result = _matrix_shapes(call)
    grad, x2 = grad.reshape(result), x2.reshape(right)
    if transpose_x1:
        return _fitted(
            matmul_absorbing(x2, grad, transpose_x1=transpose_x2, transpose_x2=True), left, call.arguments["x1"]
        )
    return _fitted(matmul_absorbing(grad, x2, transpose_x2=not transpose_x2), left, call.arguments["x1"])


def _x2_gradient(grad: Any, x1: Any, transpose_x1: bool, transpose_x2: bool, call: Call) -> Any:
    left, right, result = _matrix_shapes(call)
    grad, x1 = grad.reshape(result), x1.reshape(left)
    if transpose_x2:
        return _fitted(
            matmul_absorbing(grad, x1, transpose_x1=True, transpose_x2=transpose_x1), right, call.arguments["x2"]
        )
    return _fitted(matmul_absorbing(x1, grad, transpose_x1=not transpose_x1), right, call.arguments["x2"])


def _rounded_once(rule: Rule) -> Rule:
    """A product of halves rounds once by itself, unless the items of a batch are then added up."""
    widened = Widened(rule)

    def choose(x1: Spec, x2: Spec, transpose_x1: bool) -> Rule:
        is_one_product = x1.sizes[:-2] == x2.sizes[:-2] or (len(x2.sizes) <= 2 and not transpose_x1)
        return rule if is_one_product else widened

    return Chosen(choose)


_GRADIENTS = {"x1": _rounded_once(_x1_gradient), "x2": _rounded_once(_x2_gradient)}


@operator(
    inputs=_INPUTS,
    outputs={"y": DTypeVar("floats integers bool", attribute="dtype", rule=_dtype)},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients=_GRADIENTS,
    cases=[
        example([[1, 2], [3, 4]], [1, 10], gives=[21, 43]),
        example([1, 2], [0.5, 0.25], gives=1.0),
        case((5,), (2, 3, 5), transpose_x2=True),
        case((2, 1, 5, 3), (3, 5, 4), transpose_x1=True),
        case((2, 3, 7), (7, 4)),
        example(np.array([[255, 255]], "uint8"), np.array([[-128], [-1]], "int8"), dtype="int32", gives=[[-32895]]),
        case((3, 7), (7, 4), dtype="int32").only("int8 uint8"),
        refused([1.0], [1.0], dtype="int32", raises=DTypeError),
        refused([1], [1], dtype="float32", raises=DTypeError),
        refused([[1, 2]], [[1, 2]], raises=ShapeError),
        refused([[[1]], [[2]]], [[[1]], [[2]], [[3]]], raises=ShapeError),
        refused([1], [1], transpose_x1=True, raises=ShapeError),
    ],
)
def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    dtype: str | None = None,
    out: Array | None = None,
) -> Array:
    """The matrix product `x1 @ x2`, by NumPy's rules for vectors, batches and mixed dtypes.

    `transpose_x1` and `transpose_x2` swap an operand's last two axes first, with no copy. Half precision is summed in
    float32 and rounded once. Integers wrap, but `dtype` may ask for their sums as "int32" or "int64", as quantised
    models do.
    """


def _absorbing_oracle(x1: Array, x2: Array, transpose_x1: bool, transpose_x2: bool) -> Any:
    """Term by term."""
    x1, x2 = x1.astype(np.float64), x2.astype(np.float64)
    left, right = x1.mT if transpose_x1 else x1, x2.mT if transpose_x2 else x2
    a, b = np.atleast_2d(left)[..., None], (right if right.ndim > 1 else right[:, None])[..., None, :, :]
    sums = np.where((a == 0) | (b == 0), 0, a * b).sum(-2)
    return sums.squeeze((-2,) * (left.ndim == 1) + (-1,) * (right.ndim == 1))


def _absorbing_error_scale(x1: Array, x2: Array, transpose_x1: bool, transpose_x2: bool) -> Any:
    magnitudes = abs(x1.astype(np.float64)), abs(x2.astype(np.float64))
    return _absorbing_oracle(*magnitudes, transpose_x1, transpose_x2) * x1.shape[-1 - transpose_x1]


@operator(
    inputs=_INPUTS,
    outputs={"y": DTypeVar("floats", rule=lambda x1, x2: floating(x1, x2))},
    shape=_shape,
    lower=lambda x1, x2, y, transpose_x1, transpose_x2: MatrixProduct(x1, x2, y, (transpose_x1, transpose_x2), True),
    oracle=_absorbing_oracle,
    error_scale=_absorbing_error_scale,
    gradients=_GRADIENTS,
    cases=[
        example([[0.0, 2.0], [-1.0, 0.0]], [[inf, nan, 1.0], [3.0, 4.0, inf]], gives=[[6, 8, inf], [-inf, nan, -1]]),
        case((2, 1, 5, 3), (3, 5, 4), transpose_x1=True).only("floats"),
    ],
)
def matmul_absorbing(
    x1: ArrayLike, x2: ArrayLike, *, transpose_x1: bool = False, transpose_x2: bool = False, out: Array | None = None
) -> Array:
    """`matmul` as floats, in which a term with a factor of 0 is 0, even beside a NaN or an infinity.

    It is for gradient rules. Where the plain product has a NaN, it is computed again.
    """

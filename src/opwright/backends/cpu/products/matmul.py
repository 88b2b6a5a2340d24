"""Matrix products, through the array library's BLAS."""

from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.absorbing import absorbing_product
from opwright.backends.cpu.elementwise import map as maps
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.limbs import limbs_in, product_by_limbs
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.loops.products import MatrixProduct
from opwright.scalar import element

# With a shorter side than this for each limb, NumPy's plain loop for integers beats converting them.
_LEAST_SIDE = 32

# Entering `np.errstate` for each call would cost as much as a small product.
_WITHOUT_WARNINGS = Context()
_WITHOUT_WARNINGS.run(np.seterr, all="ignore")

Multiply = Callable[[Array, Array, Array], object]

other_blas: ContextVar[Multiply | None] = ContextVar("other_blas", default=None)
"""A framework's own product of floats. NumPy's threads would wait whole time slices behind the framework's."""
# NumPy makes a product with fewer terms on the calling thread, and with less overhead.
_FEWEST_THREADED = 8192
# Python handles signals only between calls of the BLAS. This many terms take a core about a second in floats.
_TERMS_PER_CALL, _INTEGER_COST = 1 << 35, 16
# A BLAS packs the whole of the other operand for each part, which fewer lines would not repay.
_LEAST_PART = 512


def _conversion(source: Spec, dtype: DType) -> Map:
    return Map(element(source), Spec(source.shape, dtype))


def _converter(source: Spec, array: Array, dtype: DType) -> Callable[[Array], Array]:
    if array.dtype == dtype.numpy:
        return np.asarray
    if source.dtype.compute == source.dtype or source.dtype.compute != dtype:
        return lambda array: array.astype(dtype.numpy)
    # NumPy converts halves one at a time.
    widen, allocate = maps.prepare(_conversion(source, dtype), [array], None), allocator_for(source.sizes, dtype.numpy)

    def widened(array: Array) -> Array:
        widen(array, wide := allocate())
        return wide

    return widened


def variants(loop: MatrixProduct) -> list[Variant]:
    pairs = [(each, each.dtype.compute) for each in loop.inputs]
    pairs.append((Spec(loop.result.shape, loop.result.dtype.compute), loop.result.dtype))
    return [
        variant for spec, dtype in pairs if spec.dtype != dtype for variant in maps.variants(_conversion(spec, dtype))
    ]


def _integer_product(dtype: DType, side: int, a: Array, b: Array, out: Array) -> None:
    peak_a, peak_b = (max(-int(each.min()), int(each.max())) for each in (a, b))
    limbs = 1 if peak_a * peak_b * a.shape[-1] < 2**53 else limbs_in(dtype)
    if side < _LEAST_SIDE * limbs:
        np.matmul(a, b, out)
    else:
        np.copyto(out, product_by_limbs(a, b, limbs, np.ndarray.astype), "unsafe")


def _terms(loop: MatrixProduct) -> int:
    return loop.result.size * loop.left.sizes[-2 if loop.transposed[0] else -1]


def _multiplier(loop: MatrixProduct) -> Multiply:
    dtype = loop.result.dtype
    side = min(size for each in loop.inputs for size in (1, *each.sizes)[-2:])
    if dtype.kind != "float" and side >= _LEAST_SIDE and loop.result.size:
        return partial(_integer_product, dtype, side)
    if dtype.kind == "float" and _terms(loop) >= _FEWEST_THREADED and (multiply := other_blas.get()):
        return multiply
    if len(loop.left.sizes) <= 2 or len(loop.right.sizes) != 2 or not loop.left.size * loop.result.size:
        return np.matmul

    def as_one_matrix(a: Array, b: Array, out: Array) -> Array:
        """NumPy would make one small product for each item of the batch."""
        if a.flags.c_contiguous and out.flags.c_contiguous:
            a, out = a.reshape(-1, len(b)), out.reshape(-1, b.shape[-1])
        return np.matmul(a, b, out)

    return as_one_matrix


def _absorbing(multiply: Multiply, a: Array, b: Array, out: Array) -> None:
    multiply(a, b, out)
    if np.isnan(out.min(initial=0)):
        np.copyto(out, absorbing_product(a, b, np), where=np.isnan(out))


def _in_parts(multiply: Multiply, most_terms: int, a: Array, b: Array, out: Array) -> None:
    """Halve a long product of matrices, or of batches of them, along its batch first."""
    lengths = [size if axis < out.ndim - 2 or size >= 2 * _LEAST_PART else 1 for axis, size in enumerate(out.shape)]
    if out.size * a.shape[-1] <= most_terms or max(lengths) < 2:
        multiply(a, b, out)
        return
    batch = lengths[:-2]
    axis = int(np.argmax(batch if max(batch, default=1) > 1 else lengths)) - out.ndim
    for half in slice(out.shape[axis] // 2), slice(out.shape[axis] // 2, None):
        cut: Any = ..., half, *[slice(None)] * (-1 - axis)
        left = a[cut] if axis != -1 and a.ndim >= -axis and a.shape[axis] > 1 else a
        right = b[cut] if axis != -2 and b.ndim >= -axis and b.shape[axis] > 1 else b
        _in_parts(multiply, most_terms, left, right, out[cut])


def _whole_product(loop: MatrixProduct) -> Multiply:
    multiply = partial(_absorbing, _multiplier(loop)) if loop.absorbing else _multiplier(loop)
    most_terms = _TERMS_PER_CALL if loop.result.dtype.kind == "float" else _TERMS_PER_CALL // _INTEGER_COST
    is_long = _terms(loop) > most_terms and all(len(x.sizes) > 1 for x in loop.inputs)
    return partial(_in_parts, multiply, most_terms) if is_long else multiply


def prepare(loop: MatrixProduct, inputs: Sequence[Array], out: Array | None) -> Step:
    dtype, (swap_left, swap_right), multiply = loop.result.dtype, loop.transposed, _whole_product(loop)
    to_left, to_right = (_converter(*pair, dtype.compute) for pair in zip(loop.inputs, inputs, strict=True))

    def product(left: Array, right: Array, out: Array) -> None:
        left, right = to_left(left), to_right(right)
        multiply(left.mT if swap_left else left, right.mT if swap_right else right, out)

    as_given = not any(loop.transposed) and to_left is to_right is np.asarray

    def step(left: Array, right: Array, out: Array) -> int:
        _WITHOUT_WARNINGS.copy().run(multiply if as_given else product, left, right, out)
        return 0

    if dtype == dtype.compute:
        return step
    allocate = allocator_for(loop.result.sizes, dtype.compute.numpy)
    narrow = maps.prepare(_conversion(Spec(loop.result.shape, dtype.compute), dtype), [allocate()], None)

    def rounded(left: Array, right: Array, out: Array) -> None:
        step(left, right, wide := allocate())
        narrow(wide, out)

    return rounded


LOOPS = {MatrixProduct: Planner(prepare, variants)}

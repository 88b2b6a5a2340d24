"""Matrix products, through the array library's BLAS.

A `Multiply` runs in Python on real arrays, also in a replay, so it takes all its sizes from them.
"""

from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.absorbing import absorbing_product
from opwright.backends.cpu.elementwise import map as maps
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.limbs import limbs_in, product_by_limbs
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import lesser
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
FEWEST_THREADED = 8192
# Python handles signals only between calls of the BLAS. This many terms take a core about a second in floats.
TERMS_PER_CALL, _INTEGER_COST = 1 << 35, 16
# A BLAS packs the whole of the other operand for each part, which fewer lines would not repay.
_LEAST_PART = 512


def prepare(loop: MatrixProduct, inputs: Sequence[Meta], out: Meta | None) -> Step:
    dtype, multiply = loop.result.dtype, _multiply_for(loop)
    to_left, to_right = (converter(*pair, dtype.compute) for pair in zip(loop.inputs, inputs, strict=True))

    def step(left: Array, right: Array, out: Array) -> None:
        in_python(without_warnings, multiply, to_left(left), to_right(right), out)

    return rounding_once(step, loop.result)


def rounding_once(step: Step, result: Spec) -> Step:
    """For a step that writes halves as float32."""
    if result.dtype == result.dtype.compute:
        return step
    wide = Spec(result.shape, result.dtype.compute)
    allocate = allocator_for(wide.sizes, wide.dtype.numpy)
    narrow = _conversion(wide, Meta(wide.sizes, wide.dtype.numpy), result.dtype)

    def rounded(*arrays: Array) -> None:
        step(*arrays[:-1], product := allocate())
        narrow(product, arrays[-1])

    return rounded


def _conversion(source: Spec, array: Meta, dtype: DType) -> Step:
    return maps.prepare(Map(element(source), Spec(source.shape, dtype)), [array], None)


def converter(source: Spec, array: Meta, dtype: DType) -> Callable[[Array], Array]:
    if array.dtype == dtype.numpy:
        return lambda operand: operand
    if source.dtype == dtype or source.dtype.compute != dtype:
        return lambda operand: in_python(np.ndarray.astype, operand, dtype.numpy)
    # NumPy converts halves one at a time.
    widen, allocate = _conversion(source, array, dtype), allocator_for(source.sizes, dtype.numpy)

    def widened(operand: Array) -> Array:
        widen(operand, wide := allocate())
        return wide

    return widened


def _multiply_for(loop: MatrixProduct) -> Multiply:
    dtype, left, right = loop.result.dtype, loop.left.sizes, loop.right.sizes
    terms, is_float = loop.result.size * left[-2 if loop.transposed[0] else -1], dtype.kind == "float"
    multiply: Multiply = np.matmul
    if not is_float and terms and _shortest_side(left, right) >= _LEAST_SIDE:
        multiply = partial(_integer_product, dtype)
    elif is_float and (theirs := other_blas.get()) and terms >= FEWEST_THREADED:
        multiply = theirs
    elif len(left) > 2 and len(right) == 2 and terms:
        multiply = _as_one_matrix
    if loop.absorbing:
        multiply = partial(_absorbing, multiply)
    most_terms = TERMS_PER_CALL if is_float else TERMS_PER_CALL // _INTEGER_COST
    if len(left) > 1 and len(right) > 1 and terms > most_terms:
        multiply = partial(in_parts, multiply, most_terms)
    return partial(_transposing, multiply, *loop.transposed) if any(loop.transposed) else multiply


def _shortest_side(left: Sequence[int], right: Sequence[int]) -> int:
    """A vector is a matrix with a side of 1."""
    return lesser(*(1, *left)[-2:], *(1, *right)[-2:])


def without_warnings(function: Callable[..., object], *arguments: Any) -> None:
    _WITHOUT_WARNINGS.copy().run(function, *arguments)


def _transposing(multiply: Multiply, swaps_a: bool, swaps_b: bool, a: Array, b: Array, out: Array) -> None:
    multiply(a.mT if swaps_a else a, b.mT if swaps_b else b, out)


def _integer_product(dtype: DType, a: Array, b: Array, out: Array) -> None:
    peak_a, peak_b = (max(-int(each.min()), int(each.max())) for each in (a, b))
    limbs = 1 if peak_a * peak_b * a.shape[-1] < 2**53 else limbs_in(dtype)
    if limbs > 1 and _shortest_side(a.shape, b.shape) < _LEAST_SIDE * limbs:
        np.matmul(a, b, out)
    else:
        np.copyto(out, product_by_limbs(a, b, limbs, np.ndarray.astype), "unsafe")


def _as_one_matrix(a: Array, b: Array, out: Array) -> None:
    """NumPy would make one small product for each item of the batch."""
    if a.flags.c_contiguous and out.flags.c_contiguous:
        a, out = a.reshape(-1, len(b)), out.reshape(-1, b.shape[-1])
    np.matmul(a, b, out)


def _absorbing(multiply: Multiply, a: Array, b: Array, out: Array) -> None:
    multiply(a, b, out)
    if np.isnan(out.min(initial=0)):
        np.copyto(out, absorbing_product(a, b, np), where=np.isnan(out))


def in_parts(multiply: Multiply, most_terms: int, a: Array, b: Array, out: Array) -> None:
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
        in_parts(multiply, most_terms, left, right, out[cut])


LOOPS = {MatrixProduct: Planner(prepare)}

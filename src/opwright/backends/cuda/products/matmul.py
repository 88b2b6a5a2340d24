"""Matrix products, through PyTorch's BLAS."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import narrowed, product, widened
from opwright.backends.cuda.products.limbs import limbs_in, product_by_limbs
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, do_nothing, tiles_in
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, replayed
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.symbols import greater
from opwright.loops.products import MatrixProduct

_HALF_SUMS = {
    torch.float16: "allow_fp16_reduced_precision_reduction",
    torch.bfloat16: "allow_bf16_reduced_precision_reduction",
}
_settings = Lock()
_SIDE = 32


@contextmanager
def wide_sums(dtype: object) -> Iterator[None]:
    """By default, PyTorch lets cuBLAS add up the partial sums of halves in half precision."""
    blas, flag = torch.backends.cuda.matmul, _HALF_SUMS.get(dtype)
    with _settings:
        if not flag or not getattr(blas, flag):
            yield
            return
        setattr(blas, flag, False)
        try:
            yield
        finally:
            setattr(blas, flag, True)


def _astype(tensor: Tensor, name: str) -> Tensor:
    return tensor.to(getattr(torch, name))


@triton.jit(do_not_specialize=["rows", "terms"])
def _absorb(
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    left_batches: tl.tuple,
    right_batches: tl.tuple,
    strides: tl.tuple,
    rows: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    SIDE: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Add up a tile's NaNs again, with zeros absorbing. Only the card looks for them, so nothing waits."""
    program, across, down = tl.program_id(0).to(INDEX), tiles_in(columns, SIDE), tiles_in(rows, SIDE)
    batch, row = program // across // down, (program // across % down * SIDE + tl.arange(0, SIDE))[:, None]
    column = (program % across * SIDE + tl.arange(0, SIDE))[None, :]
    places, inside = out + (batch * rows + row) * columns + column, (row < rows) & (column < columns)
    plain = widened(tl.load(places, inside, 0))
    if tl.max((plain != plain).to(tl.int32)) > 0:
        left_row = left + offset(batch, left_batches) + row * strides[0]
        right_column = right + offset(batch, right_batches) + column * strides[3]
        total, term = tl.zeros((SIDE, SIDE), plain.dtype), tl.zeros((), INDEX)
        while term < terms:
            a = widened(tl.load(left_row + term * strides[1], row < rows)).to(plain.dtype)
            b = widened(tl.load(right_column + term * strides[2], column < columns)).to(plain.dtype)
            total, term = total + product(a, b, True), term + 1
        tl.store(places, narrowed(total, out.dtype.element_ty), plain != plain)


def _matrix_model(factor: Meta, is_transposed: bool, missing_axis: int) -> Meta:
    """A vector gains an axis of one element at this place."""
    shape, strides = [*factor.shape], [*factor.strides]
    if is_transposed:
        shape[-2:], strides[-2:] = shape[:-3:-1], strides[:-3:-1]
    if factor.ndim == 1:
        shape.insert(missing_axis, 1)
        strides.insert(missing_axis, 0)
    return Meta(shape, factor.dtype, strides)


def _absorbing(left: Meta, right: Meta, result_sizes: tuple[int, ...]) -> Launch:
    batches = result_sizes[: max(left.ndim, right.ndim) - 2]
    (rows, terms), columns = left.shape[-2:], right.shape[-1]
    layouts = (
        layout_of(each.broadcast_to((*batches, *each.shape[-2:])), range(len(batches))) for each in (left, right)
    )
    return Launch(
        _absorb,
        math.prod(batches) * ceil_div(rows, _SIDE) * ceil_div(columns, _SIDE),
        *(*layouts, (*strides_of(left)[-2:], *strides_of(right)[-2:]), rows, terms, columns),
        reach=greater(reach_of(left, right), math.prod(batches) * rows * columns),
        SIDE=_SIDE,
    )


@replayed
def _multiply(left: Tensor, right: Tensor, out: Tensor, transposed: tuple[bool, bool], dtype: DType) -> None:
    left, right = left.detach(), right.detach()
    left, right = left.mT if transposed[0] else left, right.mT if transposed[1] else right
    if dtype.kind == "float":
        with wide_sums(out.dtype):
            torch.matmul(left.to(out.dtype), right.to(out.dtype), out=out.detach())
    else:
        matrices = left if left.dim() > 1 else left[None], right if right.dim() > 1 else right[:, None]
        out.copy_(product_by_limbs(*matrices, limbs_in(dtype), _astype).reshape(out.shape))


def prepare(loop: MatrixProduct, left: Meta, right: Meta) -> Step:
    absorb: Step = do_nothing
    if loop.absorbing and loop.result.dtype.kind == "float" and loop.result.size:
        matrices = _matrix_model(left, loop.transposed[0], 0), _matrix_model(right, loop.transposed[1], 1)
        absorb = _absorbing(*matrices, loop.result.sizes)

    def step(left: Tensor, right: Tensor, out: Tensor) -> None:
        _multiply(left, right, out, loop.transposed, loop.result.dtype)
        absorb(left, right, out)

    return step


LOOPS = {MatrixProduct: prepare}

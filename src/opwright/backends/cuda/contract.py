"""Matrix products, through PyTorch's BLAS."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import torch

from opwright.backends import Step
from opwright.backends.cuda.layout import Tensor
from opwright.backends.limbs import limbs_in, product_by_limbs
from opwright.loops.contract import MatrixProduct

_HALF_SUMS = {
    torch.float16: "allow_fp16_reduced_precision_reduction",
    torch.bfloat16: "allow_bf16_reduced_precision_reduction",
}
_settings = Lock()


@contextmanager
def _wide_sums(dtype: object) -> Iterator[None]:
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


def prepare(loop: MatrixProduct, left: Tensor, right: Tensor) -> Step:
    dtype, (swap_left, swap_right) = loop.result.dtype, loop.transposed

    def step(left: Tensor, right: Tensor, out: Tensor) -> None:
        left, right = left.detach(), right.detach()
        left, right = left.mT if swap_left else left, right.mT if swap_right else right
        if dtype.kind == "float":
            with _wide_sums(out.dtype):
                torch.matmul(left.to(out.dtype), right.to(out.dtype), out=out.detach())
        else:
            matrices = left if left.dim() > 1 else left[None], right if right.dim() > 1 else right[:, None]
            out.copy_(product_by_limbs(*matrices, limbs_in(dtype), _astype).reshape(out.shape))

    return step


LOOPS = {MatrixProduct: prepare}

"""Products by group, through PyTorch's BLAS. The host waits for the groups' lengths."""

import torch

from opwright.backends import Step
from opwright.backends.absorbing import absorbing_product
from opwright.backends.cuda.indexing.indices import prepare_sort
from opwright.backends.cuda.products.batches import multiply_by_group
from opwright.backends.cuda.products.matmul import wide_sums
from opwright.backends.cuda.runtime.tensors import Tensor, replayed
from opwright.backends.meta import Meta
from opwright.loops.products import GroupProduct

_MOST_COPIED = 1 << 20


def _plain(a: Tensor, b: Tensor, out: Tensor | None) -> Tensor:
    out = a.new_empty((*a.shape[:-1], b.shape[-1])) if out is None else out
    torch.matmul(a, b, out=out)
    return out


def _absorbing(a: Tensor, b: Tensor, out: Tensor | None) -> Tensor:
    out, wide = _plain(a, b, out), torch.promote_types(a.dtype, torch.float32)
    return out.copy_(torch.where(out.isnan(), absorbing_product(a.to(wide), b.to(wide), torch), out))


@replayed
def _multiply(
    left: Tensor, right: Tensor, order: Tensor | None, offsets: Tensor, out: Tensor, transposed: bool, absorbing: bool
) -> None:
    left, right, out = left.detach(), right.detach().mT if transposed else right.detach(), out.detach()
    in_order, borders = out, offsets.cpu().numpy()
    if order is not None:
        left = left[order]
        right, in_order = (right[order], out) if right.dim() == 2 else (right, torch.zeros_like(out))
    with wide_sums(out.dtype):
        multiply_by_group(_plain, _MOST_COPIED, left, right, borders, in_order)
        if absorbing and in_order.isnan().any():
            multiply_by_group(_absorbing, _MOST_COPIED, left, right, borders, in_order)
    if in_order is not out:
        out[order] = in_order


def prepare(loop: GroupProduct, left: Meta, right: Meta, ids: Meta, *_: Meta) -> Step:
    sort = prepare_sort(loop.ids, loop.bound, ids)

    def step(left: Tensor, right: Tensor, *rest: Tensor) -> None:
        found = sort(*rest[:-1])
        _multiply(left, right, found.order, found.offsets, rest[-1], loop.transposed, loop.absorbing)

    return step


LOOPS = {GroupProduct: prepare}

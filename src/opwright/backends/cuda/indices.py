"""Checking indices on the card, before anything is written."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from opwright.backends.cuda.launch import Launch, ceil_div, within
from opwright.backends.cuda.layout import Tensor, layout_of, offset, reach_of
from opwright.loops import Gather, Scatter

_BLOCK = 1024


@triton.jit(do_not_specialize=["slots"])
def _survey(
    indices: tl.tensor,
    keys: tl.tensor,
    flags: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    slots: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(INDEX) * BLOCK
    if start + BLOCK <= count:
        _survey_block(indices, keys, flags, layout, count, slots, start + tl.arange(0, BLOCK), True)
    else:
        _survey_block(indices, keys, flags, layout, count, slots, start + tl.arange(0, BLOCK), False)


@triton.jit
def _survey_block(
    indices: tl.tensor,
    keys: tl.tensor,
    flags: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    WHOLE: tl.constexpr,
) -> None:
    # Programs that raise a flag all write the same byte, so their order does not matter.
    inside = within(places, count, WHOLE)
    index = tl.load(indices + offset(places, layout), inside).to(tl.int64)  # A huge uint64 turns negative.
    outside = inside & ((index < 0) | (index >= slots))
    tl.store(flags, 1, tl.max(outside.to(tl.int32)) > 0)
    if keys is not None:
        follows = inside & (places > 0)
        falls = follows & (index < tl.load(indices + offset(places - 1, layout), follows).to(tl.int64))
        tl.store(flags + 1, 1, tl.max(falls.to(tl.int32)) > 0)
        tl.store(keys + places, index.to(keys.dtype.element_ty), inside)


def prepare_check(loop: Gather | Scatter, indices: Tensor, slots: int) -> Callable[[Tensor, Tensor | None], bool]:
    """A function of the indices that raises for a bad one, and so waits for the card.

    Given `keys` too, it copies the indices there and tells whether they are out of order.
    """
    count = indices.numel()
    if not count:
        return lambda indices, keys: False
    layout, reach = layout_of(indices), reach_of(indices)
    launch = Launch(_survey, ceil_div(count, _BLOCK), layout, count, slots, reach=reach, BLOCK=_BLOCK)

    def check(indices: Tensor, keys: Tensor | None) -> bool:
        flags = indices.new_zeros(2, dtype=torch.int8)
        launch(indices, keys, flags)
        outside, unsorted = flags.tolist()
        if outside:
            loop.check_indices(indices.cpu().numpy())
        return bool(unsorted)

    return check

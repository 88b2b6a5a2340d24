"""A repeat: each position of the result finds its run among the running sums of the lengths."""

from functools import lru_cache

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.gather import gathering
from opwright.backends.cuda.runtime.launch import Launch, ceil_div
from opwright.backends.cuda.runtime.strides import Tensor, as_bits, layout_of, movable, offset, reach_of
from opwright.backends.cuda.runtime.tuning import tile
from opwright.loops.selection import MOST_REPEATS, Repeat

_SEARCHES = 128


@triton.jit
def _run_at(ends: tl.tensor, places: tl.tensor, low: tl.tensor, count: tl.tensor) -> tl.tensor:
    """For each place, the first of `count` runs from `low` that ends after it, or else the last of them."""
    while count > 1:
        half = count // 2
        low = tl.where(tl.load(ends + low + half - 1) <= places, low + half, low)
        count -= half
    return low


@triton.jit(do_not_specialize=["runs", "blocks"])
def _first_runs(
    ends: tl.tensor,
    firsts: tl.tensor,
    runs: tl.tensor,
    blocks: tl.tensor,
    SEARCHES: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The run at the start of each block, and after the last."""
    block = tl.program_id(0).to(INDEX) * SEARCHES + tl.arange(0, SEARCHES)
    tl.store(firsts + block, _run_at(ends, block * BLOCK, block * 0, runs.to(INDEX)), block <= blocks)


@triton.jit(do_not_specialize=["total"])
def _repeat(
    ends: tl.tensor,
    firsts: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    total: tl.tensor,
    layout: tl.tuple,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Without values, it stores the runs' numbers. Whatever `ends` holds, those are in range."""
    block = tl.program_id(0).to(INDEX)
    places, low = block * BLOCK + tl.arange(0, BLOCK), tl.load(firsts + block).to(INDEX)
    run = _run_at(ends, places, places * 0 + low, tl.load(firsts + block + 1).to(INDEX) - low + 1)
    repeated = run if values is None else tl.load(values + offset(run, layout))
    if block * BLOCK + BLOCK <= total:
        tl.store(out + places, repeated)
    else:
        tl.store(out + places, repeated, places < total)


def _checked_total(loop: Repeat, lengths: Tensor, ends: Tensor) -> int:
    if not (runs := len(ends)):
        loop.check_total(0)
        return 0
    # A huge uint64 turns negative. A sum that wraps around does so too, or has passed the limit on its way.
    least, most = ends.aminmax()
    sound = (lengths.to(torch.int64).min() >= 0) & (least >= 0) & (most < MOST_REPEATS)
    if loop.size is not None and ends.is_cuda:
        torch._assert_async(sound & (ends[runs - 1] == loop.size), "lengths must be 0 or more, and add up to size")
        return loop.size
    total = int(torch.where(sound, ends[runs - 1], -1))
    loop.check_total(total if total >= 0 else loop.total(lengths.cpu().numpy()))
    return total


def prepare(loop: Repeat, *inputs: Tensor) -> Step:
    runs, place, numbers = loop.lengths.size, len(inputs) - 1, loop.values is None
    elements = numbers or as_bits(inputs[0]).numel() == runs
    layout, reach, block = layout_of(inputs[0]), reach_of(*inputs), tile("repeat.elements")

    @lru_cache(maxsize=1)
    def launches(total: int) -> tuple[Launch, Launch]:
        blocks, options = ceil_div(total, block), {"reach": max(reach, total + _SEARCHES * block), "BLOCK": block}
        search = Launch(_first_runs, ceil_div(blocks + 1, _SEARCHES), runs, blocks, SEARCHES=_SEARCHES, **options)
        return search, Launch(_repeat, blocks, total, layout, **options)

    def step(*tensors: Tensor) -> tuple[Tensor]:
        values, lengths = tensors[0], tensors[place]
        ends = lengths.to(torch.int64).cumsum(0)
        total = _checked_total(loop, lengths, ends)
        model = ends if numbers else values
        out = model.new_empty(loop.result(total).sizes) if loop.size is None else tensors[-1]
        if out.numel():
            search, launch = launches(total)
            search(ends, firsts := ends.new_empty(ceil_div(total, block) + 1))
            if elements:
                launch(ends, firsts, None if numbers else movable(values), movable(out))
            else:
                launch(ends, firsts, None, ids := ends.new_empty(total))
                gathering(values, ids, loop.axis % values.dim())(values, ids, out)
        return (out,)

    return step


LOOPS = {Repeat: prepare}

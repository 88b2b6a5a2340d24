"""A repeat: each position of the result finds its run among the running sums of the lengths."""

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cuda.indexing.gather import gathering
from opwright.backends.cuda.runtime.faults import planned_operator
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, do_nothing
from opwright.backends.cuda.runtime.strides import bits_model, layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, integer_from, movable, new_tensor, replayed
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.errors import ShapeError
from opwright.core.spec import Spec
from opwright.core.symbols import greater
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


@replayed
def _running_sums(lengths: Tensor) -> Tensor:
    return lengths.to(torch.int64).cumsum(0)


def _checked_total(operator: str, spec: Spec, size: int | None, lengths: Tensor, ends: Tensor) -> int:
    total = 0
    if runs := len(ends):
        # A huge uint64 turns negative. A sum that wraps around does so too, or has passed the limit on its way.
        least, most = ends.aminmax()
        sound = (lengths.to(torch.int64).min() >= 0) & (least >= 0) & (most < MOST_REPEATS)
        if size is not None and ends.is_cuda:
            torch._assert_async(sound & (ends[runs - 1] == size), "lengths must be 0 or more, and add up to size")
            return size
        total = int(torch.where(sound, ends[runs - 1], -1))
    try:
        loop = Repeat(None, spec, size=size)
        loop.check_total(total if total >= 0 else loop.total(lengths.cpu().numpy()))
    except ShapeError as error:
        error.operator = operator
        raise
    return total


def _repeating(loop: Repeat, source: Meta, reach: int, total: int) -> Step:
    """A function of the runs' ends, the values or else the lengths, and the output."""
    if not loop.result(total).size:
        return do_nothing
    runs, block = loop.lengths.size, tile("repeat.elements")
    blocks, options = ceil_div(total, block), {"reach": greater(reach, total + _SEARCHES * block), "BLOCK": block}
    search = Launch(_first_runs, ceil_div(blocks + 1, _SEARCHES), runs, blocks, SEARCHES=_SEARCHES, **options)
    launch, gather = Launch(_repeat, blocks, total, layout_of(source), **options), None
    if loop.values is not None and bits_model(source).size != runs:
        gather = gathering(source, Meta((total,), np.dtype(np.int64)), loop.axis % source.ndim)

    def repeat(ends: Tensor, values: Tensor, out: Tensor) -> None:
        search(ends, firsts := new_tensor(ends, blocks + 1))
        if gather is None:
            launch(ends, firsts, None if loop.values is None else movable(values), movable(out))
        else:
            launch(ends, firsts, None, ids := new_tensor(ends, total))
            gather(values, ids, out)

    return repeat


def prepare(loop: Repeat, *inputs: Meta) -> Step:
    place, reach = len(inputs) - 1, reach_of(*inputs)
    check = _checked_total, planned_operator.get(), Spec(None, loop.lengths.dtype, loop.lengths.name), loop.size
    known = None if loop.size is None else _repeating(loop, inputs[0], reach, loop.size)

    def step(*tensors: Tensor) -> tuple[Tensor]:
        values, ends = tensors[0], _running_sums(tensors[place])
        if known is None:
            total = integer_from(*check, tensors[place], ends)
            repeat = _repeating(loop, inputs[0], reach, total)
            out = new_tensor(ends if loop.values is None else values, loop.result(total).sizes)
        else:
            in_python(*check, tensors[place], ends)
            repeat, out = known, tensors[-1]
        repeat(ends, values, out)
        return (out,)

    return step


LOOPS = {Repeat: prepare}

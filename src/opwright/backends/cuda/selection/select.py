"""Selection: count the chosen positions of each block, wait for the total, then write each block at its offset."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.gather import gathering
from opwright.backends.cuda.jit.numbers import ones_in, widened
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, compiled_in, do_nothing, within
from opwright.backends.cuda.runtime.strides import bits_model, layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, contiguous, integer_from, movable, new_tensor, replayed
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater
from opwright.loops.selection import Compress, Coordinates, FindRuns


@triton.jit
def _mark_block(
    marked: tl.tensor,
    words: tl.tensor,
    counts: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    block: tl.tensor,
    CHANGES: tl.constexpr,
    BLOCK: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    places = block * BLOCK + tl.arange(0, BLOCK)
    inside = within(places, count, WHOLE)
    value = widened(tl.load(marked + offset(places, layout), inside))
    if CHANGES:
        marks = (places == 0) | (value != widened(tl.load(marked + offset(places - 1, layout), inside & (places > 0))))
    else:
        marks = value != 0
    bits = tl.reshape((inside & marks).to(tl.uint32), (BLOCK // 32, 32)) << tl.arange(0, 32).to(tl.uint32)[None, :]
    packed = tl.sum(bits, 1)
    tl.store(words + block * (BLOCK // 32) + tl.arange(0, BLOCK // 32), packed.to(tl.int32))
    tl.store(counts + block, tl.sum(ones_in(packed)).to(tl.int64))


@triton.jit(do_not_specialize=["count"])
def _count_marks(
    marked: tl.tensor,
    words: tl.tensor,
    counts: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    CHANGES: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Keep the marks as bits, 32 to a word."""
    block = tl.program_id(0).to(INDEX)
    if block * BLOCK + BLOCK <= count:
        _mark_block(marked, words, counts, layout, count, block, CHANGES, BLOCK, True)
    else:
        _mark_block(marked, words, counts, layout, count, block, CHANGES, BLOCK, False)


@triton.jit
def _write_marked(
    words: tl.tensor,
    ends: tl.tensor,
    coordinates: tl.tensor,
    source: tl.tensor,
    values: tl.tensor,
    source_layout: tl.tuple,
    sizes: tl.tuple,
    SPARSE: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Store the coordinates in an array of `sizes`, given from the innermost out, or the elements, or both.

    If marks are SPARSE, each lane goes through one word's. Otherwise there is a lane for every bit.
    """
    block = tl.program_id(0).to(INDEX)
    number = block * (BLOCK // 32) + tl.arange(0, BLOCK // 32)
    word = tl.load(words + number).to(tl.uint32)
    ones = ones_in(word).to(tl.int32)
    slot = tl.where(block > 0, tl.load(ends + block - 1, block > 0), 0).to(INDEX) + tl.cumsum(ones) - ones
    if SPARSE:
        left = tl.max(ones)
        while left > 0:
            place = number * 32 + ones_in((word ^ word - 1) >> 1).to(INDEX)
            _write(coordinates, source, values, source_layout, sizes, slot, place, word != 0)
            word, slot, left = word & word - 1, slot + 1, left - 1
    else:
        bit = tl.arange(0, 32)[None, :]
        up_to = word[:, None] << (31 - bit).to(tl.uint32)
        # Flat, or Triton would give a warp's lanes different words, whose slots lie far apart.
        slots = tl.reshape(slot[:, None] + ones_in(up_to).to(INDEX) - 1, (BLOCK,))
        places, marks = block * BLOCK + tl.arange(0, BLOCK), tl.reshape(up_to >> 31 != 0, (BLOCK,))
        _write(coordinates, source, values, source_layout, sizes, slots, places, marks)


@triton.jit
def _write(
    coordinates: tl.tensor,
    source: tl.tensor,
    values: tl.tensor,
    layout: tl.tuple,
    sizes: tl.tuple,
    slot: tl.tensor,
    place: tl.tensor,
    marks: tl.tensor,
) -> None:
    if values is not None:
        tl.store(values + slot, tl.load(source + offset(place, layout), marks), marks)
    if coordinates is not None:
        for axis in tl.static_range(len(sizes) + 1):
            coordinate = place % sizes[axis] if axis < len(sizes) else place
            tl.store(coordinates + (slot + 1) * (len(sizes) + 1) - 1 - axis, coordinate, marks)
            if axis < len(sizes):
                place //= sizes[axis]


def _sum_in_place(counts: Tensor) -> Tensor:
    """Gives the total."""
    return counts.cumsum_(0)[-1]


def _selecting(
    marked: Meta, source: Meta, sizes: tuple[int, ...], changes: bool
) -> Callable[[Tensor], tuple[int, Callable[..., None]]]:
    """A function from the marked tensor to the number of marks, and to what writes (coordinates, source, values)."""
    count, block = marked.size, tile("select.elements")
    blocks = ceil_div(count, block)
    options = {"reach": greater(reach_of(marked, source), count * len(sizes)), "BLOCK": block}
    count_marks = Launch(_count_marks, blocks, layout_of(marked), count, CHANGES=changes, **options)
    arguments, density = (layout_of(source), tuple(map(compiled_in, sizes[:0:-1]))), tile("select.sparse")
    dense, sparse = (Launch(_write_marked, blocks, *arguments, SPARSE=each, **options) for each in (False, True))

    def counted(marked: Tensor) -> tuple[int, Callable[..., None]]:
        if not count:
            return 0, do_nothing
        words = new_tensor(marked, blocks * block // 32, torch.int32)
        count_marks(marked, words, ends := new_tensor(marked, blocks, torch.int64))
        total = integer_from(_sum_in_place, ends)
        return total, partial(sparse if total * density < count else dense, words, ends) if total else do_nothing

    return counted


@replayed
def _run_lengths(starts: Tensor, end: int) -> Tensor:
    starts[-1:].fill_(end)
    return starts.diff()


def prepare_runs(loop: FindRuns, source: Meta) -> Step:
    counted = _selecting(source, source, (source.size,), True)

    def step(source: Tensor) -> tuple[Tensor, Tensor]:
        total, write = counted(source)
        values, starts = new_tensor(source, total), new_tensor(source, total + 1, torch.int64)
        write(starts, movable(source), movable(values))
        return values, _run_lengths(starts, loop.source.size)

    return step


def prepare_locate(loop: Coordinates, condition: Meta) -> Step:
    counted, rank = _selecting(condition, condition, condition.shape or (1,), False), condition.ndim

    def step(condition: Tensor) -> tuple[Tensor]:
        total, write = counted(condition)
        coordinates = new_tensor(condition, (total, rank), torch.int64)
        if rank:
            write(coordinates, None, None)
        return (coordinates,)

    return step


def prepare_compress(loop: Compress, source: Meta, condition: Meta) -> Step:
    counted, elements = (
        _selecting(condition, source, (condition.size,), False),
        bits_model(source).size == condition.size,
    )
    slices, axis = (Meta((source.size,), source.dtype), 0) if loop.axis is None else (source, loop.axis % source.ndim)

    def step(source: Tensor, condition: Tensor) -> tuple[Tensor]:
        total, write = counted(condition)
        result = loop.result(total)
        out = new_tensor(source, result.sizes)
        if elements:
            write(None, movable(source), movable(out))
        elif result.size:
            gather = gathering(slices, Meta((total,), np.dtype(np.int64)), axis)
            write(places := new_tensor(condition, total, torch.int64), None, None)
            gather(contiguous(source) if loop.axis is None else source, places, out)
        return (out,)

    return step


LOOPS = {FindRuns: prepare_runs, Coordinates: prepare_locate, Compress: prepare_compress}

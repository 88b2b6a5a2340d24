"""Running sums. Each segment is summed, those sums are scanned in the same way, and each segment starts from its own.

Triton's scan takes an order that follows the registers' layout, and so the strides and the alignment. Floats that are
not dense and aligned are therefore copied first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import narrowed, neutral, widened
from opwright.backends.cuda.runtime.launch import (
    VECTOR_BYTES,
    Launch,
    ceil_div,
    compiled_in,
    do_nothing,
    fitted,
    tiles_in,
)
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor, replayed
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.loops.reductions import Scan


@triton.jit
def _scan(
    source: tl.tensor,
    starts: tl.tensor,
    target: tl.tensor,
    line_layout: tl.tuple,
    axis_layout: tl.tuple,
    lines: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    ONLY_TOTALS: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    REVERSE: tl.constexpr,
    WIDE: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    STEPS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Starts and totals are shaped (segments, lines), with the segments in the order of the scan."""
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(lines, LINES)
    segment, line = program // tiles, (program % tiles * LINES + tl.arange(0, LINES))[:, None]
    wanted, origin, lane = line < lines, offset(line, line_layout), tl.arange(0, TERMS)[None, :]
    carry = tl.broadcast_to(tl.zeros((), WIDE) if EXCLUSIVE else neutral(WIDE), (LINES, 1))
    if starts is not None:
        before = (segment - 1) * lines + line
        carry = tl.where(before >= 0, tl.load(starts + before, wanted & (before >= 0)), carry)
    for step in range(STEPS):
        term = (segment * STEPS + step) * TERMS + lane
        read = term - 1 if EXCLUSIVE else term
        inside = wanted & (term < length) & (read >= 0)
        value = tl.load(source + origin + offset(length - 1 - read if REVERSE else read, axis_layout), inside)
        value = tl.where(inside, widened(value).to(WIDE), neutral(WIDE))
        if not ONLY_TOTALS:
            place = (line // inner * length + (length - 1 - term if REVERSE else term)) * inner + line % inner
            tl.store(
                target + place, narrowed(carry + tl.cumsum(value, 1), target.dtype.element_ty), wanted & (term < length)
            )
        carry += tl.sum(value, 1, keep_dims=True)
    if ONLY_TOTALS:
        tl.store(target + segment * lines + line, carry, wanted)


def _scanner(
    source: Meta, axes: Sequence[int], around: tuple[int, int, int], wide: str, exclusive: bool, reverse: bool
) -> Callable[[Tensor, Tensor], None]:
    outer, length, inner = around
    lines, kept = outer * inner, [axis for axis in range(source.ndim) if axis not in axes]
    elements = tile("scan.elements")
    along = fitted(length, elements // fitted(inner, tile("scan.columns")))
    across, steps = fitted(lines, elements // along), fitted(ceil_div(length, along), tile("scan.steps"))
    segments = ceil_div(length, steps * along)

    def launch(only_totals: bool) -> Any:
        return Launch(
            _scan,
            (segments - only_totals) * ceil_div(lines, across),
            *(layout_of(source, kept), layout_of(source, axes), lines, length, compiled_in(inner)),
            reach=reach_of(source),
            ONLY_TOTALS=only_totals,
            EXCLUSIVE=exclusive,
            REVERSE=reverse,
            WIDE=getattr(tl, wide),
            LINES=across,
            TERMS=along,
            STEPS=steps,
        )

    scan, shape, dtype = launch(False), (segments - 1, lines), getattr(torch, wide)
    if segments == 1:
        return lambda source, out: scan(source, None, out)
    add_up, scan_totals = launch(True), _scanner(Meta(shape, np.dtype(wide)), [0], (1, *shape), wide, False, False)

    def step(source: Tensor, out: Tensor) -> None:
        totals, starts = (new_tensor(source, shape, dtype) for _ in range(2))
        add_up(source, None, totals)
        scan_totals(totals, starts)
        scan(source, starts, out)

    return step


@replayed
def _dense_and_aligned(tensor: Tensor) -> Tensor:
    suits = tensor.is_contiguous() and not tensor.data_ptr() % VECTOR_BYTES
    return tensor if suits else tensor.clone(memory_format=torch.contiguous_format)


@replayed
def _aligned_target(out: Tensor) -> Tensor:
    return torch.empty_like(out) if out.data_ptr() % VECTOR_BYTES else out


@replayed
def _hand_over(target: Tensor, out: Tensor) -> None:
    if target is not out:
        out.copy_(target)


def prepare(loop: Scan, source: Meta) -> Step:
    if not loop.source.size:
        return do_nothing
    axes = range(source.ndim) if loop.axis is None else [loop.axis]
    if loop.result.dtype.kind != "float":
        return _scanner(source, axes, loop.around, loop.result.dtype.name, loop.exclusive, loop.reverse)
    dense = Meta(source.shape, source.dtype)
    scan = _scanner(dense, axes, loop.around, "float64", loop.exclusive, loop.reverse)

    def step(source: Tensor, out: Tensor) -> None:
        scan(_dense_and_aligned(source), target := _aligned_target(out))
        _hand_over(target, out)

    return step


LOOPS = {Scan: prepare}

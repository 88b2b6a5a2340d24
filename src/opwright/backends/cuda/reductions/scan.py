"""Running sums. Each segment is summed, those sums are scanned in the same way, and each segment starts from its own.

Triton's scan takes an order that follows the registers' layout, and so the strides and the alignment. Floats that are
not dense and aligned are therefore copied first.
"""

from collections.abc import Callable, Sequence
from typing import Any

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
from opwright.backends.cuda.runtime.strides import Tensor, layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tuning import tile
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
    source: Tensor, axes: Sequence[int], around: tuple[int, int, int], wide: str, exclusive: bool, reverse: bool
) -> Callable[[Tensor, Tensor], None]:
    outer, length, inner = around
    lines, kept = outer * inner, [axis for axis in range(source.dim()) if axis not in axes]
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

    add_up, scan, shape, dtype = launch(True), launch(False), (segments - 1, lines), getattr(torch, wide)
    if segments == 1:
        return lambda source, out: scan(source, None, out)
    scan_totals = _scanner(torch.empty(shape, dtype=dtype, device="meta"), [0], (1, *shape), wide, False, False)

    def step(source: Tensor, out: Tensor) -> None:
        totals, starts = (source.new_empty(shape, dtype=dtype) for _ in range(2))
        add_up(source, None, totals)
        scan_totals(totals, starts)
        scan(source, starts, out)

    return step


def prepare(loop: Scan, source: Tensor) -> Step:
    if not loop.source.size:
        return do_nothing
    axes = range(source.dim()) if loop.axis is None else [loop.axis]
    if loop.result.dtype.kind != "float":
        return _scanner(source, axes, loop.around, loop.result.dtype.name, loop.exclusive, loop.reverse)
    dense = source.new_empty(source.shape, device="meta")
    scan = _scanner(dense, axes, loop.around, "float64", loop.exclusive, loop.reverse)

    def step(source: Tensor, out: Tensor) -> None:
        if not source.is_contiguous() or source.data_ptr() % VECTOR_BYTES:
            source = source.clone(memory_format=torch.contiguous_format)
        if out.data_ptr() % VECTOR_BYTES:
            scan(source, aligned := torch.empty_like(out))
            out.copy_(aligned)
        else:
            scan(source, out)

    return step


LOOPS = {Scan: prepare}

"""Running sums. Each segment is summed, those sums are scanned in the same way, and each segment starts from its own.

Triton's own scan takes an order that depends on the layout, so floats go through explicit steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.launch import Launch, ceil_div, compiled_in, do_nothing, fitted, tiles_in
from opwright.backends.cuda.layout import Tensor, layout_of, offset, reach_of
from opwright.backends.cuda.numbers import narrowed, neutral, widened
from opwright.backends.cuda.reduce import in_pairs, tile_for
from opwright.loops.reduce import Scan

_LONGEST_TILE, _MOST_STEPS = 256, 16


@triton.jit
def _running(values: tl.tensor) -> tl.tensor:
    if values.dtype.is_floating():
        lane = tl.broadcast_to(tl.arange(0, values.shape[1])[None, :], values.shape)
        for level in tl.static_range(16):
            if 1 << level < values.shape[1]:
                earlier = tl.gather(values, tl.maximum((lane >> level << level) - 1, 0), 1)
                values = tl.where(lane >> level & 1 != 0, values + earlier, values)
    else:
        values = tl.cumsum(values, 1)
    return values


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
                target + place, narrowed(carry + _running(value), target.dtype.element_ty), wanted & (term < length)
            )
        carry += in_pairs(value, False)
    if ONLY_TOTALS:
        tl.store(target + segment * lines + line, carry, wanted)


def _scanner(
    source: Tensor, axes: Sequence[int], around: tuple[int, int, int], wide: str, exclusive: bool, reverse: bool
) -> Callable[[Tensor, Tensor], None]:
    outer, length, inner = around
    lines, kept = outer * inner, [axis for axis in range(source.dim()) if axis not in axes]
    across, along = tile_for(lines, length, inner, _LONGEST_TILE)
    steps = fitted(ceil_div(length, along), _MOST_STEPS)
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
    wide = "float64" if loop.result.dtype.kind == "float" else loop.result.dtype.name
    return _scanner(source, axes, loop.around, wide, loop.exclusive, loop.reverse)


LOOPS = {Scan: prepare}

"""The kernels that visit windows over planes tap by tap. A lane owns one element of the result."""

import triton
import triton.language as tl

from opwright.backends.cuda.jit.numbers import divided, narrowed, widened
from opwright.backends.cuda.pooling.spans import as_term, merged, padding_like
from opwright.backends.cuda.runtime.strides import offset

# The places in the tuple that describes an axis.
_WIDTH, _SIZE, _STRIDE, _DILATION, _LEFT, _COUNT, _LOW, _HIGH = map(tl.constexpr, range(8))


@triton.jit
def _taps_before(number: tl.tensor, edge: tl.tensor, axis: tl.tuple) -> tl.tensor:
    """How many of a window's taps lie before this position of the padded axis."""
    distance = tl.maximum(edge - number * axis[_STRIDE], 0)
    return tl.minimum((distance + axis[_DILATION] - 1) // axis[_DILATION], axis[_SIZE])


@triton.jit
def _divisor(row: tl.tensor, column: tl.tensor, down: tl.tuple, across: tl.tuple, dtype: tl.constexpr) -> tl.tensor:
    rows = _taps_before(row, down[_HIGH], down) - _taps_before(row, down[_LOW], down)
    columns = _taps_before(column, across[_HIGH], across) - _taps_before(column, across[_LOW], across)
    # Masked lanes lie outside every window.
    return tl.maximum(rows, 1).to(dtype) * tl.maximum(columns, 1).to(dtype)


@triton.jit
def _taps_inside(number: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The position of a window's first tap that is no padding, and how many there are."""
    skipped = _taps_before(number, axis[_LEFT], axis)
    first = number * axis[_STRIDE] + skipped * axis[_DILATION] - axis[_LEFT]
    return first, _taps_before(number, tl.cast(axis[_LEFT], number.dtype) + axis[_WIDTH], axis) - skipped


@triton.jit
def _element(layout: tl.tuple, plane: tl.tensor, row: tl.tensor, column: tl.tensor, channel: tl.tensor) -> tl.tensor:
    return offset(plane, layout[0]) + row * layout[1] + column * layout[2] + offset(channel, layout[3])


@triton.jit
def pool(
    source: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    layout: tl.tuple,
    values_layout: tl.tuple,
    outer: tl.tensor,
    inner: tl.tensor,
    down: tl.tuple,
    across: tl.tuple,
    turns: tl.tuple,
    TASK: tl.constexpr,
    WIDE: tl.constexpr,
    UNROLLED: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each lane is a window. `turns` is the most taps that one has inside each axis."""
    lane = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    channel, column, line = lane % inner, lane // inner % across[_COUNT], lane // inner // across[_COUNT]
    row, plane = line % down[_COUNT], line // down[_COUNT]
    top, rows = _taps_inside(row, down)
    left, columns = _taps_inside(column, across)
    corner, inside = source + _element(layout, plane, top, left, channel), plane < outer

    padding = padding_like(widened(tl.load(corner, lane < 0, 0)), "max" if TASK == "argmax" else TASK)
    if WIDE:
        padding = padding.to(tl.float64)
    total, best_row, best_column = padding, top, left
    tap_row = tl.full((), 0, INDEX)
    while tap_row < turns[0]:
        done, along = tl.full((), 0, INDEX), padding
        while done < turns[1]:
            for each in tl.static_range(UNROLLED):
                rise, run = tap_row * down[_DILATION], (done + each) * across[_DILATION]
                present = inside & (tap_row < rows) & (done + each < columns)
                value = widened(tl.load(corner + rise * layout[1] + run * layout[2], present))
                term = tl.where(present, as_term(value, TASK), padding)
                if TASK == "argmax":
                    better = (term > total) | ((term != term) & (total == total))
                    total = tl.where(better, term, total)
                    best_row, best_column = (
                        tl.where(better, top + rise, best_row),
                        tl.where(better, left + run, best_column),
                    )
                else:
                    along = merged(along, term, TASK)
            done += UNROLLED
        if TASK != "argmax":
            total = merged(total, along, TASK)
        tap_row += 1

    if values is not None:
        result = tl.load(values + _element(values_layout, plane, best_row, best_column, channel), inside)
    elif TASK == "argmax":
        result = (best_row * across[_WIDTH] + best_column).to(out.dtype.element_ty)
    elif TASK == "mean":
        result = narrowed(divided(total, _divisor(row, column, down, across, total.dtype)), out.dtype.element_ty)
    elif TASK == "nanmean":
        result = divided(total, tl.load(out + lane, inside, 1).to(total.dtype)).to(out.dtype.element_ty)
    else:
        result = narrowed(total, out.dtype.element_ty)
    tl.store(out + lane, result, inside)


@triton.jit
def _holder(position: tl.tensor, turn: tl.tensor, axis: tl.tuple, BY_TAPS: tl.constexpr) -> tl.tuple:
    """One of the windows that may hold a position, going by its taps or by the latest windows; and whether it does."""
    padded = position + axis[_LEFT]
    number = tl.maximum(padded - turn * axis[_DILATION], 0) // axis[_STRIDE]
    if not BY_TAPS:
        number = tl.minimum(padded // axis[_STRIDE], axis[_COUNT] - 1) - turn
    distance = padded - number * axis[_STRIDE]
    tap = tl.broadcast_to(turn, position.shape) if BY_TAPS else distance // axis[_DILATION]
    return number, (number >= 0) & (number < axis[_COUNT]) & (tap < axis[_SIZE]) & (tap * axis[_DILATION] == distance)


@triton.jit
def unpool(
    source: tl.tensor,
    chosen: tl.tensor,
    out: tl.tensor,
    layout: tl.tuple,
    outer: tl.tensor,
    inner: tl.tensor,
    down: tl.tuple,
    across: tl.tuple,
    turns: tl.tuple,
    ROWS_BY_TAPS: tl.constexpr,
    BY_TAPS: tl.constexpr,
    WIDE: tl.constexpr,
    UNROLLED: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each lane is a position. It gets the value of each window that has `chosen` it, or else a share of each."""
    lane = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    channel, column, line = lane % inner, lane // inner % across[_WIDTH], lane // inner // across[_WIDTH]
    row, plane = line % down[_WIDTH], line // down[_WIDTH]
    zeros = tl.full((BLOCK,), 0, tl.float64 if WIDE or out.dtype.element_ty == tl.float64 else tl.float32)
    total, turn = zeros, tl.full((), 0, INDEX)
    while turn < turns[0]:
        window_row, holds_row = _holder(row, turn, down, ROWS_BY_TAPS)
        done, along = tl.full((), 0, INDEX), zeros
        while done < turns[1]:
            for each in tl.static_range(UNROLLED):
                number, holds = _holder(column, done + each, across, BY_TAPS)
                holds &= holds_row & (plane < outer)
                if chosen is not None:
                    place = ((plane * down[_COUNT] + window_row) * across[_COUNT] + number) * inner + channel
                    holds &= tl.load(chosen + place, holds, -1) == row * across[_WIDTH] + column
                value = widened(tl.load(source + _element(layout, plane, window_row, number, channel), holds, 0))
                if chosen is None:
                    value = divided(value, _divisor(window_row, number, down, across, value.dtype))
                along += value
            done += UNROLLED
        total += along
        turn += 1
    tl.store(out + lane, narrowed(total, out.dtype.element_ty), plane < outer)

"""The kernels that total spans of one axis: sums or maxima. `lines.py` says how they are used.

A `TASK` is "mean" or "max"; or to skip NaNs "nanmax", or "count" and then "nanmean", which divides by what that left.
"""

import triton
import triton.language as tl

from opwright.backends.cuda.jit.numbers import divided, narrowed, widened
from opwright.backends.cuda.runtime.launch import tiles_in
from opwright.backends.cuda.runtime.strides import offset


@triton.jit
def padding_like(value: tl.tensor, TASK: tl.constexpr) -> tl.tensor:
    """What changes no total."""
    if TASK == "nanmax":
        padding = tl.full(value.shape, float("nan"), value.dtype)
    elif TASK == "max" and value.dtype.is_floating():
        padding = tl.full(value.shape, float("-inf"), value.dtype)
    elif TASK == "max" and value.dtype.is_int_signed():
        padding = tl.full(value.shape, -(1 << value.dtype.primitive_bitwidth - 1), value.dtype)
    else:
        padding = tl.full(value.shape, 0, value.dtype)
    return padding


@triton.jit
def as_term(value: tl.tensor, TASK: tl.constexpr) -> tl.tensor:
    if TASK == "count":
        value = (value == value).to(value.dtype)
    elif TASK == "nanmean":
        value = tl.where(value == value, value, 0)
    return value


@triton.jit
def merged(a: tl.tensor, b: tl.tensor, TASK: tl.constexpr) -> tl.tensor:
    if TASK == "nanmax":
        total = tl.where((b > a) | (a != a), b, a)
    elif TASK == "max":
        total = tl.maximum(a, b, tl.PropagateNan.ALL).to(a.dtype)
    else:
        total = a + b
    return total


@triton.jit
def _over_divisor(value: tl.tensor, window: tl.tensor, divisors: tl.tuple) -> tl.tensor:
    """`divisors` has the windows' stride and size, and the part of the padded axis that counts."""
    start = window * divisors[0]
    divisor = tl.minimum(start + divisors[1], divisors[3]) - tl.maximum(start, divisors[2])
    # Masked lanes lie outside every window, and must stay 0.
    return divided(value, tl.maximum(divisor, 1).to(value.dtype))


@triton.jit
def _term(
    line: tl.tensor, stride: tl.tensor, position: tl.tensor, inside: tl.tensor, shares: tl.tuple, TASK: tl.constexpr
) -> tl.tensor:
    value = as_term(widened(tl.load(line + position * stride, inside, 0)), TASK)
    if TASK != "mean":
        value = tl.where(inside, value, padding_like(value, TASK))
    if shares is not None:
        value = _over_divisor(value, position, shares)
    return value


@triton.jit
def _across(total: tl.tensor, TASK: tl.constexpr) -> tl.tensor:
    """Each row's total, by pairs. The order of `tl.sum` follows the registers' layout, and so the input's alignment."""
    for _ in tl.static_range(total.shape[1].value.bit_length() - 1):
        even, odd = tl.split(tl.reshape(total, (total.shape[0], total.shape[1] // 2, 2)))
        total = merged(even, odd, TASK)
    return total


@triton.jit
def _side_by_side(columns: tl.tuple) -> tl.tensor:
    """A tile from eight columns."""
    even = tl.join(tl.join(columns[0], columns[4]), tl.join(columns[2], columns[6]))
    odd = tl.join(tl.join(columns[1], columns[5]), tl.join(columns[3], columns[7]))
    return tl.reshape(tl.join(even, odd), (columns[0].shape[0], 8))


@triton.jit
def total_spans(
    source: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    outer_layout: tl.tuple,
    stride: tl.tensor,
    inner_layout: tl.tuple,
    length: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    count: tl.tensor,
    spans: tl.tuple,
    edges: tl.tuple,
    pieces: tl.tensor,
    taps: tl.tensor,
    shares: tl.tuple,
    means: tl.tuple,
    TASK: tl.constexpr,
    BY_COUNTS: tl.constexpr,
    WIDE: tl.constexpr,
    UNROLLED: tl.constexpr,
    GROUP: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each lane sums one piece of one span, TAP_BLOCK taps at a time, onto its element of `base`.

    `spans` has their start, size and stride. With `edges`, the starts of the first group's two, the sum is the core
    of GROUP outputs. Terms are divided by the divisors `shares`, and results by `means` or the counts in `out`.
    """
    lane = (tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK))[:, None]
    groups = tiles_in(count, GROUP)
    column, group, row = lane % inner, lane // inner % groups, lane // inner // groups
    inside, line = row < outer, source + offset(row, outer_layout) + offset(column, inner_layout)

    start = spans[0] + group // pieces * spans[2]
    low = tl.maximum(start, 0) + group % pieces * taps
    high = tl.minimum(tl.minimum(start + spans[1], length), low + taps)
    position = low + tl.arange(0, TAP_BLOCK)[None, :]
    total = _term(line, stride, position, inside & (position < high), shares, TASK)
    for _ in tl.static_range(1, UNROLLED):
        position += TAP_BLOCK
        total = merged(total, _term(line, stride, position, inside & (position < high), shares, TASK), TASK)
    if not UNROLLED:
        done, carried = tl.full((), TAP_BLOCK, INDEX), total.to(tl.float64) if WIDE else total
        while done < taps:
            term = _term(line, stride, position + done, inside & (position + done < high), shares, TASK)
            carried, done = merged(carried, term, TASK), done + TAP_BLOCK
        total = carried.to(total.dtype)
    total = _across(total, TASK)
    if base is not None:
        total = merged(total, tl.load(base + lane, inside), TASK)

    first = group * GROUP
    if edges is not None:
        sums: tl.tuple = (total,)
        for each in tl.static_range(GROUP - 2, -1, -1):
            tap = edges[0] + first + each
            total = merged(total, _term(line, stride, tap, inside & (tap >= 0) & (tap < length), shares, TASK), TASK)
            sums = (total,) + sums  # noqa: RUF005 (Triton has no starred tuples)
        columns: tl.tuple = (total,)
        prefix = padding_like(total, TASK)
        for each in tl.static_range(GROUP - 1):
            tap = edges[1] + first + each
            prefix = merged(prefix, _term(line, stride, tap, inside & (tap >= 0) & (tap < length), shares, TASK), TASK)
            columns += (merged(sums[each + 1], prefix, TASK),)
        total = _side_by_side(columns)
        window = first + tl.arange(0, GROUP)[None, :]
        place, inside = (row * count + window) * inner + column, inside & (window < count)
    else:
        window, place = first, lane
    if BY_COUNTS:
        total = divided(total, tl.load(out + place, inside, 1))
    elif means is not None:
        total = _over_divisor(total, window, means)
    tl.store(out + place, narrowed(total, out.dtype.element_ty), inside)


@triton.jit
def spread_spans(
    source: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    outer_layout: tl.tuple,
    stride: tl.tensor,
    inner_layout: tl.tuple,
    length: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    width: tl.tensor,
    pad: tl.tensor,
    blocks: tl.tensor,
    shares: tl.tuple,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each position gets the shares of the first TAPS windows that may hold it, and from `base` those of the rest.

    `base` has a sum for each of the `blocks` of one stride that the unpadded axis meets.
    """
    lane = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    column, padded, row = lane % inner, lane // inner % width + pad, lane // inner // width
    inside, line = row < outer, source + offset(row, outer_layout) + offset(column, inner_layout)
    last = padded // shares[0]
    earliest = last - (shares[1] - 1) // shares[0]
    total = tl.full((BLOCK,), 0, tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32)
    for each in tl.static_range(TAPS):
        window = earliest + each
        holds = (window >= 0) & (window < length) & (window <= last) & (padded < window * shares[0] + shares[1])
        total += _term(line, stride, window, inside & holds, shares, "mean")
    if base is not None:
        total += tl.load(base + (row * blocks + last - pad // shares[0]) * inner + column, inside)
    tl.store(out + lane, narrowed(total, out.dtype.element_ty), inside)

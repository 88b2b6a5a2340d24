"""Running totals. Each segment is folded, those states are scanned in the same way, and each starts from its own.

Triton's scan takes an order that follows the registers' layout, and so the strides and the alignment. Floats to add or
multiply that are not dense and aligned are therefore copied first.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.folds import (
    functions_of,
    result_function,
    running_function,
    scatter_functions,
    single_function,
)
from opwright.backends.cuda.jit.numbers import bits_of, narrowed, widened
from opwright.backends.cuda.jit.states import chosen_fields, loaded_fields, repeated_fields, store_fields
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
from opwright.core.spec import Spec
from opwright.loops.reductions import Scan


@triton.jit
def _last(state: tl.tuple) -> tl.tuple:
    """Of each row, as a column."""
    fields: tl.tuple = ()
    is_last = tl.arange(0, state[0].shape[1])[None, :] == state[0].shape[1] - 1
    for field in tl.static_range(len(state)):
        bits = tl.sum(tl.where(is_last, bits_of(state[field]), 0), 1, keep_dims=True)
        fields += (bits.to(state[field].dtype, bitcast=True),)
    return fields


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
    pitch: tl.tensor,
    totals_pitch: tl.tensor,
    ONLY_TOTALS: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    REVERSE: tl.constexpr,
    START: tl.constexpr,
    NOTHING: tl.constexpr,
    SINGLE: tl.constexpr,
    MERGE: tl.constexpr,
    RUNNING: tl.constexpr,
    RESULT: tl.constexpr,
    WIDE: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    STEPS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Starts and totals are shaped (fields, segments, lines), with the segments in the order of the scan.

    Without SINGLE, the source and the target hold such states too. Without RUNNING, it adds.
    """
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(lines, LINES)
    segment, line = program // tiles, (program % tiles * LINES + tl.arange(0, LINES))[:, None]
    wanted, origin, lane = line < lines, offset(line, line_layout), tl.arange(0, TERMS)[None, :]
    carry = repeated_fields(START() if EXCLUSIVE else NOTHING(), LINES, 1)
    if starts is not None:
        before = (segment - 1) * lines + line
        earlier = loaded_fields(starts + before, totals_pitch, carry, wanted & (before >= 0))
        carry = chosen_fields(before >= 0, earlier, carry)
    for step in range(STEPS):
        term = (segment * STEPS + step) * TERMS + lane
        read = term - 1 if EXCLUSIVE else term
        inside = wanted & (term < length) & (read >= 0)
        places = source + origin + offset(length - 1 - read if REVERSE else read, axis_layout)
        if SINGLE is None:
            state = loaded_fields(places, pitch, carry, inside)
        else:
            state = SINGLE(widened(tl.load(places, inside)).to(WIDE))
        state = chosen_fields(inside, state, NOTHING())
        totals = (tl.cumsum(state[0], 1),) if RUNNING is None else RUNNING(state)
        if not ONLY_TOTALS:
            place = (line // inner * length + (length - 1 - term if REVERSE else term)) * inner + line % inner
            if SINGLE is None:
                store_fields(target + place, pitch, MERGE(carry, totals), wanted & (term < length))
            else:
                answer = RESULT(MERGE(carry, totals), None, None)[0]
                tl.store(target + place, narrowed(answer, target.dtype.element_ty), wanted & (term < length))
        carry = MERGE(carry, (tl.sum(state[0], 1, keep_dims=True),) if RUNNING is None else _last(totals))
    if ONLY_TOTALS:
        store_fields(target + segment * lines + line, totals_pitch, carry, wanted)


def _scanner(loop: Scan, source: Meta, *, of_states: bool = False) -> Callable[[Tensor, Tensor], None]:
    (outer, length, inner), fold = loop.around, loop.fold
    axes = range(source.ndim) if loop.axis is None else [loop.axis]
    lines, kept = outer * inner, [axis for axis in range(source.ndim) if axis not in axes]
    elements, fields, adds = tile("scan.elements"), len(fold.start), loop.combine == "add"
    along = fitted(length, elements // fitted(inner, tile("scan.columns")))
    across, steps = fitted(lines, elements // along), fitted(ceil_div(length, along), tile("scan.steps"))
    segments = ceil_div(length, steps * along)

    def launch(only_totals: bool) -> Any:
        return Launch(
            _scan,
            (segments - only_totals) * ceil_div(lines, across),
            *(layout_of(source, kept), layout_of(source, axes), lines, length, compiled_in(inner)),
            *(lines * length, lines * (segments - 1)),
            reach=reach_of(source) * (fields if of_states else 1),
            ONLY_TOTALS=only_totals,
            EXCLUSIVE=loop.exclusive,
            REVERSE=loop.reverse,
            START=functions_of(fold).start,
            NOTHING=(scatter_functions(fold) if adds else functions_of(fold)).start,
            SINGLE=None if of_states else single_function(fold),
            MERGE=functions_of(fold).merge,
            RUNNING=None if adds else running_function(fold),
            RESULT=result_function(fold),
            WIDE=getattr(tl, fold.dtype.name),
            LINES=across,
            TERMS=along,
            STEPS=steps,
        )

    scan = launch(False)
    if segments == 1:
        return lambda source, out: scan(source, None, out)
    field = Spec((segments - 1, lines), fold.dtype)
    over_totals = Scan(field, field, 0, combine=loop.combine)
    add_up, scan_totals = launch(True), _scanner(over_totals, Meta(field.sizes, fold.dtype.numpy), of_states=True)

    def step(source: Tensor, out: Tensor) -> None:
        totals, starts = (new_tensor(source, (fields, *field.sizes), getattr(torch, fold.tally.name)) for _ in range(2))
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
    if loop.result.dtype.kind != "float" or loop.combine in ("minimum", "maximum"):
        return _scanner(loop, source)
    scan = _scanner(loop, Meta(source.shape, source.dtype))

    def step(source: Tensor, out: Tensor) -> None:
        scan(_dense_and_aligned(source), target := _aligned_target(out))
        _hand_over(target, out)

    return step


LOOPS = {Scan: prepare}

"""Softmax. Lines that fit a program's registers are read once. Longer ones are first measured, piece by piece.

A line's measure is its greatest value, the top, and its rest: the sum of exp(x - top) without the 1 of the top itself,
which would swamp the others in a logarithm.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.expressions import defined, literal, printed
from opwright.backends.cuda.jit.numbers import divided, narrowed, torch_compute_type, widened
from opwright.backends.cuda.reductions.reduce import in_pairs
from opwright.backends.cuda.runtime.launch import THREADS, Launch, ceil_div, compiled_in, do_nothing, fitted, tiles_in
from opwright.backends.cuda.runtime.strides import offset, reach_of, slice_layout, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.loops.reductions import Softmax
from opwright.scalar import Expr, exponential, logarithm

_MOST_HELD_BYTES, _MOST_THREADS, _LEAST_COLUMNS = 1 << 16, 512, 32


@cache
def _as_triton(function: Callable[[Expr], Expr], dtype: DType) -> Any:
    lines, (name,) = printed(
        [function(Expr("operand", dtype))], lambda leaf: literal(leaf) if leaf.kind == "constant" else "x"
    )
    return defined("@triton.jit\ndef function(x):\n    " + "\n    ".join([*lines, f"return {name}\n"]))["function"]


@triton.jit(do_not_specialize=["rows"])
def _softmax(
    source: tl.tensor,
    source_rests: tl.tensor,
    tops: tl.tensor,
    rests: tl.tensor,
    target: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    EXP: tl.constexpr,
    LOG1P: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """With no target, it stores each piece's measure, shaped (outer, pieces, inner). The source may be those."""
    program, pieces = tl.program_id(0).to(INDEX), tiles_in(length, TERMS)
    line = (program // pieces * LINES + tl.arange(0, LINES))[:, None]
    outer, column = line // inner, line % inner
    wanted = outer < rows
    term = (program % pieces * TERMS + tl.arange(0, TERMS))[None, :]
    inside, read = wanted & (term < length), offset(line, line_layout) + term * stride
    values = tl.where(inside, widened(tl.load(source + read, inside)), float("-inf"))
    if tops is not None and target is not None:
        top = tl.load(tops + line, wanted)
        rest = tl.load(rests + line, wanted)
        total = 1 + rest
    else:
        top = tl.max(values, 1, keep_dims=True)
        if target is not None and LOG1P is None:
            total = in_pairs(EXP(values - top))
        else:
            own = 0 if source_rests is None else tl.load(source_rests + read, inside, 0)
            ties = tl.sum((inside & (values == top)).to(tl.int32), 1, keep_dims=True)
            others = in_pairs(tl.where(values == top, own, EXP(values - top) * (1 + own)))
            rest = others + (ties - 1).to(top.dtype)
    if target is None:
        measure = (outer * pieces + program % pieces) * inner + column
        tl.store(tops + measure, top, wanted)
        tl.store(rests + measure, rest, wanted)
    else:
        # An infinite top makes the whole line NaN.
        if LOG1P is None:
            results = EXP(values - top) * divided(tl.full((1, 1), 1, top.dtype), total + (top - top))
        else:
            results = values - top - LOG1P(rest + (top - top))
        tl.store(target + (outer * length + term) * inner + column, narrowed(results, target.dtype.element_ty), inside)


def _tile_for(length: int, inner: int, compute: DType) -> tuple[int, int]:
    """Lines and terms. If the terms are fewer than the length, the lines go in pieces."""
    neighbours, along = fitted(inner, _LEAST_COLUMNS), fitted(length, _MOST_HELD_BYTES)
    if neighbours * along * compute.size > _MOST_HELD_BYTES:
        along = tile("softmax.segment") * 4 // compute.size // neighbours
    return max(neighbours, tile("softmax.elements") // along), along


def _launch(loop: Softmax, source: Meta, axis: int) -> Launch:
    (outer, _, inner), length, compute = loop.source.around(loop.axis), source.shape[axis], loop.source.dtype.compute
    across, along = _tile_for(length, inner, compute)
    return Launch(
        _softmax,
        ceil_div(outer * inner, across) * ceil_div(length, along),
        *(slice_layout(source, axis), compiled_in(strides_of(source)[axis]), outer, length, compiled_in(inner)),
        reach=reach_of(source),
        threads=max(THREADS, fitted(across * along // tile("softmax.per thread"), _MOST_THREADS)),
        EXP=_as_triton(exponential.exp_up_to_one, compute),
        LOG1P=_as_triton(logarithm.log1p, compute) if loop.log else None,
        LINES=across,
        TERMS=along,
    )


def prepare(loop: Softmax, source: Meta) -> Step:
    if not loop.source.size:
        return do_nothing
    (outer, length, inner), compute = loop.source.around(loop.axis), loop.source.dtype.compute
    first, dtype = _launch(loop, source, loop.axis), torch_compute_type(compute)
    if _tile_for(length, inner, compute)[1] >= length:
        return lambda source, out: first(source, None, None, None, out)
    levels: list[tuple[Launch, tuple[int, ...]]] = []
    while length > 1:
        launch = _launch(loop, Meta(levels[-1][1], compute.numpy), 1) if levels else first
        length = ceil_div(length, _tile_for(length, inner, compute)[1])
        levels.append((launch, (outer, length, inner)))

    def step(source: Tensor, out: Tensor) -> None:
        measures = source, None
        for launch, shape in levels:
            found = new_tensor(source, shape, dtype), new_tensor(source, shape, dtype)
            launch(*measures, *found, None)
            measures = found
        first(source, None, *measures, out)

    return step


LOOPS = {Softmax: prepare}

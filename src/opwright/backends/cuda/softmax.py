"""Softmax. Lines that fit a program's registers are read once. Longer ones are first measured by two reductions."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.expressions import defined, literal, printed
from opwright.backends.cuda.launch import Launch, ceil_div, compiled_in, do_nothing, fitted, tiles_in
from opwright.backends.cuda.layout import Tensor, offset, reach_of, slice_layout
from opwright.backends.cuda.numbers import divided, narrowed, torch_compute_type, widened
from opwright.backends.cuda.reduce import TILE, first_extreme, folder, in_pairs, tile_for
from opwright.core.dtypes import DType
from opwright.loops.reduce import Softmax
from opwright.scalar import Expr, exponential, logarithm

_MOST_HELD, _LEAST_COLUMNS = 4096, 16


@cache
def _as_triton(function: Callable[[Expr], Expr], dtype: DType) -> Any:
    lines, (name,) = printed(
        [function(Expr("operand", dtype))], lambda leaf: literal(leaf) if leaf.kind == "constant" else "x"
    )
    return defined("@triton.jit\ndef function(x):\n    " + "\n    ".join([*lines, f"return {name}\n"]))["function"]


@triton.jit
def _softmax(
    source: tl.tensor,
    target: tl.tensor,
    tops: tl.tensor,
    rests: tl.tensor,
    line_layout: tl.tuple,
    stride: tl.tensor,
    lines: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    EXP: tl.constexpr,
    LOG1P: tl.constexpr,
    LINES: tl.constexpr,
    TERMS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A line's rest is its sum of exp(x - top), without the 1 of the top itself, which would swamp the others."""
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(lines, LINES)
    line = (program % tiles * LINES + tl.arange(0, LINES))[:, None]
    term = (program // tiles * TERMS + tl.arange(0, TERMS))[None, :]
    inside = (line < lines) & (term < length)
    values = tl.where(
        inside, widened(tl.load(source + offset(line, line_layout) + term * stride, inside)), float("-inf")
    )
    if tops is None:
        top, place = first_extreme(values, tl.broadcast_to(term, (LINES, TERMS)), False)
        rest = in_pairs(tl.where(term == place, 0, EXP(values - top)), False)
    else:
        top, rest = tl.load(tops + line, line < lines), tl.load(rests + line, line < lines)
    rest += top - top  # An infinite top makes the whole line NaN.
    if LOG1P is None:
        results = EXP(values - top) * divided(tl.full((1, 1), 1, rest.dtype), 1 + rest)
    else:
        results = values - top - LOG1P(rest)
    place = (line // inner * length + term) * inner + line % inner
    tl.store(target + place, narrowed(results, target.dtype.element_ty), inside)


def prepare(loop: Softmax, source: Tensor) -> Step:
    if not loop.source.size:
        return do_nothing
    (outer, length, inner), compute = loop.source.around(loop.axis), loop.source.dtype.compute
    lines, exp, along = outer * inner, _as_triton(exponential.exp, compute), fitted(length, 2 * _MOST_HELD)
    across = fitted(lines, max(TILE // along, fitted(inner, _LEAST_COLUMNS)))
    held = across * along <= _MOST_HELD
    across, along = (across, along) if held else tile_for(lines, length, inner)
    launch = Launch(
        _softmax,
        ceil_div(lines, across) * ceil_div(length, along),
        *(slice_layout(source, loop.axis), compiled_in(source.stride(loop.axis)), lines, length, compiled_in(inner)),
        reach=reach_of(source),
        EXP=exp,
        LOG1P=_as_triton(logarithm.log1p, compute) if loop.log else None,
        LINES=across,
        TERMS=along,
    )
    if held:
        return lambda source, out: launch(source, out, None, None)
    find_tops = folder(source, [loop.axis], "maximum", compute)
    find_rests = folder(source, [loop.axis], "add", compute, exp=exp)

    def step(source: Tensor, out: Tensor) -> None:
        tops, rests = (source.new_empty(lines, dtype=torch_compute_type(compute)) for _ in range(2))
        places = source.new_empty(lines, dtype=torch.int64)
        find_tops(source, tops, places)
        find_rests(source, rests, None, (tops, places))
        launch(source, out, tops, rests)

    return step


LOOPS = {Softmax: prepare}

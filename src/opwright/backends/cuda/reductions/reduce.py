"""Reductions. A program folds one segment of the terms of a few results, and further passes fold the segments.

Nothing is atomic. Triton's own sums take an order that depends on the layout, so lanes are added in explicit pairs.
"""

import math
from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.folds import product_functions
from opwright.backends.cuda.jit.numbers import divided, from_word, narrowed, widened
from opwright.backends.cuda.runtime.launch import THREADS, VECTOR_BYTES, Launch, ceil_div, do_nothing, fitted, tiles_in
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, bool_, float64, int32
from opwright.core.symbols import greater
from opwright.loops.reductions import Locate, Reduce
from opwright.scalar import constant
from opwright.scalar.expression import constant_word
from opwright.scalar.folds import may_overflow

_ENOUGH_PROGRAMS = 256


def _tile_for(results: int, terms: int, inner: int, item_bytes: int) -> tuple[int, int]:
    """How many results and terms lie side by side. Whichever are adjacent in memory get the lanes first.

    Combining lanes costs more than a step, so a long row gets few of them unless there are too few rows for a tile.
    """
    vector = VECTOR_BYTES // item_bytes
    elements = THREADS * min(16, vector * tile("reduce.vectors"))
    most_terms = tile("reduce.terms") * max(1, vector // 4) if inner == 1 else elements // fitted(inner, 32 * vector)
    if inner >= 32 and results >= _ENOUGH_PROGRAMS * elements:
        most_terms = fitted(ceil_div(terms, tile("reduce.steps")), most_terms)
    across = fitted(results, elements // fitted(terms, max(1, min(elements, most_terms))))
    return across, fitted(terms, elements // across)


@triton.jit
def _times(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def in_pairs(values: tl.tensor) -> tl.tensor:
    """The sum of each row, as a column."""
    for _ in tl.static_range(16):
        if values.shape[1] > 1:
            values = tl.sum(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)), 2)
    return values


@triton.jit
def _scaled_product(significands: tl.tensor, exponents: tl.tensor, SPLIT: tl.constexpr) -> tl.tuple:
    """Each row's, as a column of significands and one of powers of 2."""
    exponent = tl.sum(exponents, 1, keep_dims=True)
    for _ in tl.static_range(16):
        if significands.shape[1] > 1:
            pairs = tl.reshape(significands, (significands.shape[0], significands.shape[1] // 2, 2))
            significands, carries = SPLIT(tl.reduce(pairs, 2, _times))
            exponent += tl.sum(carries, 1, keep_dims=True)
    return significands, exponent


@triton.jit
def _first_extreme(values: tl.tensor, places: tl.tensor, LEAST: tl.constexpr) -> tl.tuple:
    """The extreme of each row, or NaN, and the least of the places that hold it, as columns."""
    numbers = tl.where(values == values, values, 0).to(values.dtype)
    extreme = (tl.min(numbers, 1, keep_dims=True) if LEAST else tl.max(numbers, 1, keep_dims=True)).to(values.dtype)
    if values.dtype.is_floating():
        nans = tl.sum(tl.where(values == values, 0, values), 1, keep_dims=True)
        extreme = tl.where(nans == nans, extreme, nans)
    holds = (values == extreme) | (values != values)
    return extreme, tl.min(tl.where(holds, places, tl.max(places, 1, keep_dims=True)), 1, keep_dims=True)


@triton.jit
def _fold(
    source: tl.tensor,
    source_places: tl.tensor,
    target: tl.tensor,
    target_places: tl.tensor,
    result_layout: tl.tuple,
    term_layout: tl.tuple,
    results: tl.tensor,
    terms: tl.tensor,
    divisor: tl.tensor,
    COMBINE: tl.constexpr,
    SPLIT: tl.constexpr,
    JOIN: tl.constexpr,
    TRUTH: tl.constexpr,
    WIDE: tl.constexpr,
    IDENTITY: tl.constexpr,
    RESULTS: tl.constexpr,
    TERMS: tl.constexpr,
    STEPS: tl.constexpr,
    UNROLL: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The targets are shaped (segments, results). With SPLIT, a product's "places" are its powers of 2."""
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(results, RESULTS)
    segment, result = program // tiles, (program % tiles * RESULTS + tl.arange(0, RESULTS))[:, None]
    first, wanted = (segment * STEPS * TERMS + tl.arange(0, TERMS))[None, :], result < results
    identity = tl.broadcast_to(from_word(tl.full((), IDENTITY, tl.int64), WIDE), (RESULTS, TERMS))
    total, found, origin = identity, tl.broadcast_to(first, (RESULTS, TERMS)), offset(result, result_layout)
    exponents = tl.zeros((RESULTS, TERMS), tl.int64 if tl.float64 == WIDE else tl.int32)
    for step in tl.range(STEPS, loop_unroll_factor=UNROLL):
        term = first + step * TERMS
        inside = wanted & (term < terms)
        value = widened(tl.load(source + origin + offset(term, term_layout), inside))
        value = tl.where(inside, (value != 0 if TRUTH else value).to(WIDE), identity)
        if COMBINE == "add":
            total += value
        elif SPLIT is not None:
            significand, exponent = SPLIT(value)
            total, carry = SPLIT(total * significand)
            exponents += exponent + carry
            if source_places is not None:
                exponents += tl.load(source_places + term * results + result, inside, 0)
        elif COMBINE == "multiply":
            total *= value
        else:
            better = (total == total) & ~(value >= total if COMBINE == "minimum" else value <= total)
            total, found = tl.where(better, value, total), tl.where(better, term, found)
    if COMBINE == "add":
        total = in_pairs(total)
    elif SPLIT is not None:
        total, power = _scaled_product(total, exponents, SPLIT)
        if target_places is None:
            total = JOIN(total, power)[0]
        else:
            tl.store(target_places + segment * results + result, power, wanted)
    elif COMBINE == "multiply":
        total = tl.reduce(total, 1, _times, keep_dims=True)
    else:
        total, place = _first_extreme(total, found, COMBINE == "minimum")
        if source_places is not None:
            place = tl.load(source_places + place * results + result, wanted)
        if target_places is not None:
            tl.store(target_places + segment * results + result, place, wanted)
    if divisor is not None:
        total = divided(total.to(tl.float64), divisor.to(tl.float64))
    if target is not None:
        tl.store(target + segment * results + result, narrowed(total, target.dtype.element_ty), wanted)


def _identity(combine: str, wide: DType, truth: bool) -> int:
    low, high = (0, 1) if truth else (-math.inf, math.inf) if wide.kind == "float" else wide.limits
    return int(constant_word(constant({"add": 0, "multiply": 1, "minimum": high, "maximum": low}[combine], wide)))


def _folder(source: Meta, axes: Sequence[int], combine: str, dtype: DType, divisor: int = 1) -> Callable[..., None]:
    """Takes the source, then targets for the results and their places, either of which may be None.

    The terms are converted to `dtype`.
    """
    kept = [axis for axis in range(source.ndim) if axis not in axes]
    results, terms = (math.prod(source.shape[axis] for axis in each) for each in (kept, axes))
    last = max((axis for axis in axes if source.shape[axis] != 1), default=-1)
    across, along = _tile_for(results, terms, math.prod(source.shape[last + 1 :]), source.itemsize)
    steps = fitted(ceil_div(terms, along), tile("reduce.steps"))
    segments, truth = greater(1, ceil_div(terms, steps * along)), dtype == bool_
    wide = int32 if dtype.kind != "float" and dtype.size < 4 else dtype.compute
    if divisor != 1 and may_overflow(dtype):
        wide = float64  # A float32 sum may overflow where its mean does not.
    scales = combine == "multiply" and wide.kind == "float"
    split, join = product_functions(wide) if scales else (None, None)
    launch = Launch(
        _fold,
        segments * ceil_div(results, across),
        *(layout_of(source, kept), layout_of(source, axes), results, terms),
        None if divisor == 1 or segments > 1 else divisor,
        reach=reach_of(source),
        COMBINE=combine,
        SPLIT=split,
        JOIN=join,
        TRUTH=truth,
        WIDE=getattr(tl, wide.name),
        IDENTITY=_identity(combine, wide, truth),
        RESULTS=across,
        TERMS=along,
        STEPS=steps,
        UNROLL=min(steps, tile("reduce.unroll")),
    )
    partial_type = getattr(torch, wide.name)
    later_type = float64 if wide.kind == "float" and combine in ("add", "multiply") else wide
    partials = Meta((segments, results), wide.numpy)
    later = _folder(partials, [0], combine, later_type, divisor) if segments > 1 else None

    def fold(source: Tensor, target: Tensor, places: Tensor, found: Tensor = None) -> None:
        if later is None:
            launch(source, found, target, places)
        else:
            totals = new_tensor(source, partials.shape, partial_type)
            own = None if places is None and not scales else new_tensor(source, partials.shape, torch.int64)
            launch(source, found, totals, own)
            later(totals, target, places, found=own)

    return fold


def _reduce(loop: Reduce, source: Meta) -> Step:
    if not loop.result.size:
        return do_nothing
    fold = _folder(source, loop.axes, loop.combine, loop.result.dtype, loop.divisor)
    return lambda source, out: fold(source, out, None)


def _locate(loop: Locate, source: Meta) -> Step:
    if not loop.source.size:
        return do_nothing
    fold = _folder(source, loop.axes, loop.combine, loop.source.dtype)
    return lambda source, out: fold(source, None, out)


LOOPS = {Reduce: _reduce, Locate: _locate}

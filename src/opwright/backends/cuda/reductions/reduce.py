"""Reductions. A program folds one segment of the terms of a few results, and further passes fold the segments.

Nothing is atomic. Triton's own sums take an order that depends on the layout, so lanes are merged in explicit pairs.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.folds import functions_of, result_function
from opwright.backends.cuda.jit.numbers import bits_of, from_word, narrowed, widened
from opwright.backends.cuda.jit.states import (
    chosen_fields,
    converted_fields,
    loaded_fields,
    repeated_fields,
    store_fields,
)
from opwright.backends.cuda.runtime.launch import (
    THREADS,
    VECTOR_BYTES,
    Launch,
    ceil_div,
    do_nothing,
    fitted,
    tiles_in,
    word_of,
)
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.dtypes import float64
from opwright.core.symbols import greater
from opwright.loops.reductions import Reduce
from opwright.scalar import constant
from opwright.scalar.folds import Fold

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
def in_pairs(values: tl.tensor) -> tl.tensor:
    """The sum of each row, as a column."""
    for _ in tl.static_range(16):
        if values.shape[1] > 1:
            values = tl.sum(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)), 2)
    return values


@triton.jit
def merged_in_pairs(state: tl.tuple, MERGE: tl.constexpr) -> tl.tuple:
    """The states of each row as one, in a column."""
    if state[0].shape[1] > 1:
        even: tl.tuple = ()
        odd: tl.tuple = ()
        for field in tl.static_range(len(state)):
            # `tl.split` would move a whole row into each thread's registers.
            pairs = tl.reshape(bits_of(state[field]), (state[0].shape[0], state[0].shape[1] // 2, 2))
            first = tl.sum(tl.where(tl.arange(0, 2)[None, None, :] == 0, pairs, 0), 2)
            even += (first.to(state[field].dtype, bitcast=True),)
            odd += ((tl.sum(pairs, 2) - first).to(state[field].dtype, bitcast=True),)
        result = merged_in_pairs(MERGE(even, odd), MERGE)
    else:
        result = state
    return result


@triton.jit
def _fold(
    source: tl.tensor,
    target: tl.tensor,
    result_layout: tl.tuple,
    term_layout: tl.tuple,
    results: tl.tensor,
    terms: tl.tensor,
    source_pitch: tl.tensor,
    target_pitch: tl.tensor,
    divisor: tl.tensor,
    ddof: tl.tensor,
    START: tl.constexpr,
    STEP: tl.constexpr,
    MERGE: tl.constexpr,
    STORED: tl.constexpr,
    CARRIED: tl.constexpr,
    RESULT: tl.constexpr,
    ADDS: tl.constexpr,
    TRUTH: tl.constexpr,
    WIDE: tl.constexpr,
    RESULTS: tl.constexpr,
    TERMS: tl.constexpr,
    STEPS: tl.constexpr,
    UNROLL: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The source holds values, or states like STORED's. The target gets results, or without RESULT states.

    States are shaped (fields, segments, results).
    """
    program, tiles = tl.program_id(0).to(INDEX), tiles_in(results, RESULTS)
    segment, result = program // tiles, (program % tiles * RESULTS + tl.arange(0, RESULTS))[:, None]
    first, wanted = (segment * STEPS * TERMS + tl.arange(0, TERMS))[None, :], result < results
    state, origin = repeated_fields(START(), RESULTS, TERMS), offset(result, result_layout)
    for step in tl.range(STEPS, loop_unroll_factor=UNROLL):
        term = first + step * TERMS
        inside, places = wanted & (term < terms), source + origin + offset(term, term_layout)
        if STORED is None:
            value = widened(tl.load(places, inside))
            stepped = STEP(state, (value != 0 if TRUTH else value).to(WIDE), term.to(bits_of(state[0]).dtype))
        else:
            stepped = MERGE(state, converted_fields(loaded_fields(places, source_pitch, STORED(), inside), state))
        state = chosen_fields(inside, stepped, state)
    total = (in_pairs(state[0]),) if ADDS else merged_in_pairs(state, MERGE)
    if RESULT is None:
        store_fields(target + segment * results + result, target_pitch, total, wanted)
    else:
        count = None if divisor is None else divisor.to(tl.int64)
        answer = RESULT(converted_fields(total, CARRIED()), count, from_word(ddof, tl.float64))[0]
        tl.store(target + result, answer > 0 if TRUTH else narrowed(answer, target.dtype.element_ty), wanted)


def passes(loop: Reduce, source: Meta, axes: Sequence[int], stored: Fold | None = None) -> Step:
    """A pass and those that follow. The source holds the loop's elements, or the states of a `stored` fold."""
    kept = [axis for axis in range(source.ndim) if axis not in axes]
    results, terms = (math.prod(source.shape[axis] for axis in each) for each in (kept, axes))
    last = max((axis for axis in axes if source.shape[axis] != 1), default=-1)
    fold = loop.fold if stored is None else stored.carried
    fields, functions = len(fold.start), functions_of(fold)
    # Larger states get the smaller tiles of wider elements, to stay in registers.
    item_bytes = source.itemsize if fields <= 2 else VECTOR_BYTES
    across, along = _tile_for(results, terms, math.prod(source.shape[last + 1 :]), item_bytes)
    steps = fitted(ceil_div(terms, along), tile("reduce.steps"))
    segments = greater(1, ceil_div(terms, steps * along))
    launch = Launch(
        _fold,
        segments * ceil_div(results, across),
        *(layout_of(source, kept), layout_of(source, axes), results, terms),
        *(0 if stored is None else terms * results, segments * results),
        None if loop.divisor == 1 else loop.divisor,
        word_of(constant(loop.ddof, float64)),
        reach=greater(reach_of(source) * (1 if stored is None else fields), fields * segments * results),
        START=functions.start,
        STEP=functions.step,
        MERGE=functions.merge,
        STORED=None if stored is None else functions_of(stored).start,
        CARRIED=functions_of(fold.carried).start,
        RESULT=None if segments > 1 else result_function(fold.carried),
        ADDS=fields == 1 and fold.reduce in ("sum", "mean"),
        TRUTH=loop.is_truth,
        WIDE=getattr(tl, fold.dtype.name),
        RESULTS=across,
        TERMS=along,
        STEPS=steps,
        UNROLL=min(steps, tile("reduce.unroll")),
    )
    if segments == 1:
        return launch
    later = passes(loop, Meta((segments, results), fold.dtype.numpy), [0], fold)

    def step(source: Tensor, out: Tensor) -> None:
        launch(source, states := new_tensor(source, (fields, segments, results), getattr(torch, fold.tally.name)))
        later(states, out)

    return step


def prepare(loop: Reduce, source: Meta) -> Step:
    return passes(loop, source, loop.axes) if loop.result.size else do_nothing


LOOPS = {Reduce: prepare}

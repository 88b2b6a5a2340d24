"""Folding each run of equal keys among sorted entries, for scatters and groups. Nothing is atomic.

The entries are cut into chunks of one length, so every lane has the same work however skewed the keys are. A lane walks
one column of one chunk. A run that lies inside the chunk is finished into its slot, which no other chunk names. A run
that crosses a border leaves a partial state on each side, and those are the entries of the next, far shorter pass. So
each slot is written once, and the order of its fold follows from the shapes and the keys alone.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import triton
import triton.language as tl

from opwright.backends.cuda.folds import Functions
from opwright.backends.cuda.launch import THREADS, VECTOR_BYTES, Launch, ceil_div, compiled_in, fitted, tiles_in
from opwright.backends.cuda.layout import Tensor, offset, reach_of, slice_layout
from opwright.backends.cuda.numbers import from_word, narrowed, torch_compute_type, widened
from opwright.scalar.folds import Fold

# Long chunks leave few partial states. Short ones keep the lanes of narrow rows within a few cache lines.
_WIDE_CHUNK, _NARROW_CHUNK = 64, 16
_LEAST_WIDE_ROW = 16
_IN_FLIGHT = 4


@triton.jit
def _chosen(condition: tl.tensor, chosen: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    fields: tl.tuple = ()
    for field in tl.static_range(len(chosen)):
        fields += (tl.where(condition, chosen[field], otherwise[field]),)
    return fields


@triton.jit
def _store_fields(places: tl.tensor, pitch: tl.tensor, fields: tl.tuple, mask: tl.tensor) -> None:
    for field in tl.static_range(len(fields)):
        tl.store(places + field * pitch, fields[field].to(places.dtype.element_ty, bitcast=True), mask)


@triton.jit(do_not_specialize=["word", "ddof", "count"])
def _fold_runs(
    target: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    values: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    next_keys: tl.tensor,
    next_values: tl.tensor,
    word: tl.int64,
    ddof: tl.int64,
    target_layout: tl.tuple,
    target_stride: tl.tensor,
    value_layout: tl.tuple,
    value_stride: tl.tensor,
    edges: tl.tuple,
    weight_layout: tl.tuple,
    count: tl.tensor,
    columns: tl.tensor,
    inner: tl.tensor,
    START: tl.constexpr,
    STEP: tl.constexpr,
    MERGE: tl.constexpr,
    FINISH: tl.constexpr,
    COMPUTE: tl.constexpr,
    TALLY: tl.constexpr,
    OUTPUT: tl.constexpr,
    ENDING: tl.constexpr,
    MERGES: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    IN_FLIGHT: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """One pass. Entry j names slot `keys[j]`, or none if that is -1, and has position `order[j]`.

    With MERGES, the values are states. `word` is the values' scale where ENDING is "added", and otherwise the fill.
    `edges` has the number of rows, the strides of the sources and the weights, and the columns for each weight.
    """
    program = tl.program_id(0).to(INDEX)
    tiles = tiles_in(count, CHUNKS * CHUNK)
    chunk = (program % tiles * CHUNKS + tl.arange(0, CHUNKS))[:, None]
    column = (program // tiles * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside, start, row_length = column < columns, chunk * CHUNK, tl.cast(columns, INDEX)
    target += offset(column, target_layout)
    values += offset(column, value_layout)

    empty, nothing = START(), ()
    for field in tl.static_range(len(empty)):
        nothing += (tl.broadcast_to(empty[field], (CHUNKS, COLUMNS)),)  # type: ignore[assignment]
    before = tl.load(keys + start - 1, (start > 0) & (start < count), -1).to(INDEX)
    key = tl.load(keys + start, start < count, -1).to(INDEX)
    entering = tl.where(key == before, key, -1)
    leaving, head, total = entering, nothing, nothing
    for step in range(0, CHUNK, IN_FLIGHT):
        # All loads come before the stores, past which the compiler could not move them.
        loaded: tl.tuple = ()
        for each in tl.static_range(IN_FLIGHT):
            entry = start + step + each
            following = tl.load(keys + entry + 1, entry + 1 < count, -1).to(INDEX)
            position = entry if order is None else tl.load(order + entry, key >= 0).to(INDEX)
            row, present = position, (key >= 0) & inside
            if sources is not None:
                source = tl.load(sources + position * edges[1], key >= 0).to(tl.int64)
                row, present = source.to(INDEX), present & (source >= 0) & (source < edges[0])
            if MERGES:
                value: tl.tuple = ()
                for field in tl.static_range(len(empty)):
                    bits = tl.load(values + row * value_stride + field * row_length, present)
                    value += (bits.to(empty[field].dtype, bitcast=True),)
            else:
                term = widened(tl.load(values + row * value_stride, present)).to(COMPUTE)
                if weights is not None:
                    weight = weights + position * edges[2] + offset(column // edges[3], weight_layout)
                    term *= widened(tl.load(weight, present)).to(COMPUTE)
                value = (term * from_word(word, COMPUTE) if ENDING == "added" else term, position.to(TALLY))
            ends = (key != following) & (key >= 0)
            slot, owned = target + key * target_stride, ends & (key != entering) & inside
            loaded += ((key, value, ends, slot, owned, tl.load(slot, owned) if ENDING == "added" else key),)
            leaving, key = tl.where(key == following, key, -1), following
        for each in tl.static_range(IN_FLIGHT):
            named, value, ends, slot, owned, old = loaded[each]
            total = _chosen(named >= 0, MERGE(total, value) if MERGES else STEP(total, value[0], value[1]), total)
            if ENDING == "raw":
                _store_fields(slot, tl.cast(inner, INDEX), total, owned)
            elif ENDING == "added":
                tl.store(slot, narrowed((widened(old) + total[0]), old.dtype), owned)
            else:
                result = FINISH(total, from_word(word, OUTPUT), ddof.to(COMPUTE))[0]
                tl.store(slot, narrowed(result, slot.dtype.element_ty), owned)
            head, total = _chosen(ends & (named == entering), total, head), _chosen(ends, nothing, total)

    if next_keys is not None:
        # Border b has the entries 2b and 2b + 1, so that a chunk of the next pass never parts them.
        if program < tiles:
            tl.store(next_keys + 2 * chunk - 1, entering, (start > 0) & (start < count))
            tl.store(next_keys + 2 * chunk, leaving, start + CHUNK < count)
        pitch = len(empty) * row_length
        _store_fields(next_values + (2 * chunk - 1) * pitch + column, row_length, head, (entering >= 0) & inside)
        _store_fields(next_values + 2 * chunk * pitch + column, row_length, total, (leaving >= 0) & inside)


class Folding(NamedTuple):
    fold: Fold
    functions: Functions
    ending: str
    """What becomes of a slot's state: "added" to it, "finished" into it, or stored "raw"."""
    word: int
    ddof: int = 0


def _passes(
    folding: Folding, target: Tensor, axis: int, count: int, values: Tensor, sources: Tensor, weights: Tensor
) -> Iterator[tuple[Launch, int]]:
    """Each pass, and the number of entries that it leaves."""
    fold, inner = folding.fold, math.prod(values.shape[axis + 1 :])
    columns, fields = math.prod(values.shape[:axis]) * inner, len(fold.start)
    longest = _WIDE_CHUNK if inner >= _LEAST_WIDE_ROW else _NARROW_CHUNK
    # A vector for each thread where rows are aligned. Elsewhere every element takes a register for its address.
    tile = THREADS * max(1, (2 if inner % 16 else VECTOR_BYTES // max(values.element_size(), 2)) // fields)
    slots = (
        slice_layout(target, axis if folding.ending != "raw" else 1),
        compiled_in(target.stride(axis if folding.ending != "raw" else 1)),
    )
    layout = slice_layout(values, axis), compiled_in(values.stride(axis))
    strides = [0 if each is None else each.stride(0) for each in (sources, weights)]
    per_weight = 1 if weights is None else max(1, inner // max(1, math.prod(weights.shape[1:])))
    edges = (
        (values.size(axis), *strides, compiled_in(per_weight)),
        (0,) if weights is None else slice_layout(weights, 0),
    )
    tensors = [each for each in (target, values, sources, weights) if each is not None]
    types = {"COMPUTE": fold.dtype, "TALLY": fold.tally, "OUTPUT": fold.output}
    merges = False
    while count and columns:
        chunk = max(fitted(count, longest), _IN_FLIGHT)
        chunks = ceil_div(count, chunk)
        # A tile spans a row first, then chunks, and only then the outer axes, whose elements lie far apart.
        abreast = fitted(chunks, tile // fitted(inner, tile))
        width = fitted(columns, tile // abreast)
        launch = Launch(
            _fold_runs,
            ceil_div(chunks, abreast) * ceil_div(columns, width),
            *(*slots, *layout, *edges, count, compiled_in(columns), compiled_in(inner)),
            reach=max(reach_of(*tensors), 2 * chunks * fields * columns),
            **folding.functions._asdict(),
            **{name: getattr(tl, dtype.name) for name, dtype in types.items()},
            ENDING=folding.ending,
            MERGES=merges,
            CHUNK=chunk,
            CHUNKS=abreast,
            COLUMNS=width,
            IN_FLIGHT=_IN_FLIGHT,
        )
        count = 2 * (chunks - 1)
        yield launch, count
        layout, edges, merges = ((1,), compiled_in(fields * columns)), ((0, 0, 0, 1), (0,)), True


def prepare_runs(
    folding: Folding,
    target: Tensor,
    axis: int,
    count: int,
    values: Tensor,
    sources: Tensor = None,
    weights: Tensor = None,
) -> Callable[..., None]:
    """A function of the target, the sorted keys, their order or None, the values, and any sources and weights.

    A raw target is the first field's view of (outer, slots, fields, inner).
    """
    passes = list(_passes(folding, target, axis, count, values, sources, weights))
    row = len(folding.fold.start) * math.prod(values.shape[:axis]) * math.prod(values.shape[axis + 1 :])
    compute = torch_compute_type(folding.fold.dtype)

    def run(
        target: Tensor, keys: Tensor, order: Tensor, values: Tensor, sources: Any = None, weights: Any = None
    ) -> None:
        for launch, left_over in passes:
            next_keys = keys.new_empty(left_over) if left_over else None
            next_values = values.new_empty((left_over, row), dtype=compute) if left_over else None
            launch(target, keys, order, values, sources, weights, next_keys, next_values, folding.word, folding.ddof)
            keys, values, order, sources, weights = next_keys, next_values, None, None, None

    return run

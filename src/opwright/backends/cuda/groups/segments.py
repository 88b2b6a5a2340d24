"""Folding each segment of sorted entries into its slot, for scatters and groups. Nothing is atomic.

A few lanes share a segment's entries, and their states are then merged in pairs. A segment that is longer than a chunk
would keep its lanes too long and let a float32 sum drift. So it is cut at the multiples of the chunk, the same launch
folds those pieces, and a second one merges them in float64. The order of a fold follows from the shapes and ids alone.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from opwright.backends.cuda.indexing.indices import Segments
from opwright.backends.cuda.jit.folds import Functions
from opwright.backends.cuda.jit.numbers import bits_of, from_word, narrowed, product, torch_compute_type, widened
from opwright.backends.cuda.jit.states import chosen_fields, converted_fields, repeated_fields, store_fields
from opwright.backends.cuda.runtime.launch import THREADS, VECTOR_BYTES, Launch, ceil_div, compiled_in, fitted, tiles_in
from opwright.backends.cuda.runtime.strides import offset, reach_of, slice_layout, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater, lesser
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

_PER_LANE = MOST_FLOAT32_TERMS // 8 * 8
_WARP = 32
_MERGED_COLUMNS, _MERGED_TILE, _MERGING_PROGRAMS = 32, 1024, 2048


@triton.jit
def _merged_in_pairs(state: tl.tuple, MERGE: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    """Merge neighbouring rows until ROWS are left."""
    if state[0].shape[0] > ROWS:
        even: tl.tuple = ()
        odd: tl.tuple = ()
        for field in tl.static_range(len(state)):
            # `tl.split` would move all the rows into each thread's registers.
            pairs = tl.reshape(bits_of(state[field]), (state[0].shape[0] // 2, 2, state[0].shape[1]))
            first = tl.sum(tl.where(tl.arange(0, 2)[None, :, None] == 0, pairs, 0), 1)
            even += (first.to(state[field].dtype, bitcast=True),)
            odd += ((tl.sum(pairs, 1) - first).to(state[field].dtype, bitcast=True),)
        result = _merged_in_pairs(MERGE(even, odd), MERGE, ROWS)
    else:
        result = state
    return result


@triton.jit
def _bounds(sorting: tl.tuple, segment: tl.tensor, sizes: tl.tuple, INDEX: tl.constexpr) -> tl.tuple:
    """Whatever the offsets hold, these are positions of entries. `sizes` has the entries and the segments."""
    known = (segment >= 0) & (segment < sizes[1])
    end = tl.minimum(tl.maximum(tl.load(sorting[2] + segment + 1, known, 0), 0), sizes[0]).to(INDEX)
    return tl.minimum(tl.maximum(tl.load(sorting[2] + segment, known, 0), 0), end).to(INDEX), end


@triton.jit
def _piece(
    sorting: tl.tuple, chunk: tl.tensor, is_head: tl.tensor, sizes: tl.tuple, CHUNK: tl.constexpr, INDEX: tl.constexpr
) -> tl.tuple:
    """The long segment that starts in a chunk, or else the one that goes on into it, or -1; and its bounds."""
    start = chunk * CHUNK
    position = tl.where(is_head, start + CHUNK - 1, start)
    inside = position < sizes[0]
    if sorting[1] is not None and sorting[3] is None:
        entry = tl.load(sorting[1] + position, inside, -1).to(tl.int64)
    else:
        entry = position
    segment = tl.load(sorting[0] + entry, inside & (entry >= 0) & (entry < sizes[0]), 0).to(tl.int64)
    begin, end = _bounds(sorting, tl.where(inside, segment, -1), sizes, INDEX)
    holds = inside & (end - begin > CHUNK) & (begin <= position) & (position < end) & ((begin >= start) == is_head)
    return tl.where(holds, segment, -1).to(INDEX), begin, end


@triton.jit
def _looked_up(table: tl.tensor, stride: tl.tensor, place: tl.tensor, present: tl.tensor, bound: tl.tensor) -> tl.tuple:
    """The table's numbers at these places, or with no table the places; and which are present and below the bound."""
    if table is not None:
        found = tl.load(table + place * stride, present, 0)
        found = found if found.dtype == tl.int32 else found.to(tl.int64)
        place, present = found.to(place.dtype), present & (found >= 0) & (found < bound)
    return place, present


@triton.jit
def _finish(
    state: tl.tuple,
    segment: tl.tensor,
    length: tl.tensor,
    wanted: tl.tensor,
    target: tl.tensor,
    base: tl.tensor,
    slots: tl.tensor,
    strides: tl.tuple,
    word: tl.tensor,
    ddof: tl.tensor,
    FINISH: tl.constexpr,
    TALLY: tl.constexpr,
    COMPUTE: tl.constexpr,
    OUTPUT: tl.constexpr,
    ENDING: tl.constexpr,
) -> None:
    """The target and the base point at slot 0. `strides` has their slots', and that of a raw target's fields."""
    slot = segment if slots is None else tl.load(slots + segment, length > 0, 0).to(segment.dtype)
    place = target + slot * strides[0]
    if ENDING == "raw":
        store_fields(place, tl.cast(strides[2], segment.dtype), state, wanted)
    elif ENDING == "added":
        if base is None:
            wanted &= length > 0
        old = tl.load(place if base is None else base + slot * strides[1], wanted)
        tl.store(place, tl.where(length > 0, narrowed(widened(old).to(COMPUTE) + state[0], old.dtype), old), wanted)
    else:
        result = FINISH(state, length.to(TALLY), from_word(word, OUTPUT), ddof.to(COMPUTE))[0]
        tl.store(place, narrowed(result, place.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["word", "ddof", "count", "segments", "rows", "chunks"])
def _fold_segments(
    target: tl.tensor,
    base: tl.tensor,
    sorting: tl.tuple,
    states: tl.tensor,
    word: tl.int64,
    ddof: tl.int64,
    values: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    target_layout: tl.tuple,
    base_layout: tl.tuple,
    slot_strides: tl.tuple,
    count: tl.tensor,
    segments: tl.tensor,
    chunks: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    value_layout: tl.tuple,
    strides: tl.tuple,
    weight_layout: tl.tuple,
    START: tl.constexpr,
    STEP: tl.constexpr,
    MERGE: tl.constexpr,
    FINISH: tl.constexpr,
    COMPUTE: tl.constexpr,
    TALLY: tl.constexpr,
    OUTPUT: tl.constexpr,
    ENDING: tl.constexpr,
    CHUNK: tl.constexpr,
    SEGMENTS: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    ABSORBING: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The first programs fold the pieces of long segments into `states`, and the others finish the short segments.

    `word` is the values' scale where ENDING is "added", and otherwise the fill. `strides` has those of the values, the
    sources and the weights, and the columns for each weight.
    """
    program, sizes = tl.program_id(0).to(INDEX), (count, segments)
    piece_tiles = (2 * chunks.to(INDEX) + SEGMENTS - 1) // SEGMENTS
    tiles = piece_tiles + tiles_in(segments, SEGMENTS)
    number, column = program % tiles, (program // tiles * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    lane, inside = tl.arange(0, SEGMENTS * LANES), column < columns
    first = tl.where(number < piece_tiles, number, number - piece_tiles) * SEGMENTS
    own = first + lane // LANES
    # Masks choose between the two, since after a branch these would pass through shared memory for every entry.
    chunk = tl.where(number < piece_tiles, tl.where(own < chunks, own, own - chunks), tiles_in(count + 1, CHUNK))
    long, low, high = _piece(sorting, chunk, own >= chunks, sizes, CHUNK, INDEX)
    begin, end = _bounds(sorting, tl.where(number < piece_tiles, -1, own), sizes, INDEX)
    end = tl.where(long >= 0, tl.minimum(high, (chunk + 1) * CHUNK), tl.where(end - begin > CHUNK, 0, end))
    begin = tl.where(long >= 0, tl.maximum(low, chunk * CHUNK), begin)

    state, longest, done = repeated_fields(START(), SEGMENTS * LANES, COLUMNS), tl.max(end - begin), tl.zeros((), INDEX)
    values += offset(column, value_layout)
    while done < longest:
        # Each stage's loads are all in flight before the next stage waits for them.
        entries: tl.tuple = ()
        for each in tl.static_range(UNROLL):
            position = begin + lane % LANES + done + each * LANES
            entries += (_looked_up(sorting[1], 1, position, position < end, count),)
        named: tl.tuple = ()
        for each in tl.static_range(UNROLL):
            named += (_looked_up(sources, strides[1], entries[each][0], entries[each][1], rows),)
        terms: tl.tuple = ()
        for each in tl.static_range(UNROLL):
            entry, present = entries[each][0], named[each][1]
            term = tl.load(values + named[each][0][:, None] * strides[0], present[:, None] & inside)
            term = widened(term).to(COMPUTE)
            if weights is not None:
                if weight_layout is None:
                    weight = tl.load(weights + entry * strides[2], present)[:, None]
                else:
                    own_weight = entry[:, None] * strides[2] + offset(column // strides[3], weight_layout)
                    weight = tl.load(weights + own_weight, present[:, None] & inside)
                term = product(term, widened(weight).to(COMPUTE), ABSORBING)
            terms += (term * from_word(word, COMPUTE) if ENDING == "added" else term,)
        for each in tl.static_range(UNROLL):
            stepped = STEP(state, terms[each], entries[each][0].to(TALLY)[:, None])
            state = chosen_fields(named[each][1][:, None], stepped, state)
        done += UNROLL * LANES

    place = (first + tl.arange(0, SEGMENTS))[:, None]
    if number >= piece_tiles:
        start, stop = _bounds(sorting, first + tl.arange(0, SEGMENTS), sizes, INDEX)
        length = (stop - start)[:, None]
        wanted = (place < segments) & (length <= CHUNK) & inside
        total = _merged_in_pairs(state, MERGE, SEGMENTS)
        _finish(
            total, place, length, wanted, target + offset(column, target_layout),
            None if base is None else base + offset(column, base_layout),
            sorting[3], slot_strides, word, ddof, FINISH, TALLY, COMPUTE, OUTPUT, ENDING,
        )  # fmt: skip
    elif longest > 0:
        row_length = tl.cast(columns, INDEX)
        fields = states + place * len(state) * row_length + column
        store_fields(fields, row_length, _merged_in_pairs(state, MERGE, SEGMENTS), (place < 2 * chunks) & inside)


@triton.jit(do_not_specialize=["word", "ddof", "count", "segments", "chunks", "tiles"])
def _merge_pieces(
    target: tl.tensor,
    base: tl.tensor,
    sorting: tl.tuple,
    states: tl.tensor,
    word: tl.int64,
    ddof: tl.int64,
    target_layout: tl.tuple,
    base_layout: tl.tuple,
    slot_strides: tl.tuple,
    count: tl.tensor,
    segments: tl.tensor,
    chunks: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    START: tl.constexpr,
    WIDE_START: tl.constexpr,
    WIDE_MERGE: tl.constexpr,
    FINISH: tl.constexpr,
    COMPUTE: tl.constexpr,
    TALLY: tl.constexpr,
    OUTPUT: tl.constexpr,
    ENDING: tl.constexpr,
    CHUNK: tl.constexpr,
    LANES: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A program looks at up to 32 chunks, `tiles` apart, and finishes each long segment that starts in one."""
    program, sizes, row_length = tl.program_id(0).to(INDEX), (count, segments), tl.cast(columns, INDEX)
    column = (program // tiles * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    own = tl.minimum(program % tiles + tl.arange(0, 32).to(INDEX) * tiles, chunks)
    longs, _, _ = _piece(sorting, own, own >= 0, sizes, CHUNK, INDEX)
    narrow, segment = START(), tl.max(longs)
    while segment >= 0:
        begin, end = _bounds(sorting, segment, sizes, INDEX)
        head, done, last = begin // CHUNK, begin // CHUNK, (end - 1) // CHUNK
        state = repeated_fields(WIDE_START(), LANES, COLUMNS)
        while done <= last:
            chunk = (done + tl.arange(0, LANES))[:, None]
            fields = states + tl.where(chunk == head, chunks + chunk, chunk) * len(narrow) * row_length + column
            piece: tl.tuple = ()
            for field in tl.static_range(len(narrow)):
                bits = tl.load(fields + field * row_length, (chunk <= last) & (column < columns))
                piece += (bits.to(narrow[field].dtype, bitcast=True),)
            state = chosen_fields(chunk <= last, WIDE_MERGE(state, converted_fields(piece, state)), state)
            done += LANES
        total = converted_fields(_merged_in_pairs(state, WIDE_MERGE, 1), narrow)
        slot, length = tl.broadcast_to(segment, (1, 1)), tl.broadcast_to(end - begin, (1, 1))
        _finish(
            total, slot, length, column < columns, target + offset(column, target_layout),
            None if base is None else base + offset(column, base_layout),
            sorting[3], slot_strides, word, ddof, FINISH, TALLY, COMPUTE, OUTPUT, ENDING,
        )  # fmt: skip
        longs = tl.where(longs == segment, -1, longs)
        segment = tl.max(longs)


class Folding(NamedTuple):
    fold: Fold
    functions: Functions
    ending: str
    """What becomes of a segment's state: "added" to its slot, "finished" into it, or stored "raw"."""
    word: Any
    ddof: int = 0


class Entries(NamedTuple):
    """Entry j is slice j of the values along `axis`, or slice `sources[j]`, times `weights[j]`."""

    axis: int
    absorbing: bool
    values: Meta
    sources: Meta | None = None
    weights: Meta | None = None


class _Tile(NamedTuple):
    segments: int
    lanes: int
    columns: int


def _tile_for(columns: int, inner: int, item_bytes: int, fields: int, mean_length: int) -> _Tile:
    """A tile spans a row first, then a segment's entries, then segments, and only then the far-apart outer axes."""
    vector = VECTOR_BYTES // max(item_bytes, 2)
    # Where rows are not aligned, every element takes a register for its address.
    per_thread = tile("groups.elements") if inner < 16 else tile("groups.vectors") * (2 if inner % 16 else vector)
    elements = tile("groups.threads") * max(1, per_thread // fitted(fields, 2))
    along_row = fitted(inner, elements)
    # Merging lanes costs a step for each level, and more for a state of several fields.
    per_lane = tile("groups.entries") * (1 if inner == fields == 1 else 4)
    lanes = fitted(mean_length // per_lane, max(1, _WARP * min(per_thread, vector) // along_row))
    lanes = min(lanes, _WARP, elements // along_row)
    # Along a last axis, several lines share each load of the order.
    lines = fitted(columns, 4) if inner == 1 else 1
    return _Tile(elements // along_row // lanes, lanes, along_row * lines)


def prepare_fold(
    folding: Folding, entries: Entries, count: int, segments: int, target: Meta, base: Meta | None = None
) -> Callable[..., None]:
    """A function of the target, the base, the `Segments`, the values, and any sources and weights.

    A state is added to the base's slot, or in place if that is None. A raw target is the first field's view of
    (outer, slots, fields, inner).
    """
    fold, functions, (axis, absorbing, values, sources, weights) = folding.fold, folding.functions, entries
    inner, fields = math.prod(values.shape[axis + 1 :]), len(fold.start)
    columns = math.prod(values.shape[:axis]) * inner
    if not columns * segments:
        return lambda *_: None
    shape = _tile_for(columns, inner, values.itemsize, fields, count // segments)
    chunk = _PER_LANE * shape.lanes
    has_pieces = count > chunk
    chunks = ceil_div(count, chunk) if has_pieces else 0
    slot_axis, added = 1 if folding.ending == "raw" else axis, target if base is None else base
    layouts = slice_layout(target, slot_axis), slice_layout(added, slot_axis)
    slot_strides = tuple(map(compiled_in, (strides_of(target)[slot_axis], strides_of(added)[slot_axis], inner)))
    heads = 1 if weights is None else math.prod(weights.shape[1:])
    strides = strides_of(values)[axis], *(0 if each is None else strides_of(each)[0] for each in (sources, weights))
    tensors = [each for each in (target, base, values, sources, weights) if each is not None]
    shared: dict[str, Any] = {
        "reach": greater(reach_of(*tensors), target.size * fields, 2 * chunks * fields * columns, count + 32 * chunk),
        "START": functions.start,
        "FINISH": functions.finish,
        "COMPUTE": getattr(tl, fold.dtype.name),
        "TALLY": getattr(tl, fold.tally.name),
        "OUTPUT": getattr(tl, fold.output.name),
        "ENDING": folding.ending,
        "CHUNK": chunk,
    }
    sizes = *layouts, slot_strides, count, segments, chunks, compiled_in(columns)
    fold_segments = Launch(
        _fold_segments,
        (ceil_div(2 * chunks, shape.segments) + ceil_div(segments, shape.segments)) * ceil_div(columns, shape.columns),
        *(*sizes, values.shape[axis], slice_layout(values, axis)),
        tuple(map(compiled_in, (*strides, greater(1, inner // heads)))),
        slice_layout(weights, 0) if weights and heads > 1 else None,
        threads=tile("groups.threads"),
        **shared,
        STEP=functions.step,
        MERGE=functions.merge,
        SEGMENTS=shape.segments,
        LANES=shape.lanes,
        COLUMNS=shape.columns,
        UNROLL=tile("groups.unroll"),
        ABSORBING=absorbing,
    )
    width = fitted(columns, _MERGED_COLUMNS)
    tiles = greater(ceil_div(chunks, 32), lesser(chunks, ceil_div(_MERGING_PROGRAMS, ceil_div(columns, width))))
    merge_pieces = Launch(
        _merge_pieces,
        tiles * ceil_div(columns, width),
        *(*sizes, tiles),
        **shared,
        WIDE_START=functions.wide_start,
        WIDE_MERGE=functions.wide_merge,
        LANES=min(2 * THREADS, _MERGED_TILE // fitted(fields, 4) // width),
        COLUMNS=width,
    )
    scratch, compute, words = 2 * chunks * fields * columns, torch_compute_type(fold.dtype), folding[3:]

    def run(
        target: Tensor, base: Tensor, sorting: Segments, values: Tensor, sources: Any = None, weights: Any = None
    ) -> None:
        leading = target, base, tuple(sorting), new_tensor(values, scratch, compute), *words
        fold_segments(*leading, values, sources, weights)
        if has_pieces:
            merge_pieces(*leading)

    return run

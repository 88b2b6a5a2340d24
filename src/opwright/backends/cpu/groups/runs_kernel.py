"""The kernel for slices of one element whose ids are in order. Vectors lie along a group, and merge at its end."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.entries_kernel import Arrays
from opwright.backends.cpu.groups.forms import Entries
from opwright.backends.cpu.groups.segments import TERMS_STAGED, Sizes
from opwright.backends.cpu.groups.walk_kernel import Walk
from opwright.backends.cpu.indexing.indexed_kernel import checked, picked
from opwright.backends.cpu.jit.flow import Variables, Word, both_ways, each, in_vectors, same
from opwright.backends.cpu.jit.frame import read, sizes
from opwright.backends.cpu.jit.simd import counting, divide, join, load, prefetch, splat, store
from opwright.backends.cpu.jit.values import Pointer, Vector, select, stack_array
from opwright.core.dtypes import DType, int32
from opwright.scalar.folds import Fold


def _values(arrays: Arrays, outer: Word, start: Word, count: Word, buffer: Pointer) -> Iterator[tuple[Word, Vector]]:
    """The values of some entries, a vector at a time, with its place among them."""
    size = arrays.size
    if not arrays.form.sources:
        source = read(arrays.values, size.layout, outer * size.outer_pitch + start, count, buffer)
        yield from ((done, load(source + done, abreast)) for done, abreast in in_vectors(count, 16))
        return
    for strided in both_ways(size.layout > 0):
        for packed in [False] if strided else both_ways(same(size.pitch, 1)):
            for done, abreast in in_vectors(count, 1 if strided else 8):
                prefetch(named := arrays.sources + (start + done), 2048)
                rows = checked(named, range(abreast), size.rows)
                if strided:
                    yield done, load(read(arrays.values, size.layout, rows[0], 1, buffer), 1)
                else:
                    yield done, picked([arrays.values + (row if packed else row * size.pitch) for row in rows], 1)


def _add(fold: Fold, state: Variables, values: Vector, place: Word, count: Word) -> None:
    """Take in the first `count` lanes."""
    lanes = values.lanes
    stepped = folding_kernel.step(
        fold, state.values, values, splat(place, fold.tally, lanes) + counting(lanes, fold.tally)
    )
    inside = counting(lanes, int32) < splat(count, int32, lanes)
    state.values = tuple(select(inside, *pair) for pair in zip(stepped, state.values, strict=True))


def runs(fold: Fold, form: Entries, index: DType, lanes: int) -> Callable[..., None]:
    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        arrays = Arrays(call, form, index, size)
        terms, buffer = stack_array(fold.dtype, TERMS_STAGED + lanes), stack_array(form.dtype, TERMS_STAGED)

        def stage(start: Word, count: Word, outer: Word) -> None:
            """A copy, since a group's last vector may reach past the end of the values."""
            for done, value in _values(arrays, outer, start, count, buffer):
                weight = None
                if form.weights:
                    prefetch(weights := arrays.weights + (start + done), 2048)
                    weight = load(weights, value.lanes)
                store(terms + done, arrays.term(value, weight, fold.dtype))
            store(terms + count, splat(0, fold.dtype, lanes))

        def fold_group(fold: Fold, walk: Walk, outer: Word, group: Word, begin: Word, end: Word) -> None:
            state, later = (
                Variables(folding_kernel.start(fold, lanes)),
                arrays.values + (outer * size.outer_pitch + 2 * TERMS_STAGED),
            )
            staging = partial(stage, outer=outer)
            for whole in both_ways(walk.is_staged(end, lanes)):
                for low, high in walk.whole(end) if whole else walk.pieces(end, TERMS_STAGED, lanes, staging):
                    if not form.sources:
                        prefetch(later + walk.place.value, 0, lanes * form.dtype.size)
                    _add(fold, state, load(terms + low, lanes), walk.place.value, high - low)
            count = splat(end - begin, fold.tally, 1)
            results = folding_kernel.finish(
                fold, folding_kernel.merge_lanes(fold, state.values), count, size, form.result
            )
            store(arrays.result + (outer * size.groups + group) * len(results), join(list(results)))

        store(terms, splat(0, fold.dtype, lanes))
        with each(first, last) as block:
            outer, tile = divide(block, size.tiles)
            walk = Walk(arrays, tile)
            for group, begin, end in walk.groups():
                for own in folding_kernel.by_length(fold, end - begin, lanes):
                    fold_group(own, walk, outer, group, begin, end)

    return emit

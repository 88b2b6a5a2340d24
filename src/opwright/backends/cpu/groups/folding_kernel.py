"""The arrays of a job that runs a fold, and its states. In memory, a cell has a vector for each field."""

from collections.abc import Iterator
from dataclasses import replace

from opwright.backends.cpu.groups.folding import STACK_BYTES, Arrays, CommonSizes, Constants, Entries, word_type
from opwright.backends.cpu.jit.control import chosen, rarely, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.folds import State, evaluated, opaque
from opwright.backends.cpu.jit.frame import header, scratch, tensor
from opwright.backends.cpu.jit.simd import address_of, from_bits, join, least, load, pointer, splat, store, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, select, stack_array, word
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, uint8
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold


class FoldJob:
    """A job's `Arrays`. They are looked up at the start, since after any store the compiler would have to again."""

    def __init__(self, call: Word, form: Entries, index: DType, size: CommonSizes) -> None:
        def array(name: str, dtype: DType) -> Pointer:
            return tensor(call, Arrays._fields.index(name), dtype)

        self.form, self.size = form, size
        self.target, self.result = array("target", form.dtype), array("result", form.result)
        self.values, self.weights = array("values", form.dtype), array("weights", form.dtype)
        self.ids, self.sources = array("ids", index), array("sources", form.sources or index)
        self.order, self.offsets = array("order", index), array("offsets", index)
        self.tables = array("tables", uint8)
        self.in_place = address_of(self.result) == address_of(self.target)

    def row_of(self, position: Word) -> Word:
        if not self.form.sources:
            return position
        require(within(row := self.sources[position], self.size.rows))
        return row

    def factors(self, value: Vector, weight: Vector) -> tuple[Vector, Vector]:
        return absorbed(value, weight) if self.form.absorbing else (value, weight)

    @staged
    def term(self, value: Vector, weight: Vector | None, dtype: DType) -> Vector:
        """An entry's strip in a fold's dtype. A scatter rounds each product, as it would if they came to it stored."""
        if weight is not None:
            value = value if self.form.adds else convert(value, dtype)
            value, weight = self.factors(value, convert(weight, value.dtype))
            return convert(value * weight, dtype)
        value, scale = convert(value, dtype), self.size.constants.scale
        # Most CPUs take many steps to multiply integer lanes.
        if self.form.adds and (not dtype.is_integer or rarely(scale != 1)):
            value *= from_word(scale, dtype, value.lanes)
        return value


def scratch_or_stack(call: Word, worker: Word, dtype: DType) -> Pointer:
    on_stack = address_of(stack_array(uint8, STACK_BYTES + CACHE_LINE)) + CACHE_LINE - 1 & -CACHE_LINE
    has_scratch = word(header(call).scratch_per_worker) > 0
    return pointer(chosen(has_scratch, address_of(scratch(call, worker, dtype)), on_stack), dtype)


@staged
def by_length(fold: Fold, terms: Word, lanes: int = 1) -> Iterator[Fold]:
    """A branch for each fold that a group may need, if so many lanes share its terms."""
    if not fold.drifts or terms <= MOST_FLOAT32_TERMS * lanes:
        yield fold
    else:
        yield fold.wide


def absorbed(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Factors with the same product, except that a zero absorbs a NaN or an infinity."""
    return select(b == 0, b, a), select(a == 0, a, b)


def from_word(bits: Word, dtype: DType, lanes: int) -> Vector:
    return splat(from_bits(bits, word_type(dtype), 1), dtype, lanes)


def require_no_overflow(fold: Fold, state: State) -> None:
    """The kernel returns 1 if a sum that is to be averaged may have overflowed."""
    if fold.averages and not fold.raw:
        total = state[3 if fold.has_moments else 0]
        require(~any_lane(total - total != 0))


def finish(fold: Fold, state: State, count: Vector, constants: Constants, stored: DType) -> State:
    """`count` has a lane for each of the state's."""
    require_no_overflow(fold, state)
    fill, ddof = from_word(constants.fill, fold.output, count.lanes), splat(constants.ddof, fold.dtype, count.lanes)
    results = evaluated(fold.finished, state, count=count, fill=fill, ddof=ddof)
    if not fold.raw:
        return results
    if fold.dtype != stored:
        tally = replace(fold, dtype=stored).tally
        results = [convert(field, stored if field.dtype == fold.dtype else tally) for field in results]
    return tuple(field.bitcast(stored) for field in results)


def _places(fields: int, cells: int, lanes: int) -> list[int]:
    """For each element of successive cells, its lane among the fields end to end, each with the cells side by side."""
    return [
        (field * cells + cell) * lanes + lane
        for cell in range(cells)
        for field in range(fields)
        for lane in range(lanes)
    ]


def interleaved(fields: State, cells: int) -> Vector:
    return join(list(fields)).shuffle(_places(len(fields), cells, fields[0].lanes // cells))


def as_cells(fold: Fold, state: State, cells: int) -> Vector:
    return interleaved(tuple(field.bitcast(fold.dtype) for field in state), cells)


def from_cells(fold: Fold, whole: Vector, cells: int) -> State:
    width = whole.lanes // len(fold.start)
    places = _places(len(fold.start), cells, width // cells)
    fields = (
        whole.shuffle([places.index(first + lane) for lane in range(width)]) for first in range(0, whole.lanes, width)
    )
    return tuple(field.bitcast(model.dtype) for field, model in zip(fields, fold.start, strict=True))


def load_state(fold: Fold, cell: Pointer, lanes: int, cells: int = 1) -> State:
    """The state of one cell, or of several successive ones side by side."""
    if cells > 1:
        return from_cells(fold, load(cell, cells * len(fold.start) * lanes), cells)
    return tuple(load(cell + place * lanes, lanes).bitcast(field.dtype) for place, field in enumerate(fold.start))


def store_state(fold: Fold, cell: Pointer, state: State) -> None:
    # Or LLVM stores a choice between a new value and the old with a mask, which some CPUs do ten times as slowly.
    for place, field in enumerate(state):
        store(cell + place * field.lanes, opaque(field).bitcast(fold.dtype))


@staged
def strips(columns: Word, lanes: int, one_strip: bool = False) -> Iterator[tuple[Word, Word]]:
    """Each strip's first column, and the lanes before it. The last overlaps its neighbour, but has its own cell."""
    if one_strip:
        yield 0, 0
    else:
        for done in range(0, columns, lanes):
            yield least(done, columns - lanes), done

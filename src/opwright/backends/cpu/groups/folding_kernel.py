"""A fold on vectors, and the arrays of a job that runs one. In memory, a cell has a vector for each field."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opwright.backends.cpu.groups.folding import STACK_BYTES, Arrays, CommonSizes, Constants, Entries, word_type
from opwright.backends.cpu.jit.control import chosen, rarely, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.expressions import evaluate, fenced
from opwright.backends.cpu.jit.frame import header, scratch, tensor
from opwright.backends.cpu.jit.simd import address_of, from_bits, join, least, load, pointer, splat, store, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import (
    Pointer,
    Vector,
    Word,
    any_lane,
    call_intrinsic,
    literal,
    select,
    stack_array,
    word,
)
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, float32, float64, uint8
from opwright.scalar import Expr
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold, bindings

State = Sequence[Vector]

# LLVM packs the truth values of a longer vector into bytes, only to unpack them again.
_COMPARED_BYTES = 32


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
            value *= _from_word(scale, dtype, value.lanes)
        return value


def scratch_or_stack(call: Word, worker: Word, dtype: DType) -> Pointer:
    on_stack = address_of(stack_array(uint8, STACK_BYTES + CACHE_LINE)) + CACHE_LINE - 1 & -CACHE_LINE
    has_scratch = word(header(call).scratch_per_worker) > 0
    return pointer(chosen(has_scratch, address_of(scratch(call, worker, dtype)), on_stack), dtype)


def evaluated(roots: Sequence[Expr], a: State, b: State = (), **variables: Vector) -> State:
    known, lanes = bindings(a, b) | variables, a[0].lanes

    def leaf(node: Expr) -> Vector:
        return literal(node.payload, node.dtype, lanes) if node.kind == "constant" else known[node.payload]

    return tuple(evaluate(roots, leaf, lanes))


@staged
def by_length(fold: Fold, terms: Word, lanes: int = 1) -> Iterator[Fold]:
    """A branch for each fold that a group may need, if so many lanes share its terms."""
    if not fold.drifts or terms <= MOST_FLOAT32_TERMS * lanes:
        yield fold
    else:
        yield fold.wide


def start(fold: Fold, lanes: int) -> State:
    return tuple(literal(field.payload, field.dtype, lanes) for field in fold.start)


def step(fold: Fold, state: State, value: Vector, position: Any, weight: Vector | None = None) -> State:
    """`position` is a word, or a vector with one for each lane."""
    value = convert(value, fold.dtype)
    if weight is not None and fold.reduce in ("sum", "mean") and len(state) == 1 and fold.dtype.kind == "float":
        return (multiply_add(value, weight, state[0]),)
    places = position if word(position).lanes else splat(word(position), fold.tally, value.lanes)
    value, most = value if weight is None else value * weight, _COMPARED_BYTES // fold.dtype.size
    compares = fold.skip_nan or fold.reduce.endswith(("min", "max"))
    if value.lanes <= most or not compares:
        return evaluated(fold.stepped, state, value=value, position=places)
    stepped = []
    for first in range(0, value.lanes, most):
        *fields, part, position = (each.shuffle(range(first, first + most)) for each in (*state, value, places))
        stepped.append(evaluated(fold.stepped, fields, value=part, position=position))
    return tuple(join([_fenced(part).bitcast(part.dtype) for part in parts]) for parts in zip(*stepped, strict=True))


def absorbed(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Factors with the same product, except that a zero absorbs a NaN or an infinity."""
    return select(b == 0, b, a), select(a == 0, a, b)


def multiply_add(a: Vector, b: Vector, c: Vector) -> Vector:
    """Fused where the CPU can."""
    return a.having(call_intrinsic("llvm.fmuladd", a.ir.type, a.ir, b.ir, c.ir, overloads=[a.ir.type]))


def merge(fold: Fold, a: State, b: State) -> State:
    return evaluated(fold.merged, a, b)


def merge_lanes(fold: Fold, state: State) -> State:
    while half := state[0].lanes // 2:
        low, high = (tuple(field.shuffle(range(first, first + half)) for field in state) for first in (0, half))
        state = merge(fold, low, high)
    return state


def _from_word(bits: Word, dtype: DType, lanes: int) -> Vector:
    return splat(from_bits(bits, word_type(dtype), 1), dtype, lanes)


def finish(fold: Fold, state: State, count: Vector, constants: Constants, stored: DType) -> State:
    """`count` has a lane for each of the state's.

    The kernel returns 1 if a sum that is to be averaged may have overflowed.
    """
    if fold.averages and not fold.raw:
        total = state[3 if fold.reduce == "var" else 0]
        require(~any_lane(total - total != 0))
    fill, ddof = _from_word(constants.fill, fold.output, count.lanes), splat(constants.ddof, fold.dtype, count.lanes)
    results = evaluated(fold.finished, state, count=count, fill=fill, ddof=ddof)
    if not fold.raw:
        return results
    tally = replace(fold, dtype=stored).tally
    pairs = zip(results, fold.start, strict=True)
    return tuple(
        convert(field, stored if model.dtype == fold.dtype else tally).bitcast(stored) for field, model in pairs
    )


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


def _fenced(value: Vector) -> Vector:
    """The same bits, which LLVM cannot trace to how they were made."""
    if value.dtype.size < 4 or value.lanes == 1:
        return value
    return fenced(value.bitcast(float32 if value.dtype.size == 4 else float64))


def store_state(fold: Fold, cell: Pointer, state: State) -> None:
    # Or LLVM stores a choice between a new value and the old with a mask, which some CPUs do ten times as slowly.
    for place, field in enumerate(state):
        store(cell + place * field.lanes, _fenced(field).bitcast(fold.dtype))


@staged
def strips(columns: Word, lanes: int, one_strip: bool = False) -> Iterator[tuple[Word, Word]]:
    """Each strip's first column, and the lanes before it. The last overlaps its neighbour, but has its own cell."""
    if one_strip:
        yield 0, 0
    else:
        for done in range(0, columns, lanes):
            yield least(done, columns - lanes), done

"""Maps and reductions over the same rows, as a kernel that is printed from their stages.

Rows that fit a program's registers are read once. Longer ones go in pieces, with a launch for each pass along them, and
the pieces' totals are folded in between. So are those of sums across rows, so nothing is atomic.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import triton
import triton.language as tl

from opwright.backends import Step, cuda
from opwright.backends.cuda.jit.expressions import defined, literal, printed, type_name
from opwright.backends.cuda.jit.numbers import torch_type
from opwright.backends.cuda.reductions.reduce import in_pairs
from opwright.backends.cuda.runtime.launch import THREADS, Launch, ceil_div, compiled_in, fitted, tiles_in, word_of
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, bool_, float64, int32
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Map, Reduce
from opwright.loops.rowwise import Extent, RowWise, Stage, size_of
from opwright.scalar import Expr, cast, constant, stored
from opwright.scalar.expression import Row, from_rows
from opwright.scalar.folds import may_overflow, variable

# A program has 256 KiB of registers: a quarter for a row of one tensor, and half for those of all that it holds.
_MOST_ROW_BYTES, _MOST_HELD_BYTES = 1 << 16, 1 << 17
_MOST_THREADS, _LEAST_NEIGHBOURS, _ENOUGH_PROGRAMS = 512, 32, 512

_SOURCE = """
@triton.jit(do_not_specialize={unspecialised})
def each_row(
    {parameters} rows, length, inner, steps, LINES: tl.constexpr, TERMS: tl.constexpr, INDEX: tl.constexpr
):
    program, pieces = tl.program_id(0).to(INDEX), tiles_in(length, TERMS)
    group, piece, lane = program // pieces, program % pieces, tl.arange(0, LINES)[:, None]
    term = piece * TERMS + tl.arange(0, TERMS)[None, :]
    along = term < length
    {body}
"""
_TILE = [
    "wanted, outer, column = line < rows, line // inner, line % inner",
    "inside, position = wanted & along, (outer * length + term) * inner + column",
]
_PLACES: dict[Extent, tuple[str, str]] = {
    "each": ("position", "inside"),
    "row": ("line", "wanted"),
    "column": ("term", "along"),
}
"""The index and the mask of a tensor's elements in a tile."""


@triton.jit
def _sum(terms: tl.tensor) -> tl.tensor:
    """It starts from 0, and so is never -0.0."""
    return in_pairs(terms) + 0


@triton.jit
def _extreme(terms: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    numbers = tl.where(terms == terms, terms, 0).to(terms.dtype)
    extreme = (tl.min(numbers, 1, keep_dims=True) if LEAST else tl.max(numbers, 1, keep_dims=True)).to(terms.dtype)
    if terms.dtype.is_floating():
        nans = tl.sum(tl.where(terms == terms, 0, terms), 1, keep_dims=True)
        extreme = tl.where(nans == nans, extreme, nans)
    return extreme


_FOLDS = {"add": "row_sum({})", "minimum": "extreme({}, True)", "maximum": "extreme({}, False)"}
"""A program folds these itself. For any other reduction it stores the terms."""


def _is_folded_here(loop: Reduce) -> bool:
    return loop.is_plain and loop.combine in _FOLDS


def _carried_in(loop: Reduce) -> DType:
    dtype = loop.result.dtype
    if loop.divisor != 1 and may_overflow(dtype):
        return float64
    return int32 if dtype.kind != "float" and dtype.size < 4 else dtype.compute


def _identity(loop: Reduce) -> Expr:
    wide = _carried_in(loop)
    low, high = (0, 1) if loop.result.dtype == bool_ else (-math.inf, math.inf) if wide.kind == "float" else wide.limits
    return constant({"add": 0, "minimum": high, "maximum": low}[loop.combine], wide)


class _Tile(NamedTuple):
    lines: int
    terms: int
    """If they are fewer than the length, rows go in pieces."""
    threads: int


def _tile_for(loop: RowWise) -> _Tile:
    """It fixes the order of sums, so it follows from the shape and the dtypes alone."""
    _, length, inner = loop.around
    held = [x.spec for x in loop.operands if x.extent == "each"] + [
        x.result for x in loop.stages if x.extent == "column"
    ]
    sizes = [max(4, spec.dtype.size) for spec in held] or [4]
    widest = max(*sizes, *(stage.result.dtype.size for stage in loop.stages if stage.extent == "each"), 4)
    copies = fitted(ceil_div(sum(sizes), widest), 16)
    most = min(_MOST_ROW_BYTES, _MOST_HELD_BYTES // copies) // widest
    neighbours, terms = fitted(inner, _LEAST_NEIGHBOURS), fitted(length, 2 * most)
    if neighbours * terms > most:
        terms = min(most, tile("rows.piece") * 4 // widest) // neighbours
    lines = max(neighbours, min(most, tile("rows.elements")) // terms)
    return _Tile(lines, terms, max(THREADS, fitted(lines * terms * copies // tile("rows.per thread"), _MOST_THREADS)))


@cache
def _assignment(name: str, rows: tuple[Row, ...]) -> tuple[str, ...]:
    """The leaves hold their text. Expanding and printing a formula takes a millisecond, so new sizes must not."""
    value = from_rows(tuple(row if row[2] else ("variable", *row[1:]) for row in rows))
    lines, (result,) = printed([value], lambda leaf: leaf.payload)
    return *lines, f"{name} = {result}"


class _Printer:
    """The text of one kernel, which computes just what its targets need."""

    def __init__(self, loop: RowWise, in_memory: dict[str, Meta]) -> None:
        self._loop, self._in_memory = loop, in_memory
        self._names: dict[str, str] = {}
        self._before, self._body, self._after = list[str](), list[str](), list[str]()
        self._targets = 0
        self.sources: list[str] = []
        """The names of the tensors that it loads."""
        self.words: list[int] = []

    def kernel(self) -> Any:
        sources, words = range(len(self.sources)), [f"word{place}" for place in range(len(self.words))]
        parameters = [
            *(f"source{place}" for place in sources),
            *(f"target{place}" for place in range(self._targets)),
            *(f"{word}: tl.int64" for word in words),
            *(f"layout{place}" for place in sources),
        ]
        body = ["line = group * LINES + lane", *_TILE, *self._body]
        if self._after:
            body[0] = "line = (group * steps + step) * LINES + lane"
            body = [*self._before, "for step in range(steps):", *(f"    {line}" for line in body), *self._after]
        source = _SOURCE.format(
            unspecialised=[*words, "rows"],
            parameters="".join(f"{each}, " for each in parameters),
            body="\n    ".join(body),
        )
        return defined(source, tiles_in=tiles_in, offset=offset, row_sum=_sum, extreme=_extreme)["each_row"]

    def store(self, name: str, extent: Extent) -> None:
        """A stage's result or an operand, as the next target."""
        index, mask = _PLACES[extent]
        once = "line < tl.where(piece == 0, rows, 0)" if extent == "row" else mask
        self._body.append(self._store(index, self._value(name), once))

    def store_totals_of_pieces(self, loop: Reduce) -> None:
        """Shaped (outer, pieces, inner)."""
        self._body.append(self._store("(outer * pieces + piece) * inner + column", self._folded(loop), "wanted"))

    def store_totals_of_columns(self, loop: Reduce) -> None:
        """Each of a program's lines has its own, so they are shaped (groups * LINES, length)."""
        total = f"total{self._targets}"
        self._before.append(f"{total} = tl.zeros((LINES, TERMS), {type_name(_carried_in(loop))})")
        self._body.append(f"{total} += {self._terms(loop)}")
        self._after.append(self._store("(group * LINES + lane) * length + term", total, "along"))

    def _store(self, index: str, value: str, mask: str) -> str:
        target, self._targets = f"target{self._targets}", self._targets + 1
        return f"tl.store({target} + ({index}), numbers.narrowed({value}, {target}.dtype.element_ty), {mask})"

    def _value(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._loaded(name) if name in self._in_memory else self._computed(name)
        return self._names[name]

    def _loaded(self, name: str) -> str:
        place, extent = len(self.sources), self._loop.extents[name]
        self.sources.append(name)
        where = "" if extent == "single" else " + offset({1}, layout{0}), {2}".format(place, *_PLACES[extent])
        truth = " != 0" if self._in_memory[name].dtype.kind == "b" else ""
        self._body.append(f"loaded{place} = numbers.widened(tl.load(source{place}{where})){truth}")
        return f"loaded{place}"

    def _computed(self, name: str) -> str:
        loop = next(stage.loop for stage in self._loop.stages if stage.result.name == name)
        if isinstance(loop, Map):
            return self._assigned(loop.stored)
        total = variable(self._folded(loop), _carried_in(loop))
        quotient = total if loop.divisor == 1 else cast(total, float64) / constant(loop.divisor, float64)
        return self._assigned(stored(quotient, loop.result.dtype))

    def _terms(self, loop: Reduce) -> str:
        term = cast(variable(self._value(loop.source.name), loop.source.dtype.compute), loop.result.dtype)
        return f"tl.where(inside, {self._assigned(cast(term, _carried_in(loop)))}, {literal(_identity(loop))})"

    def _folded(self, loop: Reduce) -> str:
        return _FOLDS[loop.combine].format(self._terms(loop))

    def _assigned(self, value: Expr) -> str:
        rows = value.rows(self._text_or_payload)
        self._body += _assignment(name := f"result{len(self._body)}", rows)
        return name

    def _text_or_payload(self, node: Expr) -> Any:
        if node.kind == "element":
            return self._value(node.payload[0].name)
        if node.kind == "constant":
            self.words.append(word_of(node))
            return f"numbers.from_word(word{len(self.words) - 1}, {type_name(node.dtype)})"
        return literal(node) if node.kind == "literal" else node.payload


def _pass(
    loop: RowWise, stages: Sequence[Stage], in_memory: dict[str, Meta], chosen: _Tile, *, holds_rows: bool
) -> Callable[[dict[str, Tensor]], None]:
    """Fills the tensors of these stages' results, given all of them by name."""
    (outer, length, inner), printer = loop.around, _Printer(loop, in_memory)
    if not holds_rows and all(isinstance(stage.loop, Map) and stage.extent == "row" for stage in stages):
        length, chosen = 1, _Tile(THREADS, 1, THREADS)
    tiles, pieces, steps = ceil_div(outer * inner, chosen.lines), ceil_div(length, chosen.terms), 1
    if any(stage.extent == "column" for stage in stages):
        steps = lesser(tile("rows.steps"), ceil_div(tiles * pieces, _ENOUGH_PROGRAMS), tiles)
    groups, later = ceil_div(tiles, steps), dict[str, Reduce]()
    for stage in stages:
        name, fold = stage.result.name, stage.loop
        if isinstance(fold, Map) or (holds_rows and stage.extent == "row"):
            printer.store(name, stage.extent)
        elif not _is_folded_here(fold):
            printer.store(fold.source.name, "each")
            later[name] = fold
        elif stage.extent == "row":
            printer.store_totals_of_pieces(fold)
            later[name] = replace(fold, source=Spec((outer, pieces, inner), _carried_in(fold)), axes=(1,))
        else:
            printer.store_totals_of_columns(fold)
            later[name] = replace(fold, source=Spec((groups * chosen.lines, length), _carried_in(fold)), axes=(0,))
    partials = {name: Meta(fold.source.sizes, fold.source.dtype.numpy) for name, fold in later.items()}
    sources = [in_memory[name] for name in printer.sources]
    launch = Launch(
        printer.kernel(),
        groups * pieces,
        *map(layout_of, sources),
        *(outer * inner, compiled_in(length), compiled_in(inner), steps),
        reach=greater(reach_of(*sources, *partials.values()), size_of("each", loop.around)),
        threads=chosen.threads,
        LINES=chosen.lines,
        TERMS=chosen.terms,
    )
    folds = {name: cuda.prepare(fold, [partials[name]]) for name, fold in later.items()}
    names = [*printer.sources, *(stage.result.name for stage in stages)]
    dtypes = {spec.name: spec.dtype for spec in (*loop.inputs, *(stage.result for stage in loop.stages))}
    truths = {name for name in names if (later[name].source.dtype if name in later else dtypes[name]) == bool_}

    def run(tensors: dict[str, Tensor]) -> None:
        own = tensors | {name: _new(tensors[name], fold.source) for name, fold in later.items()}
        launch(*[as_bits(own[name]) if name in truths else own[name] for name in names], *printer.words)
        for name, fold in folds.items():
            fold(own[name], tensors[name])

    return run


def _new(beside: Tensor, spec: Spec) -> Tensor:
    return new_tensor(beside, spec.sizes, torch_type(spec.dtype))


def _by_pass(loop: RowWise, stages: Sequence[Stage]) -> Iterator[list[Stage]]:
    """Each stage goes in the first pass that knows what it reads."""
    turns = [loop.depths[stage.result.name] - isinstance(stage.loop, Reduce) for stage in stages]
    for turn in sorted(set(turns)):
        yield [stage for stage, own in zip(stages, turns, strict=True) if own == turn]


def prepare(loop: RowWise, *inputs: Meta) -> Step:
    pairs = zip(loop.operands, inputs, strict=True)
    in_memory = {x.spec.name: meta.broadcast_to(x.spread) if x.spread else meta for x, meta in pairs}
    names, chosen = [spec.name for spec in (*loop.inputs, *loop.outputs)], _tile_for(loop)
    reductions = {stage.result.name: stage.loop for stage in loop.stages if isinstance(stage.loop, Reduce)}
    holds_rows = chosen.terms >= loop.around[1] and all(map(_is_folded_here, reductions.values()))
    scratch = {} if holds_rows else {name: each.result for name, each in reductions.items() if name not in names}
    written = [stage for stage in loop.stages if stage.result.name in (*names, *scratch)]
    passes = []
    for stages in [written] if holds_rows else _by_pass(loop, written):
        passes.append(_pass(loop, stages, in_memory, chosen, holds_rows=holds_rows))
        folded = [stage.result for stage in stages if stage.result.name in reductions]
        in_memory = in_memory | {spec.name: Meta(spec.sizes, spec.dtype.numpy) for spec in folded}

    def step(*given: Tensor) -> None:
        tensors = dict(zip(names, given, strict=True)) | {name: _new(given[0], x) for name, x in scratch.items()}
        for run in passes:
            run(tensors)

    return step


LOOPS = {RowWise: prepare}

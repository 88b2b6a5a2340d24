"""Maps and reductions over the same rows, as a kernel that is printed from their stages.

Rows that fit a program's registers are read once. Longer ones go in pieces, with a launch for each pass along them, and
the pieces' totals are folded in between. So are those of sums across rows, so nothing is atomic.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit import states
from opwright.backends.cuda.jit.expressions import defined, literal, printed, type_name
from opwright.backends.cuda.jit.folds import functions_of
from opwright.backends.cuda.reductions.reduce import in_pairs, merged_in_pairs, passes
from opwright.backends.cuda.runtime.launch import THREADS, Launch, ceil_div, compiled_in, fitted, tiles_in, word_of
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, new_tensor
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.dtypes import bool_
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Map, Reduce
from opwright.loops.rowwise import Extent, RowWise, Stage, size_of
from opwright.scalar import Expr, cast, constant, stored
from opwright.scalar.expression import Row, from_rows
from opwright.scalar.folds import bindings, given, variable

# A program has 256 KiB of registers: a quarter for a row of one tensor, and half for those of all that it holds.
_MOST_ROW_BYTES, _MOST_HELD_BYTES = 1 << 16, 1 << 17
_MOST_THREADS, _LEAST_NEIGHBOURS, _ENOUGH_PROGRAMS = 512, 32, 256

_SOURCE = """
@triton.jit(do_not_specialize={unspecialised})
def each_row(
    {parameters}
    outers, length, inner, steps, {functions} LINES: tl.constexpr, TERMS: tl.constexpr, INDEX: tl.constexpr
):
    program, pieces = tl.program_id(0).to(INDEX), tiles_in(length, TERMS)
    group, piece, lane = program // pieces, program % pieces, tl.arange(0, LINES)[:, None]
    term = piece * TERMS + tl.arange(0, TERMS)[None, :]
    along, rows = term < length, outers.to(INDEX) * inner
    {body}
"""
_TILE = [
    "outer, column = line // inner, line % inner",
    "wanted = outer < outers",
    "inside, position = wanted & along, (outer * length + term) * inner + column",
]
_PLACES: dict[Extent, tuple[str, str]] = {
    "each": ("position", "inside"),
    "row": ("line", "wanted"),
    "column": ("term", "along"),
}
"""The index and the mask of a tensor's elements in a tile."""


@triton.jit
def _stepped(state: tl.tuple, terms: tl.tensor, places: tl.tensor, inside: tl.tensor, STEP: tl.constexpr) -> tl.tuple:
    return states.chosen_fields(inside, STEP(state, terms, places), state)


@triton.jit
def _extreme(terms: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    """Of each row, or NaN. No order of merging changes it, so Triton may take its own, which is faster than pairs."""
    numbers = tl.where(terms == terms, terms, 0).to(terms.dtype)
    extreme = (tl.min(numbers, 1, keep_dims=True) if LEAST else tl.max(numbers, 1, keep_dims=True)).to(terms.dtype)
    if terms.dtype.is_floating():
        nans = tl.sum(tl.where(terms == terms, 0, terms), 1, keep_dims=True)
        extreme = tl.where(nans == nans, extreme, nans)
    return extreme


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
    folds = [stage.loop.fold for stage in loop.stages if isinstance(stage.loop, Reduce)]
    state = max([(len(fold.start) - 1) * fold.dtype.size for fold in folds], default=0)
    copies = fitted(ceil_div(sum(sizes) + state, widest), 16)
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
        self.functions: dict[str, Any] = {}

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
            unspecialised=[*words, "outers"],
            parameters="".join(f"{each}, " for each in parameters),
            functions="".join(f"{name}: tl.constexpr, " for name in self.functions),
            body="\n    ".join(body),
        )
        helpers = {"stepped": _stepped, "extreme": _extreme, "in_pairs": in_pairs, "merged_in_pairs": merged_in_pairs}
        return defined(source, tiles_in=tiles_in, offset=offset, states=states, **helpers)["each_row"]

    def store(self, stage: Stage) -> None:
        """Its result, as the next target."""
        value, target, (index, mask) = self._value(stage.result.name), self._target(), _PLACES[stage.extent]
        once = "line < tl.where(piece == 0, rows, 0)" if stage.extent == "row" else mask
        self._body.append(f"tl.store({target} + {index}, numbers.narrowed({value}, {target}.dtype.element_ty), {once})")

    def store_states_of_pieces(self, loop: Reduce) -> None:
        """Shaped (fields, pieces, rows)."""
        state, places = self._folded(loop), f"{self._target()} + piece * rows + line"
        self._body.append(f"states.store_fields({places}, rows * pieces, {state}, wanted)")

    def store_states_of_columns(self, loop: Reduce) -> None:
        """Each of a program's lines has its own, so they are shaped (fields, groups * LINES, length)."""
        target = self._target()
        state, pitch = f"{target}_state", "tl.num_programs(0).to(INDEX) // pieces * LINES * length"
        self._before.append(f"{state} = {self._start(loop)}")
        self._body.append(f"{state} = {self._stepped(loop, state)}")
        places = f"{target} + (group * LINES + lane) * length + term"
        self._after.append(f"states.store_fields({places}, {pitch}, {state}, along)")

    def _target(self) -> str:
        self._targets += 1
        return f"target{self._targets - 1}"

    def _function(self, function: Any) -> str:
        self.functions[name := f"FUNCTION{len(self.functions)}"] = function
        return name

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
        state, carried = self._folded(loop), loop.fold.carried
        fields = [
            cast(variable(f"{state}[{place}]", own.dtype), wide.dtype)
            for place, (own, wide) in enumerate(zip(loop.fold.start, carried.start, strict=True))
        ]
        count, ddof = constant(loop.divisor, carried.tally), constant(loop.ddof, carried.dtype)
        (result,) = given(carried.results, count=count, ddof=ddof, **bindings(fields))
        return self._assigned(result > 0 if loop.is_truth else stored(result, loop.result.dtype))

    def _start(self, loop: Reduce) -> str:
        return f"states.repeated_fields({self._function(functions_of(loop.fold).start)}(), LINES, TERMS)"

    def _stepped(self, loop: Reduce, state: str) -> str:
        """Each lane's state, after its term."""
        fold, term = loop.fold, variable(self._value(loop.source.name), loop.source.dtype.compute)
        terms, step = (
            self._assigned(cast(cast(term, bool_) if loop.is_truth else term, fold.dtype)),
            functions_of(fold).step,
        )
        return f"stepped({state}, {terms}, term.to({type_name(fold.tally)}), inside, {self._function(step)})"

    def _folded(self, loop: Reduce) -> str:
        """The name of each row's state."""
        fold, lanes = loop.fold, self._stepped(loop, self._start(loop))
        if len(fold.start) == 1 and fold.reduce in ("sum", "mean"):
            merged = f"(in_pairs({lanes}[0]),)"
        elif len(fold.start) == 1 and fold.reduce in ("min", "max"):
            merged = f"(extreme({lanes}[0], {fold.reduce == 'min'}),)"
        else:
            merged = f"merged_in_pairs({lanes}, {self._function(functions_of(fold).merge)})"
        self._body.append(f"{(name := f'state{len(self._body)}')} = {merged}")
        return name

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
    groups = ceil_div(tiles, steps)
    partials, folds = dict[str, Spec](), dict[str, Step]()
    for stage in stages:
        name, own = stage.result.name, stage.loop
        if isinstance(own, Map) or (holds_rows and stage.extent == "row"):
            printer.store(stage)
            continue
        is_row = stage.extent == "row"
        (printer.store_states_of_pieces if is_row else printer.store_states_of_columns)(own)
        shape = (pieces, outer * inner) if is_row else (groups * chosen.lines, length)
        partials[name] = Spec((len(own.fold.start), *shape), own.fold.tally)
        folds[name] = passes(own, Meta(shape, own.fold.dtype.numpy), [0], own.fold)
    sources = [in_memory[name] for name in printer.sources]
    launch = Launch(
        printer.kernel(),
        groups * pieces,
        *map(layout_of, sources),
        *(outer, compiled_in(length), compiled_in(inner), steps),
        reach=greater(reach_of(*sources), size_of("each", loop.around), *(spec.size for spec in partials.values())),
        threads=chosen.threads,
        LINES=chosen.lines,
        TERMS=chosen.terms,
        **printer.functions,
    )
    names = [*printer.sources, *(stage.result.name for stage in stages)]
    dtypes = {spec.name: spec.dtype for spec in (*loop.inputs, *(stage.result for stage in loop.stages))}
    truths = {name for name in names if dtypes[name] == bool_ and name not in partials}

    def run(tensors: dict[str, Tensor]) -> None:
        own = tensors | {name: _new(tensors[name], spec) for name, spec in partials.items()}
        launch(*[as_bits(own[name]) if name in truths else own[name] for name in names], *printer.words)
        for name, fold in folds.items():
            fold(own[name], tensors[name])

    return run


def _new(beside: Tensor, spec: Spec) -> Tensor:
    return new_tensor(beside, spec.sizes, getattr(torch, spec.dtype.name))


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
    holds_rows = chosen.terms >= loop.around[1]
    scratch = {} if holds_rows else {name: each.result for name, each in reductions.items() if name not in names}
    written = [stage for stage in loop.stages if stage.result.name in (*names, *scratch)]
    runs = []
    for stages in [written] if holds_rows else _by_pass(loop, written):
        runs.append(_pass(loop, stages, in_memory, chosen, holds_rows=holds_rows))
        folded = [stage.result for stage in stages if stage.result.name in reductions]
        in_memory = in_memory | {spec.name: Meta(spec.sizes, spec.dtype.numpy) for spec in folded}

    def step(*arrays: Tensor) -> None:
        tensors = dict(zip(names, arrays, strict=True)) | {name: _new(arrays[0], x) for name, x in scratch.items()}
        for run in runs:
            run(tensors)

    return step


LOOPS = {RowWise: prepare}

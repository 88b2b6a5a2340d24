"""A row-wise loop as a series of *sweeps* over a few rows, which stay in the cache meanwhile.

A sweep computes all that the earlier ones make possible. A tensor that lies in memory has a *slot*: first the operands,
then the outputs, then what the kernel keeps in its scratch. Any other is computed again by each sweep that needs it.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from opwright.backends.cpu.reductions.reduce import Folding, folding_of
from opwright.core.dtypes import DType
from opwright.core.spec import Spec
from opwright.loops import Map, Reduce
from opwright.loops.rowwise import Extent, RowWise, Stage
from opwright.scalar import Expr, constant, element, substitute
from opwright.scalar.absorbing import quick_products, with_quick_products
from opwright.scalar.expression import Row, constant_word, together

_MOST_REPEATED_OPERATIONS, _FUNCTION_OPERATIONS = 5, 16


class Slot(NamedTuple):
    dtype: DType
    extent: Extent


class Sink(NamedTuple):
    """Where a sweep puts a value: into a slot as it is, or folded."""

    slot: int
    folding: Folding | None = None
    term_type: DType | None = None
    is_final: bool = False
    """Whether it is an output that no later sweep reads."""


class Sweep(NamedTuple):
    extent: Extent
    """It has a value for each position, or for each row."""
    rows: tuple[Row, ...]
    """Its values `together`. An element's payload is its slot, and a constant's is its number."""
    sinks: tuple[Sink, ...]
    witnesses: int
    """How many more values follow the sinks'. If one is NaN, a zero may have had to absorb it: the kernel returns 1."""
    prefetched: tuple[int, ...] = ()
    """The operands whose next patch it asks memory for, and the outputs whose own."""


class Program(NamedTuple):
    """All that a variant depends on, and so no size or constant."""

    slots: tuple[Slot, ...]
    operands: int
    outputs: int
    sweeps: tuple[Sweep, ...]

    def hosts(self) -> dict[int, int]:
        """By a kept map's slot, an output that can hold it, since no sweep reads the map after that is written."""
        written = {sink.slot: place for place, sweep in enumerate(self.sweeps) for sink in sweep.sinks}
        read = {row[3]: place for place, sweep in enumerate(self.sweeps) for row in sweep.rows if row[0] == "element"}
        free, hosts = list(range(self.operands, self.operands + self.outputs)), {}
        for kept in range(self.operands + self.outputs, len(self.slots)):
            fitting = [x for x in free if self.slots[x] == self.slots[kept] and written[x] >= read.get(kept, 0)]
            if fitting and self.slots[kept].extent == "each":
                hosts[kept] = fitting[0]
                free.remove(fitting[0])
        return hosts


class Sweeps:
    def __init__(self, loop: RowWise, absorbs: bool) -> None:
        """Unless it `absorbs`, the products of gradient rules are plain: their branches take a fifth of the time."""
        self._absorbs = absorbs
        self._loop, self._stages = loop, {stage.result.name: stage for stage in loop.stages}
        self._slots = [Slot(spec.dtype, loop.extents[spec.name]) for spec in (*loop.inputs, *loop.outputs)]
        self._outputs = {spec.name: len(loop.inputs) + place for place, spec in enumerate(loop.outputs)}
        self._readable = {spec.name: place for place, spec in enumerate(loop.inputs)}
        self.constants: list[int] = []
        self.reductions: dict[int, Reduce] = {}
        """By the slots of their results."""
        passes = self._passes()
        self._kept = self._worth_keeping(passes)
        sweeps = []
        for depth in range(max(loop.depths.values()) + 1):
            sweeps.append(self._for_each_row(depth))
            sweeps += [self._for_each_position(each) for each in passes if self._depth(each[0]) == depth]
        nonempty = self._with_prefetches([sweep for sweep in sweeps if sweep.sinks])
        self.program = Program(tuple(self._slots), len(loop.inputs), len(loop.outputs), nonempty)

    def _with_prefetches(self, sweeps: Sequence[Sweep]) -> tuple[Sweep, ...]:
        """Memory is kept busy throughout: each tensor goes to the sweep that has the most time to spare."""
        costs = {place: _cost(sweep) for place, sweep in enumerate(sweeps) if sweep.extent == "each"}
        shares: dict[int, list[int]] = {place: [] for place in range(len(sweeps))}
        operands = len(self._loop.inputs)
        for slot in reversed(range(operands + len(self._outputs))):
            if self._slots[slot].extent == "each":
                written = next((place for place in costs if slot in (x.slot for x in sweeps[place].sinks)), len(sweeps))
                early = [place for place in costs if place < written]
                if early:
                    shares[max(early, key=lambda place: costs[place] / (1 + len(shares[place])))].append(slot)
        return tuple(sweep._replace(prefetched=tuple(shares[place])) for place, sweep in enumerate(sweeps))

    def _depth(self, stage: Stage) -> int:
        return self._loop.depths[stage.result.name] - isinstance(stage.loop, Reduce)

    def _passes(self) -> list[list[Stage]]:
        """The folds and outputs of each sweep over the positions. Folds share one only if they share an order."""

        def order(stage: Stage) -> tuple[int, int]:
            assert isinstance(stage.loop, Reduce)
            return stage.loop.source.dtype.size, folding_of(stage.loop).near.size

        ends = [
            stage
            for stage in self._loop.stages
            if isinstance(stage.loop, Reduce) or (stage.extent == "each" and stage.result.name in self._outputs)
        ]
        passes: list[list[Stage]] = []
        for _, run in groupby(sorted(ends, key=self._depth), self._depth):
            stages = list(run)
            folds = sorted((stage for stage in stages if stage.extent == "row"), key=order)
            passes += [list(alike) for _, alike in groupby(folds, order)] or [[]]
            passes[-1] += [stage for stage in stages if stage.extent != "row"]
        return passes

    def _worth_keeping(self, passes: Sequence[Sequence[Stage]]) -> set[str]:
        """The costly maps that several sweeps need."""
        computed, kept = set[str](), set[str]()
        for ends in passes:
            needed = {stage.result.name for stage in ends}
            for stage in reversed(self._loop.stages):
                if (name := stage.result.name) not in needed:
                    continue
                if name in computed and _is_costly(stage.value):
                    kept.add(name)
                else:
                    computed.add(name)
                    needed |= {spec.name for spec in stage.loop.inputs if self._loop.extents[spec.name] == "each"}
        return kept

    def _new_slot(self, stage: Stage) -> int:
        self._slots.append(Slot(stage.result.dtype, stage.extent))
        return len(self._slots) - 1

    def _value(self, stage: Stage, values: dict[str, Expr]) -> Expr:
        """`values` has those of the maps that this sweep has computed so far."""
        for spec in stage.loop.inputs:
            if spec.name not in self._readable and spec.name not in values:
                values[spec.name] = self._value(self._stages[spec.name], values)
        return substitute(stage.value, values)

    def _for_each_position(self, ends: Sequence[Stage]) -> Sweep:
        values, sinks, written = dict[str, Expr](), list[tuple[Expr, Sink]](), dict[str, int]()
        for stage in ends:
            name = stage.result.name
            if isinstance(stage.loop, Reduce):
                written[name] = slot = self._outputs[name] if stage.extent == "column" else self._new_slot(stage)
                self.reductions[slot] = stage.loop
                folding = folding_of(stage.loop)
                folding = folding._replace(operands=folding.operands._replace(divisor=1, ddof=0))
                sinks.append((self._value(stage, values), Sink(slot, folding, stage.loop.source.dtype)))
                continue
            if name not in values:
                values[name] = element(stage.result) if name in self._readable else self._value(stage, values)
            sinks.append((values[name], Sink(self._outputs[name], is_final=name not in self._kept)))
            if name in self._kept:
                written[name] = self._outputs[name]
        for name, value in values.items():
            if name in self._kept and name not in written:
                written[name] = self._new_slot(self._stages[name])
                sinks.append((value, Sink(written[name])))
        return self._sweep("each", sinks, written)

    def _for_each_row(self, depth: int) -> Sweep:
        values, sinks, written = dict[str, Expr](), list[tuple[Expr, Sink]](), dict[str, int]()
        stages = [each for each in self._loop.stages if each.extent == "row"]
        for stage in (each for each in stages if self._loop.depths[each.result.name] == depth):
            name = stage.result.name
            if isinstance(stage.loop, Map):
                values[name], written[name] = self._value(stage, values), self._new_slot(stage)
                sinks.append((values[name], Sink(written[name])))
            if name in self._outputs:
                sinks.append((values.get(name, element(stage.result)), Sink(self._outputs[name])))
        return self._sweep("row", sinks, written)

    def _sweep(self, extent: Extent, sinks: Sequence[tuple[Expr, Sink]], written: dict[str, int]) -> Sweep:
        values = [value for value, _ in sinks]
        if self._absorbs or extent == "row":
            values = with_quick_products(values)
        else:
            quick = quick_products(values)
            values = [usual for usual, _ in quick] + [each for _, witnesses in quick for each in witnesses]
        rows = together(values).rows(self._number)
        self._readable |= written
        return Sweep(extent, rows, tuple(sink for _, sink in sinks), len(values) - len(sinks))

    def _number(self, node: Expr) -> object:
        if node.kind == "element":
            tensor: Spec = node.payload[0]
            return self._readable[tensor.name]
        if node.kind == "constant":
            # The rounding to bfloat16 counts on a NaN having no payload.
            is_nan = node.payload != node.payload
            self.constants.append(constant_word(constant(math.nan, node.dtype) if is_nan else node))
            return len(self.constants) - 1
        return node.payload


def _cost(sweep: Sweep) -> int:
    return sum(_FUNCTION_OPERATIONS if row[0] == "function" else 1 for row in sweep.rows)


def _is_costly(value: Expr) -> bool:
    kinds = [node.kind for node in value.walk() if node.operands]
    return len(kinds) > _MOST_REPEATED_OPERATIONS or not {"function", "divide", "sqrt"}.isdisjoint(kinds)

"""Running part of a graph: specialised to the sizes fed, and in stages where data decides what comes next.

On the CPU, specialising, scheduling and planning are all part of one rehearsal, whose script serves other sizes too.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.errors import ShapeError
from opwright.core.handlers import keep_plan, settings
from opwright.core.spec import Spec
from opwright.core.symbols import symbols_in
from opwright.graph.building.builder import Builder
from opwright.graph.building.composites import expanded
from opwright.graph.building.node import STOP, Macro, Node, ancestry
from opwright.graph.building.shape_arithmetic import from_numbers
from opwright.graph.building.value import Value
from opwright.graph.running.engines import Engine, engine_for, items_of
from opwright.graph.running.feeds import spec_of
from opwright.graph.running.phases import cuts
from opwright.graph.running.schedule import schedule

Stage = tuple["Runner", Sequence[int]]
"""With the values of its symbols."""


class _Unfinished(NamedTuple):
    arrays: list[Any]
    stages: list[Stage]


class Runner:
    """Computes `outputs` from arrays for `inputs`. The contents of the `awaited` inputs count as constants."""

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        fuse: bool = True,
        backend: str = "cpu",
        awaited: Collection[Value] = frozenset(),
        fresh: bool = True,
    ) -> None:
        self.inputs, self.outputs, self.fuse, self.backend = inputs, outputs, fuse, backend
        self.fresh = fresh
        given = set(inputs)
        # A graph keeps what the CPU has folded. Another backend folds for itself, since its bits may differ.
        nodes = ancestry(outputs, lambda each: each in given or (each.node.is_folded and backend == "cpu"))
        self.nodes = [node for node in nodes if node.op or node.maker]
        if missing := [node.label for node in nodes if node.is_input]:
            raise ShapeError("feeds", f"lacks {', '.join(map(repr, missing))}", "an array for each input needed")
        found = symbols_in([[*node.attributes.values()] for node in self.nodes])
        self.symbols: list[Any] = [*{id(symbol): symbol for symbol in found}.values()]
        """Those that the nodes were built with. Each run is given `sizes` to take their places."""
        self.backward: Any = None
        """What a framework keeps to differentiate it."""
        self._awaited = [place for place, value in enumerate(inputs) if value in awaited]
        self._replayers: dict[Engine, Replayer] = {}
        self._plans: dict[Any, Any] = {}
        """For the engines that are not replayed."""

    def __call__(self, arrays: Sequence[Any], sizes: Sequence[int] = ()) -> list[Any]:
        return engine_for(arrays, self.backend).run(self, arrays, sizes)

    def run_on(self, engine: Engine, arrays: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        found = self._first_stage(engine, arrays, sizes)
        return found if type(found) is list else _finished(engine, *found)

    def rehearse_on(self, engine: Engine, arrays: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        """`run_on`, as part of the caller's own script."""
        found = self._plan(engine, arrays, sizes, ())(arrays)
        return found if type(found) is list else items_of(in_python(_finished, engine, *found), len(self.outputs))

    def _first_stage(self, engine: Engine, arrays: Sequence[Any], sizes: Sequence[int]) -> Any:
        contents = self._awaited and [x for at in self._awaited for x in engine.on_host(arrays[at]).ravel().tolist()]
        if (replayer := self._replayers.get(engine)) is None and (replayer := engine.new_replayer()):
            self._replayers[engine] = replayer
        if replayer is not None:
            found = replayer.replay(None, arrays, sizes, contents)
            return found or replayer.run(partial(self._computed, engine), None, arrays, sizes, contents)
        key = engine, settings(), *map(engine.layout, arrays), *sizes, repr(contents)
        if (plan := self._plans.get(key)) is None:
            keep_plan(self._plans, key, plan := self._plan(engine, arrays, sizes, contents))
        return plan(arrays)

    def _computed(self, engine: Engine, _: None, arrays: Sequence[Any], *numbers: Sequence[Any]) -> Any:
        return self._plan(engine, arrays, *numbers)(arrays)

    def explain(self, names: dict[Value, str]) -> str:
        _, outputs, copies = self._specialised([each.spec for each in self.inputs], (), ())
        early, late = _split(outputs)
        equal = expanded(handed := _handed_over(early, late, outputs))
        own = {equal.get(copy, copy): names[value] for value, copy in copies.items()}
        kernels = schedule([equal[each] for each in handed], inlines=True, streams=True, joins_rows=True)
        lines = [kernel.describe(own) for kernel in kernels if kernel.loop is not None]
        rest = f"{len(late)} more nodes are planned in a run, once their inputs' sizes or contents are known"
        return "\n".join([*lines, *[rest] * bool(late)]) or "no kernel runs: each output is a constant or an input"

    def _specialised(
        self, specs: Sequence[Spec], sizes: Sequence[int], contents: Sequence[Any]
    ) -> tuple[list[Value], list[Value], dict[Value, Value]]:
        """The inputs and outputs of a copy in which more is known, and each value's copy."""
        graph, elements = Builder(self.backend), iter(contents)
        inputs = [graph.input(f"input {place}", spec.shape, spec.dtype) for place, spec in enumerate(specs)]
        copies = dict(zip(self.inputs, inputs, strict=True))
        for place in self._awaited:
            numbers = [next(elements) for _ in range(specs[place].size)]
            copies[self.inputs[place]] = from_numbers(graph, numbers, specs[place].sizes, specs[place].dtype)
        size_by_id = dict(zip(map(id, self.symbols), sizes, strict=True))

        def copy_of(value: Value) -> Value:
            if value not in copies:
                copies[value] = graph.shared_constant(value.known())
            return copies[value]

        for node in self.nodes:
            results = graph.replay(node, list(map(copy_of, node.inputs)), lambda symbol: size_by_id[id(symbol)])
            for value, copy in zip(node.outputs, results, strict=True):
                copies.setdefault(value, copy)
        return inputs, list(map(copy_of, self.outputs)), copies

    def _plan(
        self, engine: Engine, arrays: Sequence[Any], sizes: Sequence[int], contents: Sequence[Any]
    ) -> Callable[[Sequence[Any]], list[Any] | _Unfinished]:
        inputs, outputs, _ = self._specialised([*map(spec_of, arrays)], sizes, contents)
        early, late = _split(outputs)
        if not late:
            return engine.compile(inputs, outputs, fuse=self.fuse, fresh=self.fresh)
        handed = _handed_over(early, late, outputs)
        awaited = {each for node in late for each in node.awaits}
        if awaited.isdisjoint(handed) and all(each.has_sizes or each.node.is_input for each in handed):
            raise ShapeError("an array", "has unknown sizes", "known ones; call compute_chunk_sizes() first")
        first = engine.compile(inputs, handed, fuse=self.fuse, fresh=False)
        phase = partial(Runner, fuse=self.fuse, backend=self.backend, awaited=awaited)
        ends = [handed, *cuts(late, outputs)]
        phases = [phase(start, end, fresh=False) for start, end in pairwise(ends)]
        stages: list[Stage] = [(x, x.symbols) for x in (*phases, phase(ends[-1], outputs, fresh=self.fresh))]
        return lambda arrays: _Unfinished(first(arrays), stages)


def _finished(engine: Engine, arrays: list[Any], stages: Sequence[Stage]) -> list[Any]:
    """A loop, so that many stages need no deep stack, and each lets go of the one before."""
    pending = [*reversed(stages)]
    while pending:
        runner, sizes = pending.pop()
        found = runner._first_stage(engine, arrays, sizes)
        arrays[:], later = (found, ()) if type(found) is list else found
        pending += reversed(later)
        del found
    return arrays


def _split(outputs: Sequence[Value]) -> tuple[set[Node], list[Node]]:
    """The nodes that can be planned now, and the others."""
    early: set[Node] = set()
    late = []
    for node in ancestry(outputs):
        waits = isinstance(node.op, Macro) and node.op is not STOP
        if not waits and all(each.node in early and each.has_sizes for each in node.inputs):
            early.add(node)
        else:
            late.append(node)
    return early, late


def _handed_over(early: set[Node], late: list[Node], outputs: Sequence[Value]) -> list[Value]:
    needed = (*(each for node in late for each in node.inputs), *outputs)
    return list(dict.fromkeys(each for each in needed if each.node in early and not each.node.is_constant))

"""Running part of a graph: specialised to the sizes fed, and in stages where data decides what comes next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from opwright.core.errors import ShapeError
from opwright.core.handlers import keep_plan, settings
from opwright.core.spec import Spec
from opwright.graph.building.builder import Builder
from opwright.graph.building.node import STOP, Macro, Node, ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.engines import Engine, Run, engine_for
from opwright.graph.running.feeds import spec_of
from opwright.graph.running.phases import cuts
from opwright.graph.running.schedule import schedule


class Runner:
    """Computes `outputs` from arrays for `inputs`. The contents of the `fixed` inputs count as constants."""

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        fuse: bool = True,
        backend: str = "cpu",
        fixed: Collection[Value] = frozenset(),
        fresh: bool = True,
    ) -> None:
        self.inputs, self.outputs, self.fuse, self.backend = inputs, outputs, fuse, backend
        self.fresh = fresh
        given = set(inputs)
        # A graph keeps what the CPU has folded. Another backend folds for itself, since its bits may differ.
        nodes = ancestry(outputs, lambda each: each in given or (each.node.is_constant and backend == "cpu"))
        self.nodes = [node for node in nodes if node.op is not None]
        if missing := [node.label for node in nodes if node.is_input]:
            raise ShapeError("feeds", f"lacks {', '.join(map(repr, missing))}", "an array for each input needed")
        self.fixed = [place for place, value in enumerate(inputs) if value in fixed]
        self._runs: dict[Any, Any] = {}

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        return self.run_for(arrays)(arrays)

    def run_for(self, arrays: Sequence[Any]) -> Run:
        """The run for arrays of these kinds and layouts."""
        engine = engine_for(arrays, self.backend)
        contents = {place: engine.on_host(arrays[place]) for place in self.fixed}
        key: Any = engine, settings(), *map(engine.layout, arrays), *[each.tobytes() for each in contents.values()]
        run: Run | None = self._runs.get(key)
        if run is None:
            keep_plan(self._runs, key, run := self._plan(engine, list(map(spec_of, arrays)), contents))
        return run

    def explain(self, names: dict[Value, str]) -> str:
        _, outputs, copies = self._specialised([each.spec for each in self.inputs], {})
        early, late = _split(outputs)
        own = {copy: names[value] for value, copy in copies.items()}
        kernels = schedule(_handed_over(early, late, outputs), inlines=True, streams=True)
        lines = [kernel.describe(own) for kernel in kernels if kernel.loop is not None]
        rest = f"{len(late)} more nodes are planned in a run, once their inputs' sizes or contents are known"
        return "\n".join([*lines, *[rest] * bool(late)]) or "no kernel runs: each output is a constant or an input"

    def _specialised(
        self, specs: Sequence[Spec], contents: dict[int, Any]
    ) -> tuple[list[Value], list[Value], dict[Value, Value]]:
        """The inputs and outputs of a copy in which more is known, and each value's copy."""
        graph = Builder(self.backend)
        inputs = [graph.input(f"input {place}", spec.shape, spec.dtype) for place, spec in enumerate(specs)]
        copies = dict(zip(self.inputs, inputs, strict=True))
        copies |= {self.inputs[place]: graph.constant(array) for place, array in contents.items()}

        def copy_of(value: Value) -> Value:
            if value not in copies:
                copies[value] = graph.shared_constant(value.known())
            return copies[value]

        for node in self.nodes:
            for value, copy in zip(node.outputs, graph.replay(node, list(map(copy_of, node.inputs)), int), strict=True):
                copies.setdefault(value, copy)
        return inputs, list(map(copy_of, self.outputs)), copies

    def _plan(self, engine: Engine, specs: Sequence[Spec], contents: dict[int, Any]) -> Run:
        inputs, outputs, _ = self._specialised(specs, contents)
        early, late = _split(outputs)
        if not late:
            return engine.compile(inputs, outputs, fuse=self.fuse, fresh=self.fresh)
        handed = _handed_over(early, late, outputs)
        awaited = {each for node in late for each in node.awaits}
        if awaited.isdisjoint(handed) and all(each.has_sizes or each.node.is_input for each in handed):
            raise ShapeError("an array", "has unknown sizes", "known ones; call compute_chunk_sizes() first")
        first = engine.compile(inputs, handed, fuse=self.fuse, fresh=False)
        phase = partial(Runner, fuse=self.fuse, backend=self.backend, fixed=awaited)
        ends = [handed, *cuts(late, outputs)]
        between = [phase(start, end, fresh=False) for start, end in pairwise(ends)]
        return _Staged([first, *between], phase(ends[-1], outputs, fresh=self.fresh))


@dataclass(frozen=True, eq=False)
class _Staged:
    first: Sequence[Run]
    rest: Runner

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        """A loop, so that many stages need no deep stack, and each lets go of the one before."""
        run: Run = self
        while isinstance(run, _Staged):
            for each in run.first:
                arrays = each(arrays)
            run = run.rest.run_for(arrays)
        return run(arrays)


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

"""The backward pass of a whole run, for any sizes. It computes again what it needs, so only the inputs are kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from opwright.core.spec import Spec
from opwright.graph.building import gradients
from opwright.graph.building.builder import Builder
from opwright.graph.building.node import ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.engines import Engine
from opwright.graph.running.runner import Runner


class _Pass(NamedTuple):
    runner: Runner
    symbols: list[int]
    """The place of each of its symbols among the forward runner's."""
    reached: list[bool]
    """For each input, whether it gets a gradient."""


class Backward:
    def __init__(self, forward: Runner) -> None:
        self._fuse = forward.fuse
        self._symbols = {id(symbol): place for place, symbol in enumerate(forward.symbols)}
        self._graph = Builder()
        self._inputs, self._outputs = _copy_without_shapes(forward, self._graph)
        self._passes: dict[Any, _Pass] = {}
        self._fixed: dict[Any, list[int]] = {}

    def fixed_outputs(self, needed: tuple[bool, ...]) -> list[int]:
        """The places of those that do not vary with any input that needs a gradient."""
        if needed not in self._fixed:
            varied = gradients.varying(ancestry(self._outputs), list(compress(self._inputs, needed)))
            self._fixed[needed] = [place for place, each in enumerate(self._outputs) if each not in varied]
        return self._fixed[needed]

    def __call__(
        self,
        inputs: Sequence[Any],
        sizes: Sequence[int],
        grads: Sequence[Any],
        needed: tuple[bool, ...],
        engine_for: Callable[[Sequence[Any]], Engine],
    ) -> list[Any]:
        """A gradient or None for each input, from those for the outputs."""
        given = tuple([grad is not None for grad in grads])
        if (given, needed) not in self._passes:
            self._passes[given, needed] = self._pass(list(compress(self._outputs, given)), needed)
        runner, symbols, reached = self._passes[given, needed]
        arrays = [*inputs, *compress(grads, given)]
        results = iter(engine_for(arrays).run(runner, arrays, [sizes[place] for place in symbols]))
        return [next(results) if each else None for each in reached]

    def _pass(self, targets: Sequence[Value], needed: Sequence[bool]) -> _Pass:
        graph, nodes = self._graph, ancestry(targets)
        # An optimiser skips a parameter whose gradient is None, but decays one whose gradient is zero.
        reached = [
            need and not gradients.varying(nodes, [x]).isdisjoint(targets)
            for x, need in zip(self._inputs, needed, strict=True)
        ]
        with graph.lock:
            seeds = [graph.input(f"grad {len(graph.nodes)}", None, each.dtype) for each in targets]
            found = gradients.pull_back(targets, seeds, list(compress(self._inputs, reached)))
        runner = Runner([*self._inputs, *seeds], found, fuse=self._fuse)
        return _Pass(runner, [self._symbols[id(symbol)] for symbol in runner.symbols], reached)


def _copy_without_shapes(runner: Runner, graph: Builder) -> tuple[list[Value], list[Value]]:
    """Its inputs and outputs in that graph, where every gradient rule then waits for a run's sizes."""
    inputs = [graph.input(f"input {place}", None, each.dtype) for place, each in enumerate(runner.inputs)]
    copies = dict(zip(runner.inputs, inputs, strict=True))

    def copy_of(value: Value) -> Value:
        if value not in copies:
            copies[value] = graph.shared_constant(value.known())
        return copies[value]

    for node in runner.nodes:
        copy = replace(node, inputs=tuple(map(copy_of, node.inputs)), call=None, contents=None, awaits=())
        copy.is_constant = copy.varies_with_sizes = node.maker is not None
        results = graph.append(copy, [Spec(None, each.dtype) for each in node.outputs]).outputs
        for value, result in zip(node.outputs, results, strict=True):
            copies.setdefault(value, result)
    return inputs, list(map(copy_of, runner.outputs))

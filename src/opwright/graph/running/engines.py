"""How a graph whose sizes are all known runs on each kind of array."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from importlib import import_module
from operator import getitem
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core import handlers, transforms
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.graph.building.builder import evaluate
from opwright.graph.building.node import STOP, Node, ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.devices import host
from opwright.graph.running.kernel import Kernel
from opwright.graph.running.program import Program
from opwright.graph.running.schedule import schedule

if TYPE_CHECKING:
    from opwright.graph.running.runner import Runner

Run = Callable[[Sequence[Any]], list[Any]]


class Engine:
    def run(self, runner: "Runner", arrays: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        return runner.run_on(self, arrays, sizes)

    def rehearser(self, arrays: Sequence[Any]) -> Callable[["Runner", Sequence[Any], Sequence[int]], list[Any]]:
        """`run` as part of another script, for the stand-ins of such arrays."""
        if self.runs_directly(arrays):
            return lambda runner, arrays, sizes: runner.rehearse_on(self, arrays, sizes)
        return lambda runner, *given: items_of(in_python(self.run, runner, *given), len(runner.outputs))

    def runs_directly(self, arrays: Sequence[Any]) -> bool:
        """Whether `run` would do no more than replay the program."""
        return False

    def new_replayer(self) -> Replayer | None:
        """None if its runs cannot be rehearsed. They are then planned for each layout."""
        return None

    def layout(self, array: Any) -> Hashable:
        """All about an array that a plan depends on."""
        raise NotImplementedError

    def on_host(self, array: Any) -> Array:
        raise NotImplementedError

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        raise NotImplementedError


def items_of(results: Any, count: int) -> list[Any]:
    """Of a list, or of its stand-in."""
    return [in_python(getitem, results, place) for place in range(count)]


def engine_for(arrays: Sequence[Any], backend: str) -> Engine:
    for array in arrays:
        if type(array) is not np.ndarray:
            if backend != "cpu":
                raise ShapeError("backend", f"is {backend!r}", '"cpu", unless all feeds are NumPy arrays')
            foreign = {"feeds": [each for each in arrays if type(each) is not np.ndarray]}
            framework = handlers.handler_for(foreign, ["feeds"]).__name__.rpartition(".")[2]
            engine: Engine = import_module(f"opwright.graph.running.on_{framework}").engine_for(arrays)
            return engine
    return on_numpy(backend)


class OnNumPy(Engine):
    def __init__(self, name: str) -> None:
        self.name, self.device = name, host(name)

    def runs_directly(self, arrays: Sequence[Any]) -> bool:
        return self.name == "cpu"

    def new_replayer(self) -> Replayer | None:
        return Replayer() if self.name == "cpu" else None

    def layout(self, array: Array) -> Hashable:
        return array.dtype, array.shape, array.strides

    def on_host(self, array: Array) -> Array:
        return array

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        return Program(self.device, inputs, outputs, fuse=fuse, fresh=fresh)


on_numpy = cache(OnNumPy)

transforms.GRADIENT_FUSERS["torch"] = lambda: import_module("opwright.graph.running.torch_gradients").gradients


class Step(NamedTuple):
    reads: Sequence[Value]
    writes: Sequence[Value]
    run: Run


class NodeByNode(Engine):
    """Ordinary calls, for arrays whose framework must see each one."""

    def __init__(
        self,
        upload: Callable[[Array], Any],
        on_host: Callable[[Any], Array] = np.asarray,
        stop_gradient: Callable[[Any], Any] = lambda array: array,
        copy: Callable[[Any], Any] = lambda array: array,
    ) -> None:
        self.upload, self._on_host, self.stop_gradient, self.copy = upload, on_host, stop_gradient, copy

    def layout(self, array: Any) -> Hashable:
        return array.dtype, tuple(array.shape)

    def on_host(self, array: Any) -> Array:
        return array if type(array) is np.ndarray else self._on_host(array)

    def fused_steps(self, outputs: Sequence[Value]) -> list[Step]:
        """For groups of nodes that run as one, each after those that it needs."""
        return []

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        steps, done = list[Step](), set(inputs)

        def add(step: Step) -> None:
            steps.append(step)
            done.update(step.writes)

        def add_calls_for(values: Sequence[Value]) -> None:
            for node in ancestry(values, lambda each: each in done or each.node.is_constant):
                add(Step(node.inputs, node.outputs, partial(self.call, node)))

        for step in self.fused_steps(outputs) if fuse else ():
            add_calls_for(step.reads)
            add(step)
        add_calls_for(outputs)
        last_use = {each: place for place, step in enumerate(steps) for each in step.reads} | dict.fromkeys(outputs)
        first = {each: place for place, each in reversed(list(enumerate(outputs))) if each.node.op not in (None, STOP)}

        def run(arrays: Sequence[Any]) -> list[Any]:
            known = {x: self.upload(a) if type(a) is np.ndarray else a for x, a in zip(inputs, arrays, strict=True)}

            def array_of(value: Value) -> Any:
                return known[value] if value in known else self.upload(value.known())

            for place, step in enumerate(steps):
                known.update(zip(step.writes, step.run(list(map(array_of, step.reads))), strict=True))
                for each in step.reads:
                    if last_use[each] == place:
                        known.pop(each, None)
            return [array_of(y) if first.get(y) == place else self.copy(array_of(y)) for place, y in enumerate(outputs)]

        return run

    def call(self, node: Node, arrays: Sequence[Any]) -> list[Any]:
        return [self.stop_gradient(arrays[0])] if node.op is STOP else evaluate(node, arrays)


class KernelByKernel(NodeByNode):
    """The nodes that share a kernel run as one, where the framework's adaptor can take that kernel."""

    streams: bool
    """Whether its loops can compute an input as they load it."""

    def as_one(self, kernel: Kernel, operands: Sequence[Value], calls: Run) -> Run:
        """A function of the operands, among which are all that it reads. `calls` is the same function, unfused."""
        raise NotImplementedError

    def fused_steps(self, outputs: Sequence[Value]) -> list[Step]:
        steps = []
        for kernel in schedule(outputs, inlines=True, streams=self.streams, joins_rows=True):
            if len(kernel.nodes) > 1 and all(each.has_sizes for each in kernel.writes):
                calls = self.compile(operands := _operands(kernel), kernel.writes, fuse=False, fresh=False)
                steps.append(Step(operands, kernel.writes, self.as_one(kernel, operands, calls)))
        return steps


def _operands(kernel: Kernel) -> list[Value]:
    """What it reads, and then what its nodes take for the shape alone. Reshapes may lie between those nodes."""
    first, reads = kernel.nodes[0].number, dict.fromkeys(kernel.reads)
    nodes = ancestry(kernel.writes, lambda each: each in reads or each.node.op is None or each.node.number < first)
    inside = set(nodes)
    return [*reads | dict.fromkeys(each for node in nodes for each in node.inputs if each.node not in inside)]

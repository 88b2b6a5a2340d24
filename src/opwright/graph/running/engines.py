"""How a graph whose sizes are all known runs on each kind of array."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from opwright.core import handlers, transforms
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.graph.building.builder import evaluate
from opwright.graph.building.node import STOP, ancestry
from opwright.graph.building.value import Value
from opwright.graph.running.devices import host
from opwright.graph.running.program import Program

Run = Callable[[Sequence[Any]], list[Any]]


class Engine(Protocol):
    def layout(self, array: Any) -> Hashable:
        """All about an array that a run depends on."""

    def on_host(self, array: Any) -> Array: ...

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run: ...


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


class OnNumPy:
    def __init__(self, name: str) -> None:
        self.device = host(name)

    def layout(self, array: Array) -> Hashable:
        return array.dtype, array.shape, array.strides

    def on_host(self, array: Array) -> Array:
        return array

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        return Program(self.device, inputs, outputs, fuse=fuse, fresh=fresh)


on_numpy = cache(OnNumPy)

transforms.GRADIENT_FUSERS["torch"] = lambda: import_module("opwright.graph.running.torch_gradients").fused


class NodeByNode:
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

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        nodes = [node for node in ancestry(outputs, lambda each: each.node.is_constant) if node.op is not None]
        last_use = {each: node for node in nodes for each in node.inputs} | dict.fromkeys(outputs)
        first = {each: place for place, each in reversed(list(enumerate(outputs))) if each.node.op not in (None, STOP)}

        def run(arrays: Sequence[Any]) -> list[Any]:
            known = {x: self.upload(a) if type(a) is np.ndarray else a for x, a in zip(inputs, arrays, strict=True)}

            def array_of(value: Value) -> Any:
                return known[value] if value in known else self.upload(value.known())

            for node in nodes:
                given = list(map(array_of, node.inputs))
                results = [self.stop_gradient(given[0])] if node.op is STOP else evaluate(node, given)
                known.update(zip(node.outputs, results, strict=True))
                for each in node.inputs:
                    if last_use[each] is node:
                        known.pop(each, None)
            return [array_of(y) if first.get(y) == place else self.copy(array_of(y)) for place, y in enumerate(outputs)]

        return run

"""The graph that users build, differentiate, print and run."""

import difflib
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, overload

import numpy as np

from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.handlers import keep_plan
from opwright.core.registry import GRAPH_WRITERS
from opwright.graph import drawing, pickling
from opwright.graph.building import gradients
from opwright.graph.building.builder import Builder
from opwright.graph.building.value import Value
from opwright.graph.running.engines import on_numpy
from opwright.graph.running.feeds import checked_feeds
from opwright.graph.running.runner import Runner


class Graph(Builder):
    """Calling operators on its values adds nodes. See docs/graphs.md."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[str, Value] = {}
        """What a run returns by default, and what a saved model gives."""
        self._runners: dict[Any, Any] = {}

    def output(self, value: Value, name: str) -> Value:
        """Name a value, and make it one of the graph's outputs."""
        self.outputs[name] = self.name(value, name)
        return value

    def __getitem__(self, name: str) -> Value:
        return self.find(name, "name")

    def find(self, key: str | Value, argument: str) -> Value:
        if not isinstance(key, str):
            self._check_own(argument, [key])
            return key
        if key not in self.names:
            close = difflib.get_close_matches(key, self.names) or list(self.outputs or self.names)[:5]
            raise ShapeError(argument, f"has {key!r}", f"a name in the graph, such as {', '.join(map(repr, close))}")
        return self.names[key]

    def run(
        self,
        feeds: Mapping[Any, Any] | None = None,
        outputs: Sequence[str | Value] | None = None,
        *,
        fuse: bool = True,
        backend: str = "cpu",
    ) -> dict[Any, Any]:
        """Compute `outputs`, by default the graph's own, and return them under the names or values asked for.

        `feeds` has an array for each input that they depend on. On the CPU, fusion changes no bit of a result.
        """
        if type(feeds) is not dict and not isinstance(feeds, Mapping | None):
            raise DTypeError("feeds", f"is a {type(feeds).__name__}", "a dict from names or values to arrays")
        asked, keys, arrays = self._asked(outputs), tuple(feeds or ()), tuple(feeds.values() if feeds else ())
        results = self._replayer.replay(None, arrays, keys, asked, fuse, backend)
        if results is None and backend == "cpu" and all(type(each) is np.ndarray for each in arrays):
            results = self._replayer.run(self._rehearse, None, arrays, keys, asked, fuse, backend)
        elif results is None:
            runner, checked = self._prepared(arrays, keys, asked, fuse, backend)
            results = runner(checked)
        return dict(zip(asked, results))  # noqa: B905 (it would take 0.2 us)

    @cached_property
    def _replayer(self) -> Replayer:
        """For runs on NumPy arrays, whose scripts check the feeds too."""
        return Replayer(sizes_vary=any(None in (each.shape or ()) for each in self.inputs.values()))

    def _rehearse(self, _: None, *arguments: Any) -> Sequence[Any]:
        runner, checked = self._prepared(*arguments)
        return runner.rehearse_on(on_numpy("cpu"), checked, ())

    def _prepared(
        self, arrays: Sequence[Any], keys: Sequence[Any], asked: Sequence[Any], fuse: bool, backend: str
    ) -> tuple[Runner, list[Any]]:
        fed = {self.find(key, "feeds"): array for key, array in zip(keys, arrays, strict=True)}
        if len(fed) < len(keys):
            raise ShapeError("feeds", f"has two names for one value among {list(keys)}", "one array for each")
        return self._runner([self.find(key, "outputs") for key in asked], list(fed), fuse, backend), checked_feeds(fed)

    def explain(self, outputs: Sequence[str | Value] | None = None) -> str:
        """The kernels that a run launches, with the nodes that each fuses. The inputs' sizes must be known."""
        wanted = [self.find(key, "outputs") for key in self._asked(outputs)]
        return self._runner(wanted, list(self.inputs.values()), True, "cpu").explain(drawing.names_in(self))

    def _asked(self, outputs: Sequence[str | Value] | None) -> Sequence[str | Value]:
        if isinstance(outputs, (str, Value)):
            return [outputs]
        if outputs is None and not self.outputs:
            raise ShapeError("outputs", "is None", "names or values, since graph.output has marked none")
        return list(self.outputs if outputs is None else outputs)

    def _runner(self, outputs: list[Value], fed: list[Value], fuse: bool, backend: str) -> Runner:
        key = tuple(map(id, outputs)), tuple(map(id, fed)), fuse, backend
        if (runner := self._runners.get(key)) is None:
            for value in fed:
                if value.node.is_constant:
                    raise ShapeError("feeds", f"has {self.name_of(value)!r}, a constant", "inputs, or values that vary")
            keep_plan(self._runners, key, runner := Runner(fed, outputs, fuse=fuse, backend=backend))
        return runner

    @overload
    def gradients(self, of: str | Value, wrt: str | Value, *, grad: Any = None) -> Value: ...
    @overload
    def gradients(self, of: str | Value, wrt: list[Any] | tuple[Any, ...], *, grad: Any = None) -> list[Value]: ...
    def gradients(self, of: str | Value, wrt: Any, *, grad: Any = None) -> Any:
        """Add the nodes for the gradient of `sum(of * grad)` with respect to each of `wrt`. `grad` defaults to ones."""
        single, target = isinstance(wrt, str | Value), self.find(of, "of")
        sources = [self.find(each, "wrt") for each in ([wrt] if single else wrt)]
        for argument, value in [("of", target), *(("wrt", each) for each in sources)]:
            if value.dtype.kind != "float":
                raise DTypeError(argument, f"has dtype {value.dtype}", "a floating one")
        seed = gradients.filled_like(target, 1) if grad is None else self._seed(grad, target)
        found = gradients.pull_back([target], [seed], sources)
        return found[0] if single else found

    def _seed(self, grad: Any, target: Value) -> Value:
        seed = self.find(grad, "grad") if isinstance(grad, str | Value) else self.constant(grad, target.dtype)
        if seed.dtype != target.dtype:
            raise DTypeError("grad", f"has dtype {seed.dtype}", f"that of `of`, {target.dtype}")
        return gradients.checked_seed(seed, target)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph's outputs, and all that they depend on, as an ONNX model that `load` reads back."""
        GRAPH_WRITERS["onnx"](self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.restored, (type(self), pickling.state_of(self))

    def __str__(self) -> str:
        return drawing.as_text(self)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes, from {list(self.inputs)} to {list(self.outputs)}>"

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return drawing.as_dot(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return drawing.for_notebook(self)

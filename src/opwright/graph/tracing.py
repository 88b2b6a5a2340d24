"""`fuse`: a Python function traced into a graph, once for each signature."""

import functools
import numbers
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from opwright.arrays.coercion import plain_array
from opwright.core import handlers
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError
from opwright.core.groups import SortedIds
from opwright.graph.feeds import spec_of
from opwright.graph.graph import Graph
from opwright.graph.replays import Replays
from opwright.graph.runner import Runner
from opwright.graph.value import Value

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Any other result could hide graph values, and would be one object for all calls.
_PLAIN = types.NoneType, numbers.Number, str, bytes, range, Enum, type, DType, np.dtype
# Arguments of any other type might change, or hold arrays.
_REPLAYED = frozenset((np.ndarray, int, float, bool, str, types.NoneType))


class _Slot:
    """The place of a tensor in a function's arguments or results."""


def _form(tree: Any, tensors: list[Any], plain: Any = object) -> Any:
    """A hashable account of nested tuples, lists and dicts, whose tensors move to `tensors`. The rest is `plain`."""
    if isinstance(tree, np.ndarray | np.generic):
        tensors.append(plain_array("an argument", tree, "") if isinstance(tree, np.ndarray) else np.asarray(tree))
        return _Slot
    if isinstance(tree, tuple | list):
        return type(tree), *[_form(item, tensors, plain) for item in tree]
    if isinstance(tree, SortedIds):
        return SortedIds, _form(tree._tensors, tensors), tree.size
    if type(tree) in (dict, OrderedDict):
        return type(tree), *[(key, _form(item, tensors, plain)) for key, item in tree.items()]
    if handlers.is_foreign(tree) and hasattr(tree, "dtype"):
        tensors.append(tree)
        return _Slot
    if not isinstance(tree, plain):
        raise DTypeError(
            "a result", f"is a {type(tree).__name__}", "arrays, numbers or text, in tuples, lists or dicts"
        )
    # With its text, since 0.0 equals -0.0, 1 equals True, and NaN does not equal itself.
    return (None, type(tree), repr(tree)) if type(tree) is float else (None, type(tree), tree)


def _filled(form: Any, tensors: Iterator[Any]) -> Any:
    if form is _Slot:
        return next(tensors)
    kind, *items = form
    if kind is None:
        return float(items[1]) if items[0] is float else items[1]
    if kind is SortedIds:
        ids, order, offsets = _filled(items[0], tensors)
        return SortedIds(ids, order, offsets, items[1])
    if kind in (dict, OrderedDict):
        return kind([(key, _filled(item, tensors)) for key, item in items])
    return getattr(kind, "_make", kind)([_filled(item, tensors) for item in items])


class Fused(Generic[Parameters, Result]):
    """What `fuse` returns."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: dict[Any, Any] = {}
        self._replays = Replays()

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        given = (*args, *kwargs.values()) if kwargs else args
        result: Result | None = None
        if given and type(given[0]) is np.ndarray:
            result = self._replays.replay(None, given, tuple(kwargs) if kwargs else (), handlers.settings())
        return self._call(args, kwargs) if result is None else result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return _unpickled, (self._portable,)

    @functools.cached_property
    def _portable(self) -> Any:
        """Where `@fuse` has taken the function's name, a copy whose name leads here.

        pickle then sends that name, and cloudpickle the code of a function in a script or a notebook.
        """
        own = self._function
        if not isinstance(own, types.FunctionType) or _named(own, own.__qualname__) is not self:
            return own
        copy = types.FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__)
        copy.__kwdefaults__, copy.__module__ = own.__kwdefaults__, own.__module__
        copy.__qualname__ = f"{own.__qualname__}._portable"
        return copy

    def graph(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Graph:
        """The graph for arguments like these, to print or to save."""
        return self._traced(args, kwargs, [])[0]

    def _call(self, args: Any, kwargs: Any) -> Any:
        tensors: list[Any] = []
        if _is_compiling():
            return self._function(*args, **kwargs)
        form = _form((args, kwargs), tensors)
        if any(type(each) is Value for each in tensors):
            return self._function(*args, **kwargs)
        _, runner, results = self._trace_for(form, tensors)
        run, given = runner.run_for(tensors), (*args, *kwargs.values())
        result = _filled(results, iter(run(tensors)))
        if given and type(given[0]) is np.ndarray and _REPLAYED.issuperset(map(type, given)):

            def plan(_: None, given: Any) -> Any:
                return _filled(results, iter(run([given[place] for place in places])))

            places = [place for place, each in enumerate(given) if type(each) is np.ndarray]
            self._replays.learn(run, plan, given, tuple(kwargs))
        return result

    def _traced(self, args: Any, kwargs: Any, tensors: list[Any]) -> tuple[Graph, Runner, Any]:
        return self._trace_for(_form((args, kwargs), tensors), tensors)

    def _trace_for(self, form: Any, tensors: list[Any]) -> tuple[Graph, Runner, Any]:
        key = form, *[(each.dtype, tuple(each.shape)) for each in tensors]
        try:
            trace: tuple[Graph, Runner, Any] | None = self._traces.get(key)
        except TypeError as error:
            raise DTypeError("an argument", f"has {error}", "arrays, hashable values, tuples, lists or dicts") from None
        if trace is None:
            handlers.keep_plan(self._traces, key, trace := self._trace(form, tensors))
        return trace

    def _trace(self, form: Any, tensors: list[Any]) -> tuple[Graph, Runner, Any]:
        graph = Graph()
        inputs = [graph.input(f"x{place}", x.shape, x.dtype) for place, x in enumerate(map(spec_of, tensors))]
        args, kwargs = _filled(form, iter(inputs))
        found: list[Any] = []
        results = _form(self._function(*args, **kwargs), found, _PLAIN)
        outputs = [each if type(each) is Value else graph.constant(each) for each in found]
        for place, value in enumerate(outputs):
            graph.output(value, f"y{place}")
        return graph, Runner(inputs, outputs), results


def _named(function: Any, path: str) -> Any:
    """What has this dotted name in the function's module, if anything."""
    module: Any = sys.modules.get(function.__module__)
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)


def _unpickled(function: Any) -> Any:
    """The module's own object if it has one, with the traces that it has made."""
    path = getattr(function, "__qualname__", "")
    if path.endswith("._portable") and _named(function, path) is function:
        return _named(function, path.removesuffix("._portable"))
    return Fused(function)


def _is_compiling() -> bool:
    """`torch.compile` fuses by itself, and could not trace what happens here."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def fuse(function: Callable[Parameters, Result]) -> Fused[Parameters, Result]:
    """The function, run as a graph with its operators fused. See docs/graphs.md.

    It is traced once for each set of its arrays' dtypes and shapes and its other arguments' values. Arrays that it
    takes from anywhere but its arguments are copied then.
    """
    return Fused(function)

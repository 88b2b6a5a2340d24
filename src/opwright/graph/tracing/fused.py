"""`fuse`, and the traces that a fused function keeps."""

import functools
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from opwright.arrays.coercion import plain_array
from opwright.core import handlers
from opwright.core.errors import DTypeError
from opwright.graph.graph import Graph
from opwright.graph.running.engines import Run
from opwright.graph.running.replays import Replays
from opwright.graph.tracing.guards import Check, are_alike
from opwright.graph.tracing.kinds import is_tensor
from opwright.graph.tracing.reads import Wrapper
from opwright.graph.tracing.trace import Trace, Traced
from opwright.graph.tracing.trees import form_of
from opwright.graph.tracing.watcher import CAN_WATCH, watching

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Arguments of any other type might change, or hold arrays.
_REPLAYED = frozenset((int, float, bool, str, types.NoneType))
_NUMPY, _PLAIN_NUMPY = (np.ndarray, np.generic), (np.memmap, np.generic)
_STATES_KEPT = 8
_NEW_PYTHON = "runs on a Python whose instructions are not known"


@dataclass(eq=False)
class _State:
    """One set of the values that the function reads from outside. Traces for any signatures may share it."""

    check: Check
    replays: Replays

    def learn(self, traced: Traced, run: Run, given: tuple[Any, ...], names: tuple[str, ...]) -> bool:
        """Have the run serve such arguments and outside arrays from now on, if they can be told in machine code."""
        kinds = self.replays.array_types
        if not all(type(each) in kinds or type(each) in _REPLAYED for each in given):
            return False
        places = [place for place, each in enumerate(given) if type(each) in kinds]
        self.replays.learn(run, lambda _, given: traced.results(run([given[at] for at in places])), given, names)
        return True


@dataclass(eq=False)
class _Cache:
    """For the calls that have the same objects among their arguments, such as one `self`. The newest come first."""

    traces: dict[Any, Any] = field(default_factory=dict)
    """For each signature, pairs of a state and its trace. In place of a trace, None says to call the function."""
    replayed: tuple[_State, ...] = ()
    unrepeatable: set[Any] = field(default_factory=set)
    """The signatures whose last trace could not be kept."""
    watchers: list[Any] = field(default_factory=list)
    """Weak references to the objects, which drop the cache when one dies."""


class Fused(Wrapper, Generic[Parameters, Result]):
    """What `fuse` returns."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[Parameters, Result] = function
        self._own = _Cache()
        self._caches: dict[Any, Any] = {}

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        given: tuple[Any, ...] = (*args, *kwargs.values()) if kwargs else args
        objects: tuple[Any, ...] = ()
        cache = self._own
        if given and type(given[0]) is not np.ndarray:
            if _is_compiling():
                return self._function(*args, **kwargs)
            if (owners := self._caches.get((id(given[0]),))) is not None:
                cache, objects, given = owners, given[:1], given[1:]
        for state in () if watching else cache.replayed:
            if (outside := state.check(objects)) is not None:
                names = tuple(kwargs) if kwargs else ()
                result: Result | None = state.replays.replay(None, given + outside, names, state.replays.settings())
                if result is not None:
                    return result
        return self._call(args, kwargs)  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        """A class gets a real function, since `torch.compile` and `torch.export` take no other `forward`."""
        if not isinstance(self._function, types.FunctionType):
            return

        @functools.wraps(self._function)
        def method(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        vars(method)["graph"] = self.graph
        setattr(owner, name, method)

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
        """The graph for arguments like these, to print or to save. It has copies of the outside arrays."""
        if not CAN_WATCH:
            raise DTypeError("the function", _NEW_PYTHON, "an earlier Python, or opwright.Graph")
        arrays, objects = list[Any](), list[Any]()
        form = form_of((args, kwargs), arrays, objects)
        with closing(Trace(objects, form, arrays, by_reference=False)) as trace:
            trace.run(self._function)
            if trace.reads.unrepeatable:
                raise DTypeError("the function", trace.reads.unrepeatable, "one that does the same at every call")
            return trace.graph

    def _call(self, args: Any, kwargs: Any) -> Any:
        # Inside another trace, that one must see what this function reads.
        if _is_compiling() or threading.get_ident() in watching:
            return self._function(*args, **kwargs)
        arrays, objects = list[Any](), list[Any]()
        form = form_of((args, kwargs), arrays, objects)
        if (signature := _signature(arrays)) is None:
            return self._function(*args, **kwargs)
        if not CAN_WATCH:
            self._warn_unfused(_NEW_PYTHON)
            return self._function(*args, **kwargs)
        cache, key = self._cache_for(objects), (form, *signature)
        for entry in cache.traces.get(key, ()):
            if (outside := entry[0].check(objects)) is not None:
                state, traced = entry
                break
        else:
            with closing(Trace(objects, form, arrays, by_reference=True)) as trace:
                traced, outside = trace.run(self._function), tuple(trace.outside)
                state = self._keep(cache, key, trace, traced)
        if traced is None:
            return self._function(*args, **kwargs)
        inputs = [np.asarray(each) if isinstance(each, _NUMPY) else each for each in (*arrays, *outside)]
        run = traced.runner.run_for(inputs)
        result = traced.results(run(inputs))
        if state and (not objects or (len(objects) == 1 and args and args[0] is objects[0])):
            given = (*args, *kwargs.values())[len(objects) :] + outside
            if state.learn(traced, run, given, tuple(kwargs)):
                cache.replayed = (state, *[each for each in cache.replayed if each is not state])[:_STATES_KEPT]
        return result

    def _cache_for(self, objects: Sequence[Any]) -> _Cache:
        if not objects:
            return self._own
        # The key only narrows the search, since the guards decide. Objects that hash by value are often made anew.
        caches, key = self._caches, tuple(map(_identity, objects))
        cache: _Cache | None = caches.get(key)
        if cache is None:
            handlers.keep_plan(caches, key, cache := _Cache())
            for each, part in zip(objects, key, strict=True):
                with suppress(TypeError):
                    if part == id(each):
                        cache.watchers.append(weakref.ref(each, lambda _: caches.pop(key, None)))
        return cache

    def _keep(self, cache: _Cache, key: Any, trace: Trace, traced: Traced) -> _State | None:
        reason = trace.reads.unrepeatable
        if reason and key not in cache.unrepeatable:
            cache.unrepeatable.add(key)  # It may only have set something up.
            return None
        if not reason:
            cache.unrepeatable.discard(key)
        check = trace.check()
        replays = trace.torch_rules.replays() if trace.torch_rules else Replays()
        alike = (x for x in cache.replayed if x.replays.settings is replays.settings and are_alike(x.check, check))
        state = next(alike, None) or _State(check, replays)
        entries = (state, None if reason else traced), *cache.traces.get(key, ())
        handlers.keep_plan(cache.traces, key, entries[:_STATES_KEPT])
        if reason:
            self._warn_unfused(reason)
        return None if reason else state

    def _warn_unfused(self, reason: str) -> None:
        name, level = getattr(self, "__qualname__", "a function"), 1
        while sys._getframe(level - 1).f_globals is globals():
            level += 1
        warnings.warn(f"{name} runs unfused, since it {reason}", stacklevel=level)


def _identity(value: Any) -> Any:
    with suppress(TypeError):
        if type(value).__hash__ is not object.__hash__:  # type: ignore[comparison-overlap]
            return hash(value)
    return id(value)


def _signature(arrays: list[Any]) -> list[Any] | None:
    """What a trace depends on; or None for arrays whose framework must see each operation, which fuses nothing."""
    signature, tensors = list[Any](), []
    for each in arrays:
        if type(each) is np.ndarray or isinstance(each, _PLAIN_NUMPY):
            signature.append((type(each), each.dtype, each.shape))
        elif is_tensor(each):
            signature.append((each.device, each.dtype, each.shape))
            tensors.append(each)
        else:
            if isinstance(each, np.ndarray):
                plain_array("an argument", each, "")
            return None
    if tensors:
        return [*signature, _torch_rules().settings()] if _torch_rules().can_fuse(tensors) else None
    return signature or None


@functools.cache
def _torch_rules() -> Any:
    return import_module("opwright.graph.tracing.torch_rules")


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

    It is traced once for each set of its arrays' dtypes and shapes, its other arguments' values, and the values that
    it reads from outside. It gives the plain function's answer, or refuses with the reason.
    """
    return Fused(function)

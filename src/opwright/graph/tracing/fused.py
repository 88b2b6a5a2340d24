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
from itertools import chain
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from opwright.arrays import columns
from opwright.arrays.coercion import plain_array
from opwright.arrays.labels import check_alike
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core import handlers
from opwright.core.errors import DTypeError
from opwright.graph.graph import Graph
from opwright.graph.running.engines import engine_for
from opwright.graph.running.runner import Runner
from opwright.graph.tracing import common_rules
from opwright.graph.tracing.guards import Check, are_alike, share_contents
from opwright.graph.tracing.kinds import is_tensor
from opwright.graph.tracing.reads import Wrapper
from opwright.graph.tracing.trace import Arguments, Trace, Traced
from opwright.graph.tracing.trees import filled, is_size
from opwright.graph.tracing.watcher import CAN_WATCH, watching

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Arguments of any other type might change, or hold arrays.
_REPLAYED = frozenset((int, float, bool, str, types.NoneType))
_NUMPY, _PLAIN_NUMPY = (np.ndarray, np.generic), (np.memmap, np.generic)
_STATES_KEPT = 8
"""For any one set of sizes."""
_TRACES_KEPT, _TRACES_REPLAYED = 2048, 64
"""For one signature. A function that fixes a size has a trace for each, and a script tries their guards in turn."""
_NEW_PYTHON = "runs on a Python whose instructions are not known"


@dataclass(eq=False)
class _State:
    """One set of the values that the function reads from outside. Traces for any signatures may share it."""

    check: Check
    replayer: Replayer | None
    """For calls whose arguments can all be told in machine code. It takes them, their names and the settings."""
    settings: Callable[[], tuple[Any, ...]]


class _Entry(NamedTuple):
    state: _State
    traced: Traced
    is_repeatable: bool
    """If not, such calls go to the plain function."""
    on_symbols: bool
    is_replayed: bool
    """Whether the state's scripts lead to it. If not, Python finds it."""


@dataclass(eq=False)
class _Cache:
    """For the calls that have the same objects among their arguments, such as one `self`. The newest come first."""

    traces: dict[Any, Any] = field(default_factory=dict)
    """For each signature, its entries."""
    found: dict[Any, Any] = field(default_factory=dict)
    """For a signature that has many entries, the one that last served some sizes."""
    replayed: tuple[_State, ...] = ()
    unrepeatable: dict[Any, Any] = field(default_factory=dict)
    """For each signature whose last trace could not be kept, the sizes that it admitted."""
    unfused: dict[Any, Any] = field(default_factory=dict)
    """The signatures of JAX's and Dask's arrays for which the plain function runs."""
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
                if found := state.replayer.replay(None, given + outside, names, state.settings()):  # type: ignore[union-attr]
                    return found[0]  # type: ignore[no-any-return]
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
        arguments = _without_columns(Arguments.of(args, kwargs))
        if any(map(handlers.is_column, arguments.arrays)):
            raise DTypeError("an argument", "is a categorical", "its codes, since a graph has no categories")
        with closing(Trace(arguments, by_reference=False, on_symbols=False)) as trace:
            trace.run(self._function)
            if trace.reads.unrepeatable:
                raise DTypeError("the function", trace.reads.unrepeatable, "one that does the same at every call")
            return trace.graph

    def _call(self, args: Any, kwargs: Any) -> Any:
        # Inside another trace, that one must see what this function reads.
        if _is_compiling() or threading.get_ident() in watching:
            return self._function(*args, **kwargs)
        form, arrays, objects, integers = arguments = Arguments.of(args, kwargs)
        own = _signature(arrays)
        if own is None and any(map(handlers.is_column, arrays)):
            return self._call_on_columns(arguments)
        if (signature := own or common_rules.signature(arrays)) is None:
            return self._function(*args, **kwargs)
        if not CAN_WATCH:
            self._warn_unfused(_NEW_PYTHON)
            return self._function(*args, **kwargs)
        cache, key, given_sizes = self._cache_for(objects), (form, *signature), _sizes_of(integers, arrays)
        entries = cache.traces.get(key, ())
        exact_key = (*key, *given_sizes) if len(entries) > _TRACES_REPLAYED else None
        for entry in chain(cache.found.get(exact_key, ()), entries):
            sizes = entry.traced.admission(*given_sizes)
            if sizes is not None and (outside := entry.state.check(objects)) is not None:
                if exact_key:
                    handlers.keep_plan(cache.found, exact_key, [entry])
                if not entry.is_repeatable:
                    return self._function(*args, **kwargs)
                traced = entry.traced
                break
        else:
            if not own:
                return self._first_foreign_call(cache, key, arguments, lambda: self._function(*args, **kwargs))
            entry, traced, outside = self._trace(cache, key, arguments, given_sizes)
            sizes = traced.admission(*given_sizes)
        inputs = [np.asarray(each) if isinstance(each, _NUMPY) else each for each in (*arrays, *outside)]
        if entry and entry.is_replayed and (not objects or (len(objects) == 1 and args and args[0] is objects[0])):
            state, given = entry.state, (*args, *kwargs.values())[len(objects) :] + outside
            if all(type(each) in _REPLAYED or type(each) in state.replayer.array_types for each in given):
                cache.replayed = (state, *[each for each in cache.replayed if each is not state])[:_STATES_KEPT]
                # The oldest come first, so that a new trace leaves the guards of the earlier ones in their places.
                traces = [x.traced for x in reversed(entries) if x.state is state and x.is_replayed]
                run = engine_for(inputs, "cpu").rehearser(inputs)
                rehearse = _rehearser([*traces, traced], run, given, len(arrays))
                return state.replayer.run(rehearse, None, given, tuple(kwargs), state.settings())[0]
        return traced.results(Runner.__call__, inputs, sizes)

    def _call_on_columns(self, arguments: Arguments) -> Any:
        """Categoricals go as they are to the plain function, whose operators can tell whether they are used as ids."""
        plain = _without_columns(arguments)
        args, kwargs = filled(plain.form, iter(plain.arrays), iter(plain.objects), iter(plain.integers))
        return (self._function if any(map(handlers.is_column, plain.arrays)) else self)(*args, **kwargs)

    def _trace(
        self, cache: _Cache, key: Any, arguments: Arguments, sizes: Sequence[int]
    ) -> tuple[_Entry | None, Traced, tuple[Any, ...]]:
        """The entry is None unless it is kept. The outside arrays come last."""
        on_symbols = all(entry.on_symbols for entry in cache.traces.get(key, ())[:1])
        while True:
            with closing(Trace(arguments, by_reference=True, on_symbols=on_symbols)) as trace:
                if traced := trace.run(self._function):
                    return self._keep(cache, key, trace, traced, sizes), traced, tuple(trace.outside)
            on_symbols = False

    def _first_foreign_call(self, cache: _Cache, key: Any, arguments: Arguments, plain: Callable[[], Any]) -> Any:
        """On JAX's or Dask's arrays of new sizes."""
        if key not in cache.unfused:
            with closing(common_rules.CommonTrace(arguments)) as trace:
                if traced := trace.run(self._function):
                    self._keep(cache, key, trace, traced, _sizes_of(arguments.integers, arguments.arrays))
                inputs = [*arguments.arrays, *map(np.asarray, trace.outside)]
            if traced:
                return traced.results(Runner.__call__, inputs, ())  # It has no symbols.
        result = plain()
        handlers.keep_plan(cache.unfused, key, True)  # Not after an error, which may have been the arguments' fault.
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

    def _keep(self, cache: _Cache, key: Any, trace: Trace, traced: Traced, sizes: Sequence[int]) -> _Entry | None:
        reason, failed_before = trace.reads.unrepeatable, cache.unrepeatable.pop(key, None)
        if reason:
            handlers.keep_plan(cache.unrepeatable, key, traced.admission)
            if failed_before is None or failed_before(*sizes) is None:
                return None  # It may only have set something up.
        entries, check, rules = cache.traces.get(key, ()), trace.check(), trace.torch_rules
        settings = rules.replay_settings if rules else tuple
        states = [*cache.replayed, *(entry.state for entry in entries)]
        state = next((each for each in states if each.settings is settings and are_alike(each.check, check)), None)
        if state is None:
            share_contents(check, [each.check for each in states])
            state = _State(check, rules.new_replayer() if rules else Replayer(), settings)
        outdated = [id(entry) for entry in entries if entry.traced.admission(*sizes) is not None][_STATES_KEPT - 1 :]
        others = [entry for entry in entries if id(entry) not in outdated]
        is_replayed = not reason and state.replayer is not None and len(others) < _TRACES_REPLAYED
        entry = _Entry(state, traced, not reason, trace.sizes.are_symbols, is_replayed)
        handlers.keep_plan(cache.traces, key, (entry, *others)[:_TRACES_KEPT])
        if reason:
            self._warn_unfused(reason)
        return entry

    def _warn_unfused(self, reason: str) -> None:
        name, level = getattr(self, "__qualname__", "a function"), 1
        while sys._getframe(level - 1).f_globals is globals():
            level += 1
        warnings.warn(f"{name} runs unfused, since it {reason}", stacklevel=level)


def _without_columns(arguments: Arguments) -> Arguments:
    """But for categoricals."""
    named = {f"array argument {place}": each for place, each in enumerate(arguments.arrays)}
    check_alike(named)
    read = {name: columns.read(name, each) for name, each in named.items() if handlers.is_column(each)}
    named |= {name: column.array for name, column in read.items() if not column.is_categorical}
    return arguments._replace(arrays=[*named.values()])


def _sizes_of(integers: Sequence[int], arrays: Sequence[Any]) -> list[int]:
    return [*integers, *[size for array in arrays for size in array.shape]]


def _rehearser(traces: Sequence[Traced], run: Callable[..., Any], models: Sequence[Any], count: int) -> Any:
    """A replayer's function, for values like `models`. The first `count` of their arrays are arguments."""
    array_places = [place for place, each in enumerate(models) if type(each) not in _REPLAYED]
    integer_places = [place for place, each in enumerate(models) if is_size(each)]

    def rehearse(_: None, given: Sequence[Any], *__: object) -> tuple[Any]:
        arrays = [given[place] for place in array_places]
        sizes = _sizes_of([given[place] for place in integer_places], arrays[:count])
        traced, found = next((each, found) for each in traces if (found := each.admission(*sizes)) is not None)
        return (traced.results(run, arrays, found),)  # In a tuple, since a replay's None is a miss.

    return rehearse


def _identity(value: Any) -> Any:
    with suppress(TypeError):
        if type(value).__hash__ is not object.__hash__:  # type: ignore[comparison-overlap]
            return hash(value)
    return id(value)


def _signature(arrays: list[Any]) -> list[Any] | None:
    """What a trace depends on. None unless all are plain NumPy arrays, or tensors that no transformation watches."""
    signature, tensors = list[Any](), []
    for each in arrays:
        if type(each) is np.ndarray or isinstance(each, _PLAIN_NUMPY):
            signature.append((type(each), each.dtype, each.ndim))
        elif is_tensor(each):
            signature.append((each.device, each.dtype, each.ndim))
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
    """The function, run as a graph with its operators fused. See docs/fuse.md.

    It is traced once for each set of its arrays' dtypes and ranks, its other arguments' values, and the values that it
    reads from outside. One trace serves all sizes and integer arguments that take the same branches. It gives the plain
    function's answer, or refuses with the reason.
    """
    return Fused(function)

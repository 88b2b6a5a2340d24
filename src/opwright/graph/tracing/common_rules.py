"""Tracing a function of JAX's or Dask's arrays, by the rules that these have in common with NumPy.

Those are our operators, and arithmetic on floats of one dtype. A trace stops at anything else, before that has any
effect, and the plain function runs in its place.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from opwright.graph.building.node import ancestry
from opwright.graph.tracing.effects import Effects
from opwright.graph.tracing.kinds import is_a
from opwright.graph.tracing.numpy_rules import ORDERINGS, ArrayTracer
from opwright.graph.tracing.trace import Arguments, Trace, Traced
from opwright.graph.tracing.tracer import COMPARISONS, Memory, Tracer, asked_by_us

_FRAMEWORKS = {"jax": "jax", "jaxlib": "jax", "dask": "dask"}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "pow", "neg", "pos", *COMPARISONS}


class _Stop(BaseException):
    """No handler of errors, in the function or in a library, takes it."""


def _require(condition: object) -> None:
    if not condition:
        raise _Stop


def _refuse(*_: object, **__: object) -> NoReturn:
    raise _Stop


def _on_floats(operands: Sequence[Any], compute: Callable[[], Any]) -> Any:
    """The result, if all the arrays have one float dtype, and it has that too or is a truth value."""
    arrays = [each for each in operands if type(each) not in (int, float)]
    _require(all(is_a(each, Tracer | np.ndarray | np.floating) for each in arrays))
    dtype = next(each.graph_value.dtype for each in arrays if is_a(each, Tracer))
    _require(dtype.kind == "float" and all(each.dtype == dtype.numpy for each in arrays))
    result = compute()
    _require(result.graph_value.dtype in (dtype, "bool"))
    return result


def _reduction(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: _on_floats([self], lambda: method(self, *args, **kwargs))


class _CommonTracer(ArrayTracer):
    tracing: "CommonTrace"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        _require(asked_by_us())
        return _CommonTracer

    def __getattr__(self, name: str) -> NoReturn:
        _require(asked_by_us())
        raise AttributeError(name)

    def _result(self, value: Any) -> ArrayTracer:
        return self.fresh(value)

    def _binary(self, symbol: str, a: Any, b: Any) -> Any:
        _require(symbol in _ARITHMETIC)
        return _on_floats([a, b], lambda: ArrayTracer._binary(self, symbol, a, b))

    def _unary(self, symbol: str) -> Any:
        _require(symbol in _ARITHMETIC)
        return _on_floats([self], lambda: ArrayTracer._unary(self, symbol))

    def _update(self, symbol: str, other: Any) -> Any:
        """It gives a new array, where one of NumPy's would change."""
        _require(self.tracing.is_foreign(self))
        return self._binary(symbol, self, other)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        _require(self.tracing.engine.HOLDS_NUMPY)
        return _on_floats(inputs, lambda: ArrayTracer.__array_ufunc__(self, ufunc, method, *inputs, **keywords))

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        _require(function not in ORDERINGS)
        return super().__array_function__(function, types, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        _require(all(type(each) in (int, slice) or each is None or each is ... for each in items))
        return Tracer.__getitem__(self, key)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        result = super().astype(dtype, copy=copy)
        _require(result.graph_value.dtype.kind == "float")
        return result

    sum, mean, min, max = map(_reduction, (ArrayTracer.sum, ArrayTracer.mean, ArrayTracer.min, ArrayTracer.max))
    var, std = map(_reduction, (ArrayTracer.var, ArrayTracer.std))
    __setitem__ = prod = any = all = argmin = argmax = argsort = sort = _refuse


class _NoEffects(Effects):
    def give_up(self, reason: str) -> None:
        """The watcher tells of an instruction before it runs."""
        _require(not reason)


class CommonTrace(Trace):
    effects = _NoEffects

    def __init__(self, arguments: Arguments) -> None:
        self.engine, self._foreign = _engine_for(arguments.arrays), set[Any]()
        super().__init__(arguments, by_reference=True, on_symbols=False)

    def _argument(self, array: Any) -> Tracer:
        value = super()._argument(array).graph_value
        if type(array) is not np.ndarray:
            self._foreign.add(value.node)
        return _CommonTracer.over(self, Memory(value, "an argument"))

    def is_foreign(self, array: Any) -> bool:
        """Whether the plain function would have an array of the framework here."""
        return is_a(array, Tracer) and not self._foreign.isdisjoint(ancestry([array.memory.value]))

    def _conversion(self, result: Any) -> None:
        _require(self.is_foreign(result))

    def run(self, function: Callable[..., Any]) -> Traced | None:
        """None, with its writes undone, if the plain function must run."""
        try:
            traced = super().run(function)
            _require(self.engine.HOLDS_NUMPY or not self.outside)
            for node in self.graph.nodes:
                _require(all(y.has_sizes and self.engine.is_enabled(y.dtype.numpy) for y in node.outputs))
                # Indices that lie in memory are checked at the call, and decide which chunks are read.
                _require(node.op or node in self._foreign or not node.outputs[0].dtype.is_integer)
        except (_Stop, Exception):
            self.reads.undo_writes()
            return None
        return traced


def _engine_for(arrays: Sequence[Any]) -> Any:
    """The module that runs graphs on these arrays, if those that are not NumPy's are all JAX's or all Dask's."""
    names = {_FRAMEWORKS.get(type(x).__module__.partition(".")[0]) for x in arrays if type(x) is not np.ndarray}
    return import_module(f"opwright.graph.running.on_{names.pop()}") if len(names) == 1 and all(names) else None


def signature(arrays: Sequence[Any]) -> list[Any] | None:
    """What a trace depends on, or None if there can be none."""
    engine = _engine_for(arrays)
    if not engine or not all(engine.HOLDS_NUMPY if type(x) is np.ndarray else engine.can_fuse(x) for x in arrays):
        return None
    return [*[(type(x) is np.ndarray, x.dtype, x.ndim) for x in arrays], engine, engine.is_enabled(np.float64)]

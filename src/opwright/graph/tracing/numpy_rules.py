"""The tracer for NumPy's arrays and scalars. NumPy itself, run on samples, says which dtype each operation gives."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, NoReturn

import numpy as np

from opwright.core.dtypes import as_dtype
from opwright.core.registry import FUNCTIONS
from opwright.core.symbols import Symbol, fixed
from opwright.graph.building.value import Value, operator_for
from opwright.graph.tracing.kinds import is_a, is_tensor
from opwright.graph.tracing.tracer import (
    ARITHMETIC,
    COMPARISONS,
    UNARY,
    Tracer,
    UntraceableError,
    asked_by_us,
    cast,
    is_ordinary_for,
)


def _sample(operand: Any) -> Any:
    if is_a(operand, Tracer):
        dtype = operand.graph_value.dtype.numpy
        return np.ones((), dtype)[()] if operand.is_scalar else np.ones(1, dtype)
    return np.ones(1, operand.dtype) if is_a(operand, np.ndarray) and operand.ndim else operand


def computed(tracer: Tracer, name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Value:
    """What NumPy's `function` gives, by our operator `name`."""
    operands = [tracer.tracing.array_of(each) if is_a(each, list | tuple | range) else each for each in operands]
    inputs = [tracer.tracing.operand(each) for each in operands]
    dtypes = [each.dtype for each in inputs if is_a(each, Value)]
    samples = [1 if all(is_ordinary_for(x, dtype) for dtype in dtypes) else fixed(_sample(x)) for x in operands]
    with np.errstate(all="ignore"):
        dtype = as_dtype(function(*samples).dtype)
    if name == "positive":
        return cast(inputs[0], dtype)
    is_root = function is operator.pow and is_a(operands[1], float) and operands[1] == 0.5
    if is_root and inputs[0].dtype == dtype and not operands[0].is_scalar:
        name, inputs = "sqrt", inputs[:1]  # As NumPy does, with another result at -inf.
    if dtype != "bool" and (name in ARITHMETIC.values() or name == "square"):
        inputs = [cast(each, dtype) if is_a(each, Value) and each.dtype != dtype else each for each in inputs]
    return cast(FUNCTIONS[name](*inputs), dtype)


def _reduction(name: str, *, takes_dtype: bool = False) -> Callable[..., Any]:
    def method(self: "ArrayTracer", axis: Any = None, *rest: Any, keepdims: bool = False, **others: Any) -> Any:
        others |= dict(zip(("dtype", "out") if takes_dtype else ("out",), rest, strict=False))
        chosen = others.pop("dtype", None) if takes_dtype else None
        attributes = {"ddof": others.pop("ddof")} if name in ("var", "std") and "ddof" in others else {}
        if unknown := [key for key, each in others.items() if each is not None] + ["more"] * (
            len(rest) > len(others) + takes_dtype
        ):
            raise UntraceableError(f"has its {name} taken with {unknown[0]}", "axis, dtype and keepdims alone")
        options = {} if chosen is None else {"dtype": chosen}
        dtype = as_dtype(getattr(_sample(self), name)(**options).dtype)
        value = self.graph_value if chosen is None else cast(self.graph_value, dtype)
        return self._result(cast(FUNCTIONS[name](value, axis=axis, keepdims=bool(keepdims), **attributes), dtype))

    return method


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, name: str = "sort") -> Value:
    """A stable order is one of those that any kind may give."""
    x = a.graph_value if axis is not None and a.ndim else a.graph_value.reshape(-1)
    value: Value = FUNCTIONS[name](x, axis=-1 if axis is None else axis)
    return value


def _median(a: Any, axis: Any = None, *, keepdims: bool = False, skip_nan: bool = False) -> Value:
    value: Value = FUNCTIONS["median"](a.graph_value, axis=axis, keepdims=bool(keepdims), skip_nan=skip_nan)
    return value


# NumPy's other functions either call a method, or convert their argument, which is refused.
ORDERINGS: dict[Any, Callable[..., Value]] = {
    np.sort: _sort,
    np.argsort: partial(_sort, name="argsort"),
    np.median: _median,
    np.nanmedian: partial(_median, skip_nan=True),
}


class ArrayTracer(Tracer):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        if asked_by_us():
            return ArrayTracer
        return self.dtype.type if self.is_scalar else np.ndarray

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        self._refuse_attribute(name)

    def _sample(self) -> Any:
        return _sample(self)

    def _result(self, value: Value) -> "ArrayTracer":
        """NumPy's operations give a scalar in place of a 0-d array."""
        result = self.fresh(value)
        vars(result)["is_scalar"] = value.shape == ()
        return result

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.graph_value.dtype.numpy if self.memory.dtype is None else self.memory.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._sizes(ours=asked_by_us())

    @property
    def size(self) -> int:
        return self._count()

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return self if self.is_scalar else self._view(lambda x: x.T)

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        keeps_array = any(each is ... for each in (key if is_a(key, tuple) else (key,)))
        return self._result(item.graph_value) if self.is_scalar or not (item.ndim or keeps_array) else item

    def __setitem__(self, key: Any, given: Any) -> None:
        if self[key].is_scalar and np.ndim(given):
            raise ValueError("setting an array element with a sequence.")
        super().__setitem__(key, given)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return self._result(computed(self, operator_for(ufunc, method, keywords), ufunc, inputs))

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        if (rule := ORDERINGS.get(function)) is None:
            return getattr(function, "_implementation", function)(*args, **kwargs)
        try:
            signature(rule).bind(*args, **kwargs)
        except TypeError:
            raise UntraceableError(f"meets {function.__name__} with an option", "axis, and kind or keepdims") from None
        return self._result(rule(*args, **kwargs))

    def _binary(self, symbol: str, a: Any, b: Any) -> Any:
        if is_tensor(b) and is_a(b, Tracer):
            return NotImplemented
        if is_tensor(a) or is_tensor(b):
            raise UntraceableError("from NumPy meets a PyTorch tensor", "tensors alone; use torch.as_tensor beforehand")
        if not all(
            is_a(x, Tracer | np.ndarray | np.generic | Symbol | int | float | complex | list | tuple | range)
            for x in (a, b)
        ):
            if symbol in COMPARISONS:
                raise UntraceableError(f"is compared with a {type(b).__name__}", "an array or a number")
            return NotImplemented
        name = (ARITHMETIC | COMPARISONS)[symbol]
        return self._result(computed(self, name, getattr(operator, f"__{symbol}__"), (a, b)))

    def __divmod__(self, other: Any) -> Any:
        return self._binary("floordiv", self, other), self._binary("mod", self, other)

    def _unary(self, symbol: str) -> Any:
        return self._result(computed(self, UNARY[symbol], getattr(operator, symbol), (self,)))

    def _updated(self, symbol: str, other: Any, result: Value) -> Value:
        if not np.can_cast(result.dtype.numpy, self.dtype, "same_kind"):
            with np.errstate(all="ignore"):  # NumPy raises its own error, unless it has a loop for the case.
                getattr(operator, f"__i{symbol}__")(
                    _sample(self), _sample(np.asarray(other) if is_a(other, list) else other)
                )
        return cast(result, self.graph_value.dtype)

    def _assigned(self, given: Any) -> Value:
        if not is_a(given, Tracer | np.ndarray):
            given = self.tracing.array_of(given, self.dtype)
        return cast(self.tracing.value_of(given), self.graph_value.dtype)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        value = cast(self.graph_value, as_dtype(dtype))
        if self.is_scalar:
            return self._result(value)
        return self if value is self.graph_value and not copy else self.fresh(value)

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(np.argsort, (), (self, *args), kwargs)

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self._write(self.__array_function__(np.sort, (), (self, *args), kwargs).graph_value)

    def copy(self) -> Any:
        return self if self.is_scalar else self.fresh(self.graph_value)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        if order != "C":
            raise UntraceableError(f"is reshaped in order {order!r}", "C order")
        value = self.graph_value.reshape(*shape)
        return self._result(value) if self.is_scalar else self._view_or_copy(value)

    sum, mean, prod, var, std = (_reduction(name, takes_dtype=True) for name in ("sum", "mean", "prod", "var", "std"))
    min, max, any, all, argmin, argmax = map(_reduction, ("min", "max", "any", "all", "argmin", "argmax"))

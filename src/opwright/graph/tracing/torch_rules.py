"""The tracer for PyTorch's tensors. PyTorch itself, run on samples, says which dtype each operation gives."""

import dis
import inspect
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch

from opwright.arrays.torch.state import TENSORS, is_ordinary, mode
from opwright.arrays.torch_dtypes import dtype_of, torch_dtype
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dtypes import DType, float32
from opwright.core.registry import FUNCTIONS
from opwright.core.symbols import Symbol, fixed
from opwright.graph.building.value import Value, operator_for
from opwright.graph.tracing.kinds import is_a, is_tensor
from opwright.graph.tracing.numpy_rules import ArrayTracer, computed
from opwright.graph.tracing.torch_functions import RULES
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

# By these names PyTorch passes on `tensor + tracer`.
_SYMBOLS = {"div": "truediv", "remainder": "mod", "floor_divide": "floordiv"}
_CASTS = {"bool", "int", "long", "half", "bfloat16", "float", "double"}
_REDUCTIONS = {"sum", "mean", "prod", "min", "max", "any", "all", "argmin", "argmax"}
_KEYWORDS = {"input": "x", "axis": "dim", "keepdims": "keepdim"}


def settings() -> tuple[Any, ...]:
    """PyTorch's state that a trace depends on."""
    return torch.is_grad_enabled(), torch.get_default_dtype(), torch._C._is_fwd_grad_enabled(), _autocasts()


def new_replayer() -> Replayer | None:
    return TENSORS and Replayer(TENSORS)


def replay_settings() -> tuple[Any, ...]:
    return mode(), *settings()


def _autocasts() -> bool:
    return bool(torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("cpu"))


def can_fuse(tensors: list[Any]) -> bool:
    """Whether nothing needs to see each operation, as a transform, autocast or a subclass does."""
    return mode() is not None and not _autocasts() and all(map(is_ordinary, tensors))


def _sample(operand: Any) -> Any:
    if is_tensor(operand):
        return torch.ones((1,) * min(operand.ndim, 1), dtype=operand.dtype, device="cpu")
    return operand.dtype.type(1).item() if is_a(operand, Tracer) else operand  # A NumPy scalar counts as a number.


def _samples(a: Any, b: Any) -> list[Any]:
    dtypes = [dtype_of(each.dtype) for each in (a, b) if is_tensor(each)]
    return [1 if dtypes and all(is_ordinary_for(x, each) for each in dtypes) else fixed(_sample(x)) for x in (a, b)]


class _Shape(tuple[Any, ...]):
    """A `torch.Size` that can hold symbols."""

    __slots__ = ()
    _make = torch.Size

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.Size

    def __getitem__(self, key: Any) -> Any:
        return _Shape(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)

    def __add__(self, other: Any) -> Any:
        return _Shape((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _Shape((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return repr(torch.Size(self))

    def numel(self) -> Any:
        return math.prod(self)


def _number_in(number: Any, dtype: DType) -> Any:
    """PyTorch casts a number to the operation's dtype, and so wraps an integer."""
    if is_ordinary_for(number, dtype):
        return number
    wide = torch.float64 if isinstance(number, float) else torch.int64
    return torch.tensor(fixed(number), dtype=wide, device="cpu").to(torch_dtype(dtype)).item()


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: "TensorTracer", dim: Any = None, keepdim: bool = False, **others: Any) -> Any:
        dim, keepdim = fixed((others.pop("axis", dim), others.pop("keepdims", keepdim)))
        if is_tensor(dim) and name in ("min", "max"):
            return self._elementwise(f"{name}imum", getattr(torch, name), self, dim)
        if unknown := others.keys() - {"dtype"}:
            raise UntraceableError(f"has its {name} taken with {unknown.pop()}", "dim, keepdim and dtype alone")
        sample = torch.ones((1,) * self.ndim, dtype=self.dtype, device="cpu")
        expected = getattr(sample, name)(*(() if dim is None else (dim, keepdim)), **others)
        every = not self.ndim or (dim in ((), []) and name in ("sum", "mean"))
        options = {"axis": None if every else dim, "keepdims": keepdim}
        if isinstance(expected, tuple):
            # The gradient goes to the one element that is named, where `max` would share it among ties.
            x = self.graph_value if self.ndim else self.graph_value.reshape(1)
            places = FUNCTIONS[f"arg{name}"](x, axis=dim, keepdims=True)
            found = FUNCTIONS["take_along_axis"](x, places, axis=dim), places
            if not (keepdim and self.ndim):
                found = (each[(*[slice(None)] * (dim % x.ndim), 0)] for each in found)  # type: ignore[assignment]
            return type(expected)([self.fresh(each) for each in found])
        dtype = dtype_of(expected.dtype)
        value = cast(self.graph_value, dtype) if others.get("dtype") else self.graph_value
        return self.fresh(cast(FUNCTIONS[name](value, **options), dtype))

    return method


class TensorTracer(Tracer, torch.Tensor):  # type: ignore[misc]
    """A tensor with no data, so that `isinstance` holds. All that is not defined here or in `Tracer` is refused."""

    takes_tensors = True
    """Tells `handler_for` that other tensors may stand beside it in an operator's call."""

    @classmethod
    def _blank(cls) -> Self:
        blank: Self = torch.Tensor._make_wrapper_subclass(cls, (0,), device="cpu")
        return blank

    @classmethod
    def __torch_function__(cls, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function.__self__ if function.__name__ == "__get__" else function, "__name__", "")
        symbol = _SYMBOLS.get(name, name.strip("_") if name.startswith("__") else name)
        if symbol in ARITHMETIC | COMPARISONS and len(args) == 2 and not kwargs:
            return next(each for each in args if is_a(each, cls))._binary(symbol, *args)
        if name in _CASTS and len(args) == 1 and not kwargs:
            return args[0].to(getattr(torch, name))
        if name in _REDUCTIONS and args and is_a(args[0], cls):
            return getattr(args[0], name)(*args[1:], **kwargs or {})
        if name in RULES:
            return next(x for x in (*args, *(kwargs or {}).values()) if is_a(x, cls))._by_rule(name, args, kwargs or {})
        if name in ("sort", "argsort") and args and "out" not in (kwargs or {}):
            return getattr(args[0], name)(*args[1:], **kwargs or {})
        raise UntraceableError(f"meets PyTorch's {name}", "Opwright's operators, or the methods in docs/fuse.md")

    def _by_rule(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def operand(given: Any) -> Any:
            if not is_tensor(given):
                return given
            if given.dtype != self.dtype or not self.is_floating_point():
                raise UntraceableError(f"meets PyTorch's {name} on {given.dtype}", "floats of one dtype")
            return self.tracing.value_of(given)

        named = {_KEYWORDS.get(key, key): operand(each) for key, each in kwargs.items() if each is not None}
        try:
            bound = inspect.signature(RULES[name]).bind(*map(operand, args), **named)
        except TypeError as error:
            raise UntraceableError(f"meets PyTorch's {name} in another form ({error})", "its usual arguments") from None
        return self.fresh(RULES[name](*bound.args, **bound.kwargs))

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: object, **__: object) -> NoReturn:
        raise UntraceableError(f"meets PyTorch's {function}", "Opwright's operators")

    def __getattr__(self, name: str) -> NoReturn:
        # An argument may have attributes of its own, or be a `Parameter`, and one trace serves for them all.
        if (name == "_is_param" or not name.startswith("_")) and self.memory.owner and not asked_by_us():
            self._refuse_attribute(name)
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")

    def _sample(self) -> Any:
        return _sample(self)

    def _records(self) -> bool:
        """Whether gradients flow through an operation now."""
        now, at_first = settings(), self.tracing.torch_settings
        if now[0] > at_first[0] or now[1:] != at_first[1:]:
            got = "is used in an autograd.Function, or under a PyTorch mode that the function has set"
            raise UntraceableError(got, "no mode but torch.no_grad; set the others outside")
        return bool(now[0] == at_first[0])

    def fresh(self, value: Value) -> Self:
        return super().fresh(value if self._records() else value.graph.stop_gradient(value))

    def _view(self, view: Any) -> Self:
        return super()._view(view) if self._records() else self._view_or_copy(view(self.graph_value))

    def _view_or_copy(self, value: Value) -> Self:
        return super()._view_or_copy(value if self._records() else value.graph.stop_gradient(value))

    def _write(self, value: Value) -> None:
        if not self._records() and not self.memory.owner:
            raise UntraceableError("is updated in place under torch.no_grad", "a new value, as in y = y + 1")
        super()._write(value)

    @property
    def dtype(self) -> Any:
        return torch_dtype(self.graph_value.dtype)

    @property
    def shape(self) -> Any:
        sizes = self._sizes(ours=asked_by_us())
        return self._as_shape(sizes)

    @property
    def device(self) -> Any:
        return self.tracing.device

    @property
    def is_cpu(self) -> bool:
        return bool(self.device.type == "cpu")

    @property
    def T(self) -> Any:
        return self._view(lambda x: x.T)

    def size(self, dim: int | None = None) -> Any:
        sizes = self._sizes(ours=False)
        return self._as_shape(sizes) if dim is None else sizes[dim]

    def _as_shape(self, sizes: tuple[Any, ...]) -> Any:
        return torch.Size(sizes) if all(type(size) is int for size in sizes) else _Shape(sizes)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._count()

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def __getitem__(self, key: Any) -> Any:
        if is_a(key, list) and np.ndim(key) > 1:
            raise UntraceableError("is indexed by nested lists, which PyTorch takes for a tuple", "a tensor")
        return super().__getitem__(key)

    def _takes_as_indices(self, indices: Value) -> bool:
        return indices.dtype.kind == "int"  # uint8 is a mask.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        name, caller = operator_for(ufunc, method, keywords), sys._getframe(1)
        # In `np.float64(2) * tensor` NumPy yields to PyTorch, and in `np.multiply` of the same it does not.
        if dis.opname[caller.f_code.co_code[caller.f_lasti]] in ("BINARY_OP", "COMPARE_OP") and not inputs[0].ndim:
            symbol = next(symbol for symbol, each in (ARITHMETIC | COMPARISONS).items() if each == name)
            return self._binary(symbol, inputs[0][()], self)
        return self.fresh(computed(self, name, ufunc, inputs))

    def _binary(self, symbol: str, a: Any, b: Any) -> Any:
        name, function = (ARITHMETIC | COMPARISONS)[symbol], getattr(operator, f"__{symbol}__")
        if any(is_a(each, np.ndarray) or (is_a(each, ArrayTracer) and not each.is_scalar) for each in (a, b)):
            return self.fresh(computed(self, name, function, (a, b)))  # PyTorch leaves these to NumPy.
        a, b = (each.item() if is_a(each, np.generic) else each for each in (a, b))
        if is_a(a, complex) or is_a(b, complex):
            raise UntraceableError("meets a complex number", "a tensor or a real number")
        if not all(is_tensor(each) or is_a(each, Symbol | int | float | Tracer) for each in (a, b)):
            return NotImplemented
        if symbol == "truediv" and not is_tensor(a):
            dtype = dtype_of(operator.truediv(*_samples(a, b)).dtype)
            return self.fresh(FUNCTIONS["reciprocal"](cast(self.tracing.value_of(b), dtype))) * a
        return self._elementwise(name, function, *((b, a) if symbol == "mul" and not is_tensor(a) else (a, b)))

    def _elementwise(self, name: str, function: Any, a: Any, b: Any) -> Any:
        samples = _samples(a, b)
        if name == "matmul":
            samples = [each.reshape(1) for each in samples]
        result = dtype_of(function(*samples).dtype)
        common = dtype_of(torch.result_type(*samples)) if name in COMPARISONS.values() else result
        # A half is scaled by a number that has not been rounded to a half.
        scales = name in ("multiply", "divide", "floor_divide") and not (is_tensor(b) and b.ndim)
        dtypes = [common, float32 if scales and common.compute is not common else common]
        inputs = [
            _number_in(each, dtype) if is_a(each, Symbol | int | float) else cast(self.tracing.value_of(each), dtype)
            for each, dtype in zip((a, b), dtypes, strict=True)
        ]
        if dtypes[1] is not common and is_tensor(a):
            inputs[0] = cast(inputs[0], float32)
        if name == "power" and is_a(b, float) and abs(b) == 0.5 and common != "float16":
            name, inputs = "sqrt" if b > 0 else "rsqrt", inputs[:1]  # As PyTorch does, with another result at -inf.
        return self.fresh(cast(FUNCTIONS[name](*inputs), result))

    def _unary(self, symbol: str) -> Any:
        getattr(operator, symbol)(_sample(self))  # For its errors.
        return self if symbol == "pos" else self.fresh(FUNCTIONS[UNARY[symbol]](self.graph_value))

    def _update(self, symbol: str, other: Any) -> Any:
        return self @ other if symbol == "matmul" else super()._update(symbol, other)

    def _updated(self, symbol: str, other: Any, result: Value) -> Value:
        if not torch.can_cast(torch_dtype(result.dtype), self.dtype):
            raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {self.dtype}")
        return cast(result, self.graph_value.dtype)

    def _assigned(self, given: Any) -> Value:
        if not is_tensor(given):
            self.tracing.reads.escape(given)
            number, given = given, torch.empty((), dtype=self.dtype, device="cpu")
            given[...] = number
        return cast(self.tracing.value_of(given), self.graph_value.dtype)

    def to(self, dtype: Any) -> Any:
        if not isinstance(dtype, torch.dtype):
            raise UntraceableError(f"is moved to {dtype!r}", "a dtype")
        return self if dtype == self.dtype else self.fresh(cast(self.graph_value, dtype_of(dtype)))

    def argsort(self, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
        x = self.graph_value if self.ndim else self.graph_value.reshape(1)
        places = FUNCTIONS["argsort"](x, axis=dim, descending=descending)
        return self.fresh(places if self.ndim else places.reshape(()))

    def sort(self, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
        """The values are taken by the indices, so that the two agree on which zero or NaN comes first."""
        places = self.argsort(dim, descending)
        x = self.graph_value
        values = FUNCTIONS["take_along_axis"](x, places.graph_value, axis=dim) if self.ndim else x
        return torch.return_types.sort([self.fresh(values), places])

    def clone(self) -> Any:
        return self.fresh(self.graph_value)

    def detach(self) -> Any:
        return self._view_or_copy(self.graph_value.graph.stop_gradient(self.graph_value))

    def reshape(self, *shape: Any) -> Any:
        return self._view_or_copy(self.graph_value.reshape(*shape))

    sum, mean, prod, min, max = map(_reduction, ("sum", "mean", "prod", "min", "max"))
    any, all, argmin, argmax = map(_reduction, ("any", "all", "argmin", "argmax"))

"""What a traced function gets in place of an array: a graph value with the array's ways, views and updates included."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from opwright.core.attributes import is_integer
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.registry import FUNCTIONS
from opwright.core.symbols import Symbol
from opwright.graph.building.shape_arithmetic import counting
from opwright.graph.building.value import Value, describe
from opwright.graph.tracing.kinds import is_a, is_array, is_ours

if TYPE_CHECKING:
    from opwright.graph.tracing.trace import Trace

View = Callable[[Value], Value]

ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}
AS_TEXT = "<a graph value: "


class UntraceableError(DTypeError):
    """A graph cannot do what the plain function does here."""

    def __init__(self, got: str, expected: str) -> None:
        super().__init__("a graph value", got, expected)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.got, self.expected)


@dataclass(eq=False)
class Memory:
    """What an array and its views share."""

    value: Value
    owner: str = ""
    """Who can see it outside the function."""
    dtype: Any = None
    """An argument's own, which tells its byte order too."""
    may_share: list["Memory"] = field(default_factory=list)
    """A reshaped array is a view or a copy, as the layout decides. Such arrays have one list."""
    is_stale: bool = False


def asked_by_us() -> bool:
    """Whether the caller's caller is Opwright, to which a tracer is a graph value."""
    return is_ours(sys._getframe(2))


class _UnknownSize:
    def _refuse(self, *_: object) -> NoReturn:
        raise UntraceableError("has a size that its data decides, which is used", "an operator, such as sum")

    __bool__ = __index__ = __int__ = __float__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __hash__ = _refuse


class Tracer:
    """A subclass has the rules of one framework."""

    tracing: "Trace"
    memory: Memory
    views: tuple[View, ...]
    """The way from the memory to this array."""
    is_scalar = False
    """A NumPy scalar is never changed in place."""
    takes_symbols = True

    @classmethod
    def over(cls, trace: "Trace", memory: Memory, views: tuple[View, ...] = ()) -> Self:
        tracer = cls._blank()
        vars(tracer).update(tracing=trace, memory=memory, views=views)
        return tracer

    @classmethod
    def _blank(cls) -> Self:
        return object.__new__(cls)

    def fresh(self, value: Value) -> Self:
        """A new array of the same framework."""
        return self.over(self.tracing, Memory(value))

    @property
    def graph_value(self) -> Value:
        if self.tracing.is_over:
            raise UntraceableError("was kept after its fused function returned", "a result of the function")
        if self.memory.is_stale:
            got = "is read after an update in place of a reshaped array, which may or may not be a view of it"
            raise UntraceableError(got, "a new value, as in y = y + 1")
        value: Value = _through(self.views, self.memory.value)
        return value

    def _sizes(self, *, ours: bool) -> tuple[Any, ...]:
        shape = self.graph_value.shape or ()
        self.tracing.sizes.were_read |= not ours
        return tuple(_UnknownSize() if size is None and not ours else size for size in shape)

    @property
    def ndim(self) -> int:
        return self.graph_value.ndim

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d array")
        return int(self._sizes(ours=False)[0])

    def _count(self) -> int:
        return math.prod(self._sizes(ours=False))

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"{AS_TEXT}{describe(_through(self.views, self.memory.value).spec)}>"

    def __format__(self, spec: str) -> str:
        return self._as_number() if spec else repr(self)

    def __bool__(self) -> bool:
        raise UntraceableError("is used as a truth value", "where(condition, a, b), or & and |")

    def _as_number(self, *_: object) -> NoReturn:
        raise UntraceableError("is used as a Python number", "Opwright's operators alone")

    __int__ = __float__ = __complex__ = __index__ = __round__ = __contains__ = _as_number

    def __array__(self, *_: object, **__: object) -> NoReturn:
        # Some of NumPy's functions, such as `array_equal`, would swallow the error.
        self.tracing.refuse(UntraceableError("is passed to NumPy, or inside a list", "Opwright's operators alone"))

    def _refuse_attribute(self, name: str) -> NoReturn:
        raise UntraceableError(f"is asked for .{name}", "Opwright's operators, or the methods in docs/fuse.md")

    def __setattr__(self, name: str, value: object) -> None:
        raise UntraceableError(f"has its {name} set", "a new value")

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise UntraceableError("is pickled", "a result of the function")

    def _copy(self, *_: object) -> Self:
        return self.fresh(self.graph_value)

    __copy__ = __deepcopy__ = _copy

    # Views and updates

    def _view(self, view: View) -> Self:
        view(self.graph_value)  # For its errors.
        return self.over(self.tracing, self.memory, (*self.views, view))

    def _view_or_copy(self, value: Value) -> Self:
        group = self.memory.may_share = self.memory.may_share or [self.memory]
        group.append(Memory(value, self.memory.owner, self.memory.dtype, group))
        return self.over(self.tracing, group[-1])

    def __getitem__(self, key: Any) -> Any:
        if not (is_a(key, Tracer | list) or is_array(key)):
            items = key if isinstance(key, tuple) else (key,)
            if any(isinstance(each, Tracer) for each in items):
                raise UntraceableError("is among several indices", "one array of indices; or use gather")
            return self._view(lambda x: x[items if any(each is ... for each in items) else (*items, ...)])
        if isinstance(key, list):
            key = self.tracing.array_of(key, None if key else np.intp)
        indices = self.tracing.value_of(key)
        if not self._takes_as_indices(indices):
            raise UntraceableError(f"is indexed by an array of {indices.dtype}", "integers; for a mask, use compress")
        taken = FUNCTIONS["gather"](self.graph_value, indices)
        return self.fresh(taken) if indices.ndim else self._view_or_copy(taken)

    def _takes_as_indices(self, indices: Value) -> bool:
        return indices.dtype.is_integer

    def __setitem__(self, key: Any, given: Any) -> None:
        items = key if isinstance(key, tuple) else (key,)
        if self.is_scalar or not all(
            not isinstance(each, Tracer)
            and (is_integer(each) or isinstance(each, slice) or each is None or each is ...)
            for each in items
        ):
            raise UntraceableError("is assigned to through an array", "a new value, from where or index_copy")
        target = Tracer.__getitem__(self, key)
        if not isinstance(given, Tracer) or given.graph_value is not target.graph_value or self.memory.owner:
            value = self._assigned(given)
            while value.ndim > target.ndim and value.sizes[0] == 1:
                value = value[0]
            target._write(FUNCTIONS["broadcast_to"](value, shape=target.graph_value.sizes))

    def _write(self, value: Value) -> None:
        memory = self.memory
        if memory.owner:
            raise UntraceableError(f"is {memory.owner}, and is updated in place", "a new value, as in x = x + 1")
        if value.shape != self.graph_value.shape:
            raise ShapeError("an update in place", f"has shape {value.shape}", f"the array's, {self.graph_value.shape}")
        if self.views:
            whole = memory.value
            places = _through(self.views, counting(whole.graph, whole.size).reshape(whole.sizes)).reshape(-1)
            value = FUNCTIONS["index_copy"](whole.reshape(-1), places, value.reshape(-1)).reshape(whole.sizes)
        memory.value = value
        for other in memory.may_share:
            other.is_stale = other is not memory

    def _update(self, symbol: str, other: Any) -> Any:
        result = self._binary(symbol, self, other)
        if self.is_scalar or result is NotImplemented:
            return result
        self._write(self._updated(symbol, other, result.graph_value))
        return self

    # Each framework's rules

    def _sample(self) -> Any:
        """A real array of its type and dtype."""
        raise NotImplementedError

    def _binary(self, symbol: str, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def _unary(self, symbol: str) -> Any:
        raise NotImplementedError

    def _updated(self, symbol: str, other: Any, result: Value) -> Value:
        """What an augmented assignment stores."""
        raise NotImplementedError

    def _assigned(self, given: Any) -> Value:
        """What an assignment to items stores."""
        raise NotImplementedError


def _through(views: tuple[View, ...], array: Any) -> Any:
    for view in views:
        array = view(array)
    return array


def is_ordinary_for(number: Any, dtype: Any) -> bool:
    """Whether it is a symbol that a framework treats as it does 1, beside a tensor of this dtype."""
    if type(number) is not Symbol:
        return False
    return bool(0 <= number <= dtype.limits[1] if dtype.is_integer else dtype.kind == "float" and dtype.size >= 4)


def cast(value: Value, dtype: Any) -> Value:
    """As NumPy and PyTorch do it: a float that a short integer cannot hold wraps, where `astype` would saturate."""
    if value.dtype == dtype:
        return value
    if value.dtype.kind == "float" and dtype.is_integer and dtype.size < 8 and dtype != "int32":
        value = value.astype("int64" if dtype.size == 4 else "int32")
    return value.astype(dtype)


def _define_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Tracer, f"__{name}__", method)

    for symbol in (*ARITHMETIC, *COMPARISONS):
        define(symbol, lambda self, other, symbol=symbol: self._binary(symbol, self, other))
    for symbol in ARITHMETIC:
        define(f"r{symbol}", lambda self, other, symbol=symbol: self._binary(symbol, other, self))
        define(f"i{symbol}", lambda self, other, symbol=symbol: self._update(symbol, other))
    for symbol in UNARY:
        define(symbol, lambda self, symbol=symbol: self._unary(symbol))


_define_operators()

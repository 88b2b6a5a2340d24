"""Sizes as symbols, so that code which plans for one call's sizes leaves a record that serves many.

A `Symbol` behaves as the integer that it is in the call at hand. Its arithmetic is recorded, and each comparison leaves
a guard. A use that cannot be recorded, such as `range`, an index, a hash or a float, *fixes* the symbol, by a guard
on its value. So whatever Python does with symbols, it would do the same for any sizes that pass the guards.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

LIMIT = 1 << 61
"""No symbol's magnitude reaches this."""

OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": min,
    "maximum": max,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bit_length": lambda a, _: a.bit_length(),
}


class Guard(NamedTuple):
    relation: str
    """"less", "at_least", "equal" or "not_equal"."""
    left: Any
    right: Any


class Trace:
    """The symbols of one recording. `on_guard` hears of each guard as it arises."""

    def __init__(self, on_guard: Callable[[Guard], None]) -> None:
        self.on_guard = on_guard
        self.results: dict[tuple[Any, ...], Symbol] = {}
        self.answers: dict[tuple[Any, ...], tuple[Any, Symbol, Any]] = {}
        self.decided: set[tuple[Any, ...]] = set()

    def unknown(self, example: int, *, signed: bool = False) -> Any:
        """A symbol for an integer that comes from outside, such as an axis' length."""
        return Symbol(self, "", (), example, (1 - LIMIT) * signed, LIMIT - 1)

    def close(self) -> None:
        """A symbol that something has kept, such as a cache or a closure, would stand for another call's size."""
        self.on_guard = _too_late
        self.results.clear()
        self.answers.clear()
        self.decided.clear()


def _too_late(guard: Guard) -> None:
    raise RuntimeError("a symbolic size is used after the call that it belongs to")


def _takes_symbols(operand: object) -> bool:
    """A graph's value does, so that `size * value` leaves the size a symbol, as `value * size` does."""
    return hasattr(type(operand), "takes_symbols")


def _arithmetic(operation: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (lambda self, other: _apply(operation, self, other)), (lambda self, other: _apply(operation, other, self))


def _fixing(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def method(self: "Symbol", other: Any) -> Any:
        return NotImplemented if _takes_symbols(other) else function(int(self), other)

    return method, lambda self, other: function(other, int(self))


class Symbol:
    __slots__ = ("example", "high", "low", "operands", "operation", "trace")

    def __init__(self, trace: Trace, operation: str, operands: tuple[Any, ...], example: int, low: int, high: int):
        self.trace, self.operation, self.operands, self.example = trace, operation, operands, example
        self.low, self.high = low, high
        """The bounds that the guards so far imply. A comparison which they decide needs no guard."""

    __class__: Any = property(lambda _: int)
    """So `isinstance` takes it for an integer."""

    def __getattr__(self, name: str) -> Any:
        if not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(int(self), name)

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__ = _arithmetic("remainder")
    __and__, __rand__ = _arithmetic("bitwise_and")
    __or__, __ror__ = _arithmetic("bitwise_or")
    __lshift__, __rlshift__ = _arithmetic("left_shift")
    __rshift__, __rrshift__ = _arithmetic("right_shift")
    __truediv__, __rtruediv__ = _fixing(operator.truediv)
    __pow__, __rpow__ = _fixing(operator.pow)
    __xor__, __rxor__ = _fixing(operator.xor)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> Any:
        return _apply("bit_length", abs(self), 0)

    def __lt__(self, other: Any) -> bool:
        return _less(self, other) if _is_integer(other) else _beside(self, other) < other

    def __gt__(self, other: Any) -> bool:
        return _less(other, self) if _is_integer(other) else _beside(self, other) > other

    def __le__(self, other: Any) -> bool:
        return not _less(other, self) if _is_integer(other) else _beside(self, other) <= other

    def __ge__(self, other: Any) -> bool:
        return not _less(self, other) if _is_integer(other) else _beside(self, other) >= other

    def __eq__(self, other: Any) -> Any:
        if other is None:
            return False
        return _equal(self, other) if _is_integer(other) else _beside(self, other) == other

    def __ne__(self, other: Any) -> Any:
        return not _equal(self, other) if _is_integer(other) else _beside(self, other) != other

    def __bool__(self) -> bool:
        return not _equal(self, 0)

    def __index__(self) -> int:
        if self.low < self.high:
            _equal(self, self.example)
        return self.example

    __int__ = __index__
    __trunc__ = __floor__ = __ceil__ = __pos__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, specification: str) -> str:
        """One that was kept in a log can still be printed."""
        return format(self.example if self.trace.on_guard is _too_late else int(self), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    # NumPy promotes a Python integer in another way than an array, so it must get the real thing.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, keywords)

    def __array_function__(self, function: Any, _: object, arguments: Any, keywords: dict[str, Any]) -> Any:
        return function(*fixed(arguments), **{name: fixed(each) for name, each in keywords.items()})


class FloatBits:
    """The bits of a symbol as a float of 4 or 8 bytes, which holds it exactly. Only a kernel can use them."""

    def __init__(self, symbol: Symbol, size: int) -> None:
        self.symbol, self.size = symbol, size

    def __int__(self) -> int:
        return int(np.array(int(self.symbol), f"f{self.size}").view(f"i{self.size}"))


def is_symbol(value: object) -> bool:
    return type(value) is Symbol


def varies(value: object) -> bool:
    """Whether it is a symbol that the guards so far have not fixed."""
    return type(value) is Symbol and value.low < value.high


def symbols_in(value: Any) -> list[Symbol]:
    """Through tuples and lists."""
    if issubclass(type(value), tuple | list):
        return [symbol for item in value for symbol in symbols_in(item)]
    return [value] if type(value) is Symbol else []


def substituted(value: Any, replacement: Callable[[Symbol], Any]) -> Any:
    """With each symbol in it replaced, through tuples and lists."""
    if isinstance(value, tuple | list):
        items = [item if type(item) in (int, str) else substituted(item, replacement) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    return replacement(value) if type(value) is Symbol else value


def lesser(first: Any, *others: Any) -> int:
    """`min`, with no guard on which is less."""
    for other in others:
        first = _apply("minimum", first, other) if Symbol in (type(first), type(other)) else min(first, other)
    return cast(int, first)


def greater(first: Any, *others: Any) -> int:
    """`max`, with no guard on which is greater."""
    for other in others:
        first = _apply("maximum", first, other) if Symbol in (type(first), type(other)) else max(first, other)
    return cast(int, first)


def fixed(value: Any) -> Any:
    """With each symbol in it, through tuples and lists, replaced by the integer that it must then be."""
    return substituted(value, int)


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer)


def _beside(symbol: Symbol, other: object) -> int:
    """What to compare with a value that is no integer. Often any example gives the same answer."""
    if other is None or isinstance(other, str | tuple | list) or (type(other) is float and abs(other) >= LIMIT):
        return symbol.example
    return int(symbol)


class _Operand(NamedTuple):
    value: Any
    key: Any
    example: int
    low: int
    high: int


def _operands(a: Any, b: Any) -> tuple[Trace | None, _Operand, _Operand]:
    """A symbol that can have only one value counts as that integer. The trace is None if both are integers."""
    trace, found = None, []
    for value in (a, b):
        if type(value) is Symbol and value.low < value.high and trace in (None, value.trace):
            trace = value.trace
            found.append(_Operand(value, (id(value),), value.example, value.low, value.high))
        else:
            found.append(_Operand(*[int(value)] * 5))
    return trace, found[0], found[1]


def _less(left: Any, right: Any) -> bool:
    trace, a, b = _operands(left, right)
    holds = a.example < b.example
    if trace is not None and a.key != b.key and a.high >= b.low and a.low < b.high:
        _guard(trace, "less" if holds else "at_least", a, b)
        under, over = (a, b) if holds else (b, a)
        _narrow(under.value, under.low, over.high - holds)
        _narrow(over.value, under.low + holds, over.high)
    return holds


def _equal(left: Symbol, right: Any) -> bool:
    if left is right or (type(right) is int and not left.low <= right <= left.high):
        return left is right
    trace, a, b = _operands(left, right)
    holds = a.example == b.example
    if trace is not None and a.key != b.key and a.high >= b.low and a.low <= b.high:
        _guard(trace, "equal" if holds else "not_equal", a, b)
        for one, other in ((a, b), (b, a)):
            if holds:
                _narrow(one.value, other.low, other.high)
            elif other.low == other.high:
                _narrow(one.value, one.low + (one.low == other.low), one.high - (one.high == other.low))
    return holds


def _guard(trace: Trace, relation: str, a: _Operand, b: _Operand) -> None:
    if (key := (relation, a.key, b.key)) not in trace.decided:
        trace.decided.add(key)
        trace.on_guard(Guard(relation, a.value, b.value))


def _narrow(value: Any, low: int, high: int) -> None:
    if type(value) is Symbol:
        value.low, value.high = max(value.low, low), min(value.high, high)


_NEUTRAL = {
    "add": 0,
    "subtract": 0,
    "multiply": 1,
    "floor_divide": 1,
    "bitwise_or": 0,
    "left_shift": 0,
    "right_shift": 0,
}
_COMMUTATIVE = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or")


def _apply(operation: str, left: Any, right: Any) -> Any:
    """Planners ask for the same few products again and again, and within the same bounds the answer is the same."""
    if type(left) is not Symbol and type(right) is Symbol and operation in _COMMUTATIVE and type(left) is int:
        left, right = right, left
    if type(left) is not Symbol or type(right) not in (int, Symbol):
        return _worked_out(operation, left, right)
    other = right if type(right) is int else (id(right), right.low, right.high)
    answers = left.trace.answers
    if (found := answers.get(key := (operation, id(left), left.low, left.high, other))) is None:
        found = answers[key] = _worked_out(operation, left, right), left, right
    return found[0]


def _worked_out(operation: str, left: Any, right: Any) -> Any:
    if not (isinstance(left, int) and isinstance(right, int)):
        return NotImplemented if _takes_symbols(right) else OPERATIONS[operation](fixed(left), fixed(right))
    if operation in _COMMUTATIVE and not is_symbol(left):
        left, right = right, left
    # Machine code then need not check a divisor or a shift.
    if operation in ("floor_divide", "remainder") and right <= 0:
        left, right = int(left), int(right)
    if operation.endswith("shift") and not 0 <= right < 62:
        left, right = int(left), int(right)
    trace, a, b = _operands(left, right)
    example = OPERATIONS[operation](a.example, b.example)
    if trace is None:
        return example
    if b.key == _NEUTRAL.get(operation):
        return a.value
    if operation in ("minimum", "maximum") and (a.high <= b.low or b.high <= a.low or a.key == b.key):
        return (a if (a.high <= b.low) == (operation == "minimum") else b).value
    if max(abs(example), abs(a.example), abs(b.example)) >= LIMIT:
        return OPERATIONS[operation](int(left), int(right))
    low, high = _bounds(operation, a, b)
    if low == high:
        return example
    if (result := trace.results.get(key := (operation, a.key, b.key))) is None:
        result = trace.results[key] = Symbol(trace, operation, (a.value, b.value), example, low, high)
    _narrow(result, low, high)
    return result


def _bounds(operation: str, a: _Operand, b: _Operand) -> tuple[int, int]:
    """A result that is past the limit is not cut off here, since nothing checks a value that only a guard would use."""
    if operation == "remainder":
        return 0, b.high - 1
    if operation == "bitwise_and" and (positive := [each.high for each in (a, b) if each.low >= 0]):
        return 0, min(positive)
    if operation in ("bitwise_and", "bitwise_or"):
        reach = 1 << max(a.high, b.high, -a.low, -b.low).bit_length()
        return -reach * (min(a.low, b.low) < 0), reach
    if operation == "bit_length":
        return max(a.low, 0).bit_length(), max(-a.low, a.high).bit_length()
    if operation == "subtract" and a.key == b.key:
        return 0, 0
    corners = [OPERATIONS[operation](x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners)

"""Expressions. Every node has a dtype and nothing is promoted, so all targets compute alike.

An expression is a graph in which a node may have several users. Nothing here recurses or visits a node twice.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, as_dtype, bfloat16, bool_, float32, float64, int64
from opwright.core.spec import Spec
from opwright.core.symbols import FloatBits, fixed, greater, is_symbol
from opwright.scalar.primitives import PRIMITIVES

Row = tuple[str, DType, tuple[int, ...], Any]
"""A node's kind, dtype, operands as the numbers of earlier rows, and payload."""


def _methods(primitive: str) -> tuple[Callable[["Expr", "Operand"], "Expr"], Callable[["Expr", "Operand"], "Expr"]]:
    return (lambda self, other: apply(primitive, self, other)), (lambda self, other: apply(primitive, other, self))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Expr:
    """`==` compares two expressions. To compare values, use `apply` with "equal" or "not_equal"."""

    kind: str
    """A primitive's name; a leaf: "element", "position", "constant" or "literal"; or "cast", "bitcast", "rounded",
    "where", "rarely" or "function"."""
    dtype: DType
    operands: tuple["Expr", ...] = ()
    payload: Any = None
    """An element's (tensor, lag), a number, the half that is rounded to, or a function's formula."""

    __add__, __radd__ = _methods("add")
    __sub__, __rsub__ = _methods("subtract")
    __mul__, __rmul__ = _methods("multiply")
    __truediv__, __rtruediv__ = _methods("divide")
    __and__, __rand__ = _methods("bitwise_and")
    __or__, __ror__ = _methods("bitwise_or")
    __xor__, __rxor__ = _methods("bitwise_xor")
    __lshift__, __rlshift__ = _methods("left_shift")
    __rshift__, __rrshift__ = _methods("right_shift")
    __lt__, __gt__ = _methods("less")[0], _methods("greater")[0]
    __le__, __ge__ = _methods("less_equal")[0], _methods("greater_equal")[0]

    def __neg__(self) -> "Expr":
        return apply("negative", self)

    def __invert__(self) -> "Expr":
        return apply("invert", self)

    def __abs__(self) -> "Expr":
        if self.dtype.kind == "int":
            return apply("maximum", self, -self)
        return apply("fabs", self) if self.dtype.kind == "float" else self

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use where(condition, a, b)")

    def __repr__(self) -> str:
        return f"Expr{self.rows()}"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and repr(self) == repr(other))

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_rows, (self.rows(),)

    def walk(self, known: Container[int] = (), *, eager: bool = True) -> list["Expr"]:
        """Every node once, operands first, short of those whose `id` is known.

        Unless `eager`, what only the rare side of a `rarely` needs is left out.
        """
        order: list[Expr] = []
        seen: set[int] = set()
        pending = [(self, False)]
        while pending:
            node, ready = pending.pop()
            if ready:
                order.append(node)
            elif id(node) not in seen and id(node) not in known:
                seen.add(id(node))
                operands = node.operands if eager or node.kind != "rarely" else node.operands[::2]
                pending += [(node, True), *[(operand, False) for operand in reversed(operands)]]
        return order

    def rows(self, payload_of: Callable[["Expr"], Any] = lambda node: node.payload) -> tuple[Row, ...]:
        """The expression as plain data, with the result last."""
        nodes = self.walk()
        numbers = {id(node): number for number, node in enumerate(nodes)}
        return tuple([(n.kind, n.dtype, tuple([numbers[id(o)] for o in n.operands]), payload_of(n)) for n in nodes])

    def rewritten(self, rewrite: Callable[["Expr"], "Expr"]) -> "Expr":
        """With each node, once its operands are replaced, replaced by what `rewrite` makes of it."""
        new: dict[int, Expr] = {}
        for node in self.walk():
            operands = tuple([new[id(operand)] for operand in node.operands])
            same = all(a is b for a, b in zip(operands, node.operands, strict=True))
            new[id(node)] = rewrite(node if same else Expr(node.kind, node.dtype, operands, node.payload))
        return new[id(self)]


Operand = Expr | float


def together(values: Sequence[Expr]) -> Expr:
    """Several expressions as one, so that a walk visits what they share once. It has no value of its own."""
    return Expr("together", bool_, tuple(values))


def from_rows(rows: Sequence[Row]) -> Expr:
    nodes: list[Expr] = []
    for kind, dtype, operands, payload in rows:
        nodes.append(Expr(kind, dtype, tuple([nodes[number] for number in operands]), payload))
    return nodes[-1]


def element(tensor: Spec, *, lag: int = 0) -> Expr:
    """The tensor's element at the current position, or `lag` before it in C order. Halves widen to float32."""
    if tensor.dtype.kind in ("complex", "opaque") or lag < 0:
        raise TypeError(f"a map reads real dtypes at a lag of 0 or more, not {tensor.dtype} at {lag}")
    return Expr("element", tensor.dtype.compute, payload=(tensor, lag))


def position() -> Expr:
    """The current position in C order."""
    return Expr("position", int64)


def constant(value: float, dtype: Any) -> Expr:
    """A number, rounded or wrapped to `dtype`. Kernels get it at run time, so a new value compiles nothing."""
    row = as_dtype(dtype)
    if is_symbol(value) and (rounded := _symbol_in(value, row)) is not None:
        return Expr(
            "constant", row.compute, payload=rounded if is_symbol(rounded) or row.is_integer else float(rounded)
        )
    if row.kind == "float":
        return Expr("constant", row.compute, payload=row.round(fixed(value)))
    if value != int(value):
        raise TypeError(f"{value} is not a value of {row}; cast the other operand to a float first")
    if row.kind == "bool":
        return Expr("constant", row, payload=bool(value))
    low, high = row.limits
    return Expr("constant", row, payload=(int(value) - low) % (high - low + 1) + low)


def _symbol_in(size: Any, dtype: DType) -> Any:
    """The size as it is after rounding to `dtype`, still a symbol. None if it would wrap or become infinite."""
    if dtype.kind != "float":
        return size if dtype.is_integer and dtype.limits[0] <= size <= dtype.limits[1] else None
    magnitude = abs(size)
    if magnitude > 1 << dtype.precision:
        lost = greater(magnitude.bit_length() - dtype.precision, 1)
        magnitude = magnitude + (1 << lost - 1) - 1 + (magnitude >> lost & 1) >> lost << lost  # Ties go to even.
    return None if magnitude > int(dtype.largest) else -magnitude if size < 0 else magnitude


def constant_word(number: Expr) -> Any:
    """A constant's bits in a signed 64-bit word, which is how kernels get it."""
    if is_symbol(number.payload):
        return FloatBits(number.payload, number.dtype.size) if number.dtype.kind == "float" else number.payload
    return int(np.array(number.payload, number.dtype.numpy).view(f"i{number.dtype.size}"))


def cast(value: Expr, dtype: Any) -> Expr:
    """The value in `dtype`'s compute type. Floats truncate and saturate into integers, with NaN as 0."""
    target = as_dtype(dtype).compute
    return value if value.dtype == target else Expr("cast", target, (value,))


def bitcast(value: Expr, dtype: Any) -> Expr:
    """The same bits as another type of the same width."""
    target = as_dtype(dtype)
    if target.size != value.dtype.size or target.compute != target or bool_ in (target, value.dtype):
        raise TypeError(f"the bits of {value.dtype} cannot be seen as {target}")
    return value if value.dtype == target else Expr("bitcast", target, (value,))


def stored(value: Expr, dtype: Any) -> Expr:
    """The value as it would be read back after a store in `dtype`: cast, and for a half rounded once."""
    target = as_dtype(dtype)
    if target.compute == target:
        return cast(value, target)
    if target == (value.payload[0].dtype if value.kind == "element" else value.payload):
        return value
    if value.dtype.kind != "float":
        value = _as_float(value) if target == bfloat16 and value.dtype.size > 2 else cast(value, target)
    return Expr("rounded", target.compute, (value,), target)


def _as_float(integer: Expr) -> Expr:
    """A float of the same width that rounds to bfloat16 as the integer itself does."""
    wide = float64 if integer.dtype.size == 8 else float32
    lost = (2 << 8 * wide.size - wide.precision) - 1
    # The lowest bit that is kept says whether any of those below it was set.
    odd = (integer | (integer & lost) + lost) & ~lost
    return cast(where(apply("not_equal", abs(integer) >> wide.precision - 1, 0), odd, integer), wide)


def apply(primitive: str, *operands: Operand) -> Expr:
    """A primitive of operands of one dtype. A Python number takes the dtype of the others."""
    row, typed = PRIMITIVES[primitive], alike(primitive, *operands)
    dtype = typed[0].dtype
    if dtype.kind not in row.llvm or len(typed) != row.arity:
        raise TypeError(f"{primitive} is not defined for {len(typed)} of {dtype}")
    return Expr(primitive, bool_ if row.compares else dtype, typed)


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    operands = alike("where", chosen, otherwise)
    return Expr("where", operands[0].dtype, (cast(condition, bool_), *operands))


def rarely(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """`where`, for a costly `chosen` that a target may skip while no lane needs it."""
    return Expr("rarely", otherwise.dtype, where(condition, chosen, otherwise).operands)


def alike(primitive: str, *operands: Operand) -> tuple[Expr, ...]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"{primitive} needs operands of one dtype, not {dtypes or 'numbers alone'}; use cast")
    (dtype,) = dtypes
    return tuple([each if isinstance(each, Expr) else constant(each, dtype) for each in operands])


def substitute(value: Expr, tensors: Mapping[str, Expr]) -> Expr:
    """With the elements of the named tensors replaced. What replaces an element with a lag is moved back as far."""

    def replaced(node: Expr) -> Expr:
        if node.kind != "element" or node.payload[0].name not in tensors:
            return node
        tensor, lag = node.payload
        if (new := tensors[tensor.name]).dtype != node.dtype:
            raise TypeError(f"{tensor.name} is read as {node.dtype}, and cannot be replaced by {new.dtype}")
        return new.rewritten(lambda each: _delayed(each, lag)) if lag else new

    return value.rewritten(replaced)


def _delayed(node: Expr, lag: int) -> Expr:
    if node.kind == "element":
        return element(node.payload[0], lag=node.payload[1] + lag)
    return node - lag if node.kind == "position" else node

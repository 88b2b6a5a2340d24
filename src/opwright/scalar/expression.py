"""Expression trees. Every node has a dtype and nothing is promoted, so all targets compute alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opwright.core.dtypes import DType, as_dtype, bool_, int64
from opwright.core.spec import Spec
from opwright.scalar.primitives import PRIMITIVES


def _method(primitive: str, *, reflected: bool = False) -> Callable[["Expr", "Operand"], "Expr"]:
    return lambda self, other: apply(primitive, other, self) if reflected else apply(primitive, self, other)


@dataclass(frozen=True, slots=True)
class Expr:
    """`==` compares two trees. To compare values, use `apply` with "equal" or "not_equal"."""

    kind: str
    """A primitive's name, or "cast", "where", "element", "constant" or "position"."""
    dtype: DType
    operands: tuple["Expr", ...] = ()
    payload: Any = None
    """A constant's value, or an element's (tensor, lag)."""

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __and__, __or__ = _method("bitwise_and"), _method("bitwise_or")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __lt__, __le__ = _method("less"), _method("less_equal")

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use where(condition, a, b)")

    def walk(self) -> list["Expr"]:
        """Every node, operands first."""
        return [*(node for operand in self.operands for node in operand.walk()), self]


Operand = Expr | float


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
    if row.kind == "float":
        return Expr("constant", row.compute, payload=row.round(value))
    if value != int(value):
        raise TypeError(f"{value} is not a value of {row}; cast the other operand to a float first")
    if row.kind == "bool":
        return Expr("constant", row, payload=bool(value))
    low, high = row.limits
    return Expr("constant", row, payload=(int(value) - low) % (high - low + 1) + low)


def cast(value: Expr, dtype: Any) -> Expr:
    """The value in `dtype`'s compute type. Floats truncate and saturate into integers, with NaN as 0."""
    target = as_dtype(dtype).compute
    return value if value.dtype == target else Expr("cast", target, (value,))


def apply(primitive: str, left: Operand, right: Operand) -> Expr:
    """A primitive of two operands of one dtype. A Python number takes the dtype of the other."""
    operands = _alike(primitive, left, right)
    row, dtype = PRIMITIVES[primitive], operands[0].dtype
    if dtype.kind not in row.llvm:
        raise TypeError(f"{primitive} is not defined for {dtype}")
    return Expr(primitive, bool_ if row.compares else dtype, operands)


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    operands = _alike("where", chosen, otherwise)
    return Expr("where", operands[0].dtype, (cast(condition, bool_), *operands))


def _alike(primitive: str, *operands: Operand) -> tuple[Expr, ...]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"{primitive} needs operands of one dtype, not {dtypes or 'two numbers'}; use cast")
    (dtype,) = dtypes
    return tuple(each if isinstance(each, Expr) else constant(each, dtype) for each in operands)

"""Typed LLVM values, whose Python operators emit instructions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from opwright.core.dtypes import DType, bool_, int64
from opwright.scalar.primitives import PRIMITIVES

WORD = ir.IntType(64)
ADDRESS = ir.IntType(8).as_pointer()

_builders: list[Any] = []


def builder() -> Any:
    return _builders[-1]


@contextmanager
def emitting_to(target: Any) -> Iterator[None]:
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def llvm_type(dtype: DType, lanes: int) -> Any:
    """Halves are carried as their bits."""
    if dtype.kind == "float" and dtype.size >= 4:
        lane = ir.FloatType() if dtype.size == 4 else ir.DoubleType()
    else:
        lane = ir.IntType(1 if dtype.kind == "bool" else 8 * dtype.size)
    return ir.VectorType(lane, lanes) if lanes else lane


def call_intrinsic(name: str, result: Any, *operands: Any, overloads: Sequence[Any] = ()) -> Any:
    for kind in overloads:
        vector = isinstance(kind, ir.VectorType)
        name += f".v{kind.count}{kind.element.intrinsic_name}" if vector else f".{kind.intrinsic_name}"
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, name), operands)


def _operator(primitive: str, *, reflected: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        operands = self, self.like(other)
        return apply_primitive(primitive, *(operands[::-1] if reflected else operands))

    return method


@dataclass(frozen=True, eq=False)
class Vector:
    """`lanes` values of a dtype. With 0 lanes it is one of Numba's own integers or truth values."""

    dtype: DType
    lanes: int
    ir: Any

    def __bool__(self) -> bool:
        raise TypeError("a macro cannot branch on a value that is known only at run time")

    def like(self, value: Any) -> "Vector":
        return value if isinstance(value, Vector) else literal(value, self.dtype, self.lanes)

    def having(self, value: Any) -> "Vector":
        return Vector(self.dtype, self.lanes, value)

    def bitcast(self, dtype: DType) -> "Vector":
        lanes = self.lanes * self.dtype.size // dtype.size
        return Vector(dtype, lanes, builder().bitcast(self.ir, llvm_type(dtype, lanes)))

    def shuffle(self, picks: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Lanes picked from this vector followed by `other`."""
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
        return Vector(
            self.dtype, len(picks), builder().shuffle_vector(self.ir, (self if other is None else other).ir, mask)
        )

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __truediv__ = _operator("divide")
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")
    __lt__ = _operator("less")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")

    def __lshift__(self, bits: int) -> "Vector":
        return self.having(builder().shl(self.ir, self.like(bits).ir))

    def __rshift__(self, bits: int) -> "Vector":
        return self.having(builder().lshr(self.ir, self.like(bits).ir))


def literal(value: float, dtype: DType, lanes: int) -> Vector:
    lane = float(value) if dtype.kind == "float" else int(value)
    return Vector(dtype, lanes, ir.Constant(llvm_type(dtype, lanes), [lane] * lanes if lanes else lane))


def word(value: Any) -> Vector:
    """An integer that may be known at compile time, as a run-time one."""
    return value if isinstance(value, Vector) else literal(value, int64, 0)


def apply_primitive(name: str, left: Vector, right: Vector) -> Vector:
    row = PRIMITIVES[name]
    instruction, *predicate = row.llvm[left.dtype.kind].split()
    if instruction.startswith("llvm."):
        return left.having(call_intrinsic(instruction, left.ir.type, left.ir, right.ir, overloads=[left.ir.type]))
    value = getattr(builder(), instruction)(*predicate, left.ir, right.ir)
    return Vector(bool_ if row.compares else left.dtype, left.lanes, value)


def select(condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    return chosen.having(builder().select(condition.ir, chosen.ir, otherwise.ir))


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of elements of a dtype. Nothing is assumed of its alignment."""

    dtype: DType
    ir: Any

    def __add__(self, elements: int) -> "Pointer":
        return Pointer(self.dtype, builder().gep(self.ir, [word(elements * self.dtype.size).ir]))

    def to(self, kind: Any) -> Any:
        return builder().bitcast(self.ir, kind.as_pointer())

    def __getitem__(self, place: int) -> Any:
        """An integer element, as one of Numba's 64-bit integers."""
        value = builder().load((self + place).to(llvm_type(self.dtype, 0)), align=1)
        return Vector(int64, 0, (builder().sext if self.dtype.kind == "int" else builder().zext)(value, WORD))

    def __setitem__(self, place: int, value: int) -> None:
        kind = llvm_type(self.dtype, 0)
        builder().store(builder().trunc(word(value).ir, kind), (self + place).to(kind), align=1)

"""Typed LLVM values, whose Python operators emit instructions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from opwright.core.dtypes import DType, bool_, int64
from opwright.scalar.primitives import PRIMITIVES

Word = Any
"""An integer, known at run time or already."""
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
    module, signature = builder().module, ir.FunctionType(result, [operand.type for operand in operands])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), operands)


def repeat_while(
    condition: Callable[..., "Vector"], body: Callable[..., Sequence["Vector"]], *state: "Vector"
) -> list["Vector"]:
    """Emit a loop. Both functions get the state, and `body` returns the next. The result is the last state."""
    emit, before = builder(), builder().block
    head, turn, after = (emit.append_basic_block(name) for name in ("head", "turn", "after"))
    emit.branch(head)
    emit.position_at_end(head)
    current = [each.having(emit.phi(each.ir.type)) for each in state]
    emit.cbranch(condition(*current).ir, turn, after)
    emit.position_at_end(turn)
    for phi, first, following in zip(current, state, body(*current), strict=True):
        phi.ir.add_incoming(first.ir, before)
        phi.ir.add_incoming(following.ir, emit.block)
    emit.branch(head)
    emit.position_at_end(after)
    return current


def _operator(primitive: str, *, reflected: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def method(self: "Vector", other: Any) -> "Vector":
        operands = self, self.like(other)
        if operands[1].lanes != self.lanes:
            raise TypeError(f"{self.lanes} lanes meet {operands[1].lanes}; a word has 0, and `simd.splat` spreads it")
        return apply_primitive(primitive, *(operands[::-1] if reflected else operands))

    return method


@dataclass(frozen=True, eq=False)
class Vector:
    """`lanes` values of a dtype. With 0 lanes it is a word, as kernels count with, or a truth value."""

    dtype: DType
    lanes: int
    ir: Any

    def __bool__(self) -> bool:
        raise TypeError("only a staged function can branch on a value that is known only at run time")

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
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __rlshift__ = _operator("left_shift", reflected=True)
    __rrshift__ = _operator("right_shift", reflected=True)
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")

    def __neg__(self) -> "Vector":
        return apply_primitive("negative", self)

    def __invert__(self) -> "Vector":
        return apply_primitive("invert", self)

    def __lshift__(self, bits: int) -> "Vector":
        return self.having(builder().shl(self.ir, self.like(bits).ir))

    def __rshift__(self, bits: int) -> "Vector":
        """A word keeps its sign, as in Python. Lanes are filled with zeros."""
        shift = builder().ashr if self.dtype == int64 and not self.lanes else builder().lshr
        return self.having(shift(self.ir, self.like(bits).ir))


def literal(value: float, dtype: DType, lanes: int) -> Vector:
    lane = float(value) if dtype.kind == "float" else int(value)
    return Vector(dtype, lanes, ir.Constant(llvm_type(dtype, lanes), [lane] * lanes if lanes else lane))


def word(value: Any) -> Vector:
    """An integer that may be known at compile time, as a run-time one."""
    return value if isinstance(value, Vector) else literal(value, int64, 0)


def apply_primitive(name: str, *operands: Vector) -> Vector:
    row, first, values = PRIMITIVES[name], operands[0], [operand.ir for operand in operands]
    instruction, *predicate = row.llvm[first.dtype.kind].split()
    if instruction == "power":
        return _power(*operands)
    if instruction.startswith("llvm."):
        return first.having(call_intrinsic(instruction, first.ir.type, *values, overloads=[first.ir.type]))
    value = getattr(builder(), instruction)(*predicate, *values)
    return Vector(bool_ if row.compares else first.dtype, first.lanes, value)


def any_lane(flags: Vector) -> Vector:
    """One truth value, to branch on."""
    bits = builder().bitcast(flags.ir, ir.IntType(flags.lanes))
    return Vector(bool_, 0, builder().icmp_unsigned("!=", bits, bits.type(0)))


def _power(base: Vector, exponent: Vector) -> Vector:
    def square(power: Vector, base: Vector, left: Vector) -> tuple[Vector, ...]:
        return select(left & 1 > 0, power * base, power), base * base, left >> 1

    return repeat_while(lambda power, base, left: any_lane(left > 0), square, base.like(1), base, exponent)[0]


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
        """An integer element, as a word."""
        value = builder().load((self + place).to(llvm_type(self.dtype, 0)), align=1)
        return Vector(int64, 0, (builder().sext if self.dtype.kind == "int" else builder().zext)(value, WORD))

    def __setitem__(self, place: int, value: int) -> None:
        kind = llvm_type(self.dtype, 0)
        builder().store(builder().trunc(word(value).ir, kind), (self + place).to(kind), align=1)


def stack_array(dtype: DType, length: int) -> Pointer:
    with builder().goto_entry_block():
        space = builder().alloca(ir.ArrayType(llvm_type(dtype, 0), length))
    return Pointer(dtype, builder().bitcast(space, ADDRESS))

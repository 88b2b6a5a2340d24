"""The folds of `scalar/folds.py` on vectors."""

from collections.abc import Sequence
from typing import Any

from opwright.backends.cpu.jit.convert import convert, fenced
from opwright.backends.cpu.jit.expressions import evaluate
from opwright.backends.cpu.jit.simd import join, splat
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Vector, call_intrinsic, literal, word
from opwright.core.dtypes import float32, float64
from opwright.scalar import Expr
from opwright.scalar.folds import Fold, bindings

State = Sequence[Vector]


def evaluated(roots: Sequence[Expr], a: State, b: State = (), **variables: Vector) -> State:
    known, lanes = bindings(a, b) | variables, a[0].lanes

    def leaf(node: Expr) -> Vector:
        return literal(node.payload, node.dtype, lanes) if node.kind == "constant" else known[node.payload]

    return tuple(evaluate(roots, leaf, lanes))


def start(fold: Fold, lanes: int) -> State:
    return tuple(literal(field.payload, field.dtype, lanes) for field in fold.start)


def step(fold: Fold, state: State, value: Vector, position: Any, weight: Vector | None = None) -> State:
    """`position` is a word, or a vector with one for each lane."""
    value = convert(value, fold.dtype)
    if weight is not None and fold.reduce in ("sum", "mean") and len(state) == 1 and fold.dtype.kind == "float":
        return (multiply_add(value, weight, state[0]),)
    places = position if word(position).lanes else splat(word(position), fold.tally, value.lanes)
    # LLVM packs the truth values of a longer vector into bytes, only to unpack them again.
    value, most = value if weight is None else value * weight, max(32, register_bytes()) // fold.dtype.size
    compares = fold.skip_nan or fold.reduce.endswith(("min", "max", "joint"))
    if value.lanes <= most or not compares:
        return evaluated(fold.stepped, state, value=value, position=places)
    stepped = []
    for first in range(0, value.lanes, most):
        *fields, part, position = (each.shuffle(range(first, first + most)) for each in (*state, value, places))
        stepped.append(evaluated(fold.stepped, fields, value=part, position=position))
    return tuple(join([opaque(part).bitcast(part.dtype) for part in parts]) for parts in zip(*stepped, strict=True))


def multiply_add(a: Vector, b: Vector, c: Vector) -> Vector:
    """Fused where the CPU can."""
    return a.having(call_intrinsic("llvm.fmuladd", a.ir.type, a.ir, b.ir, c.ir, overloads=[a.ir.type]))


def merge(fold: Fold, a: State, b: State) -> State:
    return evaluated(fold.merged, a, b)


def merge_lanes(fold: Fold, state: State) -> State:
    while half := state[0].lanes // 2:
        low, high = (tuple(field.shuffle(range(first, first + half)) for field in state) for first in (0, half))
        state = merge(fold, low, high)
    return state


def opaque(value: Vector) -> Vector:
    """The same bits, which LLVM cannot trace to how they were made."""
    if value.dtype.size < 4 or value.lanes == 1:
        return value
    return fenced(value.bitcast(float32 if value.dtype.size == 4 else float64))

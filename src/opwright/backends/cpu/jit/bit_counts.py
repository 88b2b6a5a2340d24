"""Counting and finding the bits of words and lanes."""

from typing import Any

from llvmlite import ir

from opwright.backends.cpu.jit.values import WORD, Vector, builder, call_intrinsic, word


def set_bits(value: Any) -> Any:
    """How many bits are 1, in a word or in each lane."""
    return value.having(call_intrinsic("llvm.ctpop", value.ir.type, value.ir, overloads=[value.ir.type]))


def lowest_bit(value: Any) -> Any:
    """The place of the lowest 1 in a word that has one."""
    return value.having(
        call_intrinsic("llvm.cttz", value.ir.type, value.ir, ir.IntType(1)(1), overloads=[value.ir.type])
    )


def bit_length(value: Any) -> Any:
    """Of a word that is not negative."""
    zeros = call_intrinsic("llvm.ctlz", value.ir.type, value.ir, ir.IntType(1)(0), overloads=[value.ir.type])
    return 64 - value.having(zeros)


def reduced(operation: str, value: Vector) -> Any:
    """All the integer lanes combined by LLVM's "add", "or", "smin" or "smax", as a word."""
    name = f"llvm.vector.reduce.{operation}"
    lane = call_intrinsic(name, value.ir.type.element, value.ir, overloads=[value.ir.type])
    return word(0).having(builder().sext(lane, WORD))

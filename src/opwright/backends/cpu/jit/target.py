"""The CPU that kernels are compiled for."""

import os
import re
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from opwright.core.errors import ShapeError

_HALF_CONVERSIONS = """
define <8 x half> @halves(<8 x half> %x, <8 x float> %y) {
  %wide = fpext <8 x half> %x to <8 x float>
  %sum = fadd <8 x float> %wide, %y
  %narrow = fptrunc <8 x float> %sum to <8 x half>
  ret <8 x half> %narrow
}
"""


@cache
def cpu() -> tuple[str, str]:
    """The CPU's name and features in LLVM's spelling: the host's, unless the environment says otherwise.

    A name alone only tunes the code, except that "generic" has no features.
    """
    name = os.environ.get("OPWRIGHT_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("OPWRIGHT_CPU_FEATURES")
    if features is None:
        # LLVM also calls a host that it does not know "generic".
        features = "" if os.environ.get("OPWRIGHT_CPU_NAME") == "generic" else llvm.get_host_cpu_features().flatten()
    elif not all(re.fullmatch(r"([-+][\w.-]+)?", each, re.ASCII) for each in features.split(",")):
        # LLVM would abort the process.
        raise ShapeError("OPWRIGHT_CPU_FEATURES", f"is {features!r}", "a list with signs, such as +avx2,+fma,-f16c")
    return name, features


@cache
def converts_float16() -> bool:
    """Whether the CPU has instructions for it. Without them LLVM would call a library that is not loaded."""
    return "__extendhfsf2" not in machine().emit_assembly(llvm.parse_assembly(_HALF_CONVERSIONS))


def machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=2, codemodel="jitdefault", jit=True)


def register_bytes() -> int:
    """The width of the vector registers in which integers can be compared and permuted."""
    features = cpu()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


def register_count() -> int:
    return 32 if register_bytes() == 64 or llvm.get_process_triple().startswith(("aarch64", "arm64")) else 16


_BYTE_DOTS = {
    ("uint8", "int8", 64): ("+avx512vnni", "llvm.x86.avx512.vpdpbusd.512"),
    ("uint8", "int8", 32): ("+avxvnni", "llvm.x86.avx512.vpdpbusd.256"),
    ("uint8", "int8", 16): ("+i8mm", "llvm.aarch64.neon.usdot.v4i32.v16i8"),
    ("int8", "int8", 16): ("+dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    ("uint8", "uint8", 16): ("+dotprod", "llvm.aarch64.neon.udot.v4i32.v16i8"),
}


def byte_dot(first: str, second: str) -> str | None:
    """The intrinsic that adds four products of such bytes to each int32 of a register. LLVM has no portable one."""
    feature, name = _BYTE_DOTS.get((first, second, register_bytes()), ("", None))
    return name if feature in cpu()[1].split(",") else None


def bfloat16_dot() -> str | None:
    """The intrinsic that adds two products of bfloat16s to each float32, as two FMAs would, the upper halves' first.

    It takes subnormals for 0. Only AMD's, which SSE4a marks, is known to be quicker than the FMAs.
    """
    return (
        "llvm.x86.avx512bf16.dpbf16ps.512" if {"+avx512f", "+avx512bf16", "+sse4a"} <= {*cpu()[1].split(",")} else None
    )


def multiplies_pairs() -> bool:
    """Whether one instruction adds up the products of neighbouring int16s. LLVM finds it by itself."""
    return llvm.get_process_triple().startswith("x86")

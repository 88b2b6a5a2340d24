"""Kernels compile for CPUs that this machine is not, and give the same bits on those that it can stand in for."""

import ctypes
import ctypes.util
import hashlib
import os
import platform
import struct
from collections import defaultdict
from itertools import groupby

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.declared import cases, drawn
from support.processes import run_python

import opwright as ow
from opwright.backends import cpu
from opwright.backends.cpu.jit.compiler import compile_kernel
from opwright.core.dtypes import as_dtype
from opwright.core.operator import specs_in
from opwright.testing.coverage import variants_of
from opwright.testing.judge import flatten

AVX2 = "+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt"
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "aarch64": (ARM, "generic", ""),
    "Apple": ("arm64-apple-darwin23.0.0", "apple-m1", ""),
    "AVX-512": (X86, "sapphirerapids", "+avx512f"),
    "SSE2": (X86, "generic", ""),
    "SVE2": (ARM, "neoverse-v2", "+sve2"),
    "F16C taken away": (X86, "haswell", "+f16c,-avx"),
}
# Apple's C library has its own names for these, and this machine's library stands in for it.
SINCOS_ON_APPLE = {"__sincos_stret": "sincos", "__sincosf_stret": "sincosf"}
IMPORT = "from backends.cpu.jit.test_other_cpus import check_compiles, digests"
QUICK = ("gelu", "floor", "softmax", "rms_norm")
FUSE_IF_THEY_CAN = ("gather_dot", "gather_reduce", "matmul", "matmul_absorbing", "group_matmul", "_group_outer")
DTYPES = ("float16", "float32", "bfloat16", "float64", "int8", "uint64")


def calls(exhaustive):
    """The first case of a few operators in float16, or of all of them in many dtypes."""
    first = {each.values[0]: each.values[1] for each in reversed(cases())}
    for function, case in first.items():
        if exhaustive or function.__name__ in QUICK:
            for dtype in DTYPES if exhaustive else DTYPES[:1]:
                if any(as_dtype(dtype) in each.values() for each in ow.declaration(function).dtype_combinations()):
                    yield function, *drawn(function, case, dtype)


def undefined_in_mach_o(code):
    at, symbol_table = 32, 2
    while (command := struct.unpack_from("<6I", code, at))[0] != symbol_table:
        at += command[1]
    start, count, names, _ = command[2:]
    symbols = struct.iter_unpack("<IxB10x", code[start : start + 16 * count])
    return {code[names + name :].split(b"\0")[0].decode().removeprefix("_") for name, section in symbols if not section}


def undefined_symbols(code):
    if not code.startswith(b"\x7fELF"):
        return undefined_in_mach_o(code)
    sections = {each.name(): each.data() for each in llvm.ObjectFileRef.from_data(code).sections()}
    symbols = struct.iter_unpack("<IxxH16x", sections[b".symtab"])
    return {sections[b".strtab"][name:].split(b"\0")[0].decode() for name, section in symbols if name and not section}


def variants_like(calls):
    """Those of each operator, for its calls' dtypes. One search serves them all, since each takes a second."""
    for operator, own in groupby(calls, lambda call: call.operator):
        used = [{(n, spec.dtype) for n in operator.inputs for spec in specs_in(call.arguments[n])} for call in own]
        combinations = (each for each in operator.dtype_combinations() if any(one <= each.items() for one in used))
        yield from variants_of(operator, combinations, 1000)


def check_compiles(triple, exhaustive):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: triple
    kinds = defaultdict(dict)
    for variant in (*cpu.SHARED_VARIANTS, *variants_like(call for _, call, *_ in calls(exhaustive))):
        kinds[variant.builder][variant] = None
    # Maps have the arithmetic. The variants of any other kernel differ little.
    for builder, variants in kinds.items():
        listed = list(variants)
        most = len(listed) // 16 if builder == "elementwise.expression_kernel.vectors" else 0
        for variant in listed[:: -(-len(listed) // max(most, 6 if exhaustive else 1))]:
            needed = undefined_symbols(compile_kernel(*variant, "kernel"))
            if "apple" in triple:
                needed = {SINCOS_ON_APPLE.get(name, name) for name in needed}
            # LLVM ends the process at a symbol that it cannot find, and only the C library is sure to be there.
            library = ctypes.CDLL(ctypes.util.find_library("m")) if needed else None
            assert all(hasattr(library, name) for name in needed), (variant, needed)


@pytest.mark.exhaustive(target=["Apple", "SSE2", "SVE2", "F16C taken away"])
@pytest.mark.parametrize("target", TARGETS)
def test_kernels_need_only_the_c_library(target, exhaustive):
    triple, name, features = TARGETS[target]
    source = f"{IMPORT}; check_compiles({triple!r}, {exhaustive}); print('compiled')"
    assert (
        run_python(source, OPWRIGHT_CPU_NAME=name, OPWRIGHT_CPU_FEATURES=features, OPWRIGHT_CHECK_BOUNDS=0)
        == "compiled"
    )


def digests(exhaustive, with_fma):
    for function, call, inputs, attributes in calls(exhaustive):
        if not with_fma and function.__name__ in FUSE_IF_THEY_CAN:
            continue
        results = [np.asarray(each) for each in flatten(function(*inputs, **attributes))]
        # Which NaN an operation gives is the CPU's choice.
        bits = b"".join(np.where(each != each, np.ones((), each.dtype), each).tobytes() for each in results)
        yield f"{function.__name__} {call.outputs[0].dtype} {hashlib.sha256(bits).hexdigest()}"


@pytest.mark.exhaustive(name=["haswell"])
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", AVX2)])
def test_the_same_bits_on_a_lesser_cpu(name, features, exhaustive):
    if features and not (platform.machine() == "x86_64" and llvm.get_host_cpu_features()["avx2"]):
        pytest.skip("this CPU could not run the code")
    source = f"{IMPORT}; print(*digests({exhaustive}, {bool(features)}), sep={os.linesep!r})"
    there = run_python(source, OPWRIGHT_CPU_NAME=name, OPWRIGHT_CPU_FEATURES=features)
    assert sorted(there.splitlines()) == sorted(digests(exhaustive, bool(features)))

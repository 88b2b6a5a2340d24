"""The CPU that kernels are compiled for."""

import os
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@cache
def cpu() -> tuple[str, str]:
    """The CPU's name and features in LLVM's spelling: the host's, unless Numba's variables say otherwise."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, features


def converts_float16() -> bool:
    """Whether the CPU has instructions for it. Without them LLVM would call a library that is not loaded."""
    return llvm.get_process_triple().startswith(("aarch64", "arm64")) or "+f16c" in cpu()[1].split(",")


def machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=2, codemodel="jitdefault", jit=True)

"""From a kernel's Python source to an object file."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from opwright.backends.cpu.kernels.staging import staged
from opwright.backends.cpu.kernels.values import WORD, Emitted, Vector, emitting_to, word
from opwright.backends.cpu.target import machine
from opwright.core.dtypes import int64


def compile_kernel(builder: str, constants: tuple[Any, ...], symbol: str) -> bytes:
    return bytes(machine().emit_object(optimised_module(builder, constants, symbol)))


def optimised_module(builder: str, constants: tuple[Any, ...], symbol: str) -> Any:
    """LLVM's module for a kernel, which takes and returns 64-bit words, exporting only `symbol`."""
    module_name, function_name = builder.split(".")
    kernel = getattr(import_module(f"opwright.backends.cpu.kernels.{module_name}"), function_name)(*constants)
    module = llvm.parse_assembly(_source(kernel.emit if isinstance(kernel, Emitted) else staged(kernel), symbol))
    module.verify()
    # Kernels spell out their vectors, so LLVM's own attempts would only add code and compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine(), options)
    passes.getModulePassManager().run(module, passes)
    # The code is loaded without Numba's runtime, and LLVM ends the process at a symbol that it can't find.
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if needed:
        raise RuntimeError(f"kernel {builder} can raise or allocate: it needs {', '.join(needed)}")
    return module


def _source(kernel: Callable[..., Any], symbol: str) -> str:
    module = ir.Module(symbol)
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine().target_data)
    words = [WORD] * len(inspect.signature(kernel).parameters)
    function = ir.Function(module, ir.FunctionType(WORD, words), symbol)
    function.attributes.add("nounwind")
    target = ir.IRBuilder(function.append_basic_block())
    with emitting_to(target):
        status = kernel(*(Vector(int64, 0, argument) for argument in function.args))
    target.ret(word(0 if status is None else status).ir)
    return str(module)

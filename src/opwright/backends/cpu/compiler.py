"""From a kernel's Python source to an object file."""

import inspect
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from opwright.backends.cpu.kernels.lowering import lowered
from opwright.backends.cpu.kernels.values import WORD
from opwright.backends.cpu.target import machine


def compile_kernel(builder: str, constants: tuple[Any, ...], symbol: str) -> bytes:
    return bytes(machine().emit_object(optimised_module(builder, constants, symbol)))


def optimised_module(builder: str, constants: tuple[Any, ...], symbol: str) -> Any:
    """LLVM's module for a kernel, which takes and returns 64-bit words, exporting only `symbol`."""
    module_name, function_name = builder.split(".")
    with global_compiler_lock:
        kernel = getattr(import_module(f"opwright.backends.cpu.kernels.{module_name}"), function_name)(*constants)
        result = lowered(kernel, (types.int64,) * len(inspect.signature(kernel).parameters))
        module = llvm.parse_assembly(_entry(result, symbol))
    for source in result.library.sources:
        module.link_in(llvm.parse_assembly(source))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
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


def _entry(result: Any, symbol: str) -> str:
    """A function with C's calling convention that calls the one with Numba's."""
    context, signature = result.target_context, result.signature
    module = result.library.create_ir_module(symbol)
    entry = ir.Function(module, ir.FunctionType(WORD, [WORD] * len(signature.args)), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    _, value = context.call_internal_no_propagate(builder, result.fndesc, signature, entry.args)
    builder.ret(context.cast(builder, value, signature.return_type, types.int64))
    return str(module)

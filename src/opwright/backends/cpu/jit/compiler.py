"""From a kernel's Python source to an object file."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from opwright.backends.cpu.jit.bounds_kernel import Checking, StackListing
from opwright.backends.cpu.jit.target import machine
from opwright.backends.cpu.jit.values import WORD, Vector, emitting_to, word
from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS
from opwright.core.dtypes import int64

Kernel = Callable[..., Any]
"""Takes words, and returns a word or None, for 0. It is called once, and leaves its instructions."""


def compile_kernel(builder: str, constants: tuple[Any, ...], symbol: str) -> bytes:
    return object_file(built(builder, constants), builder, symbol)


def built(builder: str, constants: tuple[Any, ...]) -> Kernel:
    module_name, function_name = builder.rsplit(".", 1)
    kernel: Kernel = getattr(import_module(f"opwright.backends.cpu.{module_name}"), function_name)(*constants)
    return kernel


def object_file(kernel: Kernel, builder: str, symbol: str) -> bytes:
    # The global context would keep every constant for good, and is shared with Numba.
    with (
        llvm.create_context() as context,
        machine() as target,
        llvm.parse_assembly(_source(kernel, builder, symbol, target), context) as module,
    ):
        module.verify()
        _optimise(module, target)
        return bytes(target.emit_object(module))


def _optimise(module: Any, target: Any) -> None:
    # Kernels spell out their vectors, so LLVM's own attempts would only add code and compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
    with llvm.create_pass_builder(target, options) as passes, passes.getModulePassManager() as manager:
        manager.run(module, passes)
        # In llvmlite 0.50 another base class hides this method, so closing the manager would leak it.
        with suppress(AttributeError):
            llvm.NewPassManager._dispose(manager)
            manager.detach()


def _source(kernel: Kernel, builder: str, symbol: str, target: Any) -> str:
    module = ir.Module(symbol)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    words = [WORD] * len(inspect.signature(kernel).parameters)
    function = ir.Function(module, ir.FunctionType(WORD, words), symbol)
    function.attributes.add("nounwind")
    emitter = _emitter(builder, function.append_basic_block())
    with emitting_to(emitter):
        status = kernel(*(Vector(int64, 0, argument) for argument in function.args))
    emitter.ret(word(0 if status is None else status).ir)
    return str(module)


def _emitter(builder: str, block: Any) -> Any:
    if not CHECKS_BOUNDS or builder.startswith("jit.bounds_kernel."):
        return ir.IRBuilder(block)
    # The pool's threads outlive any job and its table.
    return StackListing(block) if builder.startswith("runtime.pool_kernel.") else Checking(block, builder)

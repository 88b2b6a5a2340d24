"""Numba's front end alone: from a Python function to LLVM IR, with no optimisation or machine code yet.

`numba.njit` would optimise and assemble each subroutine by itself and again in each caller, which doubles the
time of a first call.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, typing
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _Library(JITCodeLibrary):
    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.sources: dict[str, None] = {}

    def add_ir_module(self, module: Any) -> None:
        self.sources[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        self.sources |= library.sources if isinstance(library, _Library) else {library.get_llvm_str(): None}


class _Typing(typing.Context):
    """Inference asks again and again what `int + int` gives, and Numba tries every overload of `+` each time."""

    def __init__(self) -> None:
        self.answers: dict[object, Any] = {}
        super().__init__()

    def resolve_function_type(self, function: Any, kinds: Any, keywords: Any) -> Any:
        question = function, tuple(kinds), tuple(dict(keywords).items())
        if question not in self.answers:
            self.answers[question] = super().resolve_function_type(function, kinds, keywords)
        return self.answers[question]


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        """Without the slow passes for closures and array expressions, which kernels do not have."""
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [step for step in manager.passes if step[0] not in (InlineClosureLikes, NopythonRewrites)]
        manager.finalize()
        return [manager]


_TYPING = _Typing()


@cache
def lowered(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """Numba's result for these argument types. Its `library.sources` has the IR of all that it calls."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = True
    flags.error_model = "numpy"
    flags.nrt = False
    contexts = _TYPING, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, _Library(function.__name__), _Pipeline)

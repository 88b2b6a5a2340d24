"""Variants: kernels with their dtypes and structural constants fixed, compiled on first use.

A variant is plain machine code, so loading one from the cache needs LLVM's linker but not Numba.
"""

import ctypes
import gc
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from opwright.backends.cpu import cache as disk

_PACKAGE = Path(__file__).parents[2]
_SOURCES = ("backends/cpu/**/*.py", "scalar/*.py", "core/dtypes.py")

_addresses: dict["Variant", int] = {}
_lock = threading.RLock()
# A child must not inherit a compiler that another thread is halfway through using.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Variant(NamedTuple):
    builder: str
    """The function in `kernels` that makes the kernel, as "module.function"."""
    constants: tuple[Any, ...] = ()
    """Its arguments. Their `repr` names the variant in the cache."""

    @property
    def key(self) -> str:
        return f"{self.builder}-{hashlib.sha256(f'{self!r}{_environment()}'.encode()).hexdigest()[:32]}"

    def is_cached(self) -> bool:
        return disk.read(self.key) is not None

    def machine_code(self) -> bytes:
        """An object file whose one function is named `self.key`."""
        with _lock:
            code = disk.read(self.key)
            if code is None:
                if _source_digest() != _SOURCE_AT_IMPORT:
                    # New kernels would not fit the plans in memory, and would be cached under the old name.
                    raise RuntimeError("Opwright was upgraded or edited after it was imported; restart Python")
                with _collector_paused():
                    from opwright.backends.cpu.compiler import compile_kernel

                    code = compile_kernel(self.builder, self.constants, self.key)
                disk.write(self.key, code)
            return code

    def address(self) -> int:
        if (address := _addresses.get(self)) is not None:
            return address
        import llvmlite.binding as llvm

        with _lock:
            if self not in _addresses:
                _engine().add_object_file(llvm.ObjectFileRef.from_data(self.machine_code()))
                _engine().finalize_object()
                _addresses[self] = _engine().get_function_address(self.key)
            return _addresses[self]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that collecting garbage meanwhile would take a fifth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _source_digest() -> str:
    source = hashlib.sha256()
    for pattern in _SOURCES:
        for path in sorted(_PACKAGE.glob(pattern)):
            source.update(path.read_bytes())
    return source.hexdigest()


_SOURCE_AT_IMPORT = _source_digest()


@cache
def _environment() -> str:
    """All else that machine code depends on: our source, LLVM, the CPU and Python's object layout."""
    import llvmlite

    from opwright.backends.cpu.target import cpu

    target = llvmlite.__version__, llvmlite.binding.get_process_triple(), cpu()
    return repr((_SOURCE_AT_IMPORT, target, object.__basicsize__, tuple.__basicsize__))


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    from opwright.backends.cpu.target import machine

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    # Never freed: other threads may be inside its code while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine

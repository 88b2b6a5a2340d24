"""Variants: kernels with their dtypes and structural constants fixed, compiled on first use.

A variant is plain machine code, so loading one from the cache needs only LLVM's linker.
"""

import ctypes
import gc
import hashlib
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from opwright.backends.cpu.jit import cache as disk
from opwright.backends.cpu.machine import L1_BYTES, L2_BYTES, L3_BYTES
from opwright.core import forks

_PACKAGE = Path(__file__).parents[3]
_SOURCES = ("backends/cpu/**/*.py", "scalar/*.py", "loops/*.py", "core/dtypes.py")

CHECKS_BOUNDS = os.environ.get("OPWRIGHT_CHECK_BOUNDS", "").strip() not in ("", "0")

_addresses: dict["Variant", int] = {}
# A child must not inherit a compiler that another thread is halfway through using.
_lock = forks.lock


class Variant(NamedTuple):
    builder: str
    """The function that makes the kernel, as "family.module.function"."""
    constants: tuple[Any, ...] = ()
    """Its arguments. Their `repr` names the variant in the cache."""

    @property
    def key(self) -> str:
        identity = f"{self!r}{_source_digest(self.builder.rpartition('.')[0])}{_environment()}"
        return f"{self.builder}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"

    def is_cached(self) -> bool:
        return disk.read(self.key) is not None

    def machine_code(self) -> bytes:
        """An object file whose one function is named `self.key`."""
        with _lock, _interrupt_deferred():
            code = disk.read(self.key)
            if code is None:
                if _read_sources() != _SOURCES_AT_IMPORT:
                    # New kernels would not fit the plans in memory, and would be cached under the old name.
                    raise RuntimeError("Opwright was upgraded or edited after it was imported; restart Python")
                with _collector_paused():
                    from opwright.backends.cpu.jit.compiler import compile_kernel

                    code = compile_kernel(self.builder, self.constants, self.key)
                disk.write(self.key, code)
            return code

    def address(self) -> int:
        if (address := _addresses.get(self)) is not None:
            return address
        with _lock, _interrupt_deferred():
            import llvmlite.binding as llvm

            if CHECKS_BOUNDS and not self.builder.startswith("jit.bounds_kernel."):
                from opwright.backends.cpu.jit import bounds

                bounds.link()
            if self not in _addresses:
                _engine().add_object_file(llvm.ObjectFileRef.from_data(self.machine_code()))
                _engine().finalize_object()
                _addresses[self] = _engine().get_function_address(self.key)
            return _addresses[self]


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect on leaving. Within llvmlite it could leave a lock held, or be lost in a finaliser."""
    handler, caught = signal.getsignal(signal.SIGINT), []
    try:
        if callable(handler):
            signal.signal(signal.SIGINT, lambda *details: caught.append(details))
    except ValueError:
        handler = None  # This is not the main thread, which alone is interrupted.
    try:
        yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Emitting makes many objects and no garbage until it ends, so collecting meanwhile would only cost time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read_sources() -> dict[str, bytes]:
    """By module name."""
    paths = [path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)]
    names = (".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path.read_bytes() for name, path in zip(names, paths, strict=True)}


_SOURCES_AT_IMPORT = _read_sources()


@cache
def _imported_by(module: str) -> list[str]:
    found: list[str] = []
    for origin, names in re.findall(r"from (opwright\S*) import (\([^)]*|.*)", _SOURCES_AT_IMPORT[module].decode()):
        members = (f"{origin}.{name}" for name in re.findall(r"\w+", names))
        found += [member if member in _SOURCES_AT_IMPORT else origin for member in members]
    return [name for name in dict.fromkeys(found) if name in _SOURCES_AT_IMPORT]


@cache
def _source_digest(kernel_module: str) -> str:
    """Of a kernel's module, the compiler, and all that they import."""
    modules = [f"opwright.backends.cpu.{kernel_module}", f"{__package__}.compiler"]
    for module in modules:
        modules += [name for name in _imported_by(module) if name not in modules]
    return hashlib.sha256(b"".join(_SOURCES_AT_IMPORT[module] for module in modules)).hexdigest()


@cache
def _environment() -> str:
    """All else that machine code depends on: LLVM, the CPU and its caches, the checks and Python's object layout."""
    with _lock, _interrupt_deferred():
        import llvmlite

        from opwright.backends.cpu.jit.target import cpu

        target = llvmlite.__version__, llvmlite.binding.get_process_triple(), cpu()
    return repr((target, L1_BYTES, L2_BYTES, L3_BYTES, CHECKS_BOUNDS, object.__basicsize__, tuple.__basicsize__))


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    from opwright.backends.cpu.jit.target import machine

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    # Never freed: other threads may be inside its code while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine

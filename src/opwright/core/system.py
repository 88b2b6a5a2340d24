"""All that differs between Linux, macOS and Windows."""

import ctypes
import faulthandler
import io
import mmap
import os
import signal
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from socket import socket
    from subprocess import Popen

# From Windows' `float.h` and `winnt.h`.
_DENORMAL_CONTROL = 0x0300_0000
_RELATION_CACHE, _INSTRUCTION_CACHE = 2, 1
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000

_c: Any = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_kernel32: Any = ctypes.CDLL("kernel32") if sys.platform == "win32" else None


def is_free_threaded() -> bool:
    flags = getattr(sys, "abiflags", None)
    return bool(sysconfig.get_config_var("Py_GIL_DISABLED")) if flags is None else "t" in flags


def on_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def yield_function() -> Any:
    """The C function that gives way to another thread."""
    return _kernel32.SwitchToThread if sys.platform == "win32" else _c.sched_yield


_default_mode = (ctypes.c_int64 * 2)()


def float_mode_functions() -> tuple[Any, Any, int]:
    """C's `fegetenv` and `fesetenv`, and the argument for a mode that keeps subnormals."""
    default = -1
    if sys.platform == "darwin":
        default = ctypes.addressof(ctypes.c_char.in_dll(_c, "_FE_DFL_ENV"))
    elif sys.platform == "win32":  # Its default is only in a header.
        present, default = type(_default_mode)(), ctypes.addressof(_default_mode)
        _c.fegetenv(present)
        _c._controlfp(0, _DENORMAL_CONTROL)
        _c.fegetenv(_default_mode)
        _c.fesetenv(present)
    return _c.fegetenv, _c.fesetenv, default


def openmp_runtime(extension: str) -> ctypes.CDLL | None:
    """The one that this loaded extension module uses."""
    with suppress(OSError):
        # Windows does not look for a function in a library's dependencies.
        library = ctypes.CDLL("libiomp5md" if sys.platform == "win32" else extension)
        return library if hasattr(library, "omp_get_max_threads") else None
    return None


def advise_huge_pages(address: int, size: int) -> None:
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _c.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), mmap.MADV_HUGEPAGE)


def can_replace(path: Path) -> bool:
    """Windows keeps a file in its place while any process has it open or mapped."""
    try:
        if sys.platform == "win32" and path.exists():
            path.rename(path)
    except PermissionError:
        return False
    return True


@cache
def cache_bytes() -> dict[int, int]:
    """The size of a data cache, for each level that the system lists."""
    found = {}
    if sys.platform == "win32":
        # A record has its relation in word 2, its level in the low byte of word 4, then its size and its type.
        records, length = (ctypes.c_uint32 * 8 * 4096)(), ctypes.c_uint32(32 * 4096)
        if _kernel32.GetLogicalProcessorInformation(records, ctypes.byref(length)):
            for _, _, relation, _, level, size, kind, _ in reversed(records[: length.value // 32]):
                if relation == _RELATION_CACHE and kind != _INSTRUCTION_CACHE:
                    found[level & 0xFF] = size
    elif sys.platform == "darwin":
        for level, name in enumerate((b"hw.l1dcachesize", b"hw.l2cachesize", b"hw.l3cachesize"), 1):
            size = ctypes.c_int64()
            _c.sysctlbyname(name, ctypes.byref(size), ctypes.byref(ctypes.c_size_t(8)), None, ctypes.c_size_t(0))
            found[level] = size.value
    else:
        for entry in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            with suppress(OSError, ValueError):  # Arm's firmware may give no size.
                level, size, kind = ((entry / name).read_text() for name in ("level", "size", "type"))
                if "Instr" not in kind:
                    found[int(level)] = int(size.rstrip("K\n")) << 10
    return {level: size for level, size in found.items() if size}


def _own_process() -> Any:
    import psutil

    return psutil.Process()


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return sorted(_own_process().cpu_affinity() if sys.platform == "win32" else range(os.cpu_count() or 1))


@contextmanager
def children_on_one_cpu() -> Iterator[None]:
    """For processes that are started meanwhile. macOS has no affinity, so there they are only asked."""
    if sys.platform == "darwin":
        from unittest.mock import patch

        with patch.dict(os.environ, OMP_NUM_THREADS="1"):
            yield
    else:
        cpus = allowed_cpus()
        _own_process().cpu_affinity(cpus[-1:])
        try:
            yield
        finally:
            _own_process().cpu_affinity(cpus)


def start_worker(arguments: list[str], **options: Any) -> tuple["Popen[bytes]", "socket"]:
    """Python in a process group of its own, and a socket to it. Its last argument is for `become_worker`."""
    import subprocess
    from socket import socketpair

    ours, theirs = socketpair()
    with theirs:
        python, arguments = sys.executable, [*arguments, str(theirs.fileno())]
        if sys.platform == "win32":
            # A socket is shared with one process, and a virtual environment's `python.exe` would start a second.
            options["env"] = os.environ | {"__PYVENV_LAUNCHER__": python}
            python = getattr(sys, "_base_executable", python)
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
            process = subprocess.Popen([python, *arguments], stdin=subprocess.PIPE, **options)
            assert process.stdin
            with process.stdin:
                process.stdin.write(theirs.share(process.pid))
        else:
            options |= {"pass_fds": [theirs.fileno()], "start_new_session": True}
            process = subprocess.Popen([python, *arguments], stdin=subprocess.DEVNULL, **options)
    return process, ours


def become_worker(descriptor: str) -> "socket":
    """The socket to the process that called `start_worker`."""
    import socket

    if sys.platform == "win32":
        # Windows cannot kill a group, but ends a job's processes when this one's handle to the job closes.
        _kernel32.CreateJobObjectW.restype = ctypes.c_void_p
        job, limits = ctypes.c_void_p(_kernel32.CreateJobObjectW(None, None)), (ctypes.c_uint32 * 36)()
        limits[4] = _KILL_ON_JOB_CLOSE
        _kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        _kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
        link = socket.fromshare(sys.stdin.buffer.read())
    else:
        link = socket.socket(fileno=int(descriptor))
    link.set_inheritable(False)
    return link


def kill_worker(process: "Popen[bytes]") -> None:
    """With its children."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies.
            os.killpg(process.pid, signal.SIGKILL)


def end_process_in(seconds: int) -> None:
    """Even if native code holds the GIL. 0 calls it off."""
    if sys.platform != "win32":
        signal.alarm(seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def described_exit(status: int) -> str:
    if status < 0:
        return f"crashed: {signal.strsignal(-status)} (signal {-status})"
    return f"crashed: exception 0x{status:X}" if status >> 31 else f"exited with status {status}"


def print_utf8() -> None:
    """Windows would write to a pipe or a file in a code page that lacks most characters."""
    for stream in (sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

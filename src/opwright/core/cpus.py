"""This process's share of the CPUs: the thread count for calls, unless the user chooses one."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import threadpoolctl

from opwright.core import system


def default_threads() -> int:
    cpus = min([len(system.allowed_cpus()), *quotas()])
    with suppress(ValueError):  # The first of a list is for the outermost parallel region.
        if (setting := int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])) > 0:
            return min(cpus, setting)
    return max(1, _share_of(cpus))


@cache
def quotas(memberships: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """The CPUs that each cgroup of this process, or one above it, may keep busy."""
    found = []
    for folder in _cgroups(memberships, mount):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # There is no such file, or the quota is "max".
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                found += [-(-quota // period)] if min(quota, period) > 0 else []
    return found


def _cgroups(memberships: Path, mount: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        for _, controllers, name in (line.split(":", 2) for line in memberships.read_text().splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                # Some kernels list the controllers in another order than their folder does. "cpu" is a link to it.
                root = mount / controllers if (mount / controllers).exists() else mount / "cpu"
                yield from (root / each for each in (own, *own.parents))


def _share_of(cpus: int) -> int:
    """Less than all in a worker of PyTorch's DataLoader or of Dask, which runs beside others."""
    loader = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()
    if loader is not None:
        return cpus // int(loader.num_workers)
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):  # This is no worker's thread.
            return min(cpus, int(get_worker().state.nthreads))
    if "dask.local" in sys.modules and import_module("multiprocessing").parent_process():
        # Dask's own pool has a process for each CPU.
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        return 1 if "dask.local" in callers else cpus
    return cpus


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds a pool by a loaded library. Our kernels have none, so NumPy's stands for them."""

    user_api = internal_api = "opwright"
    filename_prefixes = ("_multiarray_umath",)

    def get_num_threads(self) -> int:
        return int(import_module("opwright.backends.cpu.runtime.threads").get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        import_module("opwright.backends.cpu.runtime.threads").limit_threads(num_threads)

    def get_version(self) -> str:
        return str(sys.modules["opwright"].__version__)


threadpoolctl.register(_Controller)

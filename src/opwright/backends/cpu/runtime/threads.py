"""How many threads a call may use."""

import os
from contextvars import ContextVar
from numbers import Integral

from opwright.core.errors import ShapeError
from opwright.core.handlers import forget_plans

MOST_THREADS = 1024

_chosen: int | None = None
dry_run_threads: ContextVar[int] = ContextVar("dry_run_threads", default=0)
"""In a dry run, the count to plan for. No thread is started then."""


def get_num_threads() -> int:
    """The count from `set_num_threads`, else from OPWRIGHT_NUM_THREADS, else the CPUs this process may use."""
    if count := dry_run_threads.get():
        return count
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("OPWRIGHT_NUM_THREADS", "").strip():
        return _checked("OPWRIGHT_NUM_THREADS", int(text) if text.isdecimal() else text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_num_threads(count: int | None) -> None:
    """Use at most this many threads in a call; None restores the default. Results do not depend on it."""
    global _chosen
    _chosen = None if count is None else _checked("the thread count", count)
    forget_plans()


def _checked(name: str, count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= int(count) <= MOST_THREADS:
        raise ShapeError(name, f"is {count!r}", f"an integer from 1 to {MOST_THREADS}")
    return int(count)

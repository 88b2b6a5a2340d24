"""How many threads a call may use."""

import os
from contextvars import ContextVar
from numbers import Integral

from opwright.core.cpus import default_threads
from opwright.core.errors import ShapeError
from opwright.core.handlers import forget_plans

MOST_THREADS = 1024

_chosen: int | None = None
_limit: int | None = None
dry_run_threads: ContextVar[int] = ContextVar("dry_run_threads", default=0)
"""In a dry run, the count to plan for. No thread is started then."""


def get_num_threads() -> int:
    """The count from `set_num_threads`, else from OPWRIGHT_NUM_THREADS, else this process's share of the CPUs."""
    return dry_run_threads.get() or min(_limit or MOST_THREADS, _without_limit())


def _without_limit() -> int:
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("OPWRIGHT_NUM_THREADS", "").strip():
        return _checked("OPWRIGHT_NUM_THREADS", int(text) if text.isdecimal() and len(text) < 20 else text)
    return min(default_threads(), MOST_THREADS)


def set_num_threads(count: int | None) -> None:
    """Use at most this many threads in a call; None restores the default. Results do not depend on it."""
    global _chosen, _limit
    _chosen, _limit = None if count is None else _checked("the thread count", count), None
    forget_plans()


def limit_threads(count: int) -> None:
    """For threadpoolctl, which ends a limit by setting the count that it had found. That must not become a choice."""
    global _limit
    limit = count if 0 < count < _without_limit() else None
    if limit != _limit:
        _limit = limit
        forget_plans()


def _checked(name: str, count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= int(count) <= MOST_THREADS:
        raise ShapeError(name, f"is {count!r}", f"an integer from 1 to {MOST_THREADS}")
    return int(count)

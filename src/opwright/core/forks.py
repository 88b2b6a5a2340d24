"""Forking while another thread loads or compiles something for us.

A child has only the thread that forked. Any lock that another held stays locked, and a module that another was
importing stays half made. So a fork waits for a moment at which there is none.
"""

import _imp
import logging  # noqa: F401 (its hook must run after ours, since it takes a lock that imports need)
import sys
import threading
import time
from functools import cached_property
from types import FrameType

from opwright.core import system

lock = threading.RLock()
"""No other thread forks while one holds this."""

# An import may itself wait for the thread that forks.
_LONGEST_WAIT_SECONDS = 60
_holding = threading.local()


def _imports_for_us(frame: FrameType | None) -> bool:
    importing = False
    while frame is not None:
        code = frame.f_code
        importing = importing or code.co_filename.startswith("<frozen importlib")
        if str(frame.f_globals.get("__name__")).partition(".")[0] == "opwright" and (
            importing or code.co_name == "<module>"
        ):
            return True
        frame = frame.f_back
    return False


def _before() -> None:
    deadline, own = time.monotonic() + _LONGEST_WAIT_SECONDS, threading.get_ident()
    while True:
        lock.acquire()
        _imp.acquire_lock()  # No import can start now.
        _holding.locks = True
        others = [frame for thread, frame in sys._current_frames().items() if thread != own]
        if not any(map(_imports_for_us, others)) or time.monotonic() > deadline:
            return
        _release()
        time.sleep(0.002)


def _release() -> None:
    if vars(_holding).pop("locks", False):  # Ctrl-C may have ended the wait.
        _imp.release_lock()
        lock.release()


def _in_child() -> None:
    _release()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Each has one lock for all instances, which any thread that was planning a call may have held."""
    for name, module in list(sys.modules.items()):
        if name.startswith("opwright."):
            classes = (each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name)
            for member in (member for each in classes for member in vars(each).values()):
                if type(member) is cached_property:
                    vars(member)["lock"] = threading.RLock()


system.on_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)

"""Index checks that do not wait for the card."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec


def deferred_index_checks() -> AbstractContextManager[Callable[[], None]]:
    """Within this block, in every thread, calls on CUDA tensors do not wait for the check of their indices.

    A bad index reads and writes nothing out of bounds, and `IndexRangeError` is raised when the block
    ends. That waits for the card once. The block gives a function that raises sooner, if the card has met a bad index
    by then, and otherwise does not wait. Calls on the CPU raise at once, as ever.
    """
    if not (find_spec("torch") and find_spec("triton")):
        return nullcontext(lambda: None)
    from opwright.backends.cuda.runtime.faults import deferring

    return deferring()


def must_not_wait_for(array: object) -> bool:
    if not getattr(array, "is_cuda", False):
        return False
    from opwright.backends.cuda.runtime.faults import is_deferring

    return is_deferring()

"""How a kernel tells of a bad index: through a record in pinned host memory, which costs nothing while all is well."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends.cuda.runtime.strides import Tensor
from opwright.core.errors import IndexRangeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indexing import changed

Refuse = Callable[[Array], None]
"""Raises for indices that are out of range."""

# The words of a record. A site is an operator's argument, and 0 means that no index was bad.
_SITE, _VALUE, _BOUND, UNSORTED = map(tl.constexpr, range(4))

planned_operator = ContextVar("planned_operator", default="")
_sites: list[tuple[str, str, bool]] = [("", "", False)]
_blocks: list[object] = []
"""The open `deferring` blocks. They hold for all threads, since autograd runs a backward pass on one of its own."""


class _Record:
    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.tensor = torch.zeros(4, dtype=torch.int64, device="cpu", pin_memory=torch.cuda.is_available())
        self.words = memoryview(self.tensor.numpy())
        self.event: Any = None
        """Marks the end of the kernel that may write it."""

    def taken(self) -> list[int]:
        words = self.words.tolist()
        self.words[_SITE.value] = self.words[UNSORTED.value] = 0
        return words


class _PerThread(threading.local):
    postponed: list[Callable[[], bool]] | None = None
    """While a step writes nothing that its caller can see, the checks that it has not waited for."""


_thread, _deferred = _PerThread(), cache(_Record)
_spare_records: defaultdict[int, list[_Record]] = defaultdict(list)
_in_order: set[int] = set()
"""The sites whose last indices were in order."""


@triton.jit
def report(record: tl.tensor, site: tl.tensor, index: tl.tensor, inside: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """Which of these int64 indices are in range. If several programs report, any of their values will do."""
    known = (index >= 0) & (index < bound)
    if tl.max((inside & ~known).to(tl.int32)) > 0:
        tl.store(record + _VALUE, tl.max(tl.where(inside & ~known, index, -(2**63))))
        tl.store(record + _BOUND, bound)
        tl.store(record + _SITE, site)
    return inside & known


@cache
def _site(*site: Any) -> int:
    _sites.append(site)
    return _sites.index(site)


@cache
def _stream(device: int, handle: int) -> Any:
    """Making the object takes as long as a launch."""
    return torch.cuda.current_stream(device)


def _wait(record: _Record) -> None:
    if record.event:
        record.event.synchronize()


def checking(spec: Spec, refuse: Refuse, launch: Callable[..., None], *, sorts: bool = False) -> Callable[..., bool]:
    """A function that runs a kernel on a record, a site, the indices and any more tensors, and raises for a bad index.

    It tells whether the indices may be out of order. A caller that `sorts` them if so gets a quick guess, unless the
    last ones were in order: a needless sort changes nothing but the time.
    """
    site = _site(planned_operator.get(), spec.name, spec.dtype.kind == "uint")

    def verdict(record: _Record, indices: Tensor, device: int) -> bool:
        _wait(record)
        outside, *_, unsorted = record.taken()
        _spare_records[device].append(record)  # Not before, since an interrupted check must leave no report.
        if outside:
            refuse(indices.cpu().numpy())
            raise changed(spec)
        if sorts:
            (_in_order.discard if unsorted else _in_order.add)(site)
        return bool(unsorted)

    def check(indices: Tensor, *rest: Any) -> bool:
        if _blocks:
            launch(_deferred().tensor, site, indices, *rest)
            if not _blocks:  # Another thread has ended the block meanwhile, perhaps too soon to see this report.
                _wait_for_all()
                _raise_if_reported()
            return True
        if (device := indices.get_device()) >= 0 and torch._C._cuda_isCurrentStreamCapturing():
            expected = "a Groups, or a capture inside `with ow.deferred_index_checks():`"
            raise RuntimeError(f"a CUDA graph cannot wait for the check of {spec.name}; expected {expected}")
        record = _record_for(device)
        launch(record.tensor, site, indices, *rest)
        if record.event:
            record.event.record(_stream(device, torch._C._cuda_getCurrentRawStream(device)))
        if _thread.postponed is None or (sorts and site in _in_order):
            return verdict(record, indices, device)
        _thread.postponed.append(partial(verdict, record, indices, device))
        return True

    return check


def _record_for(device: int) -> _Record:
    try:
        return _spare_records[device].pop()
    except IndexError:
        record = _Record()
        record.event = torch.cuda.Event() if device >= 0 else None
        return record


def run_and_then_check(step: Callable[..., object], tensors: Sequence[Tensor]) -> None:
    """So the card has work while the host waits. The step must `settle` before it writes what the caller holds."""
    _thread.postponed = []
    try:
        step(*tensors)
    finally:
        try:
            settle()
        finally:
            _thread.postponed = None


def settle() -> None:
    """Every check is waited for, even after one has raised, since its kernel may still write its record."""
    if _thread.postponed:
        first = _thread.postponed.pop(0)
        try:
            first()
        finally:
            settle()


def is_deferring() -> bool:
    return bool(_blocks)


def _raise_if_reported() -> None:
    if _deferred().words[_SITE.value]:
        _wait_for_all()  # Or a kernel that is still reporting would raise a second error.
        site, value, bound, _ = _deferred().taken()
        operator, argument, unsigned = _sites[site]
        error = IndexRangeError(argument, f"held {value % 2**64 if unsigned else value}", f"values in [0, {bound})")
        error.operator = operator
        raise error


def _wait_for_all() -> None:
    for device in range(torch.cuda.device_count()):
        if torch._C._cuda_hasPrimaryContext(device):
            torch.cuda.synchronize(device)


@contextmanager
def deferring() -> Iterator[Callable[[], None]]:
    _deferred()  # Pinned memory cannot be allocated while a CUDA graph is captured.
    _blocks.append(block := object())
    try:
        yield _raise_if_reported
    finally:
        _blocks.remove(block)
        _wait_for_all()
        _raise_if_reported()

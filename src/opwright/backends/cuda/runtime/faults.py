"""How a kernel tells of a bad index: through a record in pinned host memory, which costs nothing while all is well."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cuda.runtime.launch import Launch
from opwright.backends.cuda.runtime.tensors import Tensor
from opwright.core.errors import IndexRangeError
from opwright.core.spec import Spec
from opwright.loops.indexing import Bound, changed, out_of_range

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
    postponed: list[Any] | None = None
    """While a step writes nothing that its caller can see, the `Verdict`s that it has not waited for."""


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


class Verdict:
    """What a check of indices finds. It has no record once that has been read, or if the check is deferred."""

    __slots__ = ("check", "indices", "may_be_unsorted", "record")

    def __init__(self, check: "_Check", indices: Tensor, record: _Record | None) -> None:
        self.check, self.indices, self.record, self.may_be_unsorted = check, indices, record, True

    def __del__(self) -> None:
        """Even after another check has raised, its kernel may still write its record."""
        if self.record:
            _wait(self.record)

    def wait(self) -> None:
        if (record := self.record) is None:
            return
        _wait(record)
        outside, _, bound, unsorted = record.taken()
        self.record, self.may_be_unsorted = None, bool(unsorted)
        # Not before, since an interrupted check must leave no report.
        _spare_records[self.indices.get_device()].append(record)
        if outside:
            self.check.refuse(self.indices, bound)
        if self.check.sorts:
            (_in_order.discard if unsorted else _in_order.add)(self.check.site)


class _Check:
    """Replays keep it, so it holds no size."""

    def __init__(self, spec: Spec, reason: str, sorts: bool) -> None:
        self.spec, self.reason, self.sorts = Spec(None, spec.dtype, spec.name), reason, sorts
        self.site = _site(planned_operator.get(), spec.name, spec.dtype.kind == "uint")

    def refuse(self, indices: Tensor, bound: int) -> None:
        try:
            Bound(bound, self.reason).check(indices.cpu().numpy(), self.spec)
            raise changed(self.spec)
        except IndexRangeError as error:
            error.operator = _sites[self.site][0]
            raise

    def start(self, may_postpone: bool, launch: tuple[Any, ...], indices: Tensor, *rest: Any) -> Verdict:
        launcher, divisibility, programs, arguments = launch
        if _blocks:
            launcher(divisibility, programs, arguments, _deferred().tensor, self.site, indices, *rest)
            if not _blocks:  # Another thread has ended the block meanwhile, perhaps too soon to see this report.
                _wait_for_all()
                _raise_if_reported()
            return Verdict(self, indices, None)
        if (device := indices.get_device()) >= 0:
            if torch._C._cuda_getDevice() != device:
                with torch.cuda.device(device):
                    return self.start(may_postpone, launch, indices, *rest)
            if torch._C._cuda_isCurrentStreamCapturing():
                expected = "a Groups, or a capture inside `with ow.deferred_index_checks():`"
                raise RuntimeError(f"a CUDA graph cannot wait for the check of {self.spec.name}; expected {expected}")
        record = _record_for(device)
        launcher(divisibility, programs, arguments, record.tensor, self.site, indices, *rest)
        if record.event:
            record.event.record(_stream(device, torch._C._cuda_getCurrentRawStream(device)))
        verdict = Verdict(self, indices, record)
        if not may_postpone or (self.sorts and self.site in _in_order):
            verdict.wait()
        return verdict


def checking(spec: Spec, bound: Bound, launch: Launch, *, sorts: bool = False) -> Callable[..., Verdict]:
    """A function that runs a kernel on a record, a site, the indices and any more tensors, and raises for a bad index.

    It tells whether the indices may be out of order. A caller that `sorts` them if so gets a quick guess, unless the
    last ones were in order: a needless sort changes nothing but the time.
    """
    start = _Check(spec, bound.reason, sorts).start

    def check(indices: Tensor, *rest: Any) -> Verdict:
        postponed = _thread.postponed
        verdict: Verdict = in_python(start, postponed is not None, launch.call, indices, *rest)
        if postponed is not None:
            postponed.append(verdict)
        return verdict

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
        settle()
    finally:
        _thread.postponed = None


def settle() -> None:
    while _thread.postponed:
        in_python(Verdict.wait, _thread.postponed.pop(0))


def is_deferring() -> bool:
    return bool(_blocks)


def _raise_if_reported() -> None:
    if _deferred().words[_SITE.value]:
        _wait_for_all()  # Or a kernel that is still reporting would raise a second error.
        site, value, bound, _ = _deferred().taken()
        operator, argument, unsigned = _sites[site]
        error = out_of_range(argument, "held", value % 2**64 if unsigned else value, "", bound)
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

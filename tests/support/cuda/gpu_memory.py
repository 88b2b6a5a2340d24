"""Finding stray memory accesses: guard bytes anywhere, and a record of every access in the interpreter."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from triton.runtime.interpreter import InterpreterBuilder, interpreter_builder

from opwright.backends.cuda.runtime.launch import Launcher
from opwright.backends.cuda.runtime.strides import span
from opwright.core.handlers import forget_plans
from opwright.testing.judge import flatten

_GUARD_BYTES, _POISON = 512, 0x7B


def wide_offsets():
    """Small tensors get the kernels that huge ones would."""
    return mock.patch("opwright.backends.cuda.runtime.launch.MOST_NARROW", 0)


@contextmanager
def guarded_allocations():
    """Outputs and scratch start as garbage, between guard bytes that must survive."""
    blocks, empty = [], torch.empty

    def allocate(shape, *, dtype, device):
        shape = (shape,) if isinstance(shape, int) else shape
        if str(device) == "meta" or not math.prod(shape):
            return empty(shape, dtype=dtype, device=device)
        size = math.prod(shape) * dtype.itemsize + 2 * _GUARD_BYTES
        blocks.append(torch.full((size,), _POISON, dtype=torch.uint8, device=device))
        return blocks[-1][_GUARD_BYTES:-_GUARD_BYTES].view(dtype).view(shape)

    def new_empty(model, shape, *, dtype=None, device=None):
        return allocate(shape, dtype=dtype or model.dtype, device=device or model.device)

    forget_plans()  # A script keeps the allocator that it was recorded with.
    with mock.patch.object(torch, "empty", allocate), mock.patch.object(torch.Tensor, "new_empty", new_empty):
        yield
    forget_plans()
    for block in blocks:
        assert (block[:_GUARD_BYTES] == _POISON).all() and (block[-_GUARD_BYTES:] == _POISON).all(), "a stray write"


def watch_accesses():
    """Make every interpreted launch fail on an access outside its tensors, or on one that would race on a card."""
    launch, load, store = (
        Launcher.__call__,
        InterpreterBuilder.create_masked_load,
        InterpreterBuilder.create_masked_store,
    )
    bounds, reads, writes = [], [], []

    def record(log, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].astype(np.int64)
        low, high = bounds
        assert ((low <= addresses[:, None]) & (addresses[:, None] < high)).any(axis=1).all(), "a stray access"
        log.append(np.stack([addresses, np.full_like(addresses, interpreter_builder.grid_idx[0])]))

    def watched_load(builder, pointers, mask, other, *rest, **options):
        record(reads, pointers, mask)
        value = load(builder, pointers, mask, other, *rest, **options)
        if other is None:  # On a card, such lanes hold anything.
            value.data = np.where(mask.data, value.data, value.data.dtype.type(_POISON))
        return value

    def watched_store(builder, pointers, value, mask, *rest, **options):
        # A scalar store is a flag, which all programs may set to the same value.
        record(writes if pointers.data.size > 1 or pointers.data.ndim > 1 else [], pointers, mask)
        return store(builder, pointers, value, mask, *rest, **options)

    def watched_launch(self, divisibility, programs, arguments, *leading):
        tensors = [each for each in flatten(leading) if isinstance(each, torch.Tensor)]
        starts = np.array([each.data_ptr() for each in tensors])
        bounds[:] = starts, starts + [span(x.shape, x.stride()) * x.element_size() * bool(x.numel()) for x in tensors]
        reads[:] = writes[:] = [np.zeros((2, 0), np.int64)]
        launch(self, divisibility, programs, arguments, *leading)
        (written, writers), (read, readers) = np.hstack(writes), np.hstack(reads)
        places, first = np.unique(written, return_index=True)
        assert len(places) == len(written), "an element was written twice"
        shared = np.isin(read, places)
        assert (writers[first][np.searchsorted(places, read[shared])] == readers[shared]).all(), "programs race"

    Launcher.__call__ = watched_launch
    InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store = watched_load, watched_store

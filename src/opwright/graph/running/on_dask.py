"""Graphs on Dask arrays, lazily. The nodes of one kernel are one task for each block."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from opwright.arrays.dask import run_fused
from opwright.graph.building.composites import without_composites
from opwright.graph.building.value import Value
from opwright.graph.running.engines import Engine, KernelByKernel, Run
from opwright.graph.running.kernel import Kernel

HOLDS_NUMPY = True


class _OnDask(KernelByKernel):
    streams = False

    def compile(self, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool) -> Run:
        return super().compile(inputs, without_composites(outputs) if fuse else outputs, fuse=fuse, fresh=fresh)

    def as_one(self, kernel: Kernel, operands: Sequence[Value], calls: Run) -> Run:
        loop, outputs = kernel.loop, [each.spec for each in kernel.writes]
        places = {value: place for place, value in enumerate(operands)}
        assert loop is not None
        return lambda arrays: run_fused(loop, [arrays[places[x]] for x in kernel.reads], outputs) or calls(arrays)


def can_fuse(array: Any) -> bool:
    """Whether operators take it."""
    return type(array) is da.Array and type(array._meta) is np.ndarray and not np.isnan(array.shape).any()


def is_enabled(dtype: Any) -> bool:
    return True


_ENGINE = _OnDask(da.from_array, copy=da.Array.copy)


def engine_for(arrays: Sequence[Any]) -> Engine:
    return _ENGINE

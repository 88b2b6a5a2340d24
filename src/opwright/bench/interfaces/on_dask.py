"""Dask arrays on the threaded scheduler, beside what a Dask user would write.

Inputs are in memory, in about eight chunks of 1 MiB or more. A call builds its graph and persists the result.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from opwright.arrays.dask import chunks
from opwright.bench.interfaces import Contender, Race
from opwright.bench.peers import Idioms, idioms_for
from opwright.bench.suites.basics import with_numpy
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array
from opwright.testing.judge import flatten

warnings.filterwarnings("ignore", ".*not implemented by Dask")


def versions() -> dict[str, str]:
    from scipy import __version__ as scipy_version

    return {"Dask": dask.__version__, "NumPy": np.__version__, "SciPy": scipy_version}


def race(function: Callable[..., Any], problem: Problem) -> Race:
    name = function.__name__
    chunk_bytes = max(1 << 20, -(-max(x.nbytes for x in problem.arrays) // 8))
    inputs = [_chunked(x, chunk_bytes) for x in problem.inputs]
    idioms = _NATIVE[name](problem, *inputs) if name in _NATIVE else _by_numpy(name, problem, inputs)
    rivals = {f"Dask {idiom}": _persisting(build) for idiom, build in idioms}
    return Race(_persisting(lambda: function(*inputs, **problem.attributes)), rivals)


def _by_numpy(name: str, problem: Problem, inputs: list[Any]) -> Idioms:
    """NumPy's idioms on Dask arrays, where Dask has the functions, and in any case on the joined chunks."""
    problem = replace(problem, drawn=True, in_place=False)

    def joined_first(call: Callable[[], Any]) -> Any:
        dask.compute(*inputs, scheduler="threads")
        return call()

    yield from idioms_for("numpy", name, replace(problem, inputs=tuple(inputs)))
    for idiom, call in idioms_for("numpy", name, problem):
        yield f"compute, {idiom}", partial(joined_first, call)


def _chunked(x: Any, chunk_bytes: int) -> Any:
    if not isinstance(x, np.ndarray):
        return tuple(_chunked(each, chunk_bytes) for each in x) if isinstance(x, tuple) else x
    grid = chunks.limited(chunks.whole(x.shape), chunk_bytes // x.itemsize)
    return da.from_array(x, chunks.sizes_in(grid), name=False)


def _persisting(build: Callable[[], Any]) -> Contender:
    return Contender(lambda: tuple(dask.persist(*flatten(build()), scheduler="threads")), np.asarray)


def _on_a_block(idioms: Callable[[Problem], Idioms], problem: Problem) -> Callable[[Array], Any]:
    """NumPy's first idiom, as a function of the first input."""
    return lambda block: next(idioms(replace(problem, inputs=(block, *problem.inputs[1:]))))[1]()


def _index_add(problem: Problem, x: da.Array, indices: da.Array, updates: da.Array) -> Idioms:
    """Dask has no scatter, so each chunk of updates makes a table of all the slots, and the tables are summed."""
    from scipy.sparse import csc_array

    axis = problem.attributes["axis"]
    slots = x.shape[axis]

    def table(rows: Array, ids: Array) -> Any:
        rows, count = rows.swapaxes(0, axis), ids.size
        one_hot = csc_array((np.ones(count, np.float32), ids.ravel(), np.arange(count + 1)), (slots, count))
        sums = one_hot @ rows.reshape(count, -1).astype(np.float32, copy=False)
        return np.expand_dims(sums.reshape(slots, *rows.shape[1:]).swapaxes(0, axis), axis)

    def sparse_product() -> Any:
        ids = indices.rechunk((updates.chunks[axis],))[(..., *[None] * (x.ndim - axis - 1))]
        sizes = chunks.spliced(updates.chunks, axis, (1,) * updates.numblocks[axis], (slots,))
        names = tuple(range(x.ndim))
        tables = da.blockwise(
            *(table, chunks.inserted(names, axis + 1, -1), updates, names, ids, names[axis:]),
            new_axes={-1: slots},
            adjust_chunks={axis: sizes[axis]},
            meta=np.empty((0,) * len(sizes), np.float32),
        )
        return (x + tables.sum(axis)).astype(x.dtype)

    def bincount() -> Any:
        return (x + da.bincount(indices, updates.rechunk(indices.chunks), slots)).astype(x.dtype)

    yield "sparse product", sparse_product
    if x.ndim == 1:
        yield "bincount", bincount


def _compare_and_bitpack(problem: Problem, x: da.Array, threshold: float) -> Idioms:
    sizes = (*x.chunks[:-1], tuple(size // 8 for size in x.chunks[-1]))
    packed = _on_a_block(with_numpy.compare_and_bitpack, problem)
    yield "map_blocks", lambda: x.map_blocks(packed, chunks=sizes, meta=x._meta.astype(np.uint8))


def _adjacent_difference(problem: Problem, x: da.Array) -> Idioms:
    dtype, flags = problem.attributes["y_dtype"], _on_a_block(with_numpy.adjacent_difference, problem)
    yield "slices", lambda: da.concatenate([np.zeros(1, dtype), (x[1:] != x[:-1]).astype(dtype)])
    yield "map_overlap", lambda: x.map_overlap(flags, depth={0: (1, 0)}, boundary="none", meta=np.empty(0, dtype))


def _unpack(problem: Problem, x: da.Array) -> Idioms:
    parts = da.moveaxis(x, problem.attributes["axis"], 0)
    yield "copy", lambda: tuple(part.map_blocks(np.ndarray.copy, dtype=x.dtype) for part in parts)


def _pack(problem: Problem, parts: tuple[da.Array, ...]) -> Idioms:
    axis = problem.attributes["axis"]
    # `da.stack` alone only gives each part's chunks another axis, and moves nothing.
    yield (
        "stack",
        lambda: da.map_blocks(
            lambda *blocks: np.stack(blocks, axis),
            *parts,
            new_axis=axis,
            chunks=chunks.inserted(parts[0].chunks, axis, (len(parts),)),
            dtype=parts[0].dtype,
        ),
    )


def _gather(problem: Problem, x: da.Array, indices: da.Array) -> Idioms:
    yield "indexing", lambda: x[(*[slice(None)] * problem.attributes["axis"], indices)]


def _avg_pool1d(problem: Problem, x: da.Array) -> Idioms:
    axis = problem.attributes["axis"]
    windows, divisors = with_numpy.windows_of(problem, axis)

    def window_view() -> Any:
        pads = problem.attributes["pads"]
        padded = da.pad(x, chunks.inserted(((0, 0),) * 2, axis, pads)) if any(pads) else x
        view = da.lib.stride_tricks.sliding_window_view(padded, windows.size, axis, automatic_rechunk=False)
        sums = view[(*[slice(None)] * axis, slice(None, None, windows.stride))].sum(-1)
        return sums / divisors.astype(x.dtype).reshape(-1, *[1] * (2 - axis))

    if x.numblocks[axis] == 1:
        sizes = chunks.spliced(x.chunks, axis, (windows.count,))
        yield (
            "map_blocks",
            lambda: x.map_blocks(_on_a_block(with_numpy.avg_pool1d, problem), chunks=sizes, meta=x._meta),
        )
    else:
        yield "sliding_window_view", window_view


_NATIVE: dict[str, Callable[..., Idioms]] = {
    rival.__name__.removeprefix("_"): rival
    for rival in (_index_add, _compare_and_bitpack, _adjacent_difference, _unpack, _pack, _gather, _avg_pool1d)
}

"""Keys, chunk by chunk. Each chunk is numbered by itself, and only the distinct keys so far travel to the next.

So the distinct keys must fit in memory, and come as one chunk. Sorted ids wait for the last chunk's keys.
"""

from itertools import pairwise
from operator import getitem
from typing import NamedTuple

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph, reshaped
from opwright.arrays.dask.selection import outputs_of, unknown
from opwright.core.parameters import Array
from opwright.loops.keys import Factorize


class Found(NamedTuple):
    uniques: list[Array]
    counts: Array | None


def build_factorize(graph: Graph, loop: Factorize) -> list[da.Array]:
    sources = [graph.source(each, (each.size,) if loop.axis is None else None) for each in loop.columns]
    shape = sources[0].array.shape
    axis = (loop.axis or 0) % len(shape)
    (cuts,), whole = chunks.common(*((source.grid[axis],) for source in sources)), chunks.whole(shape)
    found, local_ids, labels = None, [], []
    for span in pairwise(cuts):
        parts = [source.read(chunks.spliced(tuple((0, size) for size in shape), axis, span)) for source in sources]
        local = graph.task(_numbered, axis, loop.counts, *parts)
        merged = graph.task(_merged, axis, found, graph.task(getitem, local, 1))
        found = graph.task(getitem, merged, 1)
        local_ids.append(graph.task(getitem, local, 0))
        labels.append(graph.task(getitem, merged, 0))
    if loop.sort:
        ordered = graph.task(_sorted, axis, found)
        found, ranks = graph.task(getitem, ordered, 1), graph.task(getitem, ordered, 0)
        labels = [graph.task(blocks.taken, ranks, each, 0) for each in labels]
    ids = [graph.task(blocks.taken, *pair, 0) for pair in zip(labels, local_ids, strict=True)]
    uniques = [[graph.task(_uniques, found, place)] for place in range(len(sources))]
    one = unknown((0, 0))
    results = graph.results_on(
        loop.arranged((cuts,), [chunks.spliced(whole, axis, one)] * len(sources), (one,)),
        loop.arranged(ids, uniques, [graph.task(getitem, found, 1)]),
    )
    place = len(sources) if loop.counts else 0
    results[place] = reshaped(results[place], loop.ids.sizes)
    return results


def _factorized(axis: int, columns: list[Array], *, sort: bool = False) -> tuple[Array, list[Array]]:
    ids, *uniques = outputs_of(Factorize(tuple(map(blocks.spec, columns)), axis, sort), *columns)
    return ids, uniques


def _numbered(axis: int, counts: bool, *columns: Array) -> tuple[Array, Found]:
    ids, uniques = _factorized(axis, list(columns))
    return ids, Found(uniques, np.bincount(ids) if counts else None)


def _merged(axis: int, before: Found | None, own: Found) -> tuple[Array, Found]:
    """The ids of a chunk's own keys, and all the keys up to its end."""
    if before is None:
        return np.arange(own.uniques[0].shape[axis]), own
    joined = [np.concatenate(pair, axis) for pair in zip(before.uniques, own.uniques, strict=True)]
    (ids, uniques), known = _factorized(axis, joined), before.uniques[0].shape[axis]
    labels, counts = ids[known:].copy(), None
    if before.counts is not None and own.counts is not None:
        counts = np.pad(before.counts, (0, uniques[0].shape[axis] - known))
        counts[labels] += own.counts
    return labels, Found(uniques, counts)


def _sorted(axis: int, found: Found) -> tuple[Array, Found]:
    (ranks, uniques), counts = _factorized(axis, found.uniques, sort=True), None
    if found.counts is not None:
        counts = np.empty_like(found.counts)
        counts[ranks] = found.counts
    return ranks, Found(uniques, counts)


def _uniques(found: Found, place: int) -> Array:
    return found.uniques[place]


LOOPS = {Factorize: build_factorize}

"""What scatters and gathers share: their indices, and the rounds in which slices travel between chunks.

Any chunk of indices may name any chunk of the indexed array, and a task for each pair would be too many. So each
round cuts the range of slots into `FAN` parts, and for each part merges what `FAN` pieces hold of it. The number
and the size of the pieces stay about the same, and there are as many rounds as the logarithm of the chunk count.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Graph, Node, Source, in_groups
from opwright.core.parameters import Array
from opwright.loops import Gather, Scatter


def read_indices(graph: Graph, loop: Gather | Scatter, indices: Source, grid: Grid) -> list[Node]:
    """Each block of the indices, checked, flat and signed."""
    return [graph.task(_check, loop, box, indices.read(box)) for box in chunks.boxes(grid)]


def _check(loop: Gather | Scatter, box: Box, block: Array) -> Array:
    place = ", ".join(f"{low}:{high}" for low, high in box) or "()"
    replace(loop, indices=blocks.spec(block, f"{loop.indices.name}[{place}]")).check_indices(block)
    return block.ravel() if block.dtype == np.int32 else block.astype(np.int64, copy=False).ravel()


def spans_named(graph: Graph, loop: Gather | Scatter, axis: Borders) -> list[Span]:
    """The chunks that the indices may name. Indices in memory tell which, and are checked at once."""
    spans, indices = list(pairwise(axis)), graph.arrays[loop.indices.name]
    if not isinstance(indices, np.ndarray):
        return spans
    loop.check_indices(indices)
    numbers = np.searchsorted(axis, indices.astype(np.int64).ravel(), "right") - 1
    return [spans[number] for number in np.flatnonzero(np.bincount(numbers))] or spans[:1]


def parts_of(spans: Sequence[Span]) -> list[Sequence[Span]]:
    return in_groups(spans, -(-len(spans) // FAN))


def hull(spans: Sequence[Span]) -> Span:
    return spans[0][0], spans[-1][1]


def dealt(pieces: Sequence[Node]) -> list[Sequence[Node]]:
    """Groups to merge, piece i being in group i modulo their count. Neighbours would pile up if indices are sorted."""
    count = -(-len(pieces) // FAN)
    return [pieces[first::count] for first in range(count)]


def places_within(span: Span, slots: Array) -> Array:
    return np.flatnonzero((slots >= span[0]) & (slots < span[1]))

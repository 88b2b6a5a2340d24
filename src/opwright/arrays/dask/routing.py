"""What scatters and gathers share: their indices, and the rounds in which slices travel between chunks.

Any chunk of indices may name any chunk of the indexed array, and a task for each pair would be too many. So each
round cuts the range of slots into `FAN` parts, and for each part merges what `FAN` pieces hold of it. The number
and the size of the pieces stay about the same, and there are as many rounds as the logarithm of the chunk count.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Graph, Node, Source, in_groups
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indexing import check_indices


class Indices(NamedTuple):
    """An input of indices, and the check of a block of them, which takes the block and its spec."""

    spec: Spec
    check: Callable[[Array, Spec], None]

    @staticmethod
    def into(spec: Spec, indexed: Spec, axis: int) -> "Indices":
        return Indices(spec, partial(check_indices, indexed=indexed, axis=axis))

    def read(self, graph: Graph, source: Source, grid: Grid) -> list[Node]:
        """Each block, checked, flat and signed."""
        return [graph.task(_check, self.spec.name, self.check, box, source.read(box)) for box in chunks.boxes(grid)]

    def spans_named(self, graph: Graph, axis: Borders) -> list[Span]:
        """The chunks that they may name. Indices in memory tell which, and are checked at once."""
        spans, indices = list(pairwise(axis)), graph.arrays[self.spec.name]
        if not isinstance(indices, np.ndarray):
            return spans
        self.check(indices, self.spec)
        numbers = np.searchsorted(axis, indices.astype(np.int64).ravel(), "right") - 1
        return [spans[number] for number in np.flatnonzero(np.bincount(numbers))] or spans[:1]


def _check(name: str, check: Callable[[Array, Spec], None], box: Box, block: Array) -> Array:
    place = ", ".join(f"{low}:{high}" for low, high in box) or "()"
    check(block, blocks.spec(block, f"{name}[{place}]"))
    return block.ravel() if block.dtype == np.int32 else block.astype(np.int64, copy=False).ravel()


def routed(
    pieces: Sequence[Node], spans: Sequence[Span], merge: Callable[..., Node]
) -> Iterator[tuple[Span, Sequence[Node]]]:
    """For each span, pieces that hold all its slots. `merge(span, *pieces)` makes one of what they hold of a span."""
    if len(spans) <= FAN:
        yield from ((span, pieces) for span in spans)
        return
    for part in parts_of(spans):
        yield from routed([merge(hull(part), *group) for group in dealt(pieces)], part, merge)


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

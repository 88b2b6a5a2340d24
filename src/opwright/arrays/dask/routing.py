"""What scatters and gathers share: their indices, and the rounds in which slices travel between chunks.

Any chunk of indices may name any chunk of the indexed array, and a task for each pair would be too many. So each
round cuts the range of slots into `FAN` parts, and for each part merges what `FAN` pieces hold of it. The number
and the size of the pieces stay about the same, and there are as many rounds as the logarithm of the chunk count.
Indices in memory tell which chunks each block names, and a block that names few skips the rounds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from statistics import median
from typing import NamedTuple

import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Graph, Node, in_groups
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indexing import check_indices

MOST_DIRECT = 2 * FAN
"""How many chunks a block of indices may meet without rounds."""


class Requests(NamedTuple):
    """Blocks of indices: checked, flat and signed."""

    nodes: list[Node]
    slots: list[Array] | None
    """For indices in memory, the distinct ones of each block, rising."""

    def spans(self, axis: Borders) -> list[list[Span]]:
        """For each block, the chunks that it may name."""
        spans, borders = list(pairwise(axis)), np.array(axis)
        if self.slots is None:
            return [spans] * len(self.nodes)
        return [[spans[number] for number in _chunks_named(borders, slots)] for slots in self.slots]

    def borders(self, length: int) -> Borders:
        """Cuts an axis where the blocks that name its slots change, as far as each block still names few chunks."""
        cuts: set[int] = set()
        for slots in filter(len, self.slots or ()):
            gaps = np.flatnonzero(np.diff(slots) > 1)
            gaps = gaps if len(gaps) < MOST_DIRECT else gaps[:0]
            starts, ends = slots[[0, *gaps + 1]], slots[[*gaps, -1]] + 1
            if 4 * (ends - starts).sum() <= 3 * length:
                cuts.update(starts.tolist(), ends.tolist())
        axis = chunks.borders(cuts, length)
        while len(axis) > 2 and median(map(len, self.spans(axis))) > MOST_DIRECT:
            axis = chunks.borders(axis[::2], length)
        return axis


class Indices(NamedTuple):
    """An input of indices, and the check of a block of them, which takes the block and its spec."""

    spec: Spec
    check: Callable[[Array, Spec], None]

    @staticmethod
    def into(spec: Spec, indexed: Spec, axis: int) -> "Indices":
        return Indices(spec, partial(check_indices, indexed=indexed, axis=axis))

    def read(self, graph: Graph, grid: Grid) -> Requests:
        """Indices in memory are checked at once."""
        indices, boxes = graph.arrays[self.spec.name], chunks.boxes(grid)
        if not isinstance(indices, np.ndarray):
            source = graph.source(self.spec)
            return Requests(
                [graph.task(_check, self.spec.name, self.check, box, source.read(box)) for box in boxes], None
            )
        self.check(indices, self.spec)
        parts = [_flat(np.array(indices[tuple(starmap(slice, box))])) for box in boxes]
        return Requests([graph.constant(part) for part in parts], list(map(_distinct, parts)))


def _distinct(slots: Array) -> Array:
    """`numpy.unique`, in one pass where the slots are close together."""
    if not slots.size or (low := int(slots.min())) + len(slots) <= slots.max():
        return np.unique(slots)
    return np.flatnonzero(np.bincount(slots - low)) + low


def _chunks_named(borders: Array, slots: Array) -> list[int]:
    if not slots.size:
        return []
    first, last = borders.searchsorted(slots[[0, -1]], "right") - 1
    numbers: list[int] = (first + np.flatnonzero(np.diff(slots.searchsorted(borders[first : last + 2])))).tolist()
    return numbers


def _check(name: str, check: Callable[[Array, Spec], None], box: Box, block: Array) -> Array:
    place = ", ".join(f"{low}:{high}" for low, high in box) or "()"
    check(block, blocks.spec(block, f"{name}[{place}]"))
    return _flat(block)


def _flat(block: Array) -> Array:
    return block.ravel() if block.dtype == np.int32 else block.astype(np.int64, copy=False).ravel()


def union(named: Sequence[Sequence[Span]]) -> list[Span]:
    # Indices that are not in memory share one list.
    return sorted(set().union(*{id(spans): spans for spans in named}.values()))


def routed(
    pieces: Sequence[Node], named: Sequence[Sequence[Span]], merge: Callable[..., Node]
) -> dict[Span, list[Node]]:
    """For each span, pieces that hold all its slots. `merge(span, *pieces)` makes one of what they hold of a span."""
    arrived: dict[Span, list[Node]] = defaultdict(list)
    scattered = [place for place, spans in enumerate(named) if len(spans) > MOST_DIRECT]
    for span, merged in _in_rounds([pieces[i] for i in scattered], union([named[i] for i in scattered]), merge):
        arrived[span] += merged
    for piece, spans in zip(pieces, named, strict=True):
        for span in spans if len(spans) <= MOST_DIRECT else ():
            arrived[span].append(piece)
    return arrived


def _in_rounds(
    pieces: Sequence[Node], spans: Sequence[Span], merge: Callable[..., Node]
) -> Iterator[tuple[Span, Sequence[Node]]]:
    if len(spans) <= FAN:
        yield from ((span, pieces) for span in spans)
        return
    for part in parts_of(spans):
        yield from _in_rounds([merge(hull(part), *group) for group in dealt(pieces)], part, merge)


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

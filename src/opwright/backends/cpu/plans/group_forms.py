"""What the strategies for reducing groups share: a job's arrays, the form of its entries, and its vectors' width."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from opwright.backends.cpu.jobs import ceil_div
from opwright.backends.cpu.plans import sort
from opwright.core.dtypes import DType
from opwright.loops.groups import GroupReduce
from opwright.scalar.expression import constant_word
from opwright.scalar.folds import Fold

VALUES, IDS, SOURCES, WEIGHTS, ORDER, OFFSETS, RESULT, TABLES = range(8)

REGISTER_BYTES = 256
"""As much state as a kernel can keep in registers."""

Run = Callable[..., int]
"""Takes the arrays up to RESULT, with any array in place of one that is missing, and returns 1 for bad data."""


class Entries(NamedTuple):
    dtype: DType
    result: DType
    sources: DType | None
    weights: Literal["row", "head"] | None
    """What one weight serves."""
    head_width: int
    """If a strip may span several heads, their width; otherwise 0."""


def entries_of(loop: GroupReduce) -> Entries:
    sources = sort.index_dtype(loop.sources) if loop.sources else None
    if loop.heads == 1:
        return Entries(loop.values.dtype, loop.result.dtype, sources, "row" if loop.weights else None, 0)
    width = loop.values.around(loop.axis)[2] // loop.heads
    spans = width in (1, 2, 4, 8, 16, 32) and 2 * width <= lane_choices(loop.fold(knows_counts=True), REGISTER_BYTES)[0]
    return Entries(loop.values.dtype, loop.result.dtype, sources, "head", width * spans)


def lane_choices(fold: Fold, most_bytes: int) -> list[int]:
    """The fields of a strip take at most `most_bytes`, if they are that wide."""
    most = max(8, most_bytes // (len(fold.start) * fold.dtype.size))
    return [lanes for lanes in (64, 32, 16, 8, 4, 3, 2, 1) if lanes <= most]


def lanes_for(width: int, choices: list[int]) -> int:
    """The last strip overlaps the one before, and each has an overhead of about a vector."""
    return min((lanes for lanes in choices if lanes <= width), key=lambda lanes: ceil_div(width, lanes) * (lanes + 8))


def finishing_words(loop: GroupReduce) -> tuple[int, int]:
    return constant_word(loop.filler), loop.ddof


def work_of(loop: GroupReduce) -> int:
    # An entry at a random place costs about as much as streaming 16 bytes, however narrow it is.
    outer, _, inner = loop.values.around(loop.axis)
    effort = {"var": 4, "logsumexp": 8}.get(loop.reduce, 2)
    return outer * loop.count * (effort * inner * loop.values.dtype.size + 16) + loop.result.nbytes

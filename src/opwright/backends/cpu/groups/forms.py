"""What the strategies for folding by index share: the work, a job's arrays, and the form of its entries."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.core.dtypes import DType, float64
from opwright.loops.groups import GroupReduce, term_type
from opwright.scalar.expression import constant, constant_word
from opwright.scalar.folds import Fold

TARGET, IDS, VALUES, RESULT, ORDER, OFFSETS, SOURCES, WEIGHTS = range(8)
TABLES = ORDER
"""No strategy needs both."""

REGISTER_BYTES = 256
"""As much state as a kernel can keep in registers."""

STACK_BYTES = 4096
"""A job with no scratch has this much on the stack, which a tiny call need not allocate."""

Run = Callable[..., int]
"""Takes those arrays, as far as it needs them and with any array for a missing one. Returns 1 for bad data."""


@cache
def altered(fold: Fold, **fields: Any) -> Fold:
    """`replace`, with one object for equal folds. Building their expressions would take most of a plan's time."""
    return replace(fold, **fields)


def word_type(dtype: DType) -> DType:
    """That in which a constant reaches a kernel, which may fold in both float32 and float64."""
    return float64 if dtype.kind == "float" else dtype


@dataclass(frozen=True)
class Folding(GroupReduce):
    """A reduction by groups, or a scatter, as the kernels see it."""

    scale: float | None = None
    """If given, each sum starts from its slice of a target, and each entry is first multiplied by this."""
    spacing: tuple[int, int] | None = None
    """For a scatter in place, into slices that are each dense but lie apart: their pitch, and their outer rows'."""
    wide: bool = False
    """Whether float32 arithmetic is done in float64."""

    @classmethod
    def of(cls, loop: GroupReduce) -> "Folding":
        return cls(**{field.name: getattr(loop, field.name) for field in fields(loop)})

    @property
    def adds(self) -> bool:
        return self.scale is not None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.values.around(self.axis)

    def fold(self, *, knows_counts: bool = False) -> Fold:
        fold = super().fold(knows_counts=knows_counts)
        dtype = term_type(self.values.dtype, self.count) if self.adds else fold.dtype
        return altered(fold, dtype=float64 if self.wide else dtype)

    @property
    def result_pitches(self) -> tuple[int, int]:
        """In elements, from one slice to the next, and from one outer row to the next."""
        pitch = self.shape[2] * len(self.fold().finished)
        return self.spacing or (pitch, self.size * pitch)

    @property
    def words(self) -> tuple[int, int, int]:
        """The constants `fill`, `ddof` and `scale`."""
        fill, scale = self.filler, 1 if self.scale is None else self.scale
        fill, factor = constant(fill.payload, word_type(fill.dtype)), constant(scale, word_type(self.fold().dtype))
        return constant_word(fill), self.ddof, constant_word(factor)

    @property
    def work(self) -> int:
        # An entry at a random place costs about as much as streaming 16 bytes, however narrow it is.
        (outer, _, inner), effort = self.shape, {"var": 4, "logsumexp": 8}.get(self.reduce, 2)
        return outer * self.count * (effort * inner * self.values.dtype.size + 16) + self.result.nbytes


class Entries(NamedTuple):
    dtype: DType
    result: DType
    adds: bool
    sources: DType | None
    weights: Literal["row", "head"] | None
    """What one weight serves."""
    head_width: int
    """If a strip may span several heads, their width; otherwise 0."""
    absorbing: bool


def entries_of(loop: Folding) -> Entries:
    form = loop.values.dtype, loop.result.dtype, loop.adds, sort.index_dtype(loop.sources) if loop.sources else None
    if loop.heads == 1:
        return Entries(*form, "row" if loop.weights else None, 0, loop.absorbing)
    width = loop.shape[2] // loop.heads
    spans = width in (1, 2, 4, 8, 16, 32) and 2 * width <= lane_choices(loop.fold(knows_counts=True), REGISTER_BYTES)[0]
    return Entries(*form, "head", width * spans, loop.absorbing)


def lane_choices(fold: Fold, most_bytes: int) -> list[int]:
    """The fields of a strip take at most `most_bytes`, if they are that wide."""
    most = max(8, most_bytes // (len(fold.start) * fold.dtype.size))
    return [lanes for lanes in (64, 32, 16, 8, 4, 3, 2, 1) if lanes <= most]


def lanes_for(width: int, choices: list[int]) -> int:
    """The last strip overlaps the one before, and each has an overhead of about a vector."""
    return min((lanes for lanes in choices if lanes <= width), key=lambda lanes: ceil_div(width, lanes) * (lanes + 8))

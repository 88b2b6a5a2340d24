"""What the strategies for folding by index share: the work, a job's arrays and sizes, and when to fold in float64.

A float32 sum drifts if its group is long. Segments know each group's length. Tables count their entries as they are
filled, and give up at one too many, so that the call starts again in float64. But a single table of plain sums may be
the caller's array, so its ids are counted first. Either strategy gives up at a mean or a variance that is not finite.
"""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from opwright.backends.cpu import sum_order
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import Placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, as_dtype, float64
from opwright.core.groups import SortedSpec
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.groups import GroupReduce, term_type
from opwright.scalar.expression import constant, constant_word
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

STACK_BYTES = 4096
"""A job with no scratch has this much on the stack, which a tiny call need not allocate."""
FEWEST_COUNTERS = 32

# Fewer are quicker to convert than their own variant is to load.
_FEWEST_READ_AS_THEY_LIE = 1 << 16
_EFFORT = {"var": 4, "std": 4, "logsumexp": 8}


class Arrays(NamedTuple):
    """A job's. All but the target and the values are dense. The ids stand in for any that is missing."""

    target: Array
    ids: Array
    values: Array
    result: Array
    order: Array
    offsets: Array
    sources: Array
    weights: Array
    tables: Array


Run = Callable[[Arrays], int]
"""Returns 1 for a bad index, or if it gives up."""


class Constants(NamedTuple):
    fill: int
    ddof: int
    scale: int


class Pitches(NamedTuple):
    """In elements, from one slice to the next, and from one outer row to the next."""

    pitch: int
    outer_pitch: int


class CommonSizes(NamedTuple):
    entries: int
    groups: int
    rows: int
    """The slices of the values."""
    inner: int
    values: Placement
    result: Pitches
    target_layout: Address
    constants: Constants


class Entries(NamedTuple):
    """The form of the entries, which is part of each variant."""

    dtype: DType
    result: DType
    adds: bool
    sources: DType | None
    weights: Literal["row", "head"] | None
    """What one weight serves."""
    head_width: int
    """If a strip may span several heads, their width; otherwise 0."""
    absorbing: bool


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
    spacing: Pitches | None = None
    """For a scatter in place, into slices that are each dense but lie apart."""
    wide: bool = False
    """Whether float32 arithmetic is done in float64."""

    @classmethod
    def of(cls, loop: GroupReduce) -> "Folding":
        return cls(**{field.name: getattr(loop, field.name) for field in fields(loop)})

    @property
    def adds(self) -> bool:
        return self.scale is not None

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.values.around(self.axis)

    @cached_property
    def index(self) -> DType:
        """The type in which kernels read the ids. Many are read as they lie, as signed integers of their width."""
        own = self.ids.dtype
        if self.adds or not own.is_integer or self.shape[0] != 1 or self.count < _FEWEST_READ_AS_THEY_LIE:
            return sort.index_dtype(self.ids)
        signed = as_dtype(f"int{8 * own.size}")
        # An unsigned id that turns negative is then out of range anyway.
        return signed if signed == own or self.size <= signed.limits[1] else sort.index_dtype(self.ids)

    def fold(self, *, knows_counts: bool = False) -> Fold:
        fold = super().fold(knows_counts=knows_counts)
        dtype = term_type(self.values.dtype, self.count) if self.adds else fold.dtype
        return altered(fold, dtype=float64 if self.wide else dtype)

    @property
    def may_drift(self) -> bool:
        return self.fold().drifts and self.count > MOST_FLOAT32_TERMS

    @property
    def has_counts(self) -> bool:
        """Whether its tables count each group's entries in any case."""
        return self.fold().has_moments or self.fold().counts != "unused"

    @cached_property
    def work(self) -> int:
        # An entry at a random place costs about as much as streaming 16 bytes, however narrow it is.
        outer, _, inner = self.shape
        entry_cost = (
            inner * (sum(_EFFORT.get(each, 2) for each in self.joint or [self.reduce]) * self.values.dtype.size) + 16
        )
        return outer * self.count * entry_cost + self.result.nbytes

    @cached_property
    def entries(self) -> Entries:
        weights: Literal["row", "head"] | None = "row" if self.weights else None
        head_width = 0
        if self.heads != 1:
            weights, width = "head", self.shape[2] // self.heads
            widest_strip = lanes_in_registers(self.fold(knows_counts=True))[0]
            head_width = int(width) if width <= widest_strip // 2 and width & width - 1 == 0 else 0
        sources = sort.index_dtype(self.sources) if self.sources else None
        return Entries(
            self.values.dtype.as_number,
            self.result.dtype.as_number,
            self.adds,
            sources,
            weights,
            head_width,
            self.absorbing,
        )

    @property
    def result_pitches(self) -> Pitches:
        pitch = self.shape[2] * len(self.fold().finished)
        return self.spacing or Pitches(pitch=pitch, outer_pitch=self.size * pitch)

    def common_sizes(self, values: Placement, target_layout: Address = None) -> CommonSizes:
        fill = constant(self.filler.payload, word_type(self.filler.dtype))
        scale = constant(1 if self.scale is None else self.scale, word_type(self.fold().dtype))
        return CommonSizes(
            entries=self.count,
            groups=self.size,
            rows=self.shape[1],
            inner=self.shape[2],
            values=values,
            result=self.result_pitches,
            target_layout=target_layout,
            constants=Constants(fill=constant_word(fill), ddof=self.ddof, scale=constant_word(scale)),
        )


def fold_job(variant: Variant, sizes: Sequence[Any], *, blocks: int, work: int, scratch: int = 0) -> Run:
    needed = scratch if scratch > STACK_BYTES else 0
    launch = job(variant, sizes, blocks=blocks, work=work, scratch=needed, result=Arrays._fields.index("result"))
    return lambda arrays: launch(*arrays)


def arranger(loop: Folding, inputs: Sequence[Meta], *names: str) -> Callable[[Sequence[Array]], Arrays]:
    """A function from a step's arrays to a job's. The first have these names, and the others come in a loop's order."""
    specs = {"ids": loop.ids, "sources": loop.sources, "weights": loop.weights}
    if isinstance(loop.ids, SortedSpec):
        specs |= {"order": loop.ids.order, "offsets": loop.ids.offsets}
    names += tuple(name for name, spec in specs.items() if spec and name not in names)
    densifiers = {
        name: sort.densifier(model, as_dtype(model.dtype) if name == "weights" else sort.index_dtype(spec))
        for name, model in zip(names, inputs, strict=False)
        if (spec := specs.get(name))
    }

    ids = inputs[names.index("ids")]
    if ids.dtype.kind in "iu" and ids.itemsize == loop.index.size:
        densifiers["ids"] = sort.densifier(ids, loop.ids.dtype)

    def arrange(given: Sequence[Array]) -> Arrays:
        found = dict(zip(names, given, strict=False), result=given[-1])
        found |= {name: dense(found[name]) for name, dense in densifiers.items()}
        return Arrays._make(found.get(name, found["ids"]) for name in Arrays._fields)

    return arrange


def after_checking(loop: Folding, run: Run) -> Run:
    """The kernels refuse a bad id too, but by then they may have written to the caller's own array."""
    check = sort.range_check(loop.index, loop.count, loop.size)
    return lambda arrays: check(arrays.ids) or run(arrays)


def lane_choices(fold: Fold, most_bytes: int) -> list[int]:
    """Falling. The fields of a strip take at most `most_bytes`, if they are that wide."""
    most = max(8, most_bytes // (len(fold.start) * fold.dtype.size))
    return [lanes for lanes in (128, 64, 32, 16, 8, 4, 3, 2, 1) if lanes <= most]


def lanes_in_registers(fold: Fold) -> list[int]:
    """The choices whose state a kernel can keep there. They differ between machines, so no sum may rest on them."""
    from opwright.backends.cpu.jit.target import register_bytes

    return lane_choices(fold, 8 * max(32, register_bytes()))


def lanes_for(width: int, choices: Sequence[int], overhead: int = 8) -> int:
    """The widest strip that fits, or the next. The last overlaps the one before. Each costs `overhead` more lanes."""
    fitting = [lanes for lanes in choices if lanes <= width]
    return min(fitting[:2], key=lambda lanes: ceil_div(width, lanes) * (lanes + overhead))


class FinderSizes(NamedTuple):
    entries: int
    groups: int
    share_entries: int
    counters: int
    most: int
    """Entries for one counter."""


def counters_for(entries: int, groups: int, most: int) -> int:
    """Many groups share counters, which then stay in the cache. They are a third full at most, on average."""
    wanted = lesser(groups, greater(3 * entries // most, sum_order.CACHED_COUNTERS))
    return 1 << (greater(wanted, FEWEST_COUNTERS) - 1).bit_length()


def long_group_finder(loop: Folding, tables: int = 1) -> Job:
    """A function of the ids that gives 1 if a group may be long in one of the tables, or an id is out of range."""
    # Where counting is much of the work, threads share it, and each share allows a group its part of the entries.
    is_shared = tables == 1 and loop.count >= greater(sum_order.FEWEST_COUNTED_IN_SHARES, loop.values.size // 16)
    shares = sum_order.COUNTING_SHARES if is_shared else tables
    entries, most = ceil_div(loop.count, shares), MOST_FLOAT32_TERMS // (shares // tables)
    counters = counters_for(entries, loop.size, most)
    sizes = FinderSizes(entries=loop.count, groups=loop.size, share_entries=entries, counters=counters, most=most)
    variant = Variant("groups.counts_kernel.finds_long", (loop.index,))
    return job(variant, sizes, blocks=shares, work=16 * loop.count, scratch=counters)


def is_always_wide(loop: Folding, tables: int) -> bool:
    """Whether counting is not worth its cost: a long group is likely, or float64 is cheaper for so narrow a slice."""
    outer, _, inner = loop.shape
    if not loop.may_drift:
        return False
    if 2 * loop.count > MOST_FLOAT32_TERMS * loop.size * tables:
        return True
    if loop.reduce not in ("sum", "mean") or outer * inner > 4:
        return False
    if tables > 1 and not loop.has_counts:
        return True
    return loop.size <= loop.count and 4 * inner * loop.size <= sum_order.CACHED_TABLE_BYTES


def _deferred(plan: Callable[[], Run]) -> Run:
    """It is planned, and so compiled, only for a call that needs it. The context says whose threads to plan for."""
    context = copy_context()
    return lambda arrays: context.copy().run(plan)(arrays)


def or_else(usual: Run, plan_other: Callable[[], Run]) -> Run:
    """The other runs if the usual one gives up."""
    other = _deferred(plan_other)
    return lambda arrays: usual(arrays) and other(arrays)


def unless(finds: Job, usual: Run, plan_other: Callable[[], Run]) -> Run:
    """The other runs in its place if `finds` gives 1 for the ids."""
    other = _deferred(plan_other)
    return lambda arrays: (other if finds(arrays.ids) else usual)(arrays)


def unless_long(loop: Folding, usual: Run, plan_other: Callable[[], Run]) -> Run:
    """The other runs in its place if a group may be long."""
    return unless(long_group_finder(loop), usual, plan_other) if loop.may_drift else usual


def without_drift(
    loop: Folding, tables: int, plan: Callable[[Folding], Run], plan_for_checked: Callable[[Folding], Run] | None = None
) -> Run:
    """A group counts as long by its entries in any one of the `tables`. With none, the strategy is segments.

    Counting the ids also checks their range, so what follows it may be planned for checked ids.
    """

    def plan_wide() -> Run:
        return plan(replace(loop, wide=True))

    counts = tables > 0 and loop.may_drift
    if not counts and not loop.fold().averages:
        return plan(loop)
    if counts and is_always_wide(loop, tables):
        return plan_wide()
    if tables == 1 and not loop.has_counts:
        return unless_long(loop, (plan_for_checked or plan)(loop), plan_wide)
    return or_else(plan(loop), plan_wide)

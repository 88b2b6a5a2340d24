"""Planning reductions: which fold an operator needs, whether it takes one pass or two, and the jobs of a pass."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions import views
from opwright.backends.cpu.reductions.tiling import (
    MOST_LANES,
    Phase,
    Segments,
    Tiling,
    column_lanes,
    even_width,
    in_phases,
    phase_job,
    tiled,
)
from opwright.backends.cpu.reductions.views import Source, View
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import BY_NAME, DType, bool_, float64, int64, uint8, uint64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.layout import Reshape
from opwright.loops.reductions import Reduce
from opwright.scalar.expression import constant, constant_word
from opwright.scalar.folds import Fold, Rescaled, Unscaled, may_overflow

Kind = str | tuple[Fold, Fold]
"""A name that `folds_kernel.fold_for` knows, or the folds of the near and the far states."""

GATHERED_COLUMNS, ACROSS_DEPTH = 512, 8
"""Across columns: the most that are gathered at once, and how many lines a near state takes in at once."""

_PROBED = 1024
# Results may be put in order afterwards if the input is this many times as large.
_LEAST_SHRINKING = 4
# The near states in one line of a tile.
_ACROSS_BYTES = {"long": 4096, "short": 2048}
_LEAST_SHARED_COLUMNS, _ENOUGH_CHAINS = 256, 8


class Operands(NamedTuple):
    """What lets one variant serve every length, and minima and maxima, with signs and without."""

    divisor: int = 1
    flip: int = 0
    """The bits to invert in each term, so that the extreme is the greatest."""
    mask: int = 0
    """The bits that make an element true."""
    must_settle: int = 0
    """Whether the kernel returns 1 if further terms could change the result."""
    ddof: int = 0
    """The bits of a float64."""
    field_pitch: int = 0
    """For raw states, the distance from one field's results to the next one's."""


class Across(NamedTuple):
    """For columns that are summed in the order of rows."""

    states: int = 0
    """The room for near states."""
    ahead: int = 0


class Sizes(NamedTuple):
    tiling: Tiling
    phase: int
    operands: Operands = Operands()
    across: Across = Across()


class Folding(NamedTuple):
    """A kind of fold, and the types of the source, of the near states and of the result."""

    kind: Kind
    source: DType
    near: DType
    result: DType
    operands: Operands = Operands()

    @property
    def rounds(self) -> bool:
        """Whether the order of the terms may show in the result."""
        if isinstance(self.kind, tuple):
            return not self.locates
        return self.kind.endswith(("add", "mean", "multiply")) and self.near.kind == "float"

    @property
    def locates(self) -> bool:
        return self.kind[0].locates if isinstance(self.kind, tuple) else self.kind.startswith("first")

    @property
    def parts(self) -> int:
        """How many numbers a state has."""
        if isinstance(self.kind, tuple):
            return len(self.kind[0].start)
        return 1 + (self.locates or self.kind == "scaled mean" or (self.kind == "multiply" and self.rounds))

    @property
    def first_try(self) -> "Folding":
        """A quicker one, if there is one, whose `fallback` is this."""
        if isinstance(fold := self.kind[0], Rescaled) and fold.reduce in ("mean", "norm") and not fold.raw:
            return self._replace(kind=(Unscaled(fold.reduce, fold.dtype, fold.skip_nan, fold.counts),) * 2)
        return self

    @property
    def fallback(self) -> "Folding | None":
        """For a call in which this one finds that a result may have left the range. The others keep their bits."""
        if isinstance(fold := self.kind[0], Unscaled):
            return self._replace(kind=(Rescaled(fold.reduce, fold.dtype, fold.skip_nan, fold.counts),) * 2)
        if self.kind == "multiply" and self.rounds:
            product = Fold("prod", self.near, False, "unused")
            return self._replace(kind=(product, product.carried))
        return self._replace(kind="scaled mean") if self.kind == "mean" and may_overflow(self.source) else None

    def variant(self, strategy: str) -> Variant:
        return Variant("reductions.reduce_kernel.reduce", (self.kind, self.source, self.near, self.result, strategy))

    def tiled(self, source: Source, widest: int = sum_order.WIDEST_REDUCE_TILE, multiple: int = MOST_LANES) -> Tiling:
        far = self.result if self.result.is_integer else int64
        lanes = column_lanes(self.near, self.near if self.kind in ("truth", "greatest") else far)
        return tiled(source, self.source, lanes, even_width(source.view.inner, widest, multiple), parts=self.parts)


def wrapping(dtype: DType) -> DType:
    """Sums and products in 64 bits have the same bits with a sign as without."""
    return int64 if dtype == uint64 else dtype


def near_sum(source: DType, far: DType) -> DType:
    """The narrowest type in which 255 terms can be added."""
    if source.kind == "float":
        return source.compute
    if source.size > 2:
        return far
    return uint8 if source == bool_ else BY_NAME[f"{source.kind}{16 * source.size}"]


def _arithmetic(loop: Reduce) -> Folding:
    source, result = loop.source.dtype, wrapping(loop.result.dtype)
    far, source = (float64, source) if result.kind == "float" else (result, wrapping(source))
    if loop.combine == "multiply":
        return Folding("multiply", source, result.compute, result)
    kind = "add" if loop.divisor == 1 else "mean"
    return Folding(kind, source, near_sum(source, far), result, Operands(divisor=loop.divisor))


def _extreme(loop: Reduce) -> Folding:
    given, least = loop.source.dtype, loop.combine in ("minimum", "argmin")
    is_truth = given == bool_ or loop.is_truth
    source = given if given.kind == "float" and not is_truth else BY_NAME[f"int{8 * given.size}"]
    sign = -1 << 8 * source.compute.size - 1
    if is_truth:
        kind, result, operands = "truth", uint8, Operands(flip=-least, mask=~sign if given.kind == "float" else -1)
    else:
        flip = sign * least if given.kind == "float" else -least ^ sign * (given.kind == "uint")
        kind, result, operands = "greatest", source, Operands(flip=flip)
    if loop.locates:
        kind, result = f"first {kind}", int64
    return Folding(kind, source, source.compute, result, operands)


def _described(loop: Reduce) -> Folding:
    fold = loop.fold
    ddof, field_pitch = (
        constant_word(constant(loop.ddof, float64)),
        loop.result.size // len(fold.start) if loop.raw else 0,
    )
    operands = Operands(ddof=ddof, field_pitch=field_pitch)
    return Folding((fold, fold.carried), loop.source.dtype, fold.dtype, loop.result.dtype, operands)


def folding_of(loop: Reduce) -> Folding:
    shortcut = _arithmetic if loop.combine in ("add", "multiply") else _extreme
    return shortcut(loop) if loop.is_plain else _described(loop)


def prepare(loop: Reduce, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not all(size for axis, size in enumerate(loop.source.sizes) if axis not in loop.axes):
        return lambda source, out: None
    return _reduction(folding_of(loop).first_try, inputs[0], loop.source.sizes, loop.axes)


def _reduction(folding: Folding, array: Meta, shape: Sequence[int], axes: Sequence[int]) -> Step:
    if along := first_pass_axes(folding, shape, axes):
        source, step = _pass(folding._replace(result=float64, operands=Operands()), array, shape, along)
        second = folding._replace(source=float64, near=float64)
        rest = [place for place, axis in enumerate(sorted(source.kept)) if axis in axes]
        return _then(step, source, shape, float64, lambda sums: _reduction(second, sums, sums.shape, rest))
    source, step = _pass(folding, array, shape, axes)
    if source.kept == sorted(source.kept):
        return step

    def put_in_order(results: Meta) -> Step:
        spec = Spec(results.shape, folding.result)
        return copy.prepare(Reshape(spec, spec), [results], None)

    return _then(step, source, shape, folding.result, put_in_order)


def first_pass_axes(folding: Folding, shape: Sequence[int], axes: Sequence[int]) -> Sequence[int]:
    """The fewest adjacent axes that make a long row, of a large sum over several. None if one pass will do.

    A sum in C order could not follow any other layout. One over these axes can, and leaves little for a second pass.
    """
    # Only sums can take two passes. A partial product could leave the range of float64.
    if not (folding.rounds and folding.kind in ("add", "mean")):
        return []
    long = views.long_axes(shape)
    reduced = {*long} & {*axes}
    if len(reduced) < 2 or math.prod(shape) < sum_order.FEWEST_IN_TWO_PASSES:
        return []
    runs = [long[end - count : end] for count in range(1, len(long)) for end in range(len(long), count - 1, -1)]
    for least in sum_order.FIRST_PASS_LENGTHS:
        for run in runs:
            if {*run} <= reduced and math.prod(shape[axis] for axis in run) >= least:
                return run if len(run) < len(reduced) else []
    return []


def _then(first: Step, source: Source, shape: Sequence[int], dtype: DType, plan: Callable[[Meta], Step]) -> Step:
    """`first` leaves its results aside. `plan` gets them with their axes in order, and gives the step that follows."""
    results = Meta([shape[axis] for axis in source.kept], dtype.numpy)
    allocate = allocator_for(results.shape, dtype.numpy)
    second = plan(results.transpose([source.kept.index(axis) for axis in sorted(source.kept)]))

    def step(array: Array, out: Array) -> None:
        first(array, aside := allocate())
        second(aside, out)

    return step


def _sums_as_rows(dense: View) -> bool:
    """Whether a float sum takes its terms in the order of a row, and not one by one."""
    return dense.inner == 1 or dense.length > sum_order.LONGEST_PLAIN_COLUMN


def _pass(folding: Folding, array: Meta, shape: Sequence[int], axes: Sequence[int]) -> tuple[Source, Step]:
    """The view that a dense input would have sets the order of a float sum, however this one lies."""
    dense = View.of(shape, axes)
    any_order = not (folding.rounds or folding.locates)
    shrinks = array.is_dense or dense.terms * folding.source.size >= _LEAST_SHRINKING * folding.result.size
    reorders_results = shrinks and not folding.operands.field_pitch
    source = views.in_memory_order(array, shape, axes, reorders_terms=any_order, reorders_results=reorders_results)
    source = views.tiny_rows_as_columns(source, array)
    # Terms that are added one by one cannot be added along a row.
    if folding.rounds and source.view.inner == 1 and not _sums_as_rows(dense):
        source = views.in_c_order(array, shape, axes)

    whole = _jobs(folding, source, dense)
    if fallback := folding.fallback:
        # It is planned, and so compiled, only for a call that needs it.
        return source, lambda x, out: whole(x, out) and _jobs(fallback, source, dense)(x, out)
    if folding.kind in ("truth", "first truth") and not source.kept and source.view.length >= 64 * _PROBED:
        # The first elements often settle the answer, sooner than another thread could wake.
        start = source._replace(view=source.view._replace(length=_PROBED, repeated=()))
        probe = _jobs(folding._replace(operands=folding.operands._replace(must_settle=1)), start, dense)
        return source, lambda x, out: probe(x, out) and whole(x, out)
    return source, whole


def _jobs(folding: Folding, source: Source, dense: View) -> Job:
    view, across = source.view, Across()
    strategy: str = view.strategy
    if folding.rounds:
        model = dense.as_rows() if dense.inner > 1 and _sums_as_rows(dense) else dense
        segments = _segmented(folding, Source(model)).segments
        if model.inner == 1 < view.inner:
            strategy, (tiling, across) = f"{model.strategy} across", _across(folding, source, segments, model.strategy)
        else:
            tiling = folding.tiled(source)._replace(segments=segments)
    else:
        tiling = _segmented(folding, source)

    if source.layout is not None and source.grain is None and view.inner == 1:
        tiling = tiling.with_half_patches()

    cost = folding.near.size * folding.parts
    if strategy.endswith("across"):
        gathered = 0 if source.layout is None else ACROSS_DEPTH * GATHERED_COLUMNS
        scratch = across.states * cost + gathered * folding.source.size
    else:
        scratch = tiling.patches.room * folding.source.size

    def in_phase(phase: Phase) -> Job:
        sizes = Sizes(tiling=tiling, phase=phase, operands=folding.operands, across=across)
        return phase_job(folding.variant(strategy), sizes, cost, scratch)

    fits_registers = strategy.startswith("short") or (strategy == "columns" and view.length <= tiling.patches.band)
    if fits_registers and view.repeats == 1 and view.length:
        return in_phase(Phase.DIRECT)
    if tiling.segments.total == 1:
        return in_phase(Phase.WHOLE)
    return in_phases(tiling, [in_phase(Phase.MEASURE), in_phase(Phase.MERGE)])


def _segmented(folding: Folding, source: Source) -> Tiling:
    view, tiling = source.view, folding.tiled(source)
    if tiling.is_read_at_once:
        return tiling
    if folding.rounds and view.strategy == "long" and 1 < tiling.tiles.total < sum_order.SEGMENTED_BLOCKS:
        count = _segments_of_rows(view, are_few=tiling.tiles.total < sum_order.FEW_ROWS)
    else:
        count = tiling.segments_worth(sum_order.SHORTEST_REDUCE_SEGMENT, folding.source)
    return tiling.in_segments(greater(count, ceil_div(view.terms, sum_order.LONGEST_SEGMENT[view.strategy])))


def _segments_of_rows(view: View, are_few: bool) -> int:
    """Enough for the threads even if these rows lie in memory as columns, and so make only one tile."""
    terms_each = sum_order.FEW_ROWS_SEGMENT if are_few else sum_order.MANY_ROWS_SEGMENT
    count = lesser(sum_order.SEGMENTED_BLOCKS, view.terms // terms_each, view.elements // sum_order.ROWS_BLOCK)
    return count if are_few or count >= sum_order.FEWEST_MANY_ROWS_SEGMENTS else 1


def _across(folding: Folding, source: Source, segments: Segments, rows: str) -> tuple[Tiling, Across]:
    """For columns that are summed as long or short `rows` are. Tiles set no order, so they may follow the threads."""
    view, near, source = source.view, folding.near, source._replace(grain=None)
    lanes = sum_order.ROW_VECTOR_BYTES // near.size * (sum_order.CHAINS if rows == "long" else 1)
    tiling = folding.tiled(source, _ACROSS_BYTES[rows] // near.size, 32)._replace(segments=segments)

    threads = threads_for(view.elements * near.size)
    if threads > 1 and tiling.blocks < 3 * threads and tiling.blocks % threads:
        chain = lanes * sum_order.LONGEST_CHAIN
        chains, is_narrow = ceil_div(view.length, chain), view.inner < _LEAST_SHARED_COLUMNS * threads
        enough = lesser((2 if is_narrow else 4) * threads, _ENOUGH_CHAINS)
        by_chains = rows == "long" and segments.total == view.repeats == 1 and chains >= enough
        if by_chains:
            # A total takes in its chains one by one, just as it would if each were a segment.
            segments = Segments(total=chains, repeats=1, length=chain, along_length=chains)
            tiling = tiling._replace(segments=segments)
        if not by_chains or tiling.blocks < 2 * threads:
            across = tiling.tiles.across * lesser(threads, ceil_div(3 * threads, tiling.blocks))
            widest = greater(ceil_div(view.inner, across), _LEAST_SHARED_COLUMNS // 4)
            tiling = folding.tiled(source, widest, 32)._replace(segments=segments)

    width, line_bytes = tiling.tiles.width, view.line_pitch * folding.source.size
    skips_to_next_line = view.line_pitch != width and width * folding.source.size <= PREFETCH_BYTES
    return tiling, Across(states=lanes * width + MOST_LANES, ahead=line_bytes if skips_to_next_line else 4 * CACHE_LINE)


def segment_length(folding: Folding, shape: Sequence[int], axes: Sequence[int]) -> int:
    """For a pass over adjacent axes that takes its terms in the order of a row."""
    return _segmented(folding, Source(View.of(shape, axes).as_rows())).segments.length


LOOPS = {Reduce: Planner(prepare)}

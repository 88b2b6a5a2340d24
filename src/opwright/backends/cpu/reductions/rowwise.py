"""Planning a row-wise loop. A *patch* is a few adjacent rows, which the kernel sweeps while they are in the cache.

Every sum takes its terms in the order of `reduce.py`, so the loop has the bits of its stages run in turn. They are so
run where the kernel cannot follow that order, or would leave most threads idle.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from opwright.backends import Step, cpu
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_BYTES, L2_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions.reduce import first_pass_axes, folding_of, segment_length
from opwright.backends.cpu.reductions.sweeps import Program, Sweeps
from opwright.backends.cpu.reductions.tiling import MOST_LANES, ROWS_AT_ONCE, STACK_BYTES
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.backends.stages import in_turn
from opwright.core.dtypes import DType, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Loop, Map, Reduce
from opwright.loops.fused import Fused
from opwright.loops.rowwise import RowWise, Stage
from opwright.scalar import substitute

Length = int | Literal["plain", "short", "long"]
"""Which order a row is summed in. The length of a tiny row is part of the variant."""

Arrangement = Literal["rows", "columns", "narrow columns"]
"""Rows are contiguous, or lie side by side as the columns of each slab. Narrow slabs are put side by side too."""

TINY_ROWS_AT_ONCE = 16
MOST_SIDE_BY_SIDE = 4
"""Short rows in one vector. Across the rows, each must have its own line of partial sums."""
MERGED_COLUMNS = 256
"""A block of the job that finishes a sum across the rows."""

_LONGEST_STRIDED_ROW = sum_order.LONGEST_CHAIN * sum_order.CHAINS * sum_order.ROW_VECTOR_BYTES // float64.size
# Fewer leave most lanes idle, which soon costs more than a job for each stage.
_FEW_STRIDED_ROWS, _LONGEST_OF_FEW = 16, 100
_WIDEST_PATCH, _WIDEST_NARROW_SLAB = 1024, 31
# So many rows are summed across in long chains, whose lanes hold a vector of them.
_LONGEST_TINY_ROW, _FEWEST_TINY_ROWS = 8, sum_order.LONGEST_SHORT_ROW + 1
_PATCH_BYTES, _MOST_PATCH_ROWS = 2 * L1_BYTES // 3, 128
_TRANSPOSED_PATCH_ROWS = 16
# As slow as streaming this many bytes: a sweep and a function for each position, and a sweep for each row.
_SWEEP_BYTES, _FUNCTION_BYTES, _ROW_BYTES = 2, 16, 64


class Chains(NamedTuple):
    """How the rows are taken. Across them, row i of a *chain* is added to line i % `lanes` of its partial sums.

    So a block is the patches of one chain that meet in the same lines. Chains start afresh in each *slab* of rows.
    With no such sum, a chain is one patch.
    """

    slab: int
    rows: int
    in_slab: int
    lanes: int


class Place(NamedTuple):
    """Where a slot lies, and what a fold into it needs."""

    layout: Address
    buffer: int
    """An offset in the scratch."""
    states: int
    """The same, for the states of a fold along the rows. For a sum across them, an offset among the partial sums."""
    segment: int = 0
    divisor: int = 1
    ddof: int = 0
    gathered: int = 0
    """An offset in the scratch, for narrow slabs that are not dense."""


class Sizes(NamedTuple):
    length: int
    inner: int
    patch_rows: int
    state_bytes: int
    """The room for each part of a fold's states."""
    chains: Chains
    blocks_in_chain: int
    chain_count: int
    blocks_in_band: int
    """The blocks go through one *band* of the lines in all the chains, and then through the next."""
    places: Address
    constants: Address
    ahead: int
    """How far to prefetch, in positions."""
    aligns: int
    """Whether an operand with an element for each column has a buffer, even if it is dense."""
    streaming: int
    buffers: int
    """Whether results go by way of the scratch, to be streamed a patch at a time. Short rows share cache lines."""


class MergeSizes(NamedTuple):
    length: int
    chains: Chains
    start: int
    """An offset among the partial sums."""
    segment: int
    """In chains."""


def prepare(loop: RowWise, inputs: Sequence[Meta], out: Meta | None, absorbs: bool = False) -> Step:
    (outer, length, inner), sweeps = loop.around, Sweeps(loop, absorbs)
    rows = outer * inner
    is_too_long = inner != 1 and length > (_LONGEST_STRIDED_ROW if rows >= _FEW_STRIDED_ROWS else _LONGEST_OF_FEW)
    folds = [each.loop for each in loop.stages if isinstance(each.loop, Reduce) and each.extent == "row"]
    saves_no_pass = sum(isinstance(each.loop, Reduce) or each.extent == "each" for each in loop.stages) == 1
    if (
        saves_no_pass
        or is_too_long
        or any(map(_first_pass, folds))
        or 2 * rows <= threads_for(_work(loop, sweeps.program))
    ):
        return _stage_by_stage(loop, inputs)
    sums = [each for each in loop.stages if each.extent == "column"]
    orders = [_order_across(each.loop, rows) for each in sums if isinstance(each.loop, Reduce)]
    if apart := [each for each, order in zip(sums, orders, strict=True) if order is None or order != orders[0]]:
        return _with_sums_apart(loop, inputs, apart)
    across = orders[0] if orders else None
    patches = _of_rows(loop, inputs, sweeps.program, across) if inner == 1 else _of_columns(loop, sweeps.program)
    swept = _swept(loop, inputs, sweeps, patches, across[1] if across else None)
    if any(sweep.witnesses for sweep in sweeps.program.sweeps):
        return _or_else(swept, lambda: prepare(loop, inputs, out, absorbs=True))
    # The kernel returns 1 if a mean or a product may have left the range on the way, which `Reduce` can mend.
    return _or_else(swept, lambda: _stage_by_stage(loop, inputs))


def _or_else(first: Step, plan: Callable[[], Step]) -> Step:
    """The second step is planned when the first returns 1, but for the threads that the first runs on."""
    context = copy_context()
    second = cache(lambda: context.copy().run(plan))
    return lambda *arrays: first(*arrays) and second()(*arrays)


def _first_pass(loop: Reduce) -> Sequence[int]:
    return first_pass_axes(folding_of(loop), loop.source.sizes, loop.axes)


def _order_across(loop: Reduce, rows: int) -> tuple[Chains, DType] | None:
    """The chains of a sum across the rows, and the type that they add in. None if the kernel cannot follow it."""
    folding, axes, sizes = folding_of(loop), _first_pass(loop), loop.source.sizes
    slab = math.prod(sizes[axis] for axis in axes) if axes else rows
    is_outer_first = bool(axes) and any(axis > axes[-1] and sizes[axis] != 1 for axis in loop.axes)
    if folding.kind != "add" or not folding.rounds or is_outer_first or slab <= sum_order.LONGEST_PLAIN_COLUMN:
        return None
    lanes = sum_order.ROW_VECTOR_BYTES // folding.near.size
    if slab <= sum_order.LONGEST_SHORT_ROW:
        return Chains(slab=slab, rows=slab, in_slab=1, lanes=lanes), folding.near
    lanes *= sum_order.CHAINS
    chain = lanes * sum_order.LONGEST_CHAIN
    return Chains(slab=slab, rows=chain, in_slab=ceil_div(slab, chain), lanes=lanes), folding.near


def _position_bytes(program: Program) -> int:
    return sum(slot.dtype.size for slot in program.slots if slot.extent == "each")


def _work(loop: RowWise, program: Program) -> int:
    (outer, length, inner), sweeps = loop.around, [sweep for sweep in program.sweeps if sweep.extent == "each"]
    functions = sum(row[0] == "function" for sweep in sweeps for row in sweep.rows)
    cost = _position_bytes(program) + len(sweeps) * _SWEEP_BYTES + functions * _FUNCTION_BYTES
    return outer * (inner * length * cost + len(sweeps) * _ROW_BYTES)


class _Patches(NamedTuple):
    arrangement: Arrangement
    length: Length
    rows: int
    chains: Chains
    state_bytes: int
    ahead: int


def _of_rows(loop: RowWise, inputs: Sequence[Meta], program: Program, across: tuple[Chains, DType] | None) -> _Patches:
    """They have a power of two of rows."""
    (rows, length, _), threads = loop.around, threads_for(_work(loop, program))
    is_tiny = length <= _LONGEST_TINY_ROW and rows >= _FEWEST_TINY_ROWS
    is_long = length > sum_order.LONGEST_SHORT_ROW
    hosted = sum(program.slots[kept].dtype.size for kept in program.hosts()) if is_long else 0
    row_bytes = length * greater(_position_bytes(program) - hosted, 1)
    fewest = TINY_ROWS_AT_ONCE if is_tiny else _TRANSPOSED_PATCH_ROWS if any(map(grain_of, inputs)) else 1
    count = 1 << lesser(greater(_PATCH_BYTES // row_bytes, fewest), _MOST_PATCH_ROWS).bit_length() - 1
    chains = across[0] if across else Chains(slab=rows, rows=count, in_slab=ceil_div(rows, count), lanes=1)
    if across and threads > 1 and rows // chains.slab * chains.in_slab < 2 * threads:
        count = lesser(
            count, greater(chains.lanes // 4, TINY_ROWS_AT_ONCE if is_tiny else 1 if is_long else MOST_SIDE_BY_SIDE)
        )
    return _Patches(
        arrangement="rows",
        length=int(length) if is_tiny else "long" if is_long else "short",
        rows=count,
        chains=chains,
        state_bytes=round_up(lesser(count, rows), ROWS_AT_ONCE) * sum_order.ROW_VECTOR_BYTES,
        ahead=greater(count, chains.lanes) * length if count * row_bytes <= L2_BYTES // 2 else PREFETCH_BYTES // 4,
    )


def _of_columns(loop: RowWise, program: Program) -> _Patches:
    """They stay in the second cache, since memory needs their lines to be long."""
    outer, length, inner = loop.around
    row_bytes = length * greater(_position_bytes(program), 1)
    if is_narrow := inner <= _WIDEST_NARROW_SLAB:
        count = round_up(lesser(_PATCH_BYTES // 2 // row_bytes + 1, _WIDEST_PATCH, outer * inner), CACHE_LINE)
        slab, rows = outer * inner, count // inner * inner
    else:
        across = ceil_div(inner, lesser(greater(L2_BYTES // 4 // row_bytes, CACHE_LINE), _WIDEST_PATCH))
        slab, rows = inner, (count := round_up(ceil_div(inner, across), CACHE_LINE))
    order: Length = "long" if length > sum_order.LONGEST_SHORT_ROW else "short"
    if length <= sum_order.LONGEST_PLAIN_COLUMN:
        order = "plain"
    return _Patches(
        arrangement="narrow columns" if is_narrow else "columns",
        length=order,
        rows=count,
        chains=Chains(slab=slab, rows=rows, in_slab=ceil_div(slab, rows), lanes=1),
        state_bytes=count * sum_order.ROW_VECTOR_BYTES * (sum_order.CHAINS if order == "long" else 1),
        ahead=0 if is_narrow else count if count < inner else length * inner,
    )


def _aligns(loop: RowWise) -> bool:
    _, length, inner = loop.around
    return inner == 1 and CACHE_LINE <= length <= L1_BYTES


def _halvings(chains: int, work: int) -> int:
    """A few chains, of which one is short, divide unevenly. So each thread then has its own band of their lines.

    Threads that helped each other would add to neighbouring lines, and their prefetchers would fight over those.
    """
    threads = threads_for(work)
    return (threads - 1).bit_length() if chains < 4 * threads else 0


def _swept(loop: RowWise, inputs: Sequence[Meta], sweeps: Sweeps, patches: _Patches, near: DType | None) -> Step:
    """`near` is the type in which the sums across the rows are added, if there are any."""
    (outer, length, inner), program, chains = loop.around, sweeps.program, patches.chains
    chain_count, blocks_in_chain = (
        outer * inner // chains.slab * chains.in_slab,
        greater(chains.lanes // patches.rows, 1),
    )
    sums = [slot for slot in sweeps.reductions if program.slots[slot].extent == "column"]
    work = _work(loop, program)
    partial = round_up(chain_count * chains.lanes * length + MOST_LANES, CACHE_LINE)
    starts = {slot: place * partial for place, slot in enumerate(sums)}
    written = [spec for spec in loop.outputs if loop.extents[spec.name] == "each"]
    line_bytes = (length if inner == 1 else inner) * min((spec.dtype.size for spec in written), default=1)
    result_bytes = sum(spec.nbytes for spec in written)
    streaming = should_stream(result_bytes, line_bytes) and (
        inner == 1 or (patches.arrangement == "columns" and line_bytes % CACHE_LINE == 0)
    )
    buffers = inner == 1 and not streaming and should_stream(result_bytes)
    places, scratch = _places(loop, inputs, sweeps, patches, starts, buffers)
    sizes = Sizes(
        length=length,
        inner=inner,
        patch_rows=patches.rows,
        state_bytes=patches.state_bytes,
        chains=chains,
        blocks_in_chain=blocks_in_chain,
        chain_count=chain_count,
        blocks_in_band=greater(blocks_in_chain >> _halvings(chain_count, work), 1) if near else 1,
        places=Words(places),
        constants=Words(sweeps.constants),
        ahead=patches.ahead,
        aligns=_aligns(loop),
        streaming=streaming,
        buffers=buffers,
    )
    variant = Variant("reductions.rowwise_kernel.sweep", (program, patches.length, patches.arrangement))
    scratch = scratch if scratch > STACK_BYTES else 0
    sweep = job(variant, sizes, blocks=chain_count * blocks_in_chain, work=work, scratch=scratch)
    if near is None:
        return sweep
    merges = {slot: _merge(sweeps.reductions[slot], chains, outer, starts[slot]) for slot in sums}
    new_partials = cpu.allocator(Spec((len(sums) * partial,), near))

    def step(*arrays: Array) -> bool:
        if sweep(*arrays, partials := new_partials()):
            return True
        for slot, merge in merges.items():
            merge(partials, arrays[slot])
        return False

    return step


def _places(
    loop: RowWise, inputs: Sequence[Meta], sweeps: Sweeps, patches: _Patches, starts: dict[int, int], buffers: bool
) -> tuple[list[Place], int]:
    """One for each slot, and the bytes of scratch that they take."""
    (outer, length, inner), program, places, end = loop.around, sweeps.program, [], 0
    rows = lesser(patches.rows, outer) if inner == 1 else patches.rows
    counts = {"each": rows * length, "row": rows, "column": length, "single": 1}
    is_narrow = patches.arrangement == "narrow columns"
    for number, (dtype, extent) in enumerate(program.slots):
        place = Place(layout=None, buffer=end, states=starts.get(number, 0))
        if number < program.operands:
            array, spread = inputs[number], loop.operands[number].spread
            place = place._replace(layout=layout_of(array if spread is None else array.broadcast_to(spread)))
        is_copied = place.layout is not None or (number < program.operands and extent == "column" and _aligns(loop))
        room = round_up((counts[extent] + MOST_LANES) * dtype.size, CACHE_LINE)
        is_buffered = extent == "each" and (is_narrow or (buffers and number >= program.operands))
        if is_copied or is_buffered or number >= program.operands + program.outputs:
            end += room
        if is_narrow and is_buffered and is_copied:
            place, end = place._replace(gathered=end), end + room
        if extent == "row" and (fold := sweeps.reductions.get(number)):
            folding = folding_of(fold)
            is_cut = folding.rounds and inner == 1 and patches.length == "long"
            segment = segment_length(folding, fold.source.sizes, fold.axes) if is_cut else length
            divisor, ddof = folding.operands.divisor, folding.operands.ddof
            place = place._replace(states=end, segment=segment, divisor=divisor, ddof=ddof)
            end += patches.state_bytes * folding.parts
        places.append(place)
    return places, end


def _merge(loop: Reduce, chains: Chains, rows: int, start: int) -> Step:
    """From the partial sums to the result. With several slabs, each has a float64 sum, and `Reduce` adds those."""
    folding, axes, length = folding_of(loop), _first_pass(loop), loop.result.size
    segment = ceil_div(segment_length(folding, loop.source.sizes, axes or loop.axes), chains.rows)
    constants = folding.near, float64 if axes else loop.result.dtype, bool(chains.slab > sum_order.LONGEST_SHORT_ROW)
    slabs = rows // chains.slab
    merge = job(
        Variant("reductions.rowwise_kernel.merge", constants),
        MergeSizes(length=length, chains=chains, start=start, segment=segment),
        blocks=slabs * ceil_div(length, MERGED_COLUMNS),
        work=slabs * chains.in_slab * chains.lanes * length * folding.near.size,
    )
    if not axes:
        return merge
    sums = Spec(tuple(1 if axis in axes else size for axis, size in enumerate(loop.source.sizes)), float64)
    new_sums, second = cpu.allocator(sums), cpu.prepare(replace(loop, source=sums), [_dense(sums)], None)

    def step(partials: Array, out: Array) -> None:
        merge(partials, aside := new_sums())
        second(aside, out)

    return step


def _dense(spec: Spec) -> Meta:
    return Meta(spec.sizes, spec.dtype.numpy)


def _in_turn(loops: Sequence[tuple[Loop, Sequence[Spec]]], whole: RowWise, inputs: Sequence[Meta]) -> Step:
    given = {spec.name: meta for spec, meta in zip(whole.inputs, inputs, strict=True)}

    def prepared(loop: Loop) -> Step:
        return cpu.prepare(loop, [given.get(spec.name) or _dense(spec) for spec in loop.inputs], None)

    return in_turn(loops, whole, prepared, cpu.allocator)


def _stage_by_stage(loop: RowWise, inputs: Sequence[Meta]) -> Step:
    """A map of the positions that is no output is computed again by each reader, so no temporary is that large."""
    needed, maps, loops = {spec.name for spec in loop.outputs}, dict[str, Map](), list[tuple[Loop, Sequence[Spec]]]()
    for own, extent in loop.stages:
        if isinstance(own, Reduce):
            producer = maps.get(own.source.name)
            loops.append((Fused(own, (producer,)) if producer else own, [own.result]))
            continue
        alike = {x.name: maps[x.name].stored for x in own.inputs if x.name in maps and maps[x.name].shape == own.shape}
        own = replace(own, value=substitute(own.value, alike))
        loops.append((own, [own.result]))
        if extent == "each" and own.result.name not in needed:
            maps[own.result.name] = own
    for each, (result,) in reversed(loops):
        if result.name in needed:
            needed.update(spec.name for spec in each.inputs)
    return _in_turn([(each, results) for each, results in loops if results[0].name in needed], loop, inputs)


def _with_sums_apart(loop: RowWise, inputs: Sequence[Meta], sums: Sequence[Stage]) -> Step:
    """The terms of these sums across the rows are stored, and then added."""
    results = {each.result.name for each in sums}
    stored = {spec.name for spec in loop.outputs} | {each.loop.inputs[0].name for each in sums}
    stages = tuple(each for each in loop.stages if each.result.name not in results)
    rest = replace(loop, stages=stages, outputs=tuple(each.result for each in stages if each.result.name in stored))
    first = [(rest, rest.outputs)] if stages else []
    return _in_turn([*first, *((each.loop, [each.result]) for each in sums)], loop, inputs)


LOOPS = {RowWise: Planner(prepare)}

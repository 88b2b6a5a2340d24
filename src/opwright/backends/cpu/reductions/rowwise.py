"""Planning a row-wise loop. A *patch* is a few adjacent rows, which the kernel sweeps while they are in the cache.

Every sum takes its terms in the order of `reduce.py`, so the loop has the bits of its stages run in turn. They are so
run where the kernel cannot follow that order, or would leave most threads idle.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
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
from opwright.loops import Loop, Reduce
from opwright.loops.fused import Fused
from opwright.loops.rowwise import RowWise, Stage

Length = int | Literal["short", "long"]
"""That of a tiny row is part of the variant."""

MERGED_COLUMNS = 256
"""A block of the job that finishes a sum across the rows."""

_LONGEST_TINY_ROW, _FEWEST_TINY_ROWS = 8, 256
_PATCH_BYTES, _MOST_PATCH_ROWS = 2 * L1_BYTES // 3, 128
_TRANSPOSED_PATCH_ROWS = 16
# As slow as streaming this many bytes: a sweep and a function for each position, and a sweep for each row.
_SWEEP_BYTES, _FUNCTION_BYTES, _ROW_BYTES = 2, 16, 64


class Chains(NamedTuple):
    """How the rows are taken. Across them, row i of a *chain* is added to line i % `lanes` of its partial sums.

    So a block is the patches of one chain that meet in the same lines. Chains start afresh in each *slab* of rows.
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


class Sizes(NamedTuple):
    length: int
    patch_rows: int
    chains: Chains
    blocks_in_chain: int
    places: Address
    constants: Address
    ahead: int
    """How far to prefetch, in positions."""
    aligns: int
    """Whether an operand with an element for each column has a buffer, even if it is dense."""
    streaming: int


class MergeSizes(NamedTuple):
    length: int
    chains: Chains
    start: int
    """An offset among the partial sums."""
    segment: int
    """In chains."""


def prepare(loop: RowWise, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (rows, _, inner), sweeps = loop.around, Sweeps(loop)
    folds = [each.loop for each in loop.stages if isinstance(each.loop, Reduce) and each.extent == "row"]
    if inner != 1 or any(map(_first_pass, folds)) or 2 * rows <= threads_for(_work(loop, sweeps.program)):
        return _stage_by_stage(loop, inputs)
    sums = [each for each in loop.stages if each.extent == "column"]
    orders = [_order_across(each.loop, rows) for each in sums if isinstance(each.loop, Reduce)]
    if apart := [each for each, order in zip(sums, orders, strict=True) if order is None or order != orders[0]]:
        return _with_sums_apart(loop, inputs, apart)
    swept = _swept(loop, inputs, sweeps, orders[0] if orders else None)
    # The kernel returns 1 if a mean or a product may have left the range on the way, which `Reduce` can mend.
    return lambda *arrays: swept(*arrays) and _stage_by_stage(loop, inputs)(*arrays)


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
    (rows, length, _), sweeps = loop.around, [sweep for sweep in program.sweeps if sweep.extent == "each"]
    functions = sum(row[0] == "function" for sweep in sweeps for row in sweep.rows)
    cost = _position_bytes(program) + len(sweeps) * _SWEEP_BYTES + functions * _FUNCTION_BYTES
    return rows * (length * cost + len(sweeps) * _ROW_BYTES)


def _patch_rows(loop: RowWise, inputs: Sequence[Meta], program: Program) -> int:
    """A power of two."""
    least = _TRANSPOSED_PATCH_ROWS if any(map(grain_of, inputs)) else 1
    fitting = _PATCH_BYTES // (loop.around[1] * greater(_position_bytes(program), 1))
    return 1 << lesser(greater(fitting, least), _MOST_PATCH_ROWS).bit_length() - 1


def _aligns(length: int) -> bool:
    return CACHE_LINE <= length <= L1_BYTES


def _swept(loop: RowWise, inputs: Sequence[Meta], sweeps: Sweeps, across: tuple[Chains, DType] | None) -> Step:
    (rows, length, _), program = loop.around, sweeps.program
    work, patch_rows = _work(loop, program), _patch_rows(loop, inputs, program)
    chains, near = across or (Chains(slab=rows, rows=patch_rows, in_slab=ceil_div(rows, patch_rows), lanes=1), float64)
    total = rows // chains.slab * chains.in_slab
    is_tiny = length <= _LONGEST_TINY_ROW and rows >= _FEWEST_TINY_ROWS and (not across or chains.lanes >= ROWS_AT_ONCE)
    if across and total < 2 * threads_for(work) and threads_for(work) > 1:
        patch_rows = lesser(patch_rows, greater(chains.lanes // 4, ROWS_AT_ONCE if is_tiny else 1))
    blocks_in_chain = greater(chains.lanes // patch_rows, 1)

    sums = [slot for slot in sweeps.reductions if program.slots[slot].extent == "column"]
    partial = round_up(total * chains.lanes * length + MOST_LANES, CACHE_LINE)
    starts = {slot: place * partial for place, slot in enumerate(sums)}
    places, scratch = _places(loop, inputs, sweeps, lesser(patch_rows, rows), starts)
    patch_bytes = patch_rows * length * _position_bytes(program)
    written = [spec for spec in loop.outputs if loop.extents[spec.name] == "each"]
    narrowest = min((spec.dtype.size for spec in written), default=1)
    sizes = Sizes(
        length=length,
        patch_rows=patch_rows,
        chains=chains,
        blocks_in_chain=blocks_in_chain,
        places=Words(places),
        constants=Words(sweeps.constants),
        ahead=greater(patch_rows, chains.lanes) * length if patch_bytes <= L2_BYTES // 2 else PREFETCH_BYTES // 4,
        aligns=_aligns(length),
        streaming=should_stream(sum(spec.nbytes for spec in written)) and length * narrowest % CACHE_LINE == 0,
    )
    kind: Length = int(length) if is_tiny else "long" if length > sum_order.LONGEST_SHORT_ROW else "short"
    variant = Variant("reductions.rowwise_kernel.sweep", (program, kind))
    scratch = scratch if scratch > STACK_BYTES else 0
    sweep = job(variant, sizes, blocks=total * blocks_in_chain, work=work, scratch=scratch)
    if not sums:
        return sweep
    merges = {slot: _merge(sweeps.reductions[slot], chains, rows, starts[slot]) for slot in sums}
    new_partials = cpu.allocator(Spec((len(sums) * partial,), near))

    def step(*arrays: Array) -> bool:
        if sweep(*arrays, partials := new_partials()):
            return True
        for slot, merge in merges.items():
            merge(partials, arrays[slot])
        return False

    return step


def _places(
    loop: RowWise, inputs: Sequence[Meta], sweeps: Sweeps, patch_rows: int, starts: dict[int, int]
) -> tuple[list[Place], int]:
    """One for each slot, and the bytes of scratch that they take."""
    program, length, places, end = sweeps.program, loop.around[1], [], 0
    counts = {"each": patch_rows * length, "row": patch_rows, "column": length, "single": 1}
    for number, (dtype, extent) in enumerate(program.slots):
        place = Place(layout=None, buffer=end, states=starts.get(number, 0))
        if number < program.operands:
            array, spread = inputs[number], loop.operands[number].spread
            place = place._replace(layout=layout_of(array if spread is None else array.broadcast_to(spread)))
        is_array = number < program.operands + program.outputs
        if place.layout is not None or not is_array or (extent == "column" and _aligns(length)):
            spare = ROWS_AT_ONCE if place.layout is None else MOST_LANES
            end += round_up((counts[extent] + spare) * dtype.size, CACHE_LINE)
        if extent == "row" and (fold := sweeps.reductions.get(number)):
            folding = folding_of(fold)
            segment = segment_length(folding, fold.source.sizes, fold.axes) if folding.rounds else length
            place = place._replace(
                states=end, segment=segment, divisor=folding.operands.divisor, ddof=folding.operands.ddof
            )
            end += round_up(patch_rows, ROWS_AT_ONCE) * sum_order.ROW_VECTOR_BYTES * folding.parts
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
    """A map that only one reduction reads is computed as that loads it."""
    uses = Counter(spec.name for each in loop.stages for spec in each.loop.inputs)
    uses.update(spec.name for spec in loop.outputs)
    loops: dict[str, tuple[Loop, Sequence[Spec]]] = {}
    for stage in loop.stages:
        own: Loop = stage.loop
        if isinstance(own, Reduce) and uses[name := own.source.name] == 1 and name in loops:
            own = Fused(own, (loops.pop(name)[0],))
        loops[stage.result.name] = own, [stage.result]
    return _in_turn(list(loops.values()), loop, inputs)


def _with_sums_apart(loop: RowWise, inputs: Sequence[Meta], sums: Sequence[Stage]) -> Step:
    """The terms of these sums across the rows are stored, and then added."""
    results = {each.result.name for each in sums}
    stored = {spec.name for spec in loop.outputs} | {each.loop.inputs[0].name for each in sums}
    stages = tuple(each for each in loop.stages if each.result.name not in results)
    rest = replace(loop, stages=stages, outputs=tuple(each.result for each in stages if each.result.name in stored))
    first = [(rest, rest.outputs)] if stages else []
    return _in_turn([*first, *((each.loop, [each.result]) for each in sums)], loop, inputs)


LOOPS = {RowWise: Planner(prepare)}

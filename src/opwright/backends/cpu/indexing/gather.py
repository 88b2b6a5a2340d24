"""Planning the copies by index: `gather`, `take_along_axis`, `put_along_axis` and `index_copy`.

One array, the result of a take or the updates of a put, is *walked* in C order. The other is *indexed*. A *piece* is
the bytes that lie together in both and share an index, and a *position* is a piece's place in the walk.

The walk is cut into tiles: the innermost axes whole, and a range of the next. All tiles have the same pattern of
offsets, which the kernel spells out once, so it has a single loop however short the axes are.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.indexing import partition, sort
from opwright.backends.cpu.indexing.slices import reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of, layout_of, memory_order
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.indexing import Gather, PutAlong, TakeAlong
from opwright.loops.layout import Reshape, dense_strides

TILE = 2048
"""Positions in a tile, at most."""
AHEAD = 32
"""How many positions ahead to prefetch, at most."""
LONG_PIECE = 2 * CACHE_LINE
"""From this many bytes, a piece is copied by a loop."""

_TILE_BYTES = 32 << 10
_CACHED_BYTES = L2_BYTES // 2
_COSTLY_PIECE = 32
_REPAYING_TILES = 2048
_USUAL_PIECES = (1, 2, 4, 8, 12, 16, 32, 64)


class Axis(NamedTuple):
    size: int
    indexed: int
    """Its stride in the indexed array, in bytes."""
    indices: int
    """Its stride in the indices."""


class Axes(NamedTuple):
    rank: int
    table: Address
    """Each `Axis`, from the innermost out."""


class Slots(NamedTuple):
    """The axis that the indices name places on."""

    length: int
    stride: int
    owned: int
    """Where a job `skips`, a block moves only the pieces for a range of so many slots."""


class Tiles(NamedTuple):
    inside: Axes
    outside: Axes
    """Those that tiles count along. The first one's size counts positions, and its strides are between tiles."""
    positions: int
    shifted: int
    """Whether a position's offset in the indexed array depends on more than its index."""
    vectorised: int
    """Whether a tile's indices follow each other, and they and their stride fit in 32 bits."""
    alike: int
    """Whether all tiles have the same indices, so that shuffles made for one serve the others."""


class Blocks(NamedTuple):
    """A block is some tiles and a share: of the slots in a put, and of each piece's bytes in a take."""

    tiles: int
    per_share: int
    shares: int
    share_bytes: int


class Moves(NamedTuple):
    piece: int
    walked_layout: Address
    indexed_layout: Address
    direct: int
    """Whether each piece is moved as its index is read, since nothing is gained by finding the offsets first."""
    skips: int
    ahead: int
    """0 if the indexed array needs no prefetching."""
    streaming: int


class Sizes(NamedTuple):
    slots: Slots
    tiles: Tiles
    blocks: Blocks
    moves: Moves


class InverseSizes(NamedTuple):
    indices: int
    slots: int
    lists_positions: int


class GatheredWords(NamedTuple):
    code: Address
    source_layout: Address
    slots: int
    indices: int
    piece: int


class Mover(NamedTuple):
    unit: int
    """The bytes of a load: a power of two that is more than half the piece, or 0 for long pieces."""
    exact: bool
    swapped: bool


class _Walk(NamedTuple):
    lookup: Gather
    indexed: Meta
    sizes: Sequence[int]
    """Of the walked array."""
    index_sizes: Sequence[int]
    """At the same rank."""
    layout: Address = None
    """Of a put's updates, or of what a take falls back on."""
    skips: bool = False
    """Whether an index one past the last slot stands for none. A put's other indices are then distinct."""
    in_place: bool = False
    """Whether a put updates the caller's own array, so that nothing may interrupt it."""

    @property
    def axis(self) -> int:
        return self.lookup.axis % len(self.sizes)


class _Pieces(NamedTuple):
    size: int
    axes: list[Axis]
    """The fewest that remain, from the innermost out."""
    slot_stride: int
    swapped: bool


class _Tiling(NamedTuple):
    inside: list[Axis]
    outside: list[Axis]
    positions: int
    tiles: int


def _dense(spec: Spec) -> Meta:
    return Meta(spec.sizes, spec.dtype.numpy)


def _is_usual(piece: int) -> bool:
    """Whether it is worth a variant of its own."""
    return piece <= max(_USUAL_PIECES) and piece in _USUAL_PIECES


def _repeating(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]


def _swapped_unit(dtype: DType) -> int:
    """The bytes that change places in the other byte order. A dtype with no row keeps its order in the result."""
    return 1 if dtype.opaque is not None else dtype.size // 2 if dtype.kind == "complex" else dtype.size


def _pieces(walk: _Walk, indexed: Meta) -> _Pieces:
    """Merge the axes that step through both arrays as one would. Units whose bytes are swapped move singly."""
    unit = 1 if indexed.dtype.isnative else _swapped_unit(walk.lookup.source.dtype)
    strides = _repeating(indexed.shape, indexed.strides)
    strides[walk.axis] = 0
    index_strides = _repeating(walk.index_sizes, dense_strides(walk.index_sizes, 1))
    axes = [*map(Axis, walk.sizes, strides, index_strides), Axis(indexed.itemsize // unit, unit, 0)]
    merged = [Axis(unit, 1, 0)]
    for axis in (axis for axis in reversed(axes) if axis.size > 1):
        last = merged[-1]
        continues = axis.indices == last.size * last.indices and axis.indexed == last.size * last.indexed
        if continues and (unit == 1 or len(merged) > 1):
            merged[-1] = last._replace(size=last.size * axis.size)
        else:
            merged.append(axis)
    return _Pieces(merged[0].size, merged[1:] or [Axis(1, 0, 0)], indexed.strides[walk.axis], unit > 1)


def _tiling(axes: Sequence[Axis], most: int) -> _Tiling:
    # The kernel keeps a tile's offsets for the next if its indices are the same, so a tile should hold them all.
    indexed = math.prod(axis.size for axis in dropwhile(lambda axis: not axis.indices, reversed(axes)))
    # Only many tiles repay spelling out a long pattern.
    repaid = greater(TILE // 4, lesser(math.prod(axis.size for axis in axes) // _REPAYING_TILES, TILE))
    most = greater(1, lesser(most, greater(indexed, repaid) if indexed <= TILE else TILE // 2))
    cut, line = 0, 1
    while cut + 1 < len(axes) and line * axes[cut].size <= most:
        cut, line = cut + 1, line * axes[cut].size
    axis, beyond = axes[cut], axes[cut + 1 :]
    lines = ceil_div(axis.size, ceil_div(axis.size, most // line))
    return _Tiling(
        inside=[*axes[:cut], axis._replace(size=lines)],
        outside=[Axis(axis.size * line, lines * axis.indexed, lines * axis.indices), *beyond],
        positions=lines * line,
        tiles=ceil_div(axis.size, lines) * math.prod(each.size for each in beyond),
    )


def _are_successive(axes: Sequence[Axis]) -> bool:
    """Whether each position has the next index."""
    expected = dense_strides([axis.size for axis in reversed(axes)], 1)[::-1]
    return all(axis.indices == stride or axis.size == 1 for axis, stride in zip(axes, expected, strict=True))


def _repeats_indices(tiling: _Tiling) -> bool:
    """Whether successive tiles have the same indices."""
    first, *others = tiling.outside
    return not (others[0] if others and first.size <= tiling.positions else first).indices


def _is_spread(walk: _Walk, pieces: _Pieces) -> bool:
    """Whether one line of slots is too large for the cache."""
    return walk.indexed.shape[walk.axis] * abs(pieces.slot_stride) > _CACHED_BYTES


def _work(pieces: _Pieces) -> int:
    return math.prod(axis.size for axis in pieces.axes) * (2 * pieces.size + 16)


def _job(walk: _Walk, pieces: _Pieces, tiling: _Tiling, blocks: Blocks, *, puts: bool, layout: Address = None) -> Job:
    """`layout` is the indexed array's, if the pieces' strides are not those of its memory."""
    piece, slots = pieces.size, walk.indexed.shape[walk.axis]
    unit = 1 << int(piece.bit_length()) - 1 if piece < LONG_PIECE else 0
    skips = walk.skips or (puts and blocks.shares > 1)
    successive, shifted = _are_successive(tiling.inside), any(axis.indexed for axis in tiling.inside)
    if unit:
        has_costly_misses = piece >= _COSTLY_PIECE and walk.indexed.nbytes > _CACHED_BYTES
        ahead = AHEAD * (has_costly_misses or _is_spread(walk, pieces))
    else:
        ahead = greater(1, lesser(AHEAD // 2, PREFETCH_BYTES // piece)) if layout is None else 0
    sizes = Sizes(
        slots=Slots(
            length=slots + walk.skips,
            stride=pieces.slot_stride,
            owned=ceil_div(slots, blocks.shares) if puts else slots,
        ),
        tiles=Tiles(
            inside=Axes(rank=len(tiling.inside), table=Words(tiling.inside)),
            outside=Axes(rank=len(tiling.outside), table=Words(tiling.outside)),
            positions=tiling.positions,
            shifted=shifted,
            vectorised=successive and slots < 1 << 31 and 0 <= pieces.slot_stride < 1 << 32,
            alike=not any(axis.indices for axis in tiling.outside),
        ),
        blocks=blocks,
        moves=Moves(
            piece=piece,
            walked_layout=walk.layout,
            indexed_layout=layout,
            direct=successive and not (shifted or ahead or skips or _repeats_indices(tiling)) and unit > 0,
            skips=skips,
            ahead=ahead,
            streaming=not (puts or unit) and should_stream(math.prod(walk.sizes) * walk.indexed.itemsize, piece),
        ),
    )
    mover = Mover(unit, exact=unit == piece, swapped=pieces.swapped)
    return job(
        Variant("indexing.gather_kernel.walk", (sort.index_dtype(walk.lookup.indices), puts, mover)),
        sizes,
        blocks=blocks.per_share * blocks.shares,
        work=_work(pieces),
        scratch=_TILE_BYTES if unit and walk.layout is not None else 0,
        result=None if walk.in_place else 2,
    )


def _taker(walk: _Walk) -> Job:
    """A job that takes the source, the indices and the result. If it skips, then also what to fall back on."""
    pieces, layout, item = _pieces(walk, walk.indexed), None, walk.indexed.itemsize
    if pieces.size < LONG_PIECE and (logical := _pieces(walk, _dense(walk.lookup.source))).size >= LONG_PIECE:
        pieces, layout = logical, layout_of(walk.indexed)
    if pieces.size < LONG_PIECE:
        share_bytes, shares, tile_bytes = pieces.size, 1, _TILE_BYTES
    else:
        widest = _TILE_BYTES
        if layout is not None and grain_of(walk.indexed):
            # Other pieces lie in the same cache lines, so a panel of a few columns should stay in the cache.
            rows = greater(walk.indexed.shape[walk.axis], CACHE_LINE // item)
            widest = lesser(widest, greater(32 * item, _CACHED_BYTES // 2 // rows))
        share_bytes = lesser(pieces.size, round_up(widest, math.lcm(LONG_PIECE, item)))
        shares = pieces.size // share_bytes  # The last takes in what is left over.
        # Prefetching starts anew in each tile, so tiles grow while there are enough for the threads.
        tile_bytes = greater(_TILE_BYTES, lesser(_work(pieces) // 64, _CACHED_BYTES))
    tiling = _tiling(pieces.axes, tile_bytes // share_bytes)
    blocks = Blocks(tiles=1, per_share=tiling.tiles, shares=shares, share_bytes=share_bytes)
    return _job(walk, pieces, tiling, blocks, puts=False, layout=layout)


def _putter(walk: _Walk) -> Job:
    """A job that takes the target, the indices and the updates."""
    pieces, axis, block_tiles, shares = _pieces(walk, walk.indexed), walk.axis, 1, 1
    tiling = _tiling(pieces.axes, _TILE_BYTES // pieces.size)
    line_bytes = math.prod(each.size for each in tiling.inside[:-1]) * pieces.size
    cuts_the_axis = line_bytes < math.prod(walk.sizes[axis:]) * walk.indexed.itemsize
    if cuts_the_axis and walk.sizes[axis] > 1 and not walk.skips:
        # Updates that may meet stay in one block, or go to the thread that owns their slot.
        block_tiles = tiling.tiles // math.prod(walk.sizes[:axis])
        # Threads that share the slots each read every index, which only a costly store repays.
        if pieces.size >= _COSTLY_PIECE or _is_spread(walk, pieces):
            shares = greater(1, threads_for(_work(pieces)) * block_tiles // tiling.tiles)
    blocks = Blocks(tiles=block_tiles, per_share=tiling.tiles // block_tiles, shares=shares, share_bytes=pieces.size)
    return _job(walk, pieces, tiling, blocks, puts=True)


def _partitioning_putter(loop: PutAlong, walk: _Walk) -> Job | None:
    """`_putter` for many threads, if each short slice has an index of its own."""
    (outer, count, inner), (target_outer, slots, target_inner) = (
        x.around(loop.axis) for x in (loop.updates, loop.target)
    )
    piece, entries = inner * loop.target.dtype.size, outer * count
    parts = partition.parts_for(entries, outer, slots, work := entries * (2 * piece + 16))
    if not parts or walk.layout is not None or not _is_usual(piece) or (outer, inner) != (target_outer, target_inner):
        return None
    if loop.indices.size != entries or math.prod(walk.index_sizes[: walk.axis + 1]) != entries:
        return None
    carried = partition.carrier(piece)
    divide = partition.partitioner(sort.index_dtype(loop.indices), parts, carried, orders=not carried)
    variant = Variant(
        "indexing.gather_kernel.put_parts", (int(piece), None if carried else sort.position_dtype(entries))
    )
    put = job(variant, parts, blocks=outer * parts.owners, work=work, result=None if walk.in_place else -1)

    def run(out: Array, indices: Array, updates: Array) -> int:
        moved = divide(indices, updates)
        return put(moved.low_bits, moved.order, moved.values, moved.offsets, out) if moved else 1

    return run


def _walk_of_slices(lookup: Gather, indexed: Meta, layout: Address = None, skips: bool = False) -> _Walk:
    """With one index to each slice."""
    axis, count = lookup.axis % indexed.ndim, lookup.indices.size
    sizes = *indexed.shape[:axis], count, *indexed.shape[axis + 1 :]
    return _Walk(lookup, indexed, sizes, [count if each == axis else 1 for each in range(indexed.ndim)], layout, skips)


def _inverter(lookup: Gather, *, lists_positions: bool) -> tuple[Job, Callable[[], Array], Spec]:
    """A job that makes an index for each slot, an allocator for those, and their spec."""
    count, slots = lookup.indices.size, lookup.source.sizes[lookup.axis]
    variant = Variant("indexing.gather_kernel.invert", (sort.index_dtype(lookup.indices),))
    sizes = InverseSizes(indices=count, slots=slots, lists_positions=lists_positions)
    invert = job(variant, sizes, blocks=1, work=16 * count + 8 * slots)
    return invert, allocator_for((slots,), int64.numpy), Spec((slots,), int64)


def _replacer(loop: PutAlong, target: Meta, updates: Meta) -> Job:
    """For long slices. Each slot is written once: it takes the last update that names it, or else the target's."""
    invert, new_lasts, lasts_spec = _inverter(loop.lookup, lists_positions=True)
    take = _taker(_walk_of_slices(Gather(loop.updates, lasts_spec, loop.axis), updates, layout_of(target), skips=True))

    def run(target: Array, indices: Array, updates: Array, out: Array) -> int:
        return invert(indices, lasts := new_lasts()) or take(updates, lasts, out, target)

    return run


def distinct_putter(lookup: Gather, out: Meta) -> Job:
    """A job that takes an array like `out`, distinct indices, and their dense slices. One past the last is skipped."""
    return _putter(_walk_of_slices(lookup, out, skips=True)._replace(in_place=True))


def write_back(lookup: Gather, out: Meta) -> Job:
    """A function that takes an array like `out`, indices, and a dense array, whose named slices it copies there."""
    invert, new_named, named_spec = _inverter(lookup, lists_positions=False)
    put = distinct_putter(replace(lookup, indices=named_spec), out)
    return lambda out, indices, result: invert(indices, named := new_named()) or put(out, named, result)


def gathered_layout(loop: Gather, source: Meta) -> Words:
    """For a loop that reads a gather's result without its being stored. The indices must be dense and checked."""
    _, slots, inner = loop.source.around(loop.axis)
    piece = inner * source.itemsize
    fixed_piece = int(piece) if _is_usual(piece) else 0
    code = Variant("indexing.gather_kernel.gathered", (sort.index_dtype(loop.indices), fixed_piece))
    return Words(
        GatheredWords(code=code, source_layout=layout_of(source), slots=slots, indices=loop.indices.size, piece=piece)
    )


def _checking_first(lookup: Gather, indices: Meta, run: Job = lambda *arrays: 0) -> Step:
    check = sort.range_check(sort.index_dtype(lookup.indices), lookup.indices.size, lookup.source.sizes[lookup.axis])
    return sort.with_native_indices(lookup, indices, lambda *arrays: check(arrays[1]) or run(*arrays))


def _step(lookup: Gather, indices: Meta, run: Job, out: Meta | None) -> Step:
    """The kernel refuses a bad index too, but by then it may have written to the caller's own array."""
    return (sort.with_native_indices if out is None else _checking_first)(lookup, indices, run)


def _taker_of_columns(loop: Gather, source: Meta) -> Job:
    """`_taker` for a transposed source. The slices are taken as they lie, and only those are then transposed."""
    order, axis = memory_order(source), loop.axis % source.ndim
    turned = Gather(Spec(source.transpose(order).shape, loop.source.dtype), loop.indices, order.index(axis))
    take = _taker(walk := _walk_of_slices(turned, source.transpose(order)))
    taken = _dense(Spec(tuple(walk.sizes), loop.source.dtype))
    as_result = taken.transpose([order.index(each) for each in range(source.ndim)])
    result = Spec(as_result.shape, loop.source.dtype)
    transpose, new = copy.prepare(Reshape(result, result), [as_result], None), allocator_for(taken.shape, taken.dtype)

    def run(source: Array, indices: Array, out: Array) -> int:
        if take(source, indices, columns := new()):
            return 1
        transpose(columns, out)
        return 0

    return run


def prepare_gather(loop: Gather, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (source, indices), (outer, _, inner), count = inputs, loop.source.around(loop.axis), loop.indices.size
    if not loop.source.nbytes or not count:
        return _checking_first(loop, indices)
    result_bytes = outer * count * inner * source.itemsize
    has_long_columns = inner == 1 and grain_of(source) and abs(source.strides[loop.axis]) >= LONG_PIECE
    if has_long_columns and count < source.shape[loop.axis] and _TILE_BYTES <= result_bytes <= 4 * L2_BYTES:
        return _step(loop, indices, _taker_of_columns(loop, source), out)
    model, dense = reread(source, loop.source, loop.axis, count, result_bytes // 2)
    take = _taker(_walk_of_slices(loop, model))
    return _step(loop, indices, lambda source, indices, out: take(dense(source), indices, out), out)


def _prepare_take(loop: TakeAlong, inputs: Sequence[Meta], out: Meta | None) -> Step:
    source, indices = inputs
    if not loop.result.nbytes:
        return _checking_first(loop.lookup, indices)
    return _step(loop.lookup, indices, _taker(_Walk(loop.lookup, source, loop.result.sizes, loop.indices.sizes)), out)


def _updater(loop: PutAlong, updates: Meta, in_place: bool) -> Job:
    """A job that takes a dense target, the indices and the updates."""
    walk = _Walk(loop.lookup, _dense(loop.target), loop.updates.sizes, loop.index_sizes, layout_of(updates))
    walk = walk._replace(in_place=in_place)
    return _partitioning_putter(loop, walk) or _putter(walk)


def _prepare_put(loop: PutAlong, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (_, indices, updates), copying = inputs, _put_into_copy(loop, inputs, out)
    if out is None or not (loop.updates.nbytes and loop.target.nbytes):
        return copying
    in_place = _checking_first(loop.lookup, indices, _updater(loop, updates, in_place=True))
    return lambda *arrays: in_place(*arrays[:-1]) if arrays[0] is arrays[-1] else copying(*arrays)


def _put_into_copy(loop: PutAlong, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (target, indices, updates), (_, count, inner) = inputs, loop.updates.around(loop.axis)
    has_updates = loop.updates.nbytes and loop.target.nbytes
    has_long_slices = loop.indices.size == count and inner * target.itemsize >= LONG_PIECE
    # A transposed target is quicker to copy as a whole, but only a take reads transposed updates in panels.
    needs_panels = grain_of(updates) and inner * CACHE_LINE > _CACHED_BYTES and 2 * count > target.shape[loop.axis]
    if has_updates and has_long_slices and (needs_panels or not grain_of(target)):
        return sort.with_native_indices(loop.lookup, indices, _replacer(loop, target, updates))
    fill = copy.prepare(Reshape(loop.target, loop.target), [target], out)
    put = _updater(loop, updates, in_place=False) if has_updates else None

    def run(target: Array, indices: Array, updates: Array, out: Array) -> int:
        fill(target, out)
        return put(out, indices, updates) if put else 0

    return _step(loop.lookup, indices, run, out) if put else _checking_first(loop.lookup, indices, run)


LOOPS = {Gather: Planner(prepare_gather), TakeAlong: Planner(_prepare_take), PutAlong: Planner(_prepare_put)}

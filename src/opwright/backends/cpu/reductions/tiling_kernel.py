"""What the family's kernels share: finding a block, reading its patches, and folding a patch into totals.

`tiling.py` defines those words.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import narrow
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.frame import header, read_rows, scratch, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    divide,
    least,
    load,
    load_bits,
    most,
    prefetch,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, builder, stack_array, word
from opwright.backends.cpu.layout.strided_kernel import offset_in
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.backends.cpu.reductions.folds_kernel import Fold
from opwright.backends.cpu.reductions.tiling import MOST_LANES, ROWS_AT_ONCE, STACK_BYTES, Tiling, column_lanes
from opwright.backends.cpu.sum_order import CHAINS, FEW_COLUMNS, LONGEST_BAND, ROW_VECTOR_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8


class Block(NamedTuple):
    segment: Word
    tile: Word
    origin: Word
    """The source's position at the tile's corner."""
    result: Word
    """The position there among the reduced results."""
    rows: Word
    width: Word


class Patch(NamedTuple):
    """Elements shaped (rows, length, width), with `pitch` from one step along the length to the next."""

    place: Pointer
    rows: Word
    length: Word
    width: Word
    pitch: Word
    row_pitch: Word


class Totals:
    """Far states in memory, one for each result of a tile, with an array for each of their parts."""

    def __init__(self, fold: Fold, parts: tuple[Pointer, ...], pitch: Word = 0) -> None:
        self.fold, self.parts, self.pitch = fold, parts, pitch
        self.in_any_order = not fold.locates

    @classmethod
    def at(cls, fold: Fold, memory: Pointer, tiling: Tiling) -> "Totals":
        starts = (view(memory, int64) + part * tiling.totals.capacity for part in range(len(fold.far)))
        return cls(fold, tuple(map(view, starts, fold.far)), tiling.totals.pitch)

    @property
    def lanes(self) -> int:
        return column_lanes(self.fold.near, self.fold.far[-1])

    def __add__(self, places: Word) -> "Totals":
        return Totals(self.fold, tuple(part + places for part in self.parts), self.pitch)

    def from_row(self, row: Word) -> "Totals":
        return self + row * self.pitch

    def get(self, lanes: int) -> State:
        return tuple(load_bits(part, lanes) for part in self.parts)

    def set(self, state: State) -> None:
        for part, value in zip(self.parts, state, strict=True):
            store(part, value)

    def include(self, later: State) -> None:
        self.set(self.fold.combine(self.get(later[0].lanes), later))

    @staged
    def include_rows(self, later: "Totals", rows: Word, lanes: int) -> None:
        for at in range(0, rows * self.pitch, lanes):
            (self + at).include((later + at).get(lanes))

    @staged
    def fill(self, rows: Word, state: State | None = None) -> None:
        """With nothing, unless a state is given."""
        state = state or self.fold.widened(self.fold.nothing(32 // min(part.size for part in self.fold.far)), 0)
        for at in range(0, rows * self.pitch, state[0].lanes):
            (self + at).set(state)


def _on_stack(dtype: DType, count: int) -> Pointer:
    space = stack_array(uint8, count * dtype.size + CACHE_LINE)
    return view(space + (-address_of(space) & CACHE_LINE - 1), dtype)


@staged
def workspace(call: Word, worker: Word) -> Pointer:
    return scratch(call, worker, uint8) if header(call).scratch_per_worker else _on_stack(uint8, STACK_BYTES)


def segment_totals(call: Word, tiling: Tiling, tile: Word, segment: Word) -> Pointer:
    """They lie in the job's third array, which it has only if there are segments."""
    memory = tensor(call, chosen(word(tiling.segments.total) > 1, 2, 0), uint8)
    return memory + (segment * tiling.tiles.total + tile) * tiling.totals.bytes


def block_at(tiling: Tiling, number: Word) -> Block:
    slabs, tiles = tiling.view, tiling.tiles
    segment, tile = divide(number, tiles.total)
    rest, column = divide(tile, tiles.across)
    slab, row = divide(rest, tiles.down)
    row, column = row * tiles.rows, column * tiles.width
    origin = offset_in(slabs.outer_axes, slab) + row * slabs.row_pitch + column
    result = (slab * slabs.rows + row) * slabs.inner + column
    rows, width = least(tiles.rows, slabs.rows - row), least(tiles.width, slabs.inner - column)
    return Block(segment, tile, origin, result, rows, width)


@staged
def pieces(count: Word, *widths: int, padded: bool = False) -> Iterator[tuple[Word, int]]:
    """Offsets and lanes that cover `count`, from falling powers of two. If `padded`, the last may reach past it."""
    done = 0
    for lanes in widths:
        stop = count if padded and lanes == widths[-1] else count & -lanes
        for at in range(done, stop, lanes):
            yield at, lanes
        done = stop


def overread_by(strategy: str, tiling: Tiling) -> Word:
    """How many elements after a patch `fold_patch` may load."""
    if strategy == "columns":
        return -tiling.view.inner & tiling.patches.column_step - 1
    return MOST_LANES if strategy == "long" else (ROWS_AT_ONCE - 1) * tiling.view.row_pitch + 16


@staged
def read_patch(
    source: Pointer, tiling: Tiling, start: Word, rows: Word, length: Word, width: Word, buffer: Pointer, overread: Word
) -> Patch:
    """The patch that begins at position `start`, after which `overread` more elements may be loaded."""
    slabs, reading = tiling.view, tiling.reading
    by_lines = width != slabs.line_pitch
    by_rows = not by_lines and rows > 1 and slabs.row_pitch != length * width
    if by_lines:
        spans, count, apart = length, width, slabs.line_pitch
    elif by_rows:
        spans, count, apart = rows, length * width, slabs.row_pitch
    else:
        spans, count, apart = 1, rows * length * width, 0
    place, pitch = read_rows(source, reading.layout, start, spans, apart, count, buffer)
    if not reading.layout and start + most((spans - 1) * apart, 0) + count + overread > reading.extent:
        # The loads would run past the end of the input.
        copied = view(buffer, source.dtype)
        for span in range(spans):
            target, origin = view(copied + span * count, uint8), view(place + span * pitch, uint8)
            for at, lanes in pieces(count * source.dtype.size, 64, 8, 1):
                store(target + at, load(origin + at, lanes))
        place, pitch = copied, count
    return Patch(place, rows, length, width, pitch if by_lines else width, pitch if by_rows else length * width)


@staged
def store_first(place: Pointer, value: Vector, room: Word) -> None:
    """Store as many lanes as there is room for."""
    bits = narrow(value, place.dtype).bitcast(UNSIGNED_BY_SIZE[place.dtype.size])
    target = view(place, bits.dtype)
    if room >= value.lanes:
        store(target, bits)
    elif value.lanes <= 4:
        for lane in tuple(range(value.lanes - 1)):
            if lane < room:
                store(target + lane, bits.shuffle([lane]))
    else:
        for lane in range(room):
            element = Vector(bits.dtype, 0, builder().extract_element(bits.ir, word(lane).ir))
            store(target + lane, splat(element, bits.dtype, 1))


def fold_patch(strategy: str, patch: Patch, totals: Totals, start: Word, tiling: Tiling) -> None:
    """`totals` are those of its first row, and `start` is the index along the axis at which it begins."""
    {"long": _long_rows, "short": _short_rows, "columns": _columns}[strategy](patch, totals, start, tiling)


def row_lanes(fold: Fold, long: bool) -> int:
    return CHAINS * ROW_VECTOR_BYTES // fold.near.size if long else min(16, ROW_VECTOR_BYTES // fold.near.size)


@staged
def _along_row(fold: Fold, place: Pointer, count: Word, lanes: int, ahead: Word) -> State:
    near, vectors, left = fold.nothing(lanes), count >> lanes.bit_length() - 1, count & lanes - 1
    for step in range(vectors):
        prefetch(place + step * lanes, ahead, lanes * place.dtype.size)
        near = fold.step(near, place + step * lanes, step)
        if fold.settled(near):
            break
    if left:
        near = fold.step(near, place + vectors * lanes, vectors, left)
    return near


@staged
def _long_rows(patch: Patch, totals: Totals, start: Word, tiling: Tiling) -> None:
    fold, lanes = totals.fold, row_lanes(totals.fold, long=True)
    chain = lanes * fold.longest_chain
    for row in range(patch.rows):
        for done in range(0, patch.length, chain):
            place, count = patch.place + (row * patch.row_pitch + done), least(chain, patch.length - done)
            near = _along_row(fold, place, count, lanes, tiling.reading.ahead)
            (totals + row).include(fold.collapsed(near, start + done))


@staged
def _short_rows(patch: Patch, totals: Totals, start: Word, tiling: Tiling) -> None:
    """Each row gets a vector, and they all collapse together, which costs little more than one does alone."""
    fold, lanes = totals.fold, row_lanes(totals.fold, long=False)
    together, index_type = min(lanes, ROWS_AT_ONCE), UNSIGNED_BY_SIZE[fold.near.size]
    last = patch.length - 1 & -lanes

    def with_terms(nears: list[State], places: list[Pointer], at: Word, count: Word = None) -> list[State]:
        prefetch(places[0] + at * together, tiling.reading.ahead, together * lanes * patch.place.dtype.size)
        indices = splat(at, index_type, lanes) + counting(lanes, index_type)
        pairs = zip(nears, places, strict=True)
        return [fold.step(near, place + at, indices, count) for near, place in pairs]

    for first in range(0, patch.rows, together):
        places = [patch.place + (first + row) * patch.row_pitch for row in range(together)]
        nears = [fold.nothing(lanes)] * together
        for at in range(0, last, lanes):
            nears = with_terms(nears, places, at)
        (totals + first).include(fold.each_collapsed(with_terms(nears, places, last, patch.length - last), start))


@staged
def down_band(fold: Fold, near: State, band: Pointer, count: Word, pitch: Word, ahead: Word) -> State:
    """`near`, with `count` more terms in each lane."""
    lanes = near[0].lanes
    for step in range(count):
        prefetch(band + step * pitch, ahead, lanes * band.dtype.size)
        near = fold.step(near, band + step * pitch, step)
    return near


@staged
def _few_columns(place: Pointer, length: Word, width: Word, totals: Totals) -> Word:
    """Takes as many lines end to end as there are lanes, so that none is idle. Returns how many lines it took."""
    fold, lanes = totals.fold, CHAINS * totals.lanes
    if not totals.in_any_order or width >= FEW_COLUMNS or length < 4 * lanes:
        return 0
    wide, whole = Totals(fold, tuple(_on_stack(part, lanes * FEW_COLUMNS) for part in fold.far)), length & -lanes
    for done in range(0, whole, LONGEST_BAND * lanes):
        band, count = place + done * width, least(LONGEST_BAND, whole - done >> lanes.bit_length() - 1)
        for column in range(0, width * lanes, lanes):
            near = down_band(fold, fold.nothing(lanes), band + column, count, width * lanes, 4 * PREFETCH_BYTES)
            (wide + column).set(fold.widened(near, 0))
        for column in range(0, width, totals.lanes):
            total = (totals + column).get(totals.lanes)
            for line in range(lanes):
                total = fold.combine(total, (wide + (line * width + column)).get(totals.lanes))
            (totals + column).set(total)
    return whole


@staged
def _columns(patch: Patch, totals: Totals, start: Word, tiling: Tiling) -> None:
    fold, patches = totals.fold, tiling.patches
    covered = patch.width + patches.column_step - 1 & -patches.column_step
    for row in range(patch.rows):
        place, own = patch.place + row * patch.row_pitch, totals.from_row(row)
        for done in range(_few_columns(place, patch.length, tiling.view.inner, own), patch.length, patches.band):
            band, count = place + done * patch.pitch, least(patches.band, patch.length - done)
            for column, lanes in pieces(covered, CHAINS * totals.lanes, totals.lanes):
                near = down_band(fold, fold.nothing(lanes), band + column, count, patch.pitch, tiling.reading.ahead)
                (own + column).include(fold.widened(near, start + done))

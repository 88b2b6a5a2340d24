"""What the kernels of the reduce family share: finding a block's work, reading it, and keeping its totals.

`plans/tiling.py` says what tiles, segments and patches are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opwright.backends.cpu.jit import flow
from opwright.backends.cpu.jit.convert import narrow
from opwright.backends.cpu.jit.flow import Variable, Word, again_while, each, either, same, when
from opwright.backends.cpu.jit.frame import header, read_rows, scratch, tensor
from opwright.backends.cpu.jit.simd import divide, least, load, load_bits, most, splat, store, view
from opwright.backends.cpu.jit.values import ADDRESS, Pointer, Vector, builder, llvm_type, select, word
from opwright.backends.cpu.layout.strided_kernel import offset_in
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.reductions.folds_kernel import FirstPlace, Fold, State
from opwright.backends.cpu.reductions.tiling import STACK_BYTES, Phase, Sizes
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


def in_phase(size: Sizes, *phases: Phase) -> Word:
    return word(size.phase) & sum(phases) > 0


def chosen(condition: Word, place: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(place.dtype, builder().select(condition.ir, place.ir, otherwise.ir))


@contextmanager
def each_until(start: Word, stop: Word, step: Word, enough: Callable[[], Vector]) -> Iterator[Word]:
    """`each`, which ends early once a turn leaves `enough` true."""
    counter = Variable(start)
    with when(counter.value < stop), again_while(lambda: (counter.value < stop) & ~enough()):
        yield counter.value
        counter.value += step


def on_stack(dtype: DType, count: int) -> Pointer:
    with builder().goto_entry_block():
        space = builder().alloca(llvm_type(dtype, 0), count)
    space.align = CACHE_LINE
    return Pointer(dtype, builder().bitcast(space, ADDRESS))


def block_at(size: Sizes, number: Word) -> Block:
    segment, tile = divide(number, size.tiles)
    rest, column = divide(tile, size.column_tiles)
    outer, row = divide(rest, size.row_tiles)
    row, column = row * size.tile_rows, column * size.tile_width
    origin = offset_in(size.outer_axes, outer) + row * size.row_pitch + column
    result = (outer * size.rows + row) * size.inner + column
    rows, width = least(size.tile_rows, size.rows - row), least(size.tile_width, size.inner - column)
    return Block(segment, tile, origin, result, rows, width)


def lines_of(size: Sizes, rows: Word, length: Word, width: Word) -> tuple[Word, Word]:
    """How many contiguous lines a patch has in the source, `size.inner` apart, and how long each is."""
    whole = width >= size.inner
    return select(whole, word(1), length), select(whole, rows * length * width, width)


def read_patch(
    source: Pointer, size: Sizes, start: Word, rows: Word, length: Word, width: Word, buffer: Pointer
) -> Patch:
    """The patch that begins at position `start`. The `size.overread` elements after it may be loaded too."""
    in_lines = ~same(width, size.line_pitch)
    joined = ~in_lines & (same(size.row_pitch, length * width) | (word(rows) < 2))
    spans = flow.chosen(in_lines, length, flow.chosen(joined, 1, rows))
    count = flow.chosen(in_lines, width, flow.chosen(joined, rows, 1) * length * width)
    apart = flow.chosen(in_lines, size.line_pitch, size.row_pitch)
    place, pitch = read_rows(source, size.layout, start, spans, apart, count, buffer)
    at_the_end = (word(size.layout) < 1) & (start + most((spans - 1) * apart, 0) + count + size.overread > size.extent)
    with when(at_the_end), each(0, spans) as span:
        target, origin = view(view(buffer, source.dtype) + span * count, uint8), view(place + span * pitch, uint8)
        for at, lanes in pieces(count * source.dtype.size, 64, 8, 1):
            store(target + at, load(origin + at, lanes))
    place, pitch = chosen(at_the_end, view(buffer, source.dtype), place), select(at_the_end, count, pitch)
    row_pitch = select(in_lines | joined, length * width, pitch)
    return Patch(place, rows, length, width, select(in_lines, pitch, word(width)), row_pitch)


def pieces(count: Word, *lanes: int, padded: bool = False) -> Iterator[tuple[Word, int]]:
    """Offsets and lanes that cover `count`, from falling powers of two. If `padded`, the last may reach past it."""
    done = 0
    for step in lanes:
        stop = count if padded and step == lanes[-1] else count & -step
        with each(done, stop, step) as at:
            yield at, step
        done = stop


def store_first(place: Pointer, value: Vector, room: Word) -> None:
    """Store as many lanes as there is room for."""
    bits = narrow(value, place.dtype).bitcast(UNSIGNED_BY_SIZE[place.dtype.size])
    target = view(place, bits.dtype)
    with either(room >= value.lanes) as (fits, spills):
        with fits:
            store(target, bits)
        with spills, each(0, room) as lane:
            element = Vector(bits.dtype, 0, builder().extract_element(bits.ir, lane.ir))
            store(target + lane, splat(element, bits.dtype, 1))


class Totals:
    """Far states in memory, one for each result of a tile, with an array for each of their parts."""

    def __init__(self, fold: Fold, parts: tuple[Pointer, ...]) -> None:
        self.fold, self.parts = fold, parts
        self.in_any_order = not isinstance(fold, FirstPlace)

    @classmethod
    def at(cls, fold: Fold, memory: Pointer, size: Sizes) -> "Totals":
        starts = (view(memory, int64) + part * size.capacity for part in range(len(fold.far)))
        return cls(fold, tuple(map(view, starts, fold.far)))

    def __add__(self, places: Word) -> "Totals":
        return Totals(self.fold, tuple(part + places for part in self.parts))

    def get(self, lanes: int) -> State:
        return tuple(load_bits(part, lanes) for part in self.parts)

    def set(self, state: State) -> None:
        for part, value in zip(self.parts, state, strict=True):
            store(part, value)

    def include(self, later: State) -> None:
        self.set(self.fold.combine(self.get(later[0].lanes), later))

    def fill(self, count: Word, state: State | None = None) -> None:
        """With nothing, unless a state is given."""
        state = state or self.fold.widened(self.fold.nothing(32 // min(part.size for part in self.fold.far)), 0)
        with each(0, count, state[0].lanes) as at:
            (self + at).set(state)


def workspace(call: Word, worker: Word) -> Pointer:
    return chosen(header(call).scratch_per_worker > 0, scratch(call, worker, uint8), on_stack(uint8, STACK_BYTES))


def partials_of(call: Word, size: Sizes, tile: Word) -> Callable[[Word], Pointer]:
    """Where each segment of the tile keeps its totals. A job has that third array only if there are segments."""
    place: Word = select(word(size.segments) > 1, word(2), word(0))
    memory = tensor(call, place, uint8)
    return lambda segment: memory + (segment * size.tiles + tile) * size.totals_bytes

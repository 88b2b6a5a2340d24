"""The kernel that folds each entry into its group's place in a table, and then finishes the table."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.groups.bands_kernel import Band
from opwright.backends.cpu.groups.cells_kernel import Cells
from opwright.backends.cpu.groups.chunks_kernel import Chunk, reads, when_in_runs
from opwright.backends.cpu.groups.entries_kernel import Arrays, scratch_or_stack
from opwright.backends.cpu.groups.forms import RESULT, TABLES, Entries
from opwright.backends.cpu.groups.lengths_kernel import Counters
from opwright.backends.cpu.groups.sums_kernel import Sums, store_changed
from opwright.backends.cpu.groups.tables import BAND, Shape, Sizes, is_plain, most_counted, screens
from opwright.backends.cpu.indexing.indexed_kernel import require_below
from opwright.backends.cpu.jit.flow import Word, both_ways, chosen, each, in_vectors, require, same, when
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.outlining import outlined
from opwright.backends.cpu.jit.simd import address_of, divide, least, load, most, pointer, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, literal
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, bool_, int8, uint8
from opwright.scalar.folds import Fold

_SHORT_ROW, _BAND_AHEAD = 2048, 1024


def _rows(arrays: Arrays, outer: Word, first: Word, count: Word, buffer: Pointer, banded: bool) -> Pointer:
    """Where some successive slices are to be found."""
    size, item = arrays.size, arrays.form.dtype.size
    start = outer * size.outer_pitch + first * size.pitch
    if not banded:
        return read(arrays.values, size.layout, start, count * size.inner, buffer)
    ahead = chosen(size.entries * item <= _SHORT_ROW, BAND * size.outer_pitch, _BAND_AHEAD // item)
    band = Band(arrays.values + start, size.outer_pitch, size.outer - outer)
    for dense in both_ways(same(size.pitch, 1)):
        band.read(count, buffer, ahead) if dense else band.read_apart(count, buffer, size.pitch)
    return buffer


def _seed(arrays: Arrays, sums: Sums, outer: Word, low: Word, slots: Word, buffer: Pointer, banded: bool) -> None:
    size = arrays.size
    if banded:
        Band(arrays.target + outer * slots, slots, size.outer - outer).read(slots, buffer, BAND * slots)
        sums.seed(slots, buffer, 0, 0, buffer)
        return
    with when(~arrays.in_place | same(size.direct, 0)):
        sums.seed(slots, arrays.target, size.target_layout, (outer * size.groups + low) * sums.inner, buffer)


def _store_bits(place: Pointer, bits: Vector) -> None:
    store(view(place, bits.dtype), bits)


def _finish_band(arrays: Arrays, table: Cells | Sums, outer: Word, buffer: Pointer) -> None:
    size, slices = arrays.size, view(buffer, arrays.form.result)
    length = size.groups * len(table.fold.finished)
    table.finish(size.groups, slices)
    band = Band(arrays.result + outer * length, length, size.outer - outer)
    for sparing in both_ways(arrays.in_place) if arrays.form.adds else [False]:
        band.write(length, slices, store_changed if sparing else _store_bits)


def tables(fold: Fold, form: Entries, index: DType, shape: Shape) -> Callable[..., None]:
    lanes, single, owning, banded, spaced, counted = shape

    def table_at(size: Any, base: Word, low: Word) -> Cells | Sums:
        parts = fold, lanes, single, size, pointer(base, uint8), low
        return Sums(*parts, form.adds, spaced) if is_plain(fold) else Cells(*parts)

    def counters_at(size: Any, base: Word) -> Counters:
        return Counters(pointer(base + size.first_counter, int8), size.counters)

    def add_chunk(call: Word, base: Word, low: Word, slots: Word, rows: Word, first: Word, count: Word) -> None:
        size: Any = sizes(call, Sizes)
        arrays, table = Arrays(call, form, index, size), table_at(size, base, 0)
        counters = counters_at(size, base) if counted else None
        chunk = Chunk(
            arrays,
            table,
            low if owning else 0,
            slots,
            pointer(rows, form.dtype),
            first,
            count,
            banded,
            counters,
            screens(fold, shape),
        )
        chunk.add_owned() if owning else chunk.add_all()

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        arrays, buffer, several = (
            Arrays(call, form, index, size),
            scratch_or_stack(call, worker, form.dtype),
            size.tables > 1,
        )
        if form.adds and not banded:
            for done, count in in_vectors(chosen(size.checks > 0, size.entries, 0), 16):
                require_below(load(arrays.ids + done, count), size.groups)
        with each(first, last) as block:
            outer, share = (block * BAND, 0) if banded else divide(block, size.shares)
            # A block has a range of the groups, unless it fills a partial table from a range of the entries.
            fills_partial = several & (size.fills > 0)
            low = chosen(fills_partial, 0, share * size.share_groups)
            groups = least(size.groups, size.all_groups - outer * size.groups)
            slots = most(least(size.share_groups, groups - low), 0)
            first_byte = address_of(tensor(call, chosen(several, TABLES, RESULT), fold.dtype))
            shared = pointer(chosen(several, first_byte + CACHE_LINE - 1 & -CACHE_LINE, first_byte), fold.dtype)
            shared += chosen(fills_partial, share * size.table, outer * size.result_outer_pitch)
            own = ~several & same(size.direct, 0)
            base = chosen(own, address_of(buffer) + size.buffer_bytes, address_of(shared))
            table = table_at(size, base, chosen(own, 0, low))
            with when(size.fills > 0):
                begin = chosen(several, share * size.share_entries, 0)
                end = least(begin + size.share_entries, least(size.entries, size.all_entries - outer * size.entries))
                if screens(fold, shape):
                    # Runs have many lossy additions, and pass through a float64 table in order, at no more cost.
                    with when_in_runs(arrays.ids + begin, end - begin):
                        require(literal(False, bool_, 0))
                for clears in both_ways(several) if form.adds else [True]:
                    if clears or not isinstance(table, Sums):
                        table.clear(slots)
                    else:
                        _seed(arrays, table, outer, low, slots, buffer, banded)
                if counted:
                    counters_at(size, base).start(most_counted(fold, shape))
                with each(begin, end, size.chunk) as done:
                    count = least(size.chunk, end - done)
                    rows = (
                        buffer if form.sources or not reads(fold) else _rows(arrays, outer, done, count, buffer, banded)
                    )
                    outlined(add_chunk, call, address_of(table.cells), low, slots, address_of(rows), done, count)
            with when(~fills_partial & same(size.direct, 0)):
                result = arrays.result + (outer * size.groups + low) * table.inner * len(fold.finished)
                if banded:
                    _finish_band(arrays, table, outer, buffer)
                elif isinstance(table, Sums) and form.adds:
                    # Partial tables do not start from the target. One block of it is small enough for the buffer.
                    layout, length = chosen(several, size.target_layout, 0), slots * table.inner
                    target = read(arrays.target, layout, low * table.inner, length, buffer)
                    table.finish(slots, result, arrays.in_place, target)
                else:
                    table.finish(slots, result)

    return emit

"""The top-k of short rows. Each lane of a vector keeps one row's best in order, and inserts without a branch."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read_rows, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, join, lane_mask, least, load, load_bits, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, select, stack_array
from opwright.backends.cpu.search.best import LANES
from opwright.backends.cpu.search.top_k import MOST_INSERTED, ShortSizes
from opwright.backends.cpu.search.top_k_kernel import keys_from
from opwright.core.dtypes import DType, int64


def _spaced(source: Pointer, offsets: tuple[Any, ...]) -> Vector:
    return join([load_bits(source + offset, 1) for offset in offsets])


@staged
def _insert(keys: Pointer, places: Pointer, found: Vector, place: int, k: int) -> None:
    slot, new = least(place, k - 1), splat(place, places.dtype, LANES)
    held, held_place = load(keys + slot * LANES, LANES), load(places + slot * LANES, LANES)
    # Until there are k, the last slot is empty.
    enters = (found < held) | (new < splat(k, places.dtype, LANES))
    if lane_mask(enters):
        while slot:
            above, above_place = load(keys + (slot - 1) * LANES, LANES), load(places + (slot - 1) * LANES, LANES)
            passes = found < above
            store(keys + slot * LANES, select(passes, above, select(enters, found, held)))
            store(places + slot * LANES, select(passes, above_place, select(enters, new, held_place)))
            slot, held, held_place, enters = slot - 1, above, above_place, passes
        store(keys, select(enters, found, held))
        store(places, select(enters, new, held_place))


def search(bits: DType, key: DType, floats: bool) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, starts, results = sizes(call, ShortSizes), stack_array(int64, LANES), stack_array(int64, LANES)
        keys, places = stack_array(key, MOST_INSERTED * LANES), stack_array(key, MOST_INSERTED * LANES)
        length, inner, k = size.length, size.inner, size.k
        for block in range(first, last):
            group, part = divide(block, size.column_tiles)
            outer, left = group * size.tile_outers, part * size.tile_columns
            outers, columns = least(size.tile_outers, size.outer - outer), least(size.tile_columns, inner - left)
            spans, span = (length, columns) if columns < inner else (1, outers * length * inner)
            start, buffer = outer * length * inner + left, scratch(call, worker, bits)
            source, pitch = read_rows(tensor(call, 0, bits), size.layout, start, spans, inner, span, buffer)
            pitch, number, column = pitch if columns < inner else inner, 0, 0
            for row in range(0, outers * columns, LANES):
                live = least(LANES, outers * columns - row)
                for lane in range(LANES):
                    starts[lane] = number * length * pitch + column if lane < live else 0
                    results[lane] = (outer + number) * k * inner + left + column
                    number, column = (number, column + 1) if column + 1 < columns else (number + 1, 0)
                offsets = tuple([starts[lane] for lane in range(LANES)])
                adjacent = live == LANES and offsets[LANES - 1] == offsets[0] + LANES - 1
                for place in range(length):
                    at = source + place * pitch
                    found = load_bits(at + offsets[0], LANES) if adjacent else _spaced(at, offsets)
                    _insert(keys, places, convert(keys_from(found, floats, size.flip, size.infinity), key), place, k)
                for lane in range(live):
                    values, indices = tensor(call, 1, bits) + results[lane], tensor(call, 2, int64) + results[lane]
                    for slot in range(k):
                        place = places[slot * LANES + lane]
                        values[slot * inner], indices[slot * inner] = source[starts[lane] + place * pitch], place
        return 0

    return kernel

"""Sorts and quantiles of whole rows, a tile of them at a time."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import least, load, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.sorting.keys_kernel import in_steps, read_keys, sort_places, write_elements
from opwright.backends.cpu.sorting.quicksort import key_dtype
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, sort_keys
from opwright.backends.cpu.sorting.ranks_kernel import Picks, count_missing
from opwright.backends.cpu.sorting.rows import Goal, TileSizes, works_in_result
from opwright.core.dtypes import DType, int64


def tiles(bits: DType, goal: Goal) -> Callable[..., None]:
    key, in_result = key_dtype(bits), goal == "elements" and works_in_result(bits, goal)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        rows, levels, tile_rows = sizes(call, TileSizes)
        source, length, kept = tensor(call, 0, bits), rows.length, rows.kept
        for tile in range(first, last):
            top = tile * tile_rows
            count, start = least(tile_rows, rows.total - top), top * length
            keys = tensor(call, 1, key) + start if in_result else scratch(call, worker, key)
            read_keys(keys, source, rows.layout, start, count * length, rows.key_map, ties=goal == "places")
            if goal == "elements":
                for row in range(count):
                    sort_keys(rows.sorter, keys + row * length, length)
                write_elements(tensor(call, 1, bits) + start, keys, count * length, rows.key_map)
            elif goal == "places":
                results, spare = tensor(call, 1, int64) + top * kept, view(keys + tile_rows * length, int64)
                for row in range(count):
                    places = spare if kept < length else results + row * length
                    sort_places(rows.sorter, keys + row * length, length, places, kept)
                    if kept < length:
                        for done, lanes in in_steps(kept, lanes_of(int64)):
                            store(results + (row * kept + done), load(places + done, lanes))
            else:
                picks, in_tile = Picks(call, 1, bits, rows, levels), count_missing(keys, count * length, rows.key_map)
                for row in range(count):
                    own = keys + row * length
                    missing = count_missing(own, length, rows.key_map) if in_tile and count > 1 else in_tile
                    picks.take(top + row, missing, own, 0, length)

    return kernel

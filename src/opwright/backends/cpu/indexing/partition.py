"""Planning a partition of entries among *owners*, each of which has a range of the slots.

On few threads, each owner reads every index and picks out its own. On many, that would be most of the work. So each
*chunk* of the entries is first sorted by owner where it lies, which keeps the order of a slot's entries. An owner then
visits its *part* of each chunk. The entries may lie in several *rows*, which are partitioned apart.
"""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.indexing.sort import Pass, PassArrays, PassSizes, position_dtype
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint16
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser

# It about triples the work, so it needs several times the threads that the rows would keep busy.
_FEWEST_THREADS_PER_ROW = 8
_LEAST_LOW_BITS, _CACHED_CHUNK, _SHORTEST_PART = 3, 48 << 10, 32


class Parts(NamedTuple):
    entries: int = 0
    row_entries: int = 0
    row_chunks: int = 0
    chunk: int = 0
    slots: int = 0
    owners: int = 0
    low_bits: int = 0
    """Of an index. Its others are its owner."""


class Sizes(NamedTuple):
    sorting: PassSizes
    parts: Parts


def parts_for(entries: int, rows: int, slots: int, work: int) -> Parts | None:
    """None if a partition would not pay."""
    threads = threads_for(work)
    if threads < _FEWEST_THREADS_PER_ROW * rows or slots * rows < threads << _LEAST_LOW_BITS:
        return None
    low_bits = greater(_LEAST_LOW_BITS, lesser((slots * rows // (4 * threads)).bit_length(), 8 * uint16.size))
    owners, row_entries = ceil_div(slots, 1 << low_bits), ceil_div(entries, rows)
    chunk = greater(lesser(_CACHED_CHUNK, ceil_div(entries, 2 * threads)), _SHORTEST_PART * owners)
    if entries < _FEWEST_THREADS_PER_ROW * rows * chunk:
        return None
    return Parts(entries, row_entries, ceil_div(row_entries, chunk), chunk, slots, owners, low_bits)


def carrier(slice_bytes: int) -> DType | None:
    """The type in which slices this wide move with their indices. Others are found by their positions."""
    return UNSIGNED_BY_SIZE[int(slice_bytes)] if slice_bytes <= 8 and slice_bytes in UNSIGNED_BY_SIZE else None


def partitioner(
    index: DType, parts: Parts, carried: DType | None, *, orders: bool
) -> Callable[[Array, Array], PassArrays | None]:
    """A function of dense indices and values, which gives None for a bad index.

    It fills the `low_bits`, the parts' `offsets` in int64, and as asked the `values` and their positions, the `order`.
    """
    form = Pass(index, position_dtype(parts.entries), orders, carried, to_buckets=True)
    sorting = PassSizes(parts.entries, parts.slots, parts.low_bits, parts.owners, 0, 0, 0, prefetches=True)
    chunks = ceil_div(parts.entries, parts.row_entries) * parts.row_chunks
    variant = Variant("indexing.sort_kernel.in_chunks", (form,))
    fill = job(variant, Sizes(sorting, parts), blocks=chunks, work=48 * parts.entries)
    kept = {"low_bits": uint16, "order": form.position if orders else None, "values": carried}
    allocators = {name: allocator_for((parts.entries,), dtype.numpy) for name, dtype in kept.items() if dtype}
    allocators["offsets"] = allocator_for((chunks, parts.owners + 1), int64.numpy)

    def run(indices: Array, values: Array) -> PassArrays | None:
        given = PassArrays(*[indices] * len(PassArrays._fields))._replace(given_values=values, values=values)
        arrays = given._replace(**{name: new() for name, new in allocators.items()})
        return None if fill(*arrays) else arrays

    return run

"""Checking indices, and loading what they name, in emitted kernels."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from opwright.backends.cpu.kernels.bit_counts import set_bits
from opwright.backends.cpu.kernels.convert import convert
from opwright.backends.cpu.kernels.flow import Variable, Word, each, in_vectors, require
from opwright.backends.cpu.kernels.simd import (
    CACHE_LINE,
    join,
    lane_mask,
    least,
    load,
    pointer,
    prefetch,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.kernels.values import Pointer, Vector, any_lane, call_intrinsic, stack_array
from opwright.backends.cpu.plans.shares import CHUNK, MOST_AHEAD
from opwright.core.dtypes import UNSIGNED_BY_SIZE, uint8, uint16


def checked(indices: Pointer, places: Sequence[Word], bound: Word) -> list[Word]:
    """Several indices at once. Some CPUs let no load pass a store whose address is not known yet."""
    found = [indices[place] for place in places]
    for index in found:
        require(within(index, bound))
    return found


def is_below(indices: Vector, bound: Word) -> Vector:
    """For each lane, 0 <= index < bound."""
    unsigned = UNSIGNED_BY_SIZE[indices.dtype.size]
    return convert(indices, unsigned) < splat(
        least(bound, 1 << 31) if unsigned.size == 4 else bound, unsigned, indices.lanes
    )


def require_below(indices: Vector, bound: Word) -> None:
    require(~any_lane(~is_below(indices, bound)))


def own_places(indices: Pointer, count: Word, bound: Word, low: Word, slots: Word, table: Word) -> tuple[Pointer, Word]:
    """Check a chunk's indices, and list the places of those among `slots` from `low`. `table` is `SET_PLACES`.

    Picking them out first leaves no branch to mispredict, and lets what they name be prefetched: the list is padded.
    """
    mine, found = stack_array(uint16, CHUNK + MOST_AHEAD), Variable(0)
    for done, lanes in in_vectors(count, 8):
        prefetch(indices + done, 2048)
        require_below(some := load(indices + done, lanes), bound)
        marks = lane_mask(is_below(some, low + slots) & ~is_below(some, low))
        store(mine + found.value, load(pointer(table, uint16) + 8 * marks, 8) + splat(done, uint16, 8))
        found.value += set_bits(marks)
    store(mine + found.value, splat(mine[0], uint16, MOST_AHEAD))
    return mine, found.value


def picked(places: Sequence[Pointer], lanes: int) -> Vector:
    return join([load(place, lanes) for place in places])


def prefetch_slice(first: Pointer, length: Word, fetch: Callable[..., None] = prefetch) -> None:
    """The lines that hold it, or the first few, after which the hardware follows."""
    size = length * first.dtype.size
    if isinstance(size, int):
        fetch(first, 0, size)
    else:
        with each(0, least(size, 16 * CACHE_LINE), CACHE_LINE) as line:
            fetch(first, line)
    if not isinstance(size, int) or size > 16:
        fetch(first + (length - 1))


def prefetch_once(place: Pointer, offset: int = 0, size: int = 1) -> None:
    """`prefetch`, for what will be read only once, and so should not push a table out of the caches."""
    flags = [ir.IntType(32)(flag) for flag in (0, 0, 1)]
    for line in range(0, size, CACHE_LINE):
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), (view(place, uint8) + offset + line).ir, *flags)

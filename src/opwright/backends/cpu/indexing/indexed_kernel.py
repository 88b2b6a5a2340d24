"""Checking indices, and loading what they name, in emitted kernels."""

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from opwright.backends.cpu.indexing.partition import Parts
from opwright.backends.cpu.indexing.sort import CHUNK, MOST_AHEAD
from opwright.backends.cpu.jit.control import chosen, in_vectors, require
from opwright.backends.cpu.jit.simd import (
    join,
    lane_mask,
    least,
    load,
    most,
    pointer,
    prefetch,
    set_bits,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, call_intrinsic, stack_array, word
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.core.dtypes import uint8, uint16


def checked(indices: Pointer, places: Sequence[Word], bound: Word) -> list[Word]:
    """Several indices at once. Some CPUs let no load pass a store whose address is not known yet."""
    found = [indices[place] for place in places]
    for index in found:
        require(within(index, bound))
    return found


def _outside(indices: Vector, low: Word, high: Word) -> Vector:
    """Negative in the lanes that are not in [low, high). Signs are quicker to combine than comparisons are."""
    top = indices.dtype.limits[1]
    # A range that starts past what the dtype holds is empty.
    ends = least(low, top), chosen(word(low) > top, -1, least(high - 1, top))
    first, last = (splat(each, indices.dtype, indices.lanes) for each in ends)
    return indices - first | last - indices


def require_below(indices: Vector, bound: Word) -> None:
    require(~any_lane(_outside(indices, 0, bound) < 0))


@staged
def own_places(indices: Pointer, count: Word, bound: Word, low: Word, slots: Word, table: Word) -> tuple[Pointer, Word]:
    """Check a chunk's indices, and list the places of those among `slots` from `low`. `table` is `SET_PLACES`.

    Picking them out first leaves no branch to mispredict, and lets what they name be prefetched: the list is padded.
    """
    mine, found, strays = stack_array(uint16, CHUNK + MOST_AHEAD), 0, splat(0, indices.dtype, 8)
    for done, lanes in in_vectors(count, 8):
        prefetch(indices + done, PREFETCH_BYTES // 2)
        some = load(indices + done, lanes)
        strays |= _outside(some, 0, bound).shuffle([lane % lanes for lane in range(8)])
        marks = lane_mask(_outside(some, low, low + slots) >= 0)
        store(mine + found, load(pointer(table, uint16) + 8 * marks, 8) + splat(done, uint16, 8))
        found += set_bits(marks)
    require(~any_lane(strays < 0))
    store(mine + found, splat(mine[0], uint16, MOST_AHEAD))
    return mine, found


@staged
def own_parts(
    parts: Parts, offsets: Pointer, row: Word, owner: Word, arrays: Sequence[Pointer], reverse: bool = False
) -> Iterator[tuple[Word, Word]]:
    """The start and the length of each. Those of the next part are prefetched in the `arrays`."""

    def borders(turn: Word) -> Pointer:
        turn = least(turn, parts.row_chunks - 1)
        chunk = row * parts.row_chunks + (parts.row_chunks - 1 - turn if reverse else turn)
        return offsets + (chunk * (parts.owners + 1) + owner)

    for turn in range(parts.row_chunks):
        own, following = borders(turn), borders(turn + 1)
        prefetch(borders(turn + 4))
        for array in arrays:
            prefetch_slice(array + following[0], following[1] - following[0])
        # Indices that change during the call may leave any offsets.
        yield own[0], most(least(own[1], parts.entries) - own[0], 0)


def picked(places: Sequence[Pointer], lanes: int) -> Vector:
    return join([load(place, lanes) for place in places])


@staged
def prefetch_slice(first: Pointer, length: Word, fetch: Callable[..., None] = prefetch) -> None:
    """The lines that hold it, or the first few, after which the hardware follows."""
    size = length * first.dtype.size
    if isinstance(size, int):
        fetch(first, 0, size)
    else:
        for line in range(0, least(size, 16 * CACHE_LINE), CACHE_LINE):
            fetch(first, line)
    if not isinstance(size, int) or size > 16 or size & size - 1:
        fetch(first + (length - 1))


def prefetch_once(place: Pointer, offset: int = 0, size: int = 1) -> None:
    """`prefetch`, for what will be read only once, and so should not push a table out of the caches."""
    flags = [ir.IntType(32)(flag) for flag in (0, 0, 1)]
    for line in range(0, size, CACHE_LINE):
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), (view(place, uint8) + offset + line).ir, *flags)

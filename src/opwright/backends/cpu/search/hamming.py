"""Planning a search for the nearest codes. A block is a batch of queries and a share of the codes.

Few queries are compared with the codes as they lie. For more, each tile of codes is first turned into bit planes, on
which a query takes a quarter of the instructions.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.search import best
from opwright.core.dtypes import int32
from opwright.core.parameters import Array
from opwright.loops.search import NearestCodes

VECTOR_BYTES = 32
PLANE_CODES = 8 * VECTOR_BYTES
PLANES_AT_ONCE = 32
STATE_BYTES = 32

_FIXED_WIDTHS = (2, 4, 8, 16, 32)
_LEVELS = {42: 8, 170: 10, 1020: 13}
"""For codes up to this many bytes, the bits in a count, which stays within three quarters of a code's bits."""
_LEAST_PLANE_QUERIES = 4
_TILE_BYTES = 16 << 10
_BATCH_STATE_BYTES, _BATCH_BUFFER_BYTES = 256 << 10, 4 << 20
_LEAST_SPLIT_BATCH = 128


class Sizes(NamedTuple):
    query_layout: int
    code_layout: int
    queries: int
    codes: int
    width: int
    last_vector: int
    """Where the last vector of a code starts."""
    k: int
    capacity: int
    room: int
    batch: int
    shares: int
    tile: int
    planes_after: int
    """So many of a share's first codes become candidates too often for planes to pay."""
    state_pitch: int
    buffer_pitch: int
    buffers_at: int
    """The scratch holds the queries' states, and then what these three say."""
    tile_at: int
    planes_at: int


def _variant(fixed: int, levels: int) -> Variant:
    return Variant("search.hamming_kernel.search", (fixed, levels))


def variants(loop: NearestCodes) -> list[Variant]:
    direct = [_variant(width, 0) for width in (0, *_FIXED_WIDTHS)]
    return [*direct, *(_variant(0, levels) for levels in _LEVELS.values()), best.rank_variant(int32)]


def _divided(loop: NearestCodes, queries: int, most_in_batch: int, threads: int) -> tuple[int, int]:
    """The queries in a batch, and the number of shares. A batch repeats the work on the codes; a share, that on k."""
    wanted = threads if threads == 1 else 2 * threads
    batches = max(ceil_div(queries, most_in_batch), min(wanted, queries // _LEAST_SPLIT_BATCH))
    shares = best.shares_for(loop.codes.sizes[0], loop.k, 1 if batches >= threads else ceil_div(threads, batches))
    if shares == 1:
        batches = round_up(batches, threads)
    return ceil_div(queries, batches), shares


def prepare(loop: NearestCodes, inputs: Sequence[Array], out: Array | None) -> Step:
    queries, codes, width, k = math.prod(loop.queries.sizes[:-1]), loop.codes.sizes[0], loop.width, loop.k
    if not queries * k:
        return lambda *arrays: None
    padded, room, planes_after = round_up(width or 1, VECTOR_BYTES), best.room_for(best.capacity(k)), 8 * k
    levels = next((levels for most, levels in _LEVELS.items() if width <= most), 0)
    if (
        queries < _LEAST_PLANE_QUERIES + 2 * (width in _FIXED_WIDTHS)
        or codes < 2 * (planes_after + PLANE_CODES)
        or not width
    ):
        levels = 0
    state_pitch = STATE_BYTES + (2 * round_up(4 * width + 1, PLANES_AT_ONCE) if levels else 0)
    buffer_pitch = padded + 12 * room
    most_in_batch = max(1, min(_BATCH_STATE_BYTES // state_pitch, _BATCH_BUFFER_BYTES // buffer_pitch))
    work = queries * (codes * (width + 8) // (4 if levels else 1) + 512 * k)
    batch, shares = _divided(loop, queries, most_in_batch, threads_for(work))
    tile = PLANE_CODES if levels else round_up(_TILE_BYTES // padded or 1, best.LANES)
    # After the planes come one of zeros and a list of them all.
    parts = batch * state_pitch, batch * buffer_pitch, min(tile, round_up(codes, best.LANES)) * width + padded
    *starts, scratch = accumulate(
        round_up(part, 64) for part in (*parts, levels and (8 * padded + 1) * (VECTOR_BYTES + 2))
    )
    search = job(
        _variant(width if width in _FIXED_WIDTHS and not levels else 0, levels),
        [
            *map(layout_of, inputs),
            *(queries, codes, width, padded - VECTOR_BYTES, k, best.capacity(k), room, batch, shares, tile),
            *(planes_after, state_pitch, buffer_pitch, *starts),
        ],
        blocks=ceil_div(queries, batch) * shares,
        work=work,
        scratch=scratch,
    )
    rank = best.ranking(int32, queries, shares, k)
    new_found = [allocator_for((queries, shares, k), np.dtype(each)) for each in (np.int32, np.int64)]

    def step(queries: Array, codes: Array, *outputs: Array) -> None:
        found = outputs if shares == 1 else [new() for new in new_found]
        search(queries, codes, *found)
        rank(*found, *outputs)

    return step


LOOPS = {NearestCodes: Planner(prepare, variants)}

"""Planning a search for the nearest codes, whose distances are the keys of `top_k.py`.

A block is a batch of queries and a share of the codes. Few queries are compared with the codes row by row. For more,
each tile of codes is first turned into bit planes, on which a query takes a quarter of the instructions.

Under a mask, a query takes the allowed rows of a tile one by one if they are few, and else ignores the others. But if
all the queries share a mask, and a sample of it is sparse, tiles are gathered from the rows that it allows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_BYTES, L2_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.search.top_k import LANES, Buffer, buffer_for, candidates_allocator, ranking, shares_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import int32
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.search import NearestCodes

VECTOR_BYTES = 32
PLANE_CODES = 8 * VECTOR_BYTES
PLANES_AT_ONCE = 32
STATE_BYTES = 32
MASK_SPAN = 2048
"""A shared mask is read this many flags at a time."""
SAMPLES = 32
"""So many runs of 64 flags tell how sparse a mask is."""

_FIXED_WIDTHS = (2, 4, 8, 16, 32)
_LEVELS = {42: 8, 170: 10, 1020: 13}
"""For codes up to this many bytes, the bits in a count, which stays within three quarters of a code's bits."""
_LEAST_PLANE_QUERIES = 4
_LEAST_SPLIT_BATCH = 128
_MOST_BUFFER_BYTES = 4 << 20
# What it costs to gather a code, and to compare one by itself, beyond its bytes.
_GATHERING_COST, _SINGLE_COST = 96, 256


class Inputs(NamedTuple):
    query_layout: Address
    code_layout: Address
    queries: int
    codes: int
    width: int
    last_vector: int
    """Where the last vector of a code starts."""


class Mask(NamedTuple):
    layout: Address
    rows: int
    ahead: int
    """How many allowed codes are asked for before they are gathered."""
    few: int
    """Up to this many allowed codes of a tile take less time one by one than the tile does."""
    sparse: int
    """Gathering pays if fewer of the sampled flags are set."""


class Scratch(NamedTuple):
    """It holds each query's state, each query's buffer, a tile of codes, a list of allowed rows, and the planes."""

    state_pitch: int
    buffer_pitch: int
    buffers_at: int
    tile_at: int
    rows_at: int
    planes_at: int


class Sizes(NamedTuple):
    inputs: Inputs
    mask: Mask
    farthest: int
    buffer: Buffer
    scratch: Scratch
    batch: int
    shares: int
    tile: int
    planes_after: int
    """So many of a share's first codes become candidates too often for planes to pay."""


def _plane_levels(queries: int, codes: int, width: int, planes_after: int) -> int:
    """0 if planes would not pay."""
    fewest_queries = _LEAST_PLANE_QUERIES + 2 * (width in _FIXED_WIDTHS)
    if queries < fewest_queries or codes < 2 * (planes_after + PLANE_CODES) or not width:
        return 0
    return next((levels for widest, levels in _LEVELS.items() if width <= widest), 0)


def _divided(queries: int, codes: int, k: int, most_in_batch: int, threads: int) -> tuple[int, int]:
    """The queries in a batch, and the number of shares. A batch repeats the work on the codes; a share, that on k."""
    wanted = threads if threads == 1 else 2 * threads
    batches = greater(ceil_div(queries, most_in_batch), lesser(wanted, queries // _LEAST_SPLIT_BATCH))
    shares = shares_for(codes, k, greater(1, threads // batches))
    if shares == 1:
        batches = round_up(batches, threads)
    return ceil_div(queries, batches), shares


def _mask(flags: Meta, width: int, tile: int, batch: int, speedup: int) -> Mask:
    rows, comparing = math.prod(flags.shape[:-1]), (width + 8) // speedup
    sparse = 64 * SAMPLES * batch * comparing // (batch * comparing + _GATHERING_COST + width // 2)
    return Mask(
        layout=layout_of(flags),
        rows=rows,
        ahead=ceil_div(PREFETCH_BYTES, greater(width, CACHE_LINE)),
        few=tile * comparing // (width + _SINGLE_COST),
        sparse=sparse if rows == 1 else 0,
    )


def prepare(loop: NearestCodes, inputs: Sequence[Meta], out: Meta | None) -> Step:
    queries, codes, width, k = math.prod(loop.queries.sizes[:-1]), loop.codes.sizes[0], loop.width, loop.k
    if not queries or not k:
        return lambda *arrays: None
    padded, buffer, planes_after = round_up(greater(width, 1), VECTOR_BYTES), buffer_for(k), 8 * k
    levels = _plane_levels(queries, codes, width, planes_after)
    if levels:
        tile, fixed_width, speedup = PLANE_CODES, 0, 4
        state_pitch = STATE_BYTES + 2 * round_up(4 * width + 1, PLANES_AT_ONCE)
        # After the planes come one of zeros and a list of them all.
        plane_bytes = (8 * padded + 1) * (VECTOR_BYTES + 2)
    else:
        tile, speedup = round_up(greater(1, L1_BYTES // 3 // padded), LANES), 1
        fixed_width = int(width) if width in _FIXED_WIDTHS else 0
        state_pitch, plane_bytes = STATE_BYTES, 0

    tile = lesser(tile, PLANE_CODES) if loop.mask else tile
    buffer_pitch = padded + 12 * buffer.room
    most_in_batch = greater(1, lesser(L2_BYTES // 4 // state_pitch, _MOST_BUFFER_BYTES // buffer_pitch))
    work = queries * (codes * (width + 8) // speedup + 512 * k)
    batch, shares = _divided(queries, codes, k, most_in_batch, threads_for(work))
    mask = _mask(inputs[2], width, tile, batch, speedup) if loop.mask else Mask(None, 0, 0, 0, 0)
    buffers_at = round_up(batch * state_pitch, CACHE_LINE)
    tile_at = round_up(buffers_at + batch * buffer_pitch, CACHE_LINE)
    rows_at = round_up(tile_at + lesser(tile, round_up(codes, LANES)) * width + padded, CACHE_LINE)
    planes_at = round_up(rows_at + 8 * (tile + mask.ahead + MASK_SPAN) * bool(loop.mask), CACHE_LINE)
    sizes = Sizes(
        inputs=Inputs(
            query_layout=layout_of(inputs[0]),
            code_layout=layout_of(inputs[1]),
            queries=queries,
            codes=codes,
            width=width,
            last_vector=padded - VECTOR_BYTES,
        ),
        mask=mask,
        farthest=loop.farthest,
        buffer=buffer,
        scratch=Scratch(
            state_pitch=state_pitch,
            buffer_pitch=buffer_pitch,
            buffers_at=buffers_at,
            tile_at=tile_at,
            rows_at=rows_at,
            planes_at=planes_at,
        ),
        batch=batch,
        shares=shares,
        tile=tile,
        planes_after=planes_after,
    )
    variant = Variant("search.hamming_kernel.search", (fixed_width, levels, bool(loop.mask)))
    blocks = ceil_div(queries, batch) * shares
    search = job(variant, sizes, blocks=blocks, work=work, scratch=planes_at + plane_bytes, result=3)
    rank = ranking(int32, queries, shares, k)
    new_found = candidates_allocator(int32, queries * shares * k) if shares > 1 else None

    def step(queries: Array, codes: Array, *rest: Array) -> None:
        flags, outputs = rest[:-2], rest[-2:]
        found = new_found() if new_found else outputs
        search(queries, codes, *found, *flags)
        rank(*found, *outputs)

    return step


LOOPS = {NearestCodes: Planner(prepare)}

"""Planning a move. Its kernels see the source as (rows, parts, piece), where a piece is counted in bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.layout import layout_of
from opwright.backends.cpu.variants import Variant
from opwright.core.dtypes import UNSIGNED_BY_SIZE, uint8
from opwright.core.parameters import Array
from opwright.loops import Unstack

GROUP = 8
"""The most parts that are shuffled apart at once."""

_TILE_BYTES = 32 << 10
_TILE_PARTS = 4096
_REACHES = (4, 8, 16, 32)
# Below this, a shuffle saves less time than a call takes, so it is not worth a variant.
_FEWEST_SHUFFLED = 128


class Sizes(NamedTuple):
    layout: int
    rows: int
    parts: int
    piece: int
    tile_rows: int
    tile_parts: int
    tile_bytes: int
    part_tiles: int
    byte_tiles: int
    streaming: int


def _copying(reach: int) -> Variant:
    return Variant("move.unstack", (uint8, 0, False, reach))


def _shuffling(piece: int, parts: int) -> Variant:
    return Variant("move.unstack", (UNSIGNED_BY_SIZE[piece], min(parts, GROUP), parts <= GROUP, 0))


def variants(loop: Unstack) -> list[Variant]:
    pieces = [size for size in UNSIGNED_BY_SIZE if size >= loop.source.dtype.size]
    return [
        *map(_copying, (0, *_REACHES)),
        *(_shuffling(piece, parts) for piece in pieces for parts in range(2, GROUP + 2)),
    ]


def prepare(loop: Unstack, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.source.nbytes:
        return lambda *arrays: None
    rows, parts, inner = loop.source.around(loop.axis)
    piece = inner * loop.source.dtype.size
    if parts == 1:
        rows, piece = 1, rows * piece
    shuffled = piece in UNSIGNED_BY_SIZE and rows * piece >= 64 and rows * parts >= _FEWEST_SHUFFLED
    reach = next((size for size in _REACHES if piece < size), 0) if rows * parts >= 8 * _FEWEST_SHUFFLED else 0
    tile_bytes = min(piece, round_up(_TILE_BYTES, loop.source.dtype.size))
    tile_parts = min(parts, _TILE_PARTS if shuffled else max(1, min(_TILE_PARTS // 8, _TILE_BYTES // piece)))
    if tile_bytes < piece:
        tile_parts = 1
    # A tile fills whole cache lines of each output.
    tile_rows = min(rows, round_up(ceil_div(_TILE_BYTES, tile_parts * tile_bytes), ceil_div(128, piece)))
    part_tiles, byte_tiles = ceil_div(parts, tile_parts), ceil_div(piece, tile_bytes)
    streaming = should_stream(loop.source.nbytes) and (shuffled or piece % 64 == 0 or piece >= 4096)
    layout = layout_of(inputs[0])
    sizes = rows, parts, piece, tile_rows, tile_parts, tile_bytes, part_tiles, byte_tiles, streaming
    return job(
        _shuffling(piece, parts) if shuffled else _copying(reach),
        [layout, *sizes],
        blocks=ceil_div(rows, tile_rows) * part_tiles * byte_tiles,
        work=2 * loop.source.nbytes,
        scratch=0 if layout is None else tile_rows * tile_parts * tile_bytes,
    )

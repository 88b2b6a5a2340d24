"""Cutting a map with transposed operands into tiles, so that each cache line that is fetched is used whole.

Either those operands are gathered a tile at a time, or the tile is computed in their order and then turned.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu.elementwise import map_order
from opwright.backends.cpu.elementwise.map_program import map_layout, tile_positions
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Grain, turning
from opwright.backends.cpu.layout.tiles import SHORTEST_STREAMED
from opwright.backends.cpu.machine import crowded
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream
from opwright.backends.meta import Meta
from opwright.loops import Map

GATHERING, TURNING = Variant("elementwise.map_tiles_kernel.gathering"), Variant("elementwise.map_tiles_kernel.turning")

# A gathered tile has so many lines, and a turned one as many as make a run of so many bytes of the result's type.
_GATHERED_LINES, _TURNED_RUN = 64, 2048
_CACHED_POSITIONS, _TURNED_BYTES = 32 << 10, 256 << 10
_STRIP, _STAGED_LINES = 32, 512


class Tiles(NamedTuple):
    """The result as planes shaped (lines, columns), where a transposed operand lies along the lines."""

    planes: int
    lines: int
    columns: int
    tile_planes: int
    tile_lines: int
    tile_columns: int
    line_tiles: int
    column_tiles: int
    inputs: int = 0
    log_bits: int = 0
    program: Any = None
    turn: Any = None
    strip: int = 0
    """How many lines of a tile are turned at once."""
    staged: int = 0
    """If not 0, a strip is first turned into the scratch at this offset, and goes from there in whole cache lines."""
    streaming: int = 0

    @property
    def blocks(self) -> int:
        return ceil_div(self.planes, self.tile_planes) * self.line_tiles * self.column_tiles


def _even(size: int, most: int, multiple: int) -> int:
    return min(most, round_up(ceil_div(size, ceil_div(size, most)), multiple))


def _tiles(loop: Map, grain: Grain, run: int, room: int) -> Tiles:
    """Of about `run` lines and at most `room` positions."""
    columns, lines = grain
    tile_lines = _even(lines, min(lines, run, max(1, room // 128)), 32)
    if tile_lines * columns <= room:
        tile_lines, tile_columns = _even(lines, min(lines, room // columns), 32), columns
    else:
        # An odd number of cache lines spreads the rows of a buffer over the cache's sets.
        tile_columns = max(1, room // tile_lines // 64 - 1 | 1) * 64
    extents = max(1, room // (lines * columns)), tile_lines, tile_columns
    counts = ceil_div(lines, tile_lines), ceil_div(columns, tile_columns)
    return Tiles(loop.size // (lines * columns), lines, columns, *extents, *counts, len(loop.inputs), loop.log_bits)


def _along_grain(loop: Map, inputs: Sequence[Meta], grain: Grain) -> tuple[Map, list[Meta]] | None:
    """The map with its lines as the last axes, if it can be computed in another order."""
    shape = loop.shape
    order = sorted(range(len(shape)), key=lambda axis: grain.pitch <= math.prod(shape[axis + 1 :]) < math.prod(grain))
    return map_order.transposed(loop, inputs, order)


def _turning(loop: Map, turned: tuple[Map, list[Meta]], grain: Grain, streaming: bool, work: int) -> Job:
    size = loop.result.dtype.size
    stages = (streaming or crowded(grain.pitch * size)) and grain.pitch * size >= SHORTEST_STREAMED
    run = min(_TURNED_RUN // size, _STAGED_LINES) if stages else _TURNED_RUN // size
    tiles, room = _tiles(loop, grain, run, _TURNED_BYTES // size), min(_TURNED_BYTES, loop.result.nbytes)
    program = map_layout(*turned, most_columns=grain.lines if tiles.line_tiles > 1 else loop.size)
    tiles = tiles._replace(program=program, turn=turning(grain, size), strip=tiles.tile_lines)
    if stages:
        tiles = tiles._replace(strip=min(tiles.tile_lines, _STRIP), staged=round_up(room, 64), streaming=streaming)
        room = tiles.staged + tiles.strip * tiles.tile_columns * size
    return job(TURNING, tiles, blocks=tiles.blocks, work=work, scratch=room)


def prepare(loop: Map, inputs: Sequence[Meta], transposed: dict[str, Grain], streaming: bool, work: int) -> Job:
    widths = {spec.name: spec.dtype.size for spec in loop.inputs if spec.size == loop.size}
    narrowest, size = min(transposed, key=widths.__getitem__), loop.result.dtype.size
    grain = transposed[narrowest]
    # Turning the result spares the operands that lie along its grain, and costs the others.
    spared = sum(width if transposed.get(name) == grain else -width for name, width in widths.items())
    if (spared > size or spared == size == 1) and (turned := _along_grain(loop, inputs, grain)):
        return _turning(loop, turned, grain, streaming, work)
    room = tile_positions(loop, transposed)
    cached = not should_stream(2 * loop.size * widths[narrowest])
    tiles = _tiles(loop, grain, _GATHERED_LINES, min(room, _CACHED_POSITIONS) if cached else room)
    tiles = tiles._replace(program=map_layout(loop, inputs, streaming=streaming, spread=True))
    return job(GATHERING, tiles, blocks=tiles.blocks, work=work)

"""The drivers of a map with transposed operands. `plans/map_tiles.py` says what their tiles are."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.elementwise.map_tiles import Tiles
from opwright.backends.cpu.elementwise.spans_kernel import compute
from opwright.backends.cpu.jit.frame import record, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, divide, finish_streams, least
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.layout.pieces_kernel import copy_runs
from opwright.backends.cpu.layout.strided import Strided
from opwright.backends.cpu.layout.strided_kernel import move_plane
from opwright.backends.cpu.layout.tiles import Plane
from opwright.core.dtypes import uint8


class _Tile(NamedTuple):
    plane: int
    line: int
    column: int
    planes: int
    lines: int
    columns: int


def _tile(size: Tiles, block: int) -> _Tile:
    rest, column = divide(block, size.column_tiles)
    plane, line = divide(rest, size.line_tiles)
    plane, line, column = plane * size.tile_planes, line * size.tile_lines, column * size.tile_columns
    planes, lines = least(size.tile_planes, size.planes - plane), least(size.tile_lines, size.lines - line)
    return _Tile(plane, line, column, planes, lines, least(size.tile_columns, size.columns - column))


def _bytes(size: Tiles, positions: int) -> int:
    return positions << size.log_bits >> 3


def gathering() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size = sizes(call, Tiles)
        for block in range(first, last):
            tile = _tile(size, block)
            start = _bytes(size, (tile.plane * size.lines + tile.line) * size.columns + tile.column)
            rows, pitch, length = tile.planes * tile.lines, _bytes(size, size.columns), _bytes(size, tile.columns)
            if length == pitch:
                rows, length = 1, rows * length
            compute(call, size.program, start, length, tensor(call, size.inputs, uint8) + start, rows, pitch)
        return 0

    return kernel


def turning() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, Tiles), scratch(call, worker, uint8)
        stage = address_of(buffer) + size.staged
        for block in range(first, last):
            tile = _tile(size, block)
            start = _bytes(size, (tile.plane * size.columns + tile.column) * size.lines + tile.line)
            rows, pitch, length = tile.planes * tile.columns, _bytes(size, size.lines), _bytes(size, tile.lines)
            turn = record(size.turn, Strided)._replace(column_stride=length)
            if length == pitch:
                rows, length = 1, rows * length
            compute(call, size.program, start, length, buffer, rows, pitch)
            for plane in range(tile.planes):
                corner = ((tile.plane + plane) * size.lines + tile.line) * size.columns + tile.column
                target = address_of(tensor(call, size.inputs, uint8)) + _bytes(size, corner)
                source = address_of(buffer) + plane * tile.columns * turn.column_stride
                run, apart = _bytes(size, tile.columns), _bytes(size, size.columns)
                for line in range(0, tile.lines, size.strip):
                    lines, rows_at = least(size.strip, tile.lines - line), target + line * apart
                    into, into_pitch = (stage, run) if size.staged else (rows_at, apart)
                    move_plane(turn, into, into_pitch, source + _bytes(size, line), lines, tile.columns)
                    if size.staged:
                        copy_runs(rows_at, stage, lines, run, Plane(run, apart, 0, 0, 0, 2 * apart, size.streaming))
        finish_streams(size.streaming)
        return 0

    return kernel

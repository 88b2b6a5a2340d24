"""The kernel that joins or cuts narrow parts row by row."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import record, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, least, load, pointer, prefetch, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.parts import MOST_PARTS, Part, Sizes
from opwright.core.dtypes import int64, uint8

_PART_BYTES = 8 * len(Part._fields)
_ROOM = 4 * MOST_PARTS
_AHEAD = 256

Route = tuple[int, ...]
"""A part's source, the pitch there, its target and the pitch there."""


def _route(routes: Pointer, part: int) -> Route:
    return tuple(routes[4 * part + place] for place in range(4))


def _first_routes(routes: Pointer, count: int) -> tuple[Route, ...]:
    return tuple(_route(routes, part) for part in range(max(count, 1)))


def _ends(route: Route, row: int) -> tuple[Pointer, Pointer]:
    return pointer(route[2] + row * route[3], uint8), pointer(route[0] + row * route[1], uint8)


def _move_each(routes: tuple[Route, ...], row: int, reach: int) -> None:
    for target, source in (_ends(route, row) for route in routes):
        store(target, load(source, reach))


def rows(count: int, reach: int) -> Callable[..., int]:
    """A piece is moved as `reach` bytes, and what comes later overwrites the excess. `count` parts, or 0 for any."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, routes = sizes(call, Sizes), stack_array(int64, _ROOM)
        for place in range(size.parts):
            part = record(size.table + place * _PART_BYTES, Part)
            routes[4 * place] = address_of(tensor(call, part.source, uint8)) + part.source_start
            routes[4 * place + 2] = address_of(tensor(call, part.target, uint8)) + part.target_start
            routes[4 * place + 1], routes[4 * place + 3] = part.source_pitch, part.target_pitch
        row, end, few = first * size.block_rows, least(last * size.block_rows, size.rows), _first_routes(routes, count)
        while row < end - size.margin:
            if count:
                _move_each(few, row, reach)
            else:
                for place in range(size.parts):
                    target, source = _ends(_route(routes, place), row)
                    # There are too many streams for the hardware to follow.
                    prefetch(source, _AHEAD, reach)
                    prefetch(target, _AHEAD, reach)
                    store(target, load(source, reach))
            row += 1
        while row < end:
            for place in range(size.parts):
                target, source = _ends(_route(routes, place), row)
                copy_bytes(target, source, record(size.table + place * _PART_BYTES, Part).piece, 0)
            row += 1
        return 0

    return kernel

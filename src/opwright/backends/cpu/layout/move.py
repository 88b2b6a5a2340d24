"""Planning a stack or its reverse. The joined tensor is (rows, parts, piece), with a piece counted in bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of, layout_of, memory_strides
from opwright.backends.cpu.layout.tiles import SHORTEST_STREAMED
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.core.dtypes import UNSIGNED_BY_SIZE, uint8
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Stack, Unstack
from opwright.loops.layout import NOWHERE, Box, Copy, Line, Track

GROUP = 8
"""The most parts that are shuffled apart at once."""

_TILE_BYTES, _GRAIN_BYTES = 32 << 10, 256 << 10
_LEAST_BOXED_PIECE = 32
TILE_PARTS = 4096
_REACHES = (4, 8, 16, 32)
# Below this, a shuffle saves less time than a call takes, so it is not worth a variant.
_FEWEST_SHUFFLED = 128


class Sizes(NamedTuple):
    """After these comes each input's layout."""

    rows: int
    parts: int
    piece: int
    tile_rows: int
    tile_parts: int
    tile_bytes: int
    part_tiles: int
    byte_tiles: int
    streaming: int


def _kernel(loop: Stack | Unstack) -> str:
    return "layout.move_kernel.stack" if isinstance(loop, Stack) else "layout.move_kernel.unstack"


def _copying(loop: Stack | Unstack, reach: int) -> Variant:
    return Variant(_kernel(loop), (uint8, 0, False, reach))


def _shuffling(loop: Stack | Unstack, piece: int, parts: int) -> Variant:
    return Variant(_kernel(loop), (UNSIGNED_BY_SIZE[piece], min(parts, GROUP), parts <= GROUP, 0))


def _as_boxes(loop: Stack | Unstack, joined: Spec) -> Copy:
    axis, part = loop.axis % len(joined.sizes), Spec(joined.replacing(loop.axis), joined.dtype)
    lines = [(size, Line(each), Line(each + (each >= axis))) for each, size in enumerate(part.sizes)]
    places = [[*lines, (1, NOWHERE, Line(axis, place))] for place in range(joined.sizes[axis])]
    if isinstance(loop, Stack):
        boxes = (Box(tuple(Track(*each) for each in tracks), source=place) for place, tracks in enumerate(places))
        return Copy(loop.sources, (joined,), tuple(boxes))
    turned = (tuple(Track(size, whole, own) for size, own, whole in tracks) for tracks in places)
    return Copy((joined,), (part,) * len(places), tuple(Box(each, target=place) for place, each in enumerate(turned)))


def _as_it_lies(loop: Unstack, array: Array) -> tuple[Unstack, Array]:
    """The same, with the parts' axis at its place in memory."""
    strides, axis = memory_strides(array), loop.axis % array.ndim
    if strides is None or array.flags.c_contiguous or array.shape != loop.source.sizes or not strides[axis]:
        return loop, array
    others = [each for each in range(array.ndim) if each != axis]
    further = (place + 1 for place, each in enumerate(others) if abs(strides[each]) > abs(strides[axis]))
    place = max(further, default=0)
    array = array.transpose([*others[:place], axis, *others[place:]])
    return Unstack(Spec(array.shape, loop.source.dtype, loop.source.name), place), array


def variants(loop: Stack | Unstack) -> list[Variant]:
    pieces = [size for size in UNSIGNED_BY_SIZE if size >= loop.inputs[0].dtype.size]
    shuffling = [_shuffling(loop, piece, parts) for piece in pieces for parts in range(2, GROUP + 2)]
    return [_copying(loop, reach) for reach in (0, *_REACHES)] + shuffling + copy.variants_for(loop.inputs[0].dtype)


def prepare(loop: Stack | Unstack, inputs: Sequence[Array], out: Array | None) -> Step:
    if isinstance(loop, Unstack):
        loop, array = _as_it_lies(loop, inputs[0])
        inputs = [array]
    joined = loop.result if isinstance(loop, Stack) else loop.source
    if not joined.nbytes:
        return lambda *arrays: None
    rows, parts, inner = joined.around(loop.axis)
    piece = inner * joined.dtype.size
    strided = not all(array.flags.c_contiguous for array in inputs)
    in_memory = all(memory_strides(array) is not None for array in inputs) and inputs[0].shape == loop.inputs[0].sizes
    # Boxes need no buffer and can stream any run, but take long to plan.
    unaligned = piece >= SHORTEST_STREAMED and should_stream(joined.nbytes) and not should_stream(joined.nbytes, piece)
    if (strided or unaligned) and in_memory and piece >= _LEAST_BOXED_PIECE and rows * piece >= _TILE_BYTES:
        return copy.prepare(_as_boxes(loop, joined), inputs, out)
    if parts == 1:
        rows, piece = 1, rows * piece
    shuffled = piece in UNSIGNED_BY_SIZE and rows * piece >= 64 and rows * parts >= _FEWEST_SHUFFLED
    reach = next((size for size in _REACHES if piece < size), 0) if rows * parts >= 8 * _FEWEST_SHUFFLED else 0
    tile_bytes = min(piece, round_up(_TILE_BYTES, joined.dtype.size))
    tile_parts = min(parts, TILE_PARTS if shuffled else max(1, min(TILE_PARTS // 8, _TILE_BYTES // piece)))
    # A tile fills whole cache lines of each part.
    tile_rows = min(rows, round_up(ceil_div(_TILE_BYTES, tile_parts * tile_bytes), ceil_div(128, piece)))
    if isinstance(loop, Stack) and (grain := grain_of(inputs[0])) and grain.pitch % inner == 0:
        lines = min(
            grain.lines, 128 // joined.dtype.size, _GRAIN_BYTES // (grain.pitch * tile_parts * joined.dtype.size)
        )
        tile_rows = min(rows, round_up(tile_rows, lines * grain.pitch // inner)) if lines else tile_rows
    part_tiles, byte_tiles = ceil_div(parts, tile_parts), ceil_div(piece, tile_bytes)
    streaming = should_stream(joined.nbytes, 64 if shuffled else piece)
    layouts = [layout_of(array) for array in inputs]
    return job(
        _shuffling(loop, piece, parts) if shuffled else _copying(loop, reach),
        [*Sizes(rows, parts, piece, tile_rows, tile_parts, tile_bytes, part_tiles, byte_tiles, streaming), *layouts],
        blocks=ceil_div(rows, tile_rows) * part_tiles * byte_tiles,
        work=2 * joined.nbytes,
        scratch=0 if all(layout is None for layout in layouts) else tile_rows * tile_parts * tile_bytes,
    )


LOOPS = {Stack: Planner(prepare, variants), Unstack: Planner(prepare, variants)}

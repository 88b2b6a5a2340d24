"""Planning to join parts along an axis, or to cut them apart. Each row of the whole holds one piece of every part.

No decision looks at a single part's size, so that one plan serves parts whose sizes all change.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.microkernels import FEWEST_SHUFFLED, SHORTEST_STREAMED, is_lane
from opwright.backends.cpu.layout.strided import Tiled, grain_of, is_computed, layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_TILE_BYTES, L2_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, uint8
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.layout import NOWHERE, Box, Concat, Copy, Line, Split, Stack, Track, Unstack

MOST_STREAMS = 512
"""More parts than this, each followed a few bytes at a time, would not stay in the caches."""
MOST_TILE_PARTS = 4096

_MOST_SHUFFLED_PARTS = 8
_FEW_PARTS, _MOVES_FOR_FEW, _MOVES = 8, (4, 16, 32), (4, 8, 16, 32, 64, 96, 128)
_FEWEST_ROWS = 64
_LEAST_BOXED_PIECE = 32


class RowSizes(NamedTuple):
    joins: int
    parts: int
    starts: Address
    """Where each piece starts in a row, in bytes, and then where the row ends."""
    total: int
    block_bytes: int
    margin: int
    """How many rows a move that is wider than its piece may reach into."""
    streaming: int


class StackSizes(NamedTuple):
    rows: Tiled
    parts: Tiled
    piece: Tiled
    layouts: Address
    """A table with each input's."""
    streaming: int


def prepare_parts(loop: Concat | Split, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.whole.nbytes:
        return lambda *arrays: None
    if any(map(is_computed, inputs)):
        return prepare_stack(loop.as_stack(), inputs, out)
    rows, _, inner = loop.whole.around(loop.axis)
    pieces = [part.sizes[loop.axis] * (inner * loop.whole.dtype.size) for part in loop.parts]
    if rows >= _FEWEST_ROWS and len(pieces) > 1 and is_lane(greater(*pieces)) and lesser(*pieces) == greater(*pieces):
        return prepare_stack(loop.as_stack(), inputs, out)
    return _by_rows(isinstance(loop, Concat), rows, pieces, inputs) or copy.prepare(loop, inputs, out)


def prepare_stack(loop: Stack | Unstack, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if isinstance(loop, Unstack):
        loop, inputs = _in_memory_order(loop, inputs[0])
    whole = loop.result if isinstance(loop, Stack) else loop.source
    if not whole.nbytes:
        return lambda *arrays: None
    rows, parts, inner = whole.around(loop.axis)
    parts, piece = int(parts), inner * whole.dtype.size
    if parts > 1 and is_lane(piece) and rows * piece >= CACHE_LINE and rows * parts >= FEWEST_SHUFFLED:
        return _by_tiles(loop, whole, inputs, shuffled=True)
    in_order = parts <= MOST_STREAMS or piece >= SHORTEST_STREAMED
    if in_order and (step := _by_rows(isinstance(loop, Stack), rows, [piece] * parts, inputs)):
        return step
    # Boxes need no buffer and can stream any run, but take long to plan.
    is_stored = not any(map(is_computed, inputs)) and inputs[0].shape == loop.inputs[0].sizes
    if in_order and is_stored and piece >= _LEAST_BOXED_PIECE and rows * piece >= L1_TILE_BYTES:
        return copy.prepare(_as_boxes(loop, whole), inputs, out)
    return _by_tiles(loop, whole, inputs, shuffled=False)


def _by_rows(joins: bool, rows: int, pieces: Sequence[int], inputs: Sequence[Meta]) -> Step | None:
    """Through the whole in order. None unless the inputs are dense, or if boxes would stream and this cannot."""
    if not all(each.is_dense and each.dtype.isnative for each in inputs):
        return None
    starts = [*accumulate(pieces, initial=0)]
    pitch, total = starts[-1], rows * starts[-1]
    unrolled, move = _wide_moves(pieces, pitch) if rows >= _FEWEST_ROWS else (0, 0)
    # The pieces' bits, taken together, tell whether all are whole cache lines, and whether one is long.
    streaming = not move and should_stream(total) and should_stream(total, reduce(or_, pieces))
    if not streaming and should_stream(total) and greater(*pieces) >= SHORTEST_STREAMED:
        return None
    sizes = RowSizes(
        joins=joins,
        parts=len(pieces),
        starts=Words(starts),
        total=total,
        block_bytes=round_up(L1_TILE_BYTES, pitch) if move else L1_TILE_BYTES,
        margin=(move - 1) // lesser(*pieces) if move else 0,
        streaming=streaming,
    )
    variant = Variant("layout.concat_kernel.rows", (unrolled, move))
    return job(variant, sizes, blocks=ceil_div(total, sizes.block_bytes), work=2 * total)


def _wide_moves(pieces: Sequence[int], pitch: int) -> tuple[int, int]:
    """The count of parts if they are few, and the bytes of one move that covers any piece. Each may be 0."""
    count, widest = len(pieces), greater(*pieces)
    if not 1 < count <= MOST_STREAMS or widest > _MOVES[-1] or not lesser(*pieces):
        return 0, 0
    if count <= _FEW_PARTS and widest <= _MOVES_FOR_FEW[-1]:
        return count, next(move for move in _MOVES_FOR_FEW if move >= widest)
    move = next(move for move in _MOVES if move >= widest)
    # Every piece is moved as the widest is, so most should be nearly as wide.
    return 0, move if move * count <= 4 * pitch else 0


def _by_tiles(loop: Stack | Unstack, whole: Spec, inputs: Sequence[Meta], *, shuffled: bool) -> Step:
    (rows, parts, inner), width = whole.around(loop.axis), whole.dtype.size
    parts, piece = int(parts), inner * width
    if parts == 1:
        rows, piece = 1, rows * piece
    tile_bytes = lesser(piece, round_up(L1_TILE_BYTES, width))
    most_parts = MOST_TILE_PARTS if shuffled else lesser(MOST_STREAMS, greater(1, L1_TILE_BYTES // piece))
    tile_parts = lesser(parts, most_parts)
    # A tile fills whole cache lines of each part, and uses whole ones of a transposed part.
    tile_rows = round_up(ceil_div(L1_TILE_BYTES, tile_parts * tile_bytes), ceil_div(2 * CACHE_LINE, piece))
    # Its rows are read as one span, so it can have several only if their pieces are whole.
    if isinstance(loop, Stack) and (grain := grain_of(inputs[0])) and grain.pitch % inner == 0 and tile_bytes == piece:
        lines = lesser(grain.lines, 2 * CACHE_LINE // width, L2_BYTES // 4 // (grain.pitch * tile_parts * width))
        tile_rows = round_up(tile_rows, greater(1, lines * grain.pitch // inner))
    layouts = [layout_of(array) for array in inputs]
    sizes = StackSizes(
        rows=Tiled.of(rows, lesser(rows, tile_rows)),
        parts=Tiled.of(parts, tile_parts),
        piece=Tiled.of(piece, tile_bytes),
        layouts=Words(layouts),
        streaming=should_stream(whole.nbytes, CACHE_LINE if shuffled else piece),
    )
    kernel = "layout.concat_kernel.stack" if isinstance(loop, Stack) else "layout.concat_kernel.unstack"
    lane, group = (UNSIGNED_BY_SIZE[int(piece)], min(parts, _MOST_SHUFFLED_PARTS)) if shuffled else (uint8, 0)
    return job(
        Variant(kernel, (lane, group, group == parts)),
        sizes,
        blocks=sizes.rows.tiles * sizes.parts.tiles * sizes.piece.tiles,
        work=2 * whole.nbytes,
        scratch=sizes.rows.extent * tile_parts * tile_bytes if any(layouts) else 0,
    )


def _as_boxes(loop: Stack | Unstack, whole: Spec) -> Copy:
    axis, part = loop.axis % len(whole.sizes), Spec(whole.replacing(loop.axis), whole.dtype)
    lines = [(size, Line(each), Line(each + (each >= axis))) for each, size in enumerate(part.sizes)]
    places = [[*lines, (1, NOWHERE, Line(axis, place))] for place in range(whole.sizes[axis])]
    if isinstance(loop, Stack):
        boxes = (Box(tuple(Track(*each) for each in tracks), source=place) for place, tracks in enumerate(places))
        return Copy(loop.sources, (whole,), tuple(boxes))
    backwards = (tuple(Track(size, within, own) for size, own, within in tracks) for tracks in places)
    return Copy((whole,), (part,) * len(places), tuple(Box(each, target=place) for place, each in enumerate(backwards)))


def _in_memory_order(loop: Unstack, array: Meta) -> tuple[Unstack, list[Meta]]:
    """The same, with the parts' axis at its place in memory."""
    axis = loop.axis % array.ndim
    if array.is_dense or is_computed(array) or array.shape != loop.source.sizes or not array.strides[axis]:
        return loop, [array]
    others = [each for each in range(array.ndim) if each != axis]
    further = (place + 1 for place, each in enumerate(others) if abs(array.strides[each]) > abs(array.strides[axis]))
    place = max(further, default=0)
    array = array.transpose([*others[:place], axis, *others[place:]])
    return Unstack(Spec(array.shape, loop.source.dtype, loop.source.name), place), [array]


LOOPS: dict[type, Planner] = {
    **dict.fromkeys((Concat, Split), Planner(prepare_parts)),
    **dict.fromkeys((Stack, Unstack), Planner(prepare_stack)),
}

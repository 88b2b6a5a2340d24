"""Planning a map: dividing its positions into blocks, and running it in the order in which its operands lie."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.elementwise.map_layout import Operand, map_layout, operands_of, tile_positions
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.microkernels import FEWEST_SHUFFLED
from opwright.backends.cpu.layout.strided import Grain, Tiled, is_computed, memory_order
from opwright.backends.cpu.machine import BYTES_PER_LAUNCH, L1_TILE_BYTES
from opwright.backends.cpu.planner import Planner, Reordering
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Map
from opwright.scalar import element, substitute
from opwright.scalar.functions import expanded

BLOCK = 4096
_TILE_LINES = 64

# As slow as streaming this many bytes, for each position.
_FUNCTION_BYTES = 24
# The same for each byte of a rare argument that goes to the platform's library.
_LIBRARY_BYTES = {"fmod": 2048, "sin": 32, "cos": 32}
_FEWEST_SLOW = 1 << 18
# A longer expression does not wait for memory, and storing past the caches can then double its time.
_MOST_STREAMED_OPERATIONS = 30


class Target(NamedTuple):
    """What computes the result, and where that is among the job's arrays."""

    layout: Address
    place: int
    log_bits: int


class BlockSizes(NamedTuple):
    target: Target
    positions: int
    outer: int
    inner: int
    """With `outer`, the map's `repeat`."""


class TileSizes(NamedTuple):
    """The result as planes shaped (lines, columns), where a transposed operand lies along the lines."""

    target: Target
    planes: Tiled
    lines: Tiled
    columns: Tiled


def prepare(loop: Map, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.result.size:
        return lambda *arrays: None
    operands, repeats = operands_of(loop, inputs), loop.repeat != (1, 1)
    # In place, each line has just been read into the cache.
    streaming = not repeats and all(out is not x for x in inputs) and should_stream(loop.result.nbytes)
    streaming = streaming and _operations(loop) <= _MOST_STREAMED_OPERATIONS
    grains = [(each.view.itemsize, each.grain) for each in operands if each.grain]
    cuts_bytes = loop.pack_bits and any(grain.pitch % 8 for _, grain in grains)
    tiled = bool(grains) and not repeats and not cuts_bytes and loop.size >= FEWEST_SHUFFLED
    layout = map_layout(loop, operands, streaming=streaming, spread=tiled)
    target = Target(layout=layout, place=len(inputs), log_bits=loop.log_bits)
    if tiled:
        return _by_tiles(loop, operands, target, *min(grains, key=lambda each: each[0]))
    variant = Variant("elementwise.map_kernel.blocks")
    if repeats:
        variant = Variant("elementwise.map_kernel.repeated", (UNSIGNED_BY_SIZE[loop.result.dtype.size],))
    sizes = BlockSizes(target=target, positions=loop.size, outer=loop.repeat[0], inner=loop.repeat[1])
    return job(variant, sizes, blocks=ceil_div(loop.size, BLOCK), work=_work(loop))


def _by_tiles(loop: Map, operands: Sequence[Operand], target: Target, width: int, grain: Grain) -> Job:
    """So that each cache line of the narrowest transposed operand, of this width and grain, is used whole."""
    (columns, lines), room = grain, tile_positions(loop, operands)
    if not should_stream(2 * loop.size * width):
        room = lesser(room, L1_TILE_BYTES)
    tile_lines = _even(lines, lesser(lines, _TILE_LINES, greater(1, room // 128)))
    if tile_lines * columns <= room:
        tile_lines, tile_columns = _even(lines, lesser(lines, room // columns)), columns
    else:
        # An odd number of cache lines spreads the rows of a buffer over the cache's sets.
        tile_columns = greater(1, room // tile_lines // 64 - 1 | 1) * 64
    sizes = TileSizes(
        target=target,
        planes=Tiled.of(loop.size // (lines * columns), greater(1, room // (lines * columns))),
        lines=Tiled.of(lines, tile_lines),
        columns=Tiled.of(columns, tile_columns),
    )
    blocks = sizes.planes.tiles * sizes.lines.tiles * sizes.columns.tiles
    return job(Variant("elementwise.map_kernel.tiles"), sizes, blocks=blocks, work=_work(loop))


def _even(lines: int, most: int) -> int:
    """An extent that makes tiles of about equal size, in whole vectors."""
    return lesser(most, round_up(ceil_div(lines, ceil_div(lines, most)), 32))


def _work(loop: Map) -> int:
    """The map's cost, as bytes to stream."""
    functions = sum(node.kind == "function" for node in loop.value.walk())
    read = sum(spec.dtype.size for spec in loop.inputs if spec.size > 1)
    usual = loop.result.nbytes + loop.size * (read + functions * _FUNCTION_BYTES)
    if not functions or loop.size < _FEWEST_SLOW:
        return usual
    # The data decides how often the library is called, so Ctrl-C needs launches that are short even at the worst.
    slowest = sum(_LIBRARY_BYTES.get(node.kind, 0) * node.dtype.size for node in expanded(loop.value).walk())
    worst = loop.size * slowest // get_num_threads()
    return greater(usual, worst) if worst > BYTES_PER_LAUNCH else usual


def _operations(loop: Map) -> int:
    """For each position, leaving out those that only rare arguments need."""
    return sum(bool(node.operands) for node in expanded(loop.value).walk(eager=False))


def reorder(loop: Map, inputs: Sequence[Meta], models: Sequence[Meta]) -> Reordering | None:
    """In the order that all the models share which have an element for each position."""
    rank = len(loop.result.sizes)
    whole = [x for x in models if 0 < x.ndim <= rank and x.size == loop.size > 0 and not _repeats(x)]
    orders = {memory_order(_with_rank(x, rank)) for x in whole}
    if len(orders) != 1 or (order := orders.pop()) == tuple(range(rank)) or _depends_on_order(loop, inputs):
        return None
    arrays = [x if x.size == 1 else _with_rank(x, rank).transpose(order) for x in inputs]
    pairs = zip(loop.inputs, arrays, strict=True)
    value = substitute(loop.value, {spec.name: element(Spec(x.shape, spec.dtype, spec.name)) for spec, x in pairs})
    result = Spec(tuple(loop.shape[axis] for axis in order), loop.result.dtype)
    return Reordering(replace(loop, value=value, result=result), arrays, order)


def _repeats(x: Meta) -> bool:
    return any(not stride and size > 1 for size, stride in zip(x.shape, x.strides, strict=True))


def _with_rank(x: Meta, rank: int) -> Meta:
    return x.broadcast_to((1,) * (rank - x.ndim) + x.shape)


def _depends_on_order(loop: Map, inputs: Sequence[Meta]) -> bool:
    if loop.lag or loop.pack_bits or loop.repeat != (1, 1) or any(map(is_computed, inputs)):
        return True
    for spec, x in zip(loop.inputs, inputs, strict=True):
        reshaped = x.size == loop.size and (1,) * (len(loop.shape) - x.ndim) + x.shape != loop.shape
        if x.size > 1 and (reshaped or x.shape != spec.sizes):
            return True
    return any(node.kind == "position" for node in loop.value.walk())


LOOPS = {Map: Planner(prepare, reorder=reorder)}

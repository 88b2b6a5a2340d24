"""Planning a map."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.elementwise import map_order, map_tiles
from opwright.backends.cpu.elementwise.map_loop import InnerLoop
from opwright.backends.cpu.elementwise.map_planes import EVALUATE_PLANES
from opwright.backends.cpu.elementwise.map_program import (
    EVALUATE,
    expander,
    map_layout,
    transposed_operands,
    without_repeats,
)
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.movers import FEWEST_SHUFFLED
from opwright.backends.cpu.machine import BYTES_PER_LAUNCH
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.parameters import Array
from opwright.loops import Map
from opwright.scalar.functions import expanded

BLOCK = 4096

# As slow as streaming this many bytes, for each position.
_FUNCTION_BYTES = 24
# The same for each byte of a rare argument that goes to the platform's library.
_LIBRARY_BYTES = {"fmod": 2048, "sin": 32, "cos": 32}
_FEWEST_SLOW = 1 << 18
# A longer expression does not wait for memory, and storing past the caches can then double its time.
_MOST_STREAMED_OPERATIONS = 30


class Sizes(NamedTuple):
    program: int
    inputs: int
    block_bytes: int
    total_bytes: int
    """Of the positions, without repeats."""
    outer: int
    inner: int


def _driver(loop: Map) -> Variant:
    if loop.repeat == (1, 1):
        return Variant("elementwise.spans_kernel.each_block")
    return Variant("elementwise.spans_kernel.each_block_repeated", (UNSIGNED_BY_SIZE[loop.result.dtype.size],))


def variants(loop: Map) -> list[Variant]:
    expanders = [expander(spec.dtype) for spec in loop.inputs if loop.broadcasts(spec)]
    return [
        InnerLoop(loop).variant,
        EVALUATE,
        EVALUATE_PLANES,
        _driver(loop),
        map_tiles.GATHERING,
        map_tiles.TURNING,
        *expanders,
    ]


def work_of(loop: Map) -> int:
    """The map's cost, as bytes to stream."""
    functions = sum(node.kind == "function" for node in loop.value.walk())
    read = sum(spec.dtype.size for spec in loop.inputs if spec.size > 1)
    usual = loop.result.nbytes + loop.size * (read + functions * _FUNCTION_BYTES)
    if not functions or loop.size < _FEWEST_SLOW:
        return usual
    # The data decides how often the library is called, so Ctrl-C needs launches that are short even at the worst.
    slowest = sum(_LIBRARY_BYTES.get(node.kind, 0) * node.dtype.size for node in expanded(loop.value).walk())
    worst = loop.size * slowest // get_num_threads()
    return max(usual, worst) if worst > BYTES_PER_LAUNCH else usual


def _operations(loop: Map) -> int:
    return sum(bool(node.operands) for node in expanded(loop.value).walk(eager=False))


def prepare(loop: Map, given: Sequence[Meta | Array], out: Meta | Array | None) -> Step:
    if not loop.result.size:
        return lambda *arrays: None
    loop, inputs = without_repeats(loop, [*map(Meta.of, given)])
    bits = 1 << loop.log_bits
    # In place, each line has just been read into the cache.
    streaming = should_stream(loop.result.nbytes) and loop.repeat == (1, 1) and all(out is not x for x in given)
    streaming = streaming and _operations(loop) <= _MOST_STREAMED_OPERATIONS
    transposed = transposed_operands(loop, inputs)
    if (
        transposed
        and loop.size >= FEWEST_SHUFFLED
        and loop.repeat == (1, 1)
        and not any(grain.pitch * bits % 8 for grain in transposed.values())
    ):
        return map_tiles.prepare(loop, inputs, transposed, streaming, work_of(loop))
    layout = map_layout(loop, inputs, streaming=streaming)
    sizes = len(inputs), BLOCK * bits // 8, loop.size * bits // 8, *loop.repeat
    return job(_driver(loop), [layout, *sizes], blocks=ceil_div(loop.size, BLOCK), work=work_of(loop))


LOOPS = {Map: Planner(prepare, variants, map_order.reorder)}

"""Planning windows over many small planes, whose rows would leave most of a vector empty.

Each lane takes a plane. A group of planes is transposed into the scratch and pooled tap by tap, and the results are
transposed back.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling.planes import (
    Axis,
    Counted,
    axis_of,
    code_of,
    counted_of,
    kernel_type,
    most_holders,
    task_of,
)
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sum_order import POOLING_CHAIN
from opwright.backends.meta import Meta
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, Windows, WindowSpread

PLANES = 8
"""The fewest that this strategy takes, and how many it transposes at once."""
GROUP = 16
"""The lanes of a vector."""
MOST_TAPS_ON_AN_AXIS = 256

_MOST_ELEMENTS = 1024
_MOST_TAPS_PER_ELEMENT = 9
_BLOCK_ELEMENTS = 2048


class Input(NamedTuple):
    layout: Address
    length: int
    """The elements in a plane."""


class Tiling(NamedTuple):
    planes: int
    block_planes: int
    result_length: int
    buffer: int
    """The bytes in each part of the scratch."""
    streaming: int


class Sizes(NamedTuple):
    source: Input
    values: Input
    down: Axis
    across: Axis
    counted: Counted
    tile: Tiling
    code: int


def suits(loop: WindowLoop) -> bool:
    elements, across = math.prod(each.width for each in loop.windows), loop.windows[-1]
    if loop.inner != 1 or not 0 < elements <= _MOST_ELEMENTS or loop.outer < PLANES:
        return False
    # The other kernels run along rows of results, or along whole windows.
    if isinstance(loop, WindowReduce) and (across.count > 5 or across.size >= 7):
        return False
    if isinstance(loop, WindowSpread) and across.width >= 24:
        return False
    taps = [each.count * each.size for each in loop.windows]
    if greater(*taps) > MOST_TAPS_ON_AN_AXIS or math.prod(taps) > _MOST_TAPS_PER_ELEMENT * elements:
        return False
    if isinstance(loop, WindowSpread | WindowPut):
        is_global = all(each.count == 1 for each in loop.windows)
        return not is_global and math.prod(map(most_holders, loop.windows)) <= POOLING_CHAIN
    return not loop.averages or math.prod(each.size for each in loop.windows) <= POOLING_CHAIN


def prepare(loop: WindowLoop, inputs: Sequence[Meta]) -> Step:
    dtype, (down, across) = loop.source.dtype, (Windows.each_alone(1), *loop.windows)[-2:]
    elements, windows = down.width * across.width, down.count * across.count
    longest, result_length = (
        greater(elements, windows),
        elements if isinstance(loop, WindowSpread | WindowPut) else windows,
    )
    block_planes = GROUP * lesser(ceil_div(loop.outer, GROUP), ceil_div(_BLOCK_ELEMENTS // GROUP, longest))
    result_item = 8 if isinstance(loop, WindowArgmax) else dtype.size
    item = max(4, result_item)
    tile = Tiling(
        planes=loop.outer,
        block_planes=block_planes,
        result_length=result_length,
        buffer=round_up((block_planes * longest + GROUP * PLANES) * item, 64),
        streaming=should_stream(loop.outer * result_length * result_item),
    )
    source, values, *_ = *(Input(layout_of(x), x.size // loop.outer) for x in inputs), Input(None, 0)
    return job(
        Variant("pooling.small_planes_kernel.pool", (task_of(loop), kernel_type(loop))),
        Sizes(
            source=source,
            values=values,
            down=axis_of(down),
            across=axis_of(across),
            counted=counted_of(down, across),
            tile=tile,
            code=code_of(dtype),
        ),
        blocks=ceil_div(loop.outer, block_planes),
        work=loop.outer * (2 * (elements + windows) + windows * down.size * across.size) * item,
        scratch=6 * tile.buffer,
    )

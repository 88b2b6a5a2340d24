"""A map as a layout: words from which machine code computes any span of its result."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from opwright.backends.cpu.elementwise.map_loop import CURSOR_WORDS, Access, InnerLoop, period_of, trailing_ones
from opwright.backends.cpu.elementwise.map_planes import planes_layout
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Grain, grain_of, layout_of, memory_strides, shuffled_layout
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.scalar import element, substitute

EVALUATE = Variant("elementwise.spans_kernel.evaluate")

# The buffers of a span stay in the first-level cache while the dense operands stream through it.
_SPAN_BYTES = 8 << 10
_SHORTEST_SPAN, _LONGEST_SPAN = 64, 1 << 40
_SLACK_BYTES = 32
_TILE_BYTES = 256 << 10


class Program(NamedTuple):
    """After these come the words of each `Read`, then the constants."""

    evaluate: int
    loop: int
    reads: int
    lanes: int
    log_bits: int
    """A position takes 2 ** this bits of the result."""
    span: int
    tile: int
    """The most positions for which the transposed operands are gathered at once."""
    spread: int
    """Whether the rows of a request go to their places in the result, and not end to end."""
    lag: int
    streaming: int
    spare: int
    """Where in the area a last, partial vector of the result goes."""
    area_bytes: int
    """The stack space for the operands' addresses and buffers."""


class Read(NamedTuple):
    place: int
    size: int
    lag: int
    layout: Address
    period: int
    """After this many positions the operand repeats."""
    dense: int
    """Whether a period can be read where it lies."""
    run: int
    """How many positions share each element. `period` and `layout` count such runs."""
    cycle: int
    """If not 0, the inner loop goes round this many elements, so one filling of the buffer serves every span."""
    tiled: int
    buffer: int


def expander(dtype: DType) -> Variant:
    return Variant("elementwise.broadcast_kernel.expand", (UNSIGNED_BY_SIZE[dtype.size],))


class _Operand(NamedTuple):
    layout: Words | None
    period: int
    dense: bool


def _operand(loop: Map, spec: Spec, array: Meta, access: Access) -> _Operand:
    if not loop.broadcasts(spec):
        own = layout_of(array)
        return _Operand(own, spec.size, own is None)
    shape = loop.shape
    if access.mode == "stepped":
        ones = trailing_ones(spec.sizes)
        shape, array = shape[:-ones], array.transpose(range(array.ndim - ones))
    period, own = period_of(array.shape, shape), layout_of(array)
    if spec.size == math.prod(shape):
        return _Operand(own, period, own is None)
    if own is not None:
        return _Operand(layout_of(array.broadcast_to(shape)), period, False)
    if (shuffles := shuffled_layout(array.broadcast_to(shape))) is not None:
        return _Operand(shuffles, period, period == spec.size)
    axes: list[list[int]] = []
    stride = 1
    for size, full in zip((*array.shape[::-1], *[1] * len(shape)), shape[::-1], strict=False):
        if axes and bool(axes[-1][1]) == (size > 1):
            axes[-1][0] *= full
        elif full > 1:
            axes.append([full, stride * (size > 1)])
        stride *= size
    words = [expander(spec.dtype).address(), len(axes), spec.size, *(word for axis in axes for word in axis)]
    return _Operand(Words(words), period, period == spec.size)


def without_repeats(loop: Map, inputs: Sequence[Meta]) -> tuple[Map, Sequence[Meta]]:
    """The same map, in which operands broadcast along the axes where their stride is 0."""
    arrays, elements = list(inputs), {}
    for place, (spec, array) in enumerate(zip(loop.inputs, inputs, strict=True)):
        strides = memory_strides(array)
        if strides is None or 0 not in strides or array.shape != spec.sizes:
            continue
        sizes = [size if stride else min(size, 1) for size, stride in zip(array.shape, strides, strict=True)]
        once = Meta(sizes, array.dtype, strides)
        if once.size < spec.size and (once.size == 1 or spec.size < loop.size or spec.sizes == loop.shape):
            arrays[place], elements[spec.name] = once, element(Spec(once.shape, spec.dtype, spec.name))
    return replace(loop, value=substitute(loop.value, elements)) if elements else loop, arrays


def transposed_operands(loop: Map, inputs: Sequence[Meta]) -> dict[str, Grain]:
    pairs = zip(loop.inputs, inputs, strict=True)
    return {spec.name: grain for spec, array in pairs if spec.size == loop.size and (grain := grain_of(array))}


def tile_positions(loop: Map, transposed: Container[str]) -> int:
    """The most that the buffers of these operands hold."""
    elements = [node.payload for node in loop.value.walk() if node.kind == "element"]
    width = sum({(spec.name, lag): spec.dtype.size for spec, lag in elements if spec.name in transposed}.values())
    return min(max(1, _TILE_BYTES // width // 64), ceil_div(loop.size, 64)) * 64 if width else _LONGEST_SPAN


def map_layout(
    loop: Map,
    inputs: Sequence[Meta],
    *,
    streaming: bool = False,
    spread: bool = False,
    most_columns: int = _LONGEST_SPAN,
) -> Words:
    """A layout like `layout_of`'s, through which `frame.read` computes a map's result where it would gather.

    The source that goes with it is the data of a NumPy array of objects that holds `loop.inputs` in order, or the
    items of such a tuple. The map's `repeat` is left to the caller.
    """
    if not (streaming or spread) and (planes := planes_layout(loop, inputs, most_columns)) is not None:
        return planes
    inner, transposed = InnerLoop(loop), transposed_operands(loop, inputs)
    tile = tile_positions(loop, transposed)
    named = {spec.name: (place, spec, inputs[place]) for place, spec in enumerate(loop.inputs)}
    reads = [(*named[name], lag, access) for (name, lag), access in zip(inner.reads, inner.accesses, strict=True)]
    operands = [_operand(loop, spec, array, access) for _, spec, array, _, access in reads]
    runs = [access.length if access.mode == "stepped" else 1 for access in inner.accesses]
    # What the buffer of each read must hold for each position of a span.
    shares = [
        (operand.layout is not None and access.mode in ("each", "stepped")) * spec.dtype.size / run
        for (_, spec, _, _, access), operand, run in zip(reads, operands, runs, strict=True)
    ]
    shared = sum(share for share, read in zip(shares, reads, strict=True) if read[1].name not in transposed)
    span = min(tile, max(1, int(_SPAN_BYTES / shared) // _SHORTEST_SPAN) * _SHORTEST_SPAN if shared else _LONGEST_SPAN)
    spare = round_up(8 * CURSOR_WORDS * len(reads), 64)
    end, words = spare + 8 * inner.lanes, list[int]()
    for (place, spec, _, lag, access), (layout, period, dense), run, share in zip(
        reads, operands, runs, shares, strict=True
    ):
        address, cycle = layout, access.length * (access.mode == "cyclic")
        size, tiled = spec.dtype.size, spec.name in transposed
        words += Read(place, size, min(lag, loop.size), address, period, dense, run, cycle, tiled, end)
        end += round_up(int((tile if tiled else span) * share) + (cycle + inner.lanes) * size + _SLACK_BYTES, 64)
    shape = len(inner.reads), inner.lanes, loop.log_bits, span, tile, spread, min(loop.lag, loop.size)
    program = Program(EVALUATE.address(), inner.variant.address(), *shape, streaming, spare, end)
    return Words(program, words, inner.constants)

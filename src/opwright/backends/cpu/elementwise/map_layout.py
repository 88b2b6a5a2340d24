"""A map as a layout: words from which machine code computes any span of its result.

The expression's loop takes each operand as contiguous or as constant. `Lines` finds rows along which they all are so.
`Spans` serves any map, by gathering the other operands into buffers.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Grain, axis_table, grain_of, is_computed, layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_TILE_BYTES
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.symbols import lesser
from opwright.loops import Map
from opwright.scalar import Expr, constant
from opwright.scalar.expression import constant_word
from opwright.scalar.functions import expanded

MOST_LANES, MOST_VECTOR_BYTES = 64, 256

_FEWEST_LANES, _LEAST_VECTOR_BYTES = 8, 32
# The buffers of a span stay in the first-level cache while the dense operands stream through it.
_SPAN_BYTES, _LONGEST_PERIOD_BYTES = L1_TILE_BYTES // 4, L1_TILE_BYTES // 2
_ANY_LENGTH = 1 << 40
# The transposed operands are gathered onto the stack.
_TILE_BYTES = 256 << 10
# Fewer positions than this do not repay finding a plane's operands.
_LEAST_PLANE = 512
# So many operations cost about what gathering an operand does.
_CHEAP_OPERATIONS = 10


class Operand(NamedTuple):
    """An input as the map's positions meet it."""

    view: Meta
    """With an element for each position, in C order; or if it `is_single`, the one that they all share."""
    is_single: bool = False
    period: int = 0
    """If this is not 0, the operand starts again after so few positions."""
    grain: Grain | None = None


def operands_of(loop: Map, inputs: Sequence[Meta]) -> list[Operand]:
    return [_operand(loop, array) for array in inputs]


def _operand(loop: Map, array: Meta) -> Operand:
    single, is_whole = Operand(Meta((), array.dtype), is_single=True), array.size == loop.size
    if is_whole and (array.is_dense or is_computed(array)):
        return Operand(array, grain=grain_of(array))
    if not is_whole and array.size == 1:
        return single
    view = array if is_whole else array.broadcast_to(loop.shape)
    long = [axis for axis, size in enumerate(view.shape) if size > 1]
    moving = [axis for axis in long if view.strides[axis]]
    if moving == long:
        return Operand(view, grain=grain_of(view))
    if not moving:
        return single
    period = math.prod(view.shape[moving[0] :])
    is_periodic = moving[0] != long[0] and period * view.itemsize <= _LONGEST_PERIOD_BYTES
    return Operand(view, period=period if is_periodic else 0)


def operations(loop: Map) -> int:
    """For each position, leaving out those that only rare arguments need."""
    return sum(bool(node.operands) for node in expanded(loop.value).walk(eager=False))


class Cursor(NamedTuple):
    """What the expression's loop gets for each element that it reads."""

    address: int
    pitch: int


class Code(NamedTuple):
    loop: Address
    constants: Address
    lanes: int
    log_bits: int
    """A position takes 2 ** this bits of the result."""
    streaming: int


class _Expression:
    """A map's value with numbers for its elements and constants, so that a variant serves any sizes and constants."""

    def __init__(self, loop: Map) -> None:
        self._loop, self._places = loop, {spec.name: place for place, spec in enumerate(loop.inputs)}
        self._constants: list[int] = []
        self.reads: dict[tuple[int, int], int] = {}
        """The number of each distinct element, by its input's place and its lag."""
        self._rows = loop.stored.rows(self._number)
        widest = max(loop.result.dtype.size, *(row[1].size for row in self._rows))
        self.lanes = (MOST_LANES if widest <= 2 else 32) if widest < 8 or loop.pack_bits else 16
        self.fewest_lanes = max(_FEWEST_LANES, _LEAST_VECTOR_BYTES // widest)

    def _number(self, node: Expr) -> object:
        if node.kind == "element":
            spec, lag = node.payload
            return self.reads.setdefault((self._places[spec.name], lag), len(self.reads))
        if node.kind == "constant":
            # The rounding to bfloat16 counts on a NaN having no payload.
            is_nan = node.payload != node.payload
            self._constants.append(constant_word(constant(math.nan, node.dtype) if is_nan else node))
            return len(self._constants) - 1
        return node.payload

    def code(self, is_constant: Sequence[bool], lanes: int, streaming: bool) -> Code:
        """`is_constant` tells for each input whether it stays the same along a line."""
        loop = self._loop
        reads = tuple([(loop.inputs[place].dtype, is_constant[place]) for place, _ in self.reads])
        constants = self._rows, reads, loop.result.dtype, loop.pack_bits, lanes
        return Code(
            loop=Variant("elementwise.expression_kernel.vectors", constants),
            constants=Words(self._constants),
            lanes=lanes,
            log_bits=loop.log_bits,
            streaming=streaming,
        )


def map_layout(loop: Map, operands: Sequence[Operand], *, streaming: bool = False, spread: bool = False) -> Words:
    """A layout like `layout_of`'s, through which `frame.read` computes a map's result where it would gather.

    The source that goes with it is the data of a NumPy array of objects that holds `loop.inputs` in order, or the
    items of such a tuple. With `spread`, the rows of a request go to their places in the result, and not end to end.
    The map's `repeat` is left to the caller.
    """
    expression = _Expression(loop)
    lines = None if spread else _lines(loop, expression, operands, streaming)
    return Words(lines or _spans(loop, expression, operands, streaming, spread))


class Lines(NamedTuple):
    compute: Address
    code: Code
    count: int
    reads: Address
    """So many of `LineRead`."""
    columns: int
    lines: int
    """In a plane, through which each operand has one pitch."""


class LineRead(NamedTuple):
    place: int
    step: int
    pitch: int
    axes: Address
    """A table that gives where each line starts."""


class _JointAxis(NamedTuple):
    size: int
    strides: list[int]
    """One for each operand."""


def _lines(loop: Map, expression: _Expression, operands: Sequence[Operand], streaming: bool) -> Lines | None:
    """None where spans do better."""
    if loop.lag or all(each.view.is_dense for each in operands) or not loop.size:
        return None
    axes = _joint_axes(loop.shape, operands)
    if len(axes) < 2 or (len(axes) > 2 and axes[0].size * axes[1].size < _LEAST_PLANE):
        return None
    (columns, steps), lines = axes[:2]
    if any(step not in (0, each.view.itemsize) for step, each in zip(steps, operands, strict=True)):
        return None
    lanes = expression.lanes
    # A line's last vector overlaps the one before. That is worth more than a little only to save a cheap map a gather.
    gathers = any(not (each.view.is_dense or each.period) for each in operands)
    if gathers and operations(loop) <= _CHEAP_OPERATIONS:
        while lanes > expression.fewest_lanes and columns < lanes:
            lanes //= 2
    elif 8 * round_up(columns, lanes) > 9 * columns:
        return None
    if columns < lanes or (streaming and (columns % lanes or lanes << loop.log_bits < 8 * CACHE_LINE)):
        return None
    reads = [
        LineRead(
            place=place,
            step=steps[place],
            pitch=lines.strides[place],
            axes=axis_table([(size, strides[place]) for size, strides in axes[1:]]),
        )
        for place, _ in expression.reads
    ]
    return Lines(
        compute=Variant("elementwise.map_kernel.by_lines"),
        code=expression.code([not step for step in steps], lanes, streaming),
        count=len(reads),
        reads=Words(reads),
        columns=columns,
        lines=lines.size,
    )


def _strides_over(shape: tuple[int, ...], view: Meta) -> Sequence[int] | None:
    """None if the operand cannot be read where it lies."""
    if is_computed(view) or not view.dtype.isnative:
        return None
    if not view.ndim:
        return [0] * len(shape)
    if view.is_dense:
        return Meta(shape, view.dtype).strides
    return view.strides if view.shape == shape else None


def _joint_axes(shape: tuple[int, ...], operands: Sequence[Operand]) -> list[_JointAxis]:
    """The fewest that suit every operand, from the innermost out. There are none unless all can be read in place."""
    strides = [found for each in operands if (found := _strides_over(shape, each.view)) is not None]
    axes: list[_JointAxis] = []
    if len(strides) < len(operands):
        return axes
    for size, *steps in reversed([each for each in zip(shape, *strides, strict=True) if each[0] > 1]):
        if axes and steps == [axes[-1].size * step for step in axes[-1].strides]:
            axes[-1] = axes[-1]._replace(size=axes[-1].size * size)
        else:
            axes.append(_JointAxis(size, steps))
    return axes


class Extents(NamedTuple):
    span: int
    """The most positions for one call of the expression's loop."""
    tile: int
    """The most for which the transposed operands are gathered at once."""
    spare: int
    """Where in the area a result of less than a vector goes."""
    area_bytes: int
    """The stack space for the cursors and the buffers."""


class Spans(NamedTuple):
    compute: Address
    code: Code
    count: int
    reads: Address
    """So many of `SpanRead`."""
    extents: Extents
    lag: int
    spread: int


class Kind(IntEnum):
    PLAIN = 0
    SINGLE = 1
    PERIODIC = 2
    """One filling of the buffer, with a period and a span, serves every span of a long request."""
    TRANSPOSED = 3


class SpanRead(NamedTuple):
    place: int
    width: int
    lag: int
    layout: Address
    kind: int
    period: int
    buffer: int
    """An offset in the area."""
    capacity: int


def tile_positions(loop: Map, operands: Sequence[Operand]) -> int:
    """The most that the buffers of the transposed operands hold."""
    width = sum(operands[place].view.itemsize for place, _ in _Expression(loop).reads if operands[place].grain)
    return lesser(max(1, _TILE_BYTES // width // MOST_LANES), ceil_div(loop.size, MOST_LANES)) * MOST_LANES


def _spans(loop: Map, expression: _Expression, operands: Sequence[Operand], streaming: bool, spread: bool) -> Spans:
    layouts = [layout_of(each.view) for each in operands]
    kinds = [_kind(each) for each in operands]
    by_span = [
        bool(layout) and kind in (Kind.PLAIN, Kind.PERIODIC) for layout, kind in zip(layouts, kinds, strict=True)
    ]
    width = sum(operands[place].view.itemsize for place, _ in expression.reads if by_span[place])
    tile = tile_positions(loop, operands) if Kind.TRANSPOSED in kinds else _ANY_LENGTH
    span = lesser(tile, max(1, _SPAN_BYTES // width // MOST_LANES) * MOST_LANES) if width else tile
    spare = round_up(8 * len(Cursor._fields) * len(expression.reads), CACHE_LINE)
    end, reads = spare + MOST_VECTOR_BYTES, []
    for place, lag in expression.reads:
        operand, kind = operands[place], kinds[place]
        capacity = (
            tile if kind == Kind.TRANSPOSED else lesser(operand.period + span, loop.size) if by_span[place] else 0
        )
        read = SpanRead(
            place=place,
            width=operand.view.itemsize,
            lag=lesser(lag, loop.size),
            layout=layouts[place],
            kind=kind,
            period=operand.period,
            buffer=end,
            capacity=capacity,
        )
        reads.append(read)
        end += round_up((capacity + expression.lanes) * read.width, CACHE_LINE)
    return Spans(
        compute=Variant("elementwise.map_kernel.by_spans"),
        code=expression.code([each.is_single for each in operands], expression.lanes, streaming),
        count=len(reads),
        reads=Words(reads),
        extents=Extents(span=span, tile=tile, spare=spare, area_bytes=end),
        lag=lesser(loop.lag, loop.size),
        spread=spread,
    )


def _kind(operand: Operand) -> Kind:
    if operand.is_single:
        return Kind.SINGLE
    return Kind.TRANSPOSED if operand.grain else Kind.PERIODIC if operand.period else Kind.PLAIN

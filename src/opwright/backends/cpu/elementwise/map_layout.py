"""A map as a layout: words from which machine code computes any span of its result.

`Spans` serves any map. It gathers into buffers the operands that the expression's loop cannot follow by a `Mode`.
`Lines` saves those gathers, where every operand is contiguous or constant along the rows.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Grain, axis_table, grain_of, is_computed, layout_of, step_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_TILE_BYTES
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.symbols import greater, lesser
from opwright.loops import Map
from opwright.scalar import Expr, constant
from opwright.scalar.expression import constant_word

MOST_LANES, MOST_VECTOR_BYTES = 64, 256

_FEWEST_LANES, _LEAST_VECTOR_BYTES = 8, 32
# Buffers stay in the first-level cache while the dense operands stream through it.
_SPAN_BYTES, _LONGEST_CYCLE_BYTES = L1_TILE_BYTES // 4, L1_TILE_BYTES // 2
_ANY_LENGTH = 1 << 40
# The transposed operands are gathered onto the stack.
_TILE_BYTES = 256 << 10
# Saving fewer gathered elements than this does not repay finding a plane's operands.
_LEAST_PLANE, _LEAST_SLAB = 512, 2048

Mode = Literal["each", "single", "stepped", "cyclic"]
"""The expression's loop finds an element for each position, one for all, one for each run, or a cycle of them."""


class Cursor(NamedTuple):
    """What the expression's loop gets for each element that it reads."""

    address: int
    pitch: int = 0
    phase: int = 0
    """How far into a run or a cycle the first position is."""
    length: int = 0
    """Of a run or a cycle, which is at least a vector."""


class Code(NamedTuple):
    loop: Address
    constants: Address
    lanes: int
    log_bits: int
    """A position takes 2 ** this bits of the result."""


class Operand(NamedTuple):
    """An input as the map's positions meet it."""

    view: Meta
    """With an element for each position, in C order; or with no axes, for the one that they all share."""
    repeating: tuple[int, int] = (0, 0)
    """Where the first axes along which it repeats start and stop."""
    trailing: int = 0
    """It repeats along so many of the last axes."""
    grain: Grain | None = None

    @property
    def period(self) -> int:
        return math.prod(self.view.shape[self.repeating[1] :])

    @property
    def slab(self) -> int:
        """How many positions in a row share each period."""
        return math.prod(self.view.shape[self.repeating[0] :])

    @property
    def run(self) -> int:
        """How many positions in a row share each element."""
        return math.prod(self.view.shape[self.view.ndim - self.trailing :])


def operands_of(loop: Map, inputs: Sequence[Meta]) -> list[Operand]:
    return [_operand(loop, array) for array in inputs]


def _operand(loop: Map, array: Meta) -> Operand:
    single, is_whole = Operand(Meta((), array.dtype)), array.size == loop.size
    if is_whole and is_computed(array):
        return Operand(array, grain=grain_of(array))
    if is_whole and array.is_dense:
        return Operand(Meta(loop.shape, array.dtype))
    if not is_whole and array.size == 1:
        return single
    view = array if is_whole else array.broadcast_to(loop.shape)
    long = [axis for axis, size in enumerate(view.shape) if size > 1]
    moving = [axis for axis in long if view.strides[axis]]
    if moving == long:
        return Operand(view, grain=grain_of(view))
    if not moving:
        return single
    first = next(axis for axis in long if axis not in moving)
    repeating = first if first > long[0] else 0, next((axis for axis in moving if axis > first), view.ndim)
    return Operand(view, repeating=repeating, trailing=view.ndim - 1 - moving[-1])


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

    def code(self, modes: Sequence[tuple[Mode, int]], lanes: int) -> Code:
        """There is a mode for each input, and the step between its elements."""
        loop = self._loop
        reads = tuple([(loop.inputs[place].dtype, *modes[place]) for place, _ in self.reads])
        constants = self._rows, reads, loop.result.dtype, loop.pack_bits, lanes
        variant = Variant("elementwise.expression_kernel.vectors", constants)
        return Code(loop=variant, constants=Words(self._constants), lanes=lanes, log_bits=loop.log_bits)


class _Access(NamedTuple):
    """How spans read an operand."""

    mode: Mode
    elements: Meta
    """One for each position, or for each run."""
    run: int = 1
    cycle: int = 0
    slab: int = 0
    """If this is not 0, each so many positions have a cycle of their own."""
    step: int = 1

    @property
    def gathers(self) -> bool:
        return self.step == 1 and not self.elements.is_dense


def map_layout(
    loop: Map, operands: Sequence[Operand], *, streaming: bool = False, spread: bool = False, piecemeal: bool = False
) -> Words:
    """A layout like `layout_of`'s, through which `frame.read` computes a map's result where it would gather.

    The source that goes with it is the data of a NumPy array of objects that holds `loop.inputs` in order, or the
    items of such a tuple. With `spread`, the rows of a request go to their places in the result, and not end to end.
    A `piecemeal` reader asks for too little at a time to repay gathering a cycle.
    The map's `repeat` is left to the caller.
    """
    expression = _Expression(loop)
    # A shorter vector is better than spelling out an operand's runs in a buffer.
    runs = [each.run for each in operands if each.trailing and each.run >= expression.fewest_lanes]
    lanes = 1 << int(lesser(expression.lanes, *runs).bit_length()) - 1
    accesses = [_access(loop, each, lanes) for each in operands]
    # Beside broadcasts too, steps would double the variants.
    if all(each.mode in ("each", "single") for each in accesses):
        accesses = [each._replace(step=step_of(each.elements)) for each in accesses]
    gathered_modes = ("each", "cyclic") if piecemeal else ("each",)
    gathers = sum(each.mode in gathered_modes and each.gathers for each in accesses)
    # Along a line, work on an operand that is constant there, such as a divisor's, is done once.
    has_long_runs = any(run >= _LEAST_PLANE for run in runs)
    wants_lines = (gathers or has_long_runs) and not (streaming or spread)
    if wants_lines and (lines := _lines(loop, expression, operands, _LEAST_PLANE // max(gathers, 1))):
        return Words(lines)
    return Words(_spans(loop, expression, operands, accesses, lanes)._replace(streaming=streaming, spread=spread))


def _access(loop: Map, operand: Operand, lanes: int) -> _Access:
    view = operand.view
    if not view.ndim and not is_computed(view):
        return _Access("single", view)
    if operand.trailing and operand.run >= lanes:
        return _Access("stepped", view.transpose(range(view.ndim - operand.trailing)), run=operand.run)
    if operand.repeating[1] and (cycle := round_up(lanes, operand.period)) * view.itemsize <= _LONGEST_CYCLE_BYTES:
        if not operand.repeating[0] and cycle + lanes <= loop.size:
            return _Access("cyclic", view, cycle=cycle)
        # Spans must end where slabs do.
        may_cut = not (loop.lag or loop.pack_bits) and view.shape == loop.shape
        if may_cut and operand.slab >= greater(_LEAST_SLAB, 4 * cycle):
            return _Access("cyclic", view, cycle=cycle, slab=operand.slab)
    return _Access("each", view)


class Extents(NamedTuple):
    span: int
    """The most positions for one call of the expression's loop."""
    slab: int
    """No span crosses a multiple of this."""
    tile: int
    """The most for which the transposed operands are gathered at once."""
    spare: int
    """Where in the area a result of less than a vector goes."""
    area_bytes: int
    """The stack space for the cursors and the buffers."""


class Spans(NamedTuple):
    compute: Address
    code: Code
    read_count: int
    reads: Address
    extents: Extents
    lag: int
    streaming: int = 0
    spread: int = 0


class Repeats(NamedTuple):
    single: int
    run: int
    cycle: int
    lasts: int
    """Whether one filling of the buffer with the cycle serves every span."""


class SpanRead(NamedTuple):
    place: int
    width: int
    step: int
    lag: int
    layout: Address
    repeats: Repeats
    transposed: int
    buffer: int
    """An offset in the area."""


def tile_positions(loop: Map, operands: Sequence[Operand]) -> int:
    """The most that the buffers of the transposed operands hold."""
    width = sum(operands[place].view.itemsize for place, _ in _Expression(loop).reads if operands[place].grain)
    return lesser(max(1, _TILE_BYTES // width // MOST_LANES), ceil_div(loop.size, MOST_LANES)) * MOST_LANES


def _spans(
    loop: Map, expression: _Expression, operands: Sequence[Operand], accesses: Sequence[_Access], lanes: int
) -> Spans:
    layouts = [layout_of(each.elements) if each.step == 1 else None for each in accesses]
    # These have their buffers filled for each span.
    refilled = [
        place
        for place, _ in expression.reads
        if layouts[place] and accesses[place].mode in ("each", "stepped") and not operands[place].grain
    ]
    width = sum(operands[place].view.itemsize for place in refilled)
    elements = max(1, _SPAN_BYTES // max(width, 1) // MOST_LANES) * MOST_LANES
    tile = tile_positions(loop, operands) if any(each.grain for each in operands) else _ANY_LENGTH
    span = lesser(tile, *(elements * accesses[place].run for place in refilled))
    slab = lesser(loop.size, *(each.slab for each in accesses if each.slab))
    spare = round_up(8 * len(Cursor._fields) * len(expression.reads), CACHE_LINE)
    end, reads = spare + MOST_VECTOR_BYTES, []
    for place, lag in expression.reads:
        access, transposed = accesses[place], bool(operands[place].grain)
        lasts = access.mode == "cyclic" and not access.slab
        read = SpanRead(
            place=place,
            width=access.elements.itemsize,
            step=access.step,
            lag=lesser(lag, loop.size),
            layout=layouts[place],
            repeats=Repeats(single=access.mode == "single", run=access.run, cycle=access.cycle, lasts=lasts),
            transposed=transposed,
            buffer=end,
        )
        reads.append(read)
        held = tile if transposed else elements if place in refilled else access.cycle
        end += round_up((held + lanes * access.step) * read.width, CACHE_LINE)
    return Spans(
        compute=Variant("elementwise.map_kernel.by_spans"),
        code=expression.code([(each.mode, each.step) for each in accesses], lanes),
        read_count=len(reads),
        reads=Words(reads),
        extents=Extents(span=span, slab=slab, tile=tile, spare=spare, area_bytes=end),
        lag=lesser(loop.lag, loop.size),
    )


class Lines(NamedTuple):
    compute: Address
    code: Code
    read_count: int
    reads: Address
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


def _lines(loop: Map, expression: _Expression, operands: Sequence[Operand], least_plane: int) -> Lines | None:
    """None where spans do better."""
    axes = [] if loop.lag or not loop.size else _joint_axes(loop.shape, operands)
    if len(axes) < 2 or axes[0].size < expression.lanes or axes[0].size * axes[1].size < least_plane:
        return None
    (columns, steps), lines = axes[:2]
    if any(step not in (0, each.view.itemsize) for step, each in zip(steps, operands, strict=True)):
        return None
    # A line's last vector overlaps the one before. Only a cheap map may repeat much work to save a gather.
    is_costly = any(node.kind == "function" for node in loop.value.walk())
    lanes = expression.lanes // (1 if is_costly or columns >= 2 * expression.lanes else 2)
    if is_costly and 8 * round_up(columns, lanes) > 9 * columns:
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
        code=expression.code([("each" if step else "single", 1) for step in steps], lanes),
        read_count=len(reads),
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

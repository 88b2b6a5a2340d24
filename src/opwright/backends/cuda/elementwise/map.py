"""Maps: one kernel, which takes the scalar expression as a function printed from the table."""

from functools import cache
from itertools import accumulate
from typing import Any

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.jit.expressions import defined, literal, printed, type_name
from opwright.backends.cuda.jit.numbers import narrowed, widened
from opwright.backends.cuda.runtime.launch import (
    THREADS,
    VECTOR_BYTES,
    Launch,
    ceil_div,
    compiled_in,
    do_nothing,
    fitted,
    tiles_in,
    within,
    word_of,
)
from opwright.backends.cuda.runtime.strides import Layout, layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater, lesser
from opwright.loops import Map
from opwright.scalar import Expr
from opwright.scalar.expression import Row, from_rows

_MOST_REPEATS, _MOST_OPERATIONS = 4, 200

# The entry is printed too, since only a parameter of its own keeps Triton from compiling for a constant's value.
_SOURCE = """
@triton.jit
def value_at(position, inside, operands):
    {body}

@triton.jit(do_not_specialize={words})
def each_position(
    {parameters} out, {layouts} sizes, LAG: tl.constexpr, PACKED: tl.constexpr,
    REPEATS: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
):
    fill(value_at, {operands}, out, sizes, LAG, PACKED, REPEATS, BLOCK, INDEX)
"""


@triton.jit
def _fill(
    value_at: tl.constexpr,
    operands: tl.tuple,
    out: tl.tensor,
    sizes: tl.tuple,
    LAG: tl.constexpr,
    PACKED: tl.constexpr,
    REPEATS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fill BLOCK places in each of REPEATS rows. `sizes` has the rows, their length, and the places per position."""
    program = tl.program_id(0).to(INDEX)
    groups = tiles_in(sizes[0], REPEATS)
    rows = program % groups * REPEATS + tl.arange(0, REPEATS)
    start = program // groups * BLOCK
    if start + BLOCK <= sizes[1]:
        _fill_block(value_at, operands, out, sizes, rows, start, LAG, PACKED, BLOCK, True)
    else:
        _fill_block(value_at, operands, out, sizes, rows, start, LAG, PACKED, BLOCK, False)


@triton.jit
def _fill_block(
    value_at: tl.constexpr,
    operands: tl.tuple,
    out: tl.tensor,
    sizes: tl.tuple,
    rows: tl.tensor,
    start: tl.tensor,
    LAG: tl.constexpr,
    PACKED: tl.constexpr,
    BLOCK: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    places = start + tl.arange(0, BLOCK)
    inside = within(places, sizes[1], WHOLE)
    position = places // sizes[2]
    value, _ = tl.broadcast(value_at(position, inside, operands), position)
    if PACKED:
        bits = tl.reshape(value.to(tl.int32), (BLOCK // 8, 8)) << (7 - tl.arange(0, 8))[None, :]
        bytes = tl.multiple_of(start // 8, BLOCK // 8) + tl.arange(0, BLOCK // 8)
        tl.store(out + bytes, tl.sum(bits, 1).to(tl.uint8), within(bytes, sizes[1] // 8, WHOLE))
    else:
        if LAG:
            value = tl.where(position >= LAG, value, tl.full((), 0, value.dtype))
        value = narrowed(value, out.dtype.element_ty)
        offsets = rows[:, None] * sizes[1] + places[None, :]
        tl.store(out + offsets, value[None, :], (rows < sizes[0])[:, None] & inside[None, :])


@triton.jit
def _read(tensor: tl.tensor, layout: tl.tuple, position: tl.tensor, inside: tl.tensor, LAG: tl.constexpr) -> tl.tensor:
    if LAG:
        inside &= position >= LAG
    return widened(tl.load(tensor + offset(position - LAG, layout), inside))


def _kernel(loop: Map, layouts: list[Layout]) -> tuple[Any, int, list[int]]:
    """The map's kernel, the number of its operations, and the words of its constants.

    The operands are one flat tuple: the tensors, their layouts' words and the constants. In a tuple within a tuple,
    Triton 3.6 loses what is compiled in.
    """
    places = {spec.name: place for place, spec in enumerate(loop.inputs)}
    starts = list(accumulate(map(len, layouts), initial=len(places)))
    constants: list[int] = []

    def text_or_payload(node: Expr) -> Any:
        if node.operands:
            return node.payload
        if node.kind == "position":
            return "position.to(tl.int64)"
        if node.kind == "literal":
            return literal(node)
        if node.kind == "constant":
            constants.append(word_of(node))
            return f"numbers.from_word(operands[{starts[-1] + len(constants) - 1}], {type_name(node.dtype)})"
        spec, lag = node.payload
        place = places[spec.name]
        layout = f"operands[{starts[place]}:{starts[place + 1]}]"
        text = f"read(operands[{place}], {layout}, position, inside, {lesser(lag, loop.size)})"
        text = f"numbers.widened(tl.load(operands[{place}]))" if spec.size == 1 else text
        return f"{text} != 0" if spec.dtype.kind == "bool" else text

    # Storing a half rounds by itself.
    value = loop.stored.operands[0] if loop.stored.payload is loop.result.dtype else loop.stored
    rows = value.rows(text_or_payload)
    return *_printed_kernel(rows, tuple(map(len, layouts)), len(constants)), constants


@cache
def _printed_kernel(rows: tuple[Row, ...], layout_lengths: tuple[int, ...], constants: int) -> tuple[Any, int]:
    """The leaves hold their text. Expanding and printing a formula takes a millisecond, so new sizes must not."""
    value = from_rows(tuple(row if row[2] else ("variable", *row[1:]) for row in rows))
    lines, (result,) = printed([value], lambda leaf: leaf.payload)
    places, words = range(len(layout_lengths)), [f"word{place}" for place in range(constants)]
    tensors = [f"tensor{place}" for place in places]
    strides = [f"layout{place}[{word}]" for place in places for word in range(layout_lengths[place])]
    source = _SOURCE.format(
        operands=f"({''.join(f'{name}, ' for name in [*tensors, *strides, *words, 'out'])})",
        body="\n    ".join([*lines, f"return {result}"]),
        words=words,
        parameters="".join(f"{name}, " for name in [*tensors, *(f"{word}: tl.int64" for word in words)]),
        layouts="".join(f"layout{place}, " for place in places),
    )
    return defined(source, fill=_fill, read=_read)["each_position"], len(lines)


def prepare(loop: Map, *inputs: Meta) -> Step:
    if not loop.result.size:
        return do_nothing
    pairs = zip(loop.inputs, inputs, strict=True)
    layouts = [layout_of(x.broadcast_to(loop.shape) if loop.broadcasts(spec) else x) for spec, x in pairs]
    kernel, operations, words = _kernel(loop, layouts)
    rows, inner = loop.repeat
    length, repeats = loop.size * inner, fitted(rows, _MOST_REPEATS)
    widest = max(spec.dtype.size for spec in (*loop.inputs, loop.result))
    # Vectors of the widest type for each thread. A long formula needs the registers, and each row takes its own.
    vectors = tile("map.vectors") if rows == 1 and operations <= _MOST_OPERATIONS else 1
    block = THREADS * VECTOR_BYTES // widest * vectors
    launch = Launch(
        kernel,
        ceil_div(rows, repeats) * ceil_div(length, block),
        *layouts,
        (rows, length, compiled_in(inner)),
        reach=greater(reach_of(*inputs), loop.result.size, loop.size),
        LAG=lesser(loop.lag, loop.size),
        PACKED=loop.pack_bits,
        REPEATS=repeats,
        BLOCK=block,
    )
    truths = [place for place, spec in enumerate((*loop.inputs, loop.result)) if spec.dtype.kind == "bool"]

    def step(*given: Tensor) -> None:
        tensors = [*given]
        for place in truths:
            tensors[place] = as_bits(tensors[place])
        launch(*tensors[:-1], *words, tensors[-1])

    return step


LOOPS = {Map: prepare}

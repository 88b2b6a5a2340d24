"""A map's inner loop. Each expression is a variant, so it is kept small.

`spans.py` calls it on whole vectors, and `map_planes.py` on rows of a vector or more, with each operand
in one of the forms of `plans/map_loop.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from opwright.backends.cpu.elementwise.map_loop import CURSOR_WORDS, Mode
from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.expressions import evaluate, unless
from opwright.backends.cpu.jit.flow import Word, chosen, each, when
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    from_bits,
    join,
    load_bits,
    pointer,
    prefetch,
    splat,
    store,
    stream,
)
from opwright.backends.cpu.jit.values import (
    Pointer,
    Vector,
    builder,
    llvm_type,
    repeat_while,
    select,
    stack_array,
    word,
)
from opwright.core.dtypes import (
    UNSIGNED_BY_SIZE,
    DType,
    as_dtype,
    bfloat16,
    bool_,
    float32,
    int64,
    uint8,
    uint16,
    uint32,
)
from opwright.scalar.expression import Expr, Row, bitcast, from_rows
from opwright.scalar.functions import function

_PREFETCH_BYTES = 1024
_UPPER_HALF = 0xFFFF_0000


class _Cursor:
    """An operand's place: an element's number, and for runs how many positions the current one has left."""

    def __init__(self, words: Pointer, dtype: DType, mode: Mode, lanes: int, row: Word) -> None:
        self.dtype, self.mode, self.lanes = dtype, mode, lanes
        self.base = pointer(words[0] + row * words[3], UNSIGNED_BY_SIZE[dtype.size])
        phase, self.length = words[1], words[2]
        self.first = (
            (word(0), self.length - phase) if mode == "stepped" else (phase if mode == "cyclic" else word(0),) * 2
        )
        self.single = self._repeated(word(0)) if mode == "single" else None

    def _repeated(self, place: Any) -> Vector:
        return splat(load_bits(self.base + place, 1), self.base.dtype, self.lanes)

    def read(self, done: Any, place: Any, left: Any) -> tuple[Vector, Vector, Vector]:
        """A vector's bits, and the next place."""
        lanes, bits = self.lanes, self.base.dtype
        if self.single is not None:
            return self.single, place, left
        if self.mode == "each":
            prefetch(self.base + done, _PREFETCH_BYTES, lanes * bits.size)
            return load_bits(self.base + done, lanes), place, left
        if self.mode == "cyclic":
            ahead = place + lanes
            return load_bits(self.base + place, lanes), select(ahead < self.length, ahead, ahead - self.length), left
        signed, own = as_dtype(f"int{8 * bits.size}"), self._repeated(place)

        def straddling() -> Vector:
            return select(counting(lanes, signed) < splat(left, signed, lanes), own, self._repeated(place + 1))

        ends = left <= lanes
        value = unless(left < lanes, own, straddling)
        return value, select(ends, place + 1, place), select(ends, left + self.length, left) - lanes


def each_vector(
    rows: Sequence[Row], reads: Sequence[tuple[DType, Mode]], dtype: DType, packed: bool, lanes: int
) -> Callable[..., None]:
    """In the rows, the payload of an element is its number among `reads`, and that of a constant its own number."""
    expression = _with_quick_roundings(from_rows(rows), [source for source, _ in reads])
    # With bfloat16 alone, the even lanes go before the odd ones, and so need no shuffles in or out.
    paired = all(kind == bfloat16 for kind, _ in [*reads, (dtype, "")]) and all(row[0] != "position" for row in rows)
    if expression.kind == "rounded" and expression.payload == dtype != bfloat16:
        expression = expression.operands[0]

    def emit(
        cursors: Word,
        constants: Word,
        target: Word,
        start: Word,
        count: Word,
        streaming: Word,
        lines: Word,
        pitch: Word,
        columns: Word,
    ) -> None:
        numbers = {
            node.payload: from_bits(pointer(constants, int64)[node.payload], node.dtype, lanes)
            for node in expression.walk()
            if node.kind == "constant"
        }

        def size_of(positions: Word) -> Word:
            return positions >> 3 if packed else positions * dtype.size

        def run(line: Word, begin: Word, end: Word, results: Word) -> None:
            words = pointer(cursors, int64)
            operands = [_Cursor(words + CURSOR_WORDS * number, *read, lanes, line) for number, read in enumerate(reads)]

            def turn(done: Word, *state: Vector) -> list[Vector]:
                found = [one.read(done, *state[2 * number : 2 * number + 2]) for number, one in enumerate(operands)]

                def leaf(node: Expr) -> Vector:
                    if node.kind == "element":
                        return _value(found[node.payload][0], reads[node.payload][0], paired)
                    if node.kind == "position":
                        return splat(done + start + line * columns, int64, lanes) + counting(lanes, int64)
                    return numbers[node.payload]

                (value,) = evaluate([expression], leaf, lanes)
                bits = _packed(value) if packed else _bits(value, dtype, paired)
                stream(pointer(results + size_of(done), bits.dtype), bits, streaming)
                return [done + lanes, *(part for _, *following in found for part in following)]

            repeat_while(lambda done, *_: done < end, turn, begin, *(part for one in operands for part in one.first))

        # A last vector that overlaps the one before is computed first and stored last, since it may be in place.
        spare, whole, last = stack_array(uint8, size_of(lanes)), count & -lanes, count - lanes
        with each(0, lines) as line:
            own = target + line * pitch
            with each(chosen(whole < count, 0, 1), 2) as part:
                aside = address_of(spare) - size_of(last)
                run(line, *(chosen(part < 1, *pair) for pair in ((last, 0), (count, whole), (aside, own))))
            with when(whole < count):
                store(pointer(own + size_of(last), uint8), load_bits(spare, size_of(lanes)))

    return emit


def _value(bits: Vector, dtype: DType, paired: bool) -> Vector:
    if paired:
        pairs = bits.bitcast(uint32)
        return join([pairs << 16, pairs & _UPPER_HALF]).bitcast(float32)
    return convert(bits, bool_) if dtype == bool_ else widen(bits.bitcast(dtype))


def _bits(value: Vector, dtype: DType, paired: bool) -> Vector:
    """A value for bfloat16 has been rounded already."""
    if dtype == bool_:
        return convert(value, uint8)
    if dtype != bfloat16:
        return narrow(value, dtype).bitcast(UNSIGNED_BY_SIZE[dtype.size])
    words, half = value.bitcast(uint32), value.lanes // 2
    if paired:
        return words.shuffle(range(half)) >> 16 | words.shuffle(range(half, 2 * half))
    return convert(words >> 16, uint16)


def _packed(flags: Vector) -> Vector:
    size = flags.lanes // 8
    highest_first = flags.shuffle([lane ^ 7 for lane in range(flags.lanes)])
    return Vector(uint8, size, builder().bitcast(highest_first.ir, llvm_type(uint8, size)))


@function(lambda x: x.astype(bfloat16.numpy))
def _finite_to_bfloat16(x: Expr) -> Expr:
    bits = bitcast(x, uint32)
    return bitcast(bits + 0x7FFF + (bits >> 16 & 1) & _UPPER_HALF, float32)


def _with_quick_roundings(expression: Expr, reads: Sequence[DType]) -> Expr:
    """Rounding to bfloat16 needs no test for a NaN whose lower half is empty, and arithmetic keeps it empty."""
    tame: dict[int, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        if node.kind == "rounded":
            if node.payload != bfloat16:
                return node
            if id(node.operands[0]) in tame and node.operands[0].dtype == float32:
                node = _finite_to_bfloat16(node.operands[0])
            is_tame = True
        elif node.kind == "element":
            is_tame = reads[node.payload] == bfloat16
        else:
            is_tame = node.kind not in ("function", "bitcast") and all(id(each) in tame for each in node.operands)
        if is_tame or node.dtype.kind != "float":
            tame[id(node)] = node
        return node

    return expression.rewritten(rewrite)

"""A map's inner loop. Each expression is a variant, so it is kept small, and `map_kernel.py` does all else."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opwright.backends.cpu.elementwise.map_layout import Cursor, Mode
from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.expressions import evaluate, unless
from opwright.backends.cpu.jit.frame import record, words_in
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
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Vector, Word, builder, llvm_type, select, stack_array, word
from opwright.backends.cpu.layout.shuffles_kernel import picked_exactly
from opwright.backends.cpu.machine import MEMORY_RUN_BYTES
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

_UPPER_HALF = 0xFFFF_0000


class _Place(NamedTuple):
    """In a run or a cycle: an element's number, and how many positions its run has left."""

    element: Word
    left: Word


class _Reader:
    """Follows an operand along a line."""

    def __init__(self, cursor: Cursor, line: Word, dtype: DType, mode: Mode, step: int, lanes: int) -> None:
        self.mode, self.step, self.lanes, self.length = mode, step, lanes, cursor.length
        self.base = pointer(cursor.address + line * cursor.pitch, UNSIGNED_BY_SIZE[dtype.size])
        self.start = _Place(cursor.phase if mode == "cyclic" else word(0), cursor.length - cursor.phase)
        self.single = self._repeated(0) if mode == "single" else None

    def _repeated(self, element: Word) -> Vector:
        return splat(load_bits(self.base + element, 1), self.base.dtype, self.lanes)

    def read(self, done: Word, place: _Place) -> tuple[Vector, _Place]:
        """A vector's bits, and the next place."""
        lanes, width, (element, left) = self.lanes, self.base.dtype.size, place
        if self.single is not None:
            return self.single, place
        if self.mode == "each":
            first = self.base + done * self.step
            prefetch(first, MEMORY_RUN_BYTES * self.step, lanes * width * self.step)
            return picked_exactly(first, self.step, lanes), place
        if self.mode == "cyclic":
            ahead = element + lanes
            following = chosen(ahead < self.length, ahead, ahead - self.length)
            return load_bits(self.base + element, lanes), _Place(following, left)
        signed, own, ends = as_dtype(f"int{8 * width}"), self._repeated(element), left <= lanes

        def straddling() -> Vector:
            return select(counting(lanes, signed) < splat(left, signed, lanes), own, self._repeated(element + 1))

        bits = unless(left < lanes, own, straddling)
        return bits, _Place(chosen(ends, element + 1, element), chosen(ends, left + self.length, left) - lanes)


def vectors(
    rows: Sequence[Row], reads: Sequence[tuple[DType, Mode, int]], dtype: DType, packed: bool, lanes: int
) -> Callable[..., None]:
    """In the rows, the payload of an element is its number among `reads`, and that of a constant its own number."""
    expression = with_quick_roundings(from_rows(rows), [source for source, *_ in reads])
    # With bfloat16 alone, the even lanes go before the odd ones, and so need no shuffles in or out.
    paired = all(kind == bfloat16 for kind, *_ in [*reads, (dtype,)]) and all(row[0] != "position" for row in rows)
    if expression.kind == "rounded" and expression.payload == dtype != bfloat16:
        expression = expression.operands[0]
    constant_nodes = [node for node in expression.walk() if node.kind == "constant"]

    def size_of(positions: Word) -> Word:
        return positions >> 3 if packed else positions * dtype.size

    def result(found: Sequence[Vector], numbers: dict[int, Vector], position: Word) -> Vector:
        def leaf(node: Expr) -> Vector:
            if node.kind == "element":
                return value_of(found[node.payload], reads[node.payload][0], paired)
            if node.kind == "position":
                return splat(position, int64, lanes) + counting(lanes, int64)
            return numbers[node.payload]

        (value,) = evaluate([expression], leaf, lanes)
        return _packed(value) if packed else bits_of(value, dtype, paired)

    @staged
    def kernel(
        table: Word,
        constants: Word,
        target: Word,
        start: Word,
        count: Word,
        streaming: Word,
        lines: Word,
        pitch: Word,
        columns: Word,
    ) -> None:
        """Compute `count` positions, at least a vector, of each line. Lines start `columns` positions apart.

        Where an operand is stepped or cyclic, the count is whole vectors.
        """
        words = pointer(constants, int64)
        numbers = {node.payload: from_bits(words[node.payload], node.dtype, lanes) for node in constant_nodes}
        cursors = [record(table + 8 * words_in(Cursor) * number, Cursor) for number in range(len(reads))]
        # A last vector that overlaps the one before is computed first and stored last, since it may be in place.
        spare, whole, last = stack_array(uint8, size_of(lanes)), count & -lanes, count - lanes
        for line in range(lines):
            own = target + line * pitch
            readers = [_Reader(cursor, line, *read, lanes) for cursor, read in zip(cursors, reads, strict=True)]
            for part in range(chosen(whole < count, 0, 1), 2):
                begin, end = chosen(part < 1, last, 0), chosen(part < 1, count, whole)
                results = chosen(part < 1, address_of(spare) - size_of(last), own)
                places = tuple(reader.start for reader in readers)
                for done in range(begin, end, lanes):
                    found = [reader.read(done, place) for reader, place in zip(readers, places, strict=True)]
                    places = tuple(place for _, place in found)
                    bits = result([vector for vector, _ in found], numbers, start + line * columns + done)
                    stream(pointer(results + size_of(done), bits.dtype), bits, streaming)
            if whole < count:
                store(pointer(own + size_of(last), uint8), load_bits(spare, size_of(lanes)))

    return kernel


def value_of(bits: Vector, dtype: DType, paired: bool) -> Vector:
    if paired:
        pairs = bits.bitcast(uint32)
        return join([pairs << 16, pairs & _UPPER_HALF]).bitcast(float32)
    return convert(bits, bool_) if dtype == bool_ else widen(bits.bitcast(dtype))


def bits_of(value: Vector, dtype: DType, paired: bool = False) -> Vector:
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


def with_quick_roundings(expression: Expr, reads: Sequence[DType]) -> Expr:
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

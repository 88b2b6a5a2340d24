"""Emitting a scalar expression on vectors."""

from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence

from opwright.backends.cpu.jit.convert import convert, fenced, rounded
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Vector, any_lane, apply_primitive, builder, literal, select
from opwright.core.dtypes import float32, float64, int32, int64
from opwright.scalar.expression import Expr, together
from opwright.scalar.functions import expanded


def applied(formula: Callable[..., Expr], *operands: Vector) -> Vector:
    """Any function of expressions, such as `exponential.exp`, on vectors of one length."""
    lanes = operands[0].lanes

    def leaf(node: Expr) -> Vector:
        return literal(node.payload, node.dtype, lanes) if node.kind == "constant" else operands[node.payload]

    value = formula(*(Expr("operand", each.dtype, payload=place) for place, each in enumerate(operands)))
    return evaluate([value], leaf, lanes)[0]


def evaluate(values: Sequence[Expr], leaf: Callable[[Expr], Vector], lanes: int) -> list[Vector]:
    """`leaf` gives the value of each of their leaves, constants included."""

    def emit(root: Expr, known: MutableMapping[int, Vector]) -> Vector:
        for node in root.walk(known, eager=False):
            if node.kind == "rarely":
                known[id(node)] = branch(node, known)
            elif node.operands:
                known[id(node)] = _computed(node, *[known[id(operand)] for operand in node.operands])
            else:
                known[id(node)] = literal(node.payload, node.dtype, lanes) if node.kind == "literal" else leaf(node)
        return known[id(root)]

    def branch(node: Expr, known: MutableMapping[int, Vector]) -> Vector:
        flags, usual = known[id(node.operands[0])], known[id(node.operands[2])]
        rare = flags
        if register_bytes() < 64:  # Wider registers come with others that hold a bit for each lane.
            mask = _widened(flags, usual.dtype.size)
            flags, rare = mask < 0, _folded(mask) < 0

        def mended() -> Vector:
            return select(flags, emit(node.operands[1], ChainMap({}, known)), usual)

        return unless(any_lane(rare), usual, mended)

    # The nodes must outlive the table of their ids.
    roots, emitted = expanded(together(values)).operands, dict[int, Vector]()
    return [emit(root, emitted) for root in roots]


def _widened(flags: Vector, size: int) -> Vector:
    """-1 or 0 in each lane, as a compare leaves them. The fence keeps LLVM from packing them into bytes."""
    bits, carrier = (int64, float64) if size == 8 else (int32, float32)
    return fenced((-convert(flags, bits)).bitcast(carrier)).bitcast(bits)


def _folded(mask: Vector) -> Vector:
    """The bitwise or of its registers."""
    while mask.lanes * mask.dtype.size > 32 and mask.lanes % 2 == 0:
        mask = mask.shuffle(range(mask.lanes // 2)) | mask.shuffle(range(mask.lanes // 2, mask.lanes))
    return mask


def unless(rare: Vector, usual: Vector, mended: Callable[[], Vector]) -> Vector:
    """`usual`, or if the one truth value `rare` holds, what `mended` emits behind a branch."""
    before = builder().block
    with builder().if_then(rare.ir, likely=False):
        value, after = mended(), builder().block
    merged = builder().phi(usual.ir.type)
    merged.add_incoming(usual.ir, before)
    merged.add_incoming(value.ir, after)
    return usual.having(merged)


def _computed(node: Expr, *operands: Vector) -> Vector:
    match node.kind:
        case "cast":
            return convert(operands[0], node.dtype)
        case "bitcast":
            return operands[0].bitcast(node.dtype)
        case "rounded":
            return rounded(operands[0], node.payload)
        case "where":
            return select(*operands)
        case "floor" | "ceil" | "trunc" | "rint":
            # LLVM would otherwise round a widened float16 as a float16, one lane at a time.
            return apply_primitive(node.kind, fenced(operands[0]))
    return apply_primitive(node.kind, *operands)

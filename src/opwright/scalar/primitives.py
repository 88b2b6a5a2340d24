"""The one table of scalar primitives, with each target's spelling. The names are NumPy's where it has one."""

from typing import NamedTuple


class Primitive(NamedTuple):
    llvm: dict[str, str]
    """By the kind of the operands: an instruction, an intrinsic, or a comparison and its predicate."""
    triton: str
    """A format for the operands. It may call `tl` and the functions in `backends/cuda/jit/numbers.py`."""
    compares: bool = False
    total: bool = True
    """Whether any operands will do. The others serve the formulas, which keep to their domains."""

    @property
    def arity(self) -> int:
        return self.triton.count("{}")


def _arithmetic(triton: str, floating: str, signed: str, unsigned: str | None = None) -> Primitive:
    return Primitive({"float": floating, "int": signed, "uint": unsigned or signed}, triton)


def _floating(triton: str, spelling: str, *, total: bool = True) -> Primitive:
    return Primitive({"float": spelling}, triton, total=total)


def _integer(triton: str, signed: str, unsigned: str | None = None, *, total: bool = True) -> Primitive:
    return Primitive({"int": signed, "uint": unsigned or signed}, triton, total=total)


def _bitwise(triton: str, instruction: str) -> Primitive:
    return Primitive(dict.fromkeys(("bool", "int", "uint"), instruction), triton)


def _comparison(predicate: str) -> Primitive:
    # NaN fails every comparison but "differs".
    floating = "fcmp_unordered" if predicate == "!=" else "fcmp_ordered"
    forms = {"float": floating, "int": "icmp_signed", "uint": "icmp_unsigned", "bool": "icmp_unsigned"}
    llvm = {kind: f"{form} {predicate}" for kind, form in forms.items()}
    return Primitive(llvm, f"{{}} {predicate} {{}}", compares=True)


PRIMITIVES = {
    "add": _arithmetic("{} + {}", "fadd", "add"),
    "subtract": _arithmetic("{} - {}", "fsub", "sub"),
    "multiply": _arithmetic("{} * {}", "fmul", "mul"),
    "divide": _floating("numbers.divided({}, {})", "fdiv"),
    "fma": _floating("numbers.fused({}, {}, {})", "llvm.fma"),
    "negative": _arithmetic("numbers.negated({})", "fneg", "neg"),
    "fabs": _floating("tl.abs({})", "llvm.fabs"),
    "sqrt": _floating("numbers.square_root({})", "llvm.sqrt"),
    "floor": _floating("tl.floor({})", "llvm.floor"),
    "ceil": _floating("tl.ceil({})", "llvm.ceil"),
    "trunc": _floating("numbers.truncated({})", "llvm.trunc"),
    "rint": _floating("numbers.nearest({})", "llvm.rint"),
    "minimum": _arithmetic("tl.minimum({}, {}, tl.PropagateNan.ALL)", "llvm.minimum", "llvm.smin", "llvm.umin"),
    "maximum": _arithmetic("tl.maximum({}, {}, tl.PropagateNan.ALL)", "llvm.maximum", "llvm.smax", "llvm.umax"),
    "bitwise_and": _bitwise("{} & {}", "and_"),
    "bitwise_or": _bitwise("{} | {}", "or_"),
    "bitwise_xor": _bitwise("{} ^ {}", "xor"),
    "invert": _bitwise("numbers.inverted({})", "not_"),
    "bitwise_count": Primitive({"uint": "llvm.ctpop"}, "numbers.ones_in({})"),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    # For counts from 0 to one less than the width.
    "left_shift": _integer("{} << {}", "shl", total=False),
    "right_shift": _integer("{} >> {}", "ashr", "lshr", total=False),
    # Rounds toward zero. The divisor is not 0, and the result fits.
    "quotient": _integer("{} // {}", "sdiv", "udiv", total=False),
    # A loop over the exponent's bits.
    "power": Primitive({"uint": "power"}, "numbers.raised({}, {})"),
    # These call the platform's library lane by lane, so formulas keep them for rare arguments.
    "fmod": _floating("numbers.remainder({}, {})", "frem", total=False),
    "sin": _floating("numbers.sine({})", "llvm.sin", total=False),
    "cos": _floating("numbers.cosine({})", "llvm.cos", total=False),
}

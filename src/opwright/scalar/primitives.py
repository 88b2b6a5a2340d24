"""The one table of scalar primitives, with each target's spelling. The names are NumPy's."""

from typing import NamedTuple


class Primitive(NamedTuple):
    llvm: dict[str, str]
    """By the kind of the operands: an instruction, an intrinsic, or a comparison and its predicate."""
    triton: str
    """A format for the two operands. It may call `tl` and the functions in `backends/cuda/numbers.py`."""
    compares: bool = False


def _arithmetic(triton: str, floating: str, signed: str, unsigned: str | None = None) -> Primitive:
    return Primitive({"float": floating, "int": signed, "uint": unsigned or signed}, triton)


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
    "divide": Primitive({"float": "fdiv"}, "numbers.divided({}, {})"),
    "minimum": _arithmetic("tl.minimum({}, {}, tl.PropagateNan.ALL)", "llvm.minimum", "llvm.smin", "llvm.umin"),
    "maximum": _arithmetic("tl.maximum({}, {}, tl.PropagateNan.ALL)", "llvm.maximum", "llvm.smax", "llvm.umax"),
    "bitwise_and": _bitwise("{} & {}", "and_"),
    "bitwise_or": _bitwise("{} | {}", "or_"),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
}

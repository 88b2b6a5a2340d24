"""The one table of scalar primitives, with each target's spelling. The names are NumPy's."""

from typing import NamedTuple


class Primitive(NamedTuple):
    llvm: dict[str, str]
    """By the kind of the operands: an instruction, an intrinsic, or a comparison and its predicate."""
    compares: bool = False


def _arithmetic(floating: str, signed: str, unsigned: str | None = None) -> Primitive:
    return Primitive({"float": floating, "int": signed, "uint": unsigned or signed})


def _bitwise(instruction: str) -> Primitive:
    return Primitive(dict.fromkeys(("bool", "int", "uint"), instruction))


def _comparison(predicate: str) -> Primitive:
    # NaN fails every comparison but "differs".
    floating = "fcmp_unordered" if predicate == "!=" else "fcmp_ordered"
    forms = {"float": floating, "int": "icmp_signed", "uint": "icmp_unsigned", "bool": "icmp_unsigned"}
    return Primitive({kind: f"{form} {predicate}" for kind, form in forms.items()}, compares=True)


PRIMITIVES = {
    "add": _arithmetic("fadd", "add"),
    "subtract": _arithmetic("fsub", "sub"),
    "multiply": _arithmetic("fmul", "mul"),
    "divide": Primitive({"float": "fdiv"}),
    "minimum": _arithmetic("llvm.minimum", "llvm.smin", "llvm.umin"),
    "maximum": _arithmetic("llvm.maximum", "llvm.smax", "llvm.umax"),
    "bitwise_and": _bitwise("and_"),
    "bitwise_or": _bitwise("or_"),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
}

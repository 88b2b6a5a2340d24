"""The product of gradient rules, in which a zero absorbs a NaN or an infinity, and a quick way to several."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from opwright.scalar.expression import Expr, apply, rarely, together, where
from opwright.scalar.floats import equal, isnan

_PASS_ON_NAN = ("add", "subtract", "multiply", "divide", "negative", "fma", "rounded")


def absorbing_product(a: Expr, b: Expr) -> Expr:
    return where(equal(a, 0) | equal(b, 0), 0, a * b)


def _is_zero(node: Expr) -> bool:
    return node.kind == "constant" and type(node.payload) is float and repr(node.payload) == "0.0"


def _is_absorbing_product(node: Expr) -> bool:
    if node.kind != "where":
        return False
    condition, chosen, product = node.operands
    if condition.kind != "bitwise_or" or product.kind != "multiply" or not _is_zero(chosen):
        return False
    pairs = zip(condition.operands, product.operands, strict=True)
    return all(test.kind == "equal" and test.operands[0] is x and _is_zero(test.operands[1]) for test, x in pairs)


def quick_products(values: Sequence[Expr]) -> list[tuple[Expr, list[Expr]]]:
    """For each, a quicker form and its *witnesses*. It has the same value unless one of those is NaN.

    That is since fma(a, b, 0) is an absorbing product, unless it is NaN.
    """
    products: list[Expr] = []

    def quick(node: Expr) -> Expr:
        if not _is_absorbing_product(node):
            return node
        products.append(apply("fma", *node.operands[2].operands, Expr("literal", node.dtype, payload=0)))
        return products[-1]

    forms = together(values).rewritten(quick).operands
    return [(usual, _witnesses(usual, {id(each) for each in products})) for usual in forms]


def with_quick_products(values: Sequence[Expr]) -> list[Expr]:
    """The same values, in which the tests for zeros wait until there is a NaN."""
    return [
        rarely(reduce(or_, map(isnan, witnesses)), value, usual) if witnesses else usual
        for value, (usual, witnesses) in zip(values, quick_products(values), strict=True)
    ]


def _witnesses(value: Expr, products: set[int]) -> list[Expr]:
    """A few of its nodes, of which one is NaN if any of those products is."""
    tainted, found = set[int](), dict[int, Expr]()
    for node in value.walk():
        reached = {id(each): each for each in node.operands if id(each) in tainted}
        if node.kind not in _PASS_ON_NAN:
            found |= reached
        elif reached or id(node) in products:
            tainted.add(id(node))
    return [*found.values(), *[value] * (id(value) in tainted)]

"""LinearOperation, without quantisation."""

from typing import Any

import numpy as np

from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, half_rounding, widened
from opwright.tables.atb.operation import HALVES, Operation, Request, Sample, ow, require_dtype, require_float
from opwright.tables.binding import Binding
from opwright.tables.errors import Unsupported


def _bind(request: Request) -> Binding:
    x, weight, *biases = request.filled_inputs("x", "weight", *["bias"] * request["hasBias"])
    for spec in (x, *biases):
        require_float(spec)
    require_dtype(weight, x.dtype)
    if not 2 <= len(weight.sizes) <= len(x.sizes) <= 3:
        raise Unsupported("InShape", "has other ranks than 2 and 2, 3 and 2, or 3 and 3")
    flags = {"transpose_x1": bool(request["transposeA"]), "transpose_x2": bool(request["transposeB"])}
    terms, columns = x.sizes[-1 - flags["transpose_x1"]], weight.sizes[-1 - flags["transpose_x2"]]
    matrix = (columns, terms) if flags["transpose_x2"] else (terms, columns)
    weight.matching((*x.sizes[: len(weight.sizes) - 2], *matrix), "a matrix that x can be multiplied by")
    for bias in biases:
        if len(weight.sizes) == 3 and bias.size != columns:
            raise Unsupported("InShape", "has a bias for each matrix of a batch, whose meaning is not confirmed")
        bias.matching((1, columns)[-len(bias.sizes) :], "a value for each column")
    request.assume(len(weight.sizes) == len(x.sizes) or not flags["transpose_x1"], "transposeA on x's batch alone")
    request.assume(len(weight.sizes) == 2 or not biases, "a bias beside a batch of weights")

    def run(*arrays: Array) -> list[Any]:
        left, right, *bias = widened(x.dtype, *arrays)
        product = ow.matmul(left, right, **flags)
        return [ow.astype(ow.add(product, *bias) if bias else product, dtype=x.dtype)]

    def product(x: Array, weight: Array) -> Any:
        left, right = (
            np.swapaxes(m, -1, -2) if flag else m for m, flag in zip((x, weight), flags.values(), strict=True)
        )
        return left @ right

    def scales(foreign: bool, left: Array, right: Array, *bias: Array) -> list[Any]:
        scale = (terms + 1) * (product(abs(left), abs(right)) + sum(map(abs, bias)))
        # A device may round the product before it adds the bias.
        return [scale + half_rounding(x.dtype, product(left, right)) if foreign and bias else scale]

    y: Spec = ow.declaration(ow.matmul).infer(x, weight, **flags)
    return formulas([y], run, lambda x, weight, *bias: [product(x, weight) + sum(bias)], scales)


LINEAR = Operation(
    "LinearOperation",
    _bind,
    {"transposeA": False, "transposeB": True, "hasBias": True, "outDataType": -1, "enAccum": False},
    [
        Sample(
            {"transposeA": a, "transposeB": b, "hasBias": shapes.count(";") == 2},
            shapes,
            HALVES + ";0" * shapes.count(";"),
        )
        for a, b, shapes in (
            (False, True, "5,37;9,37;9"),
            (False, False, "3,5,37;37,9;1,9"),
            (False, True, "3,5,37;9,37"),
            (True, False, "37,5;37,9"),
            (False, False, "3,5,37;3,37,9"),
        )
    ],
    selectors=("hasBias",),
    known={"outDataType": (-1,), "enAccum": (False,)},
)

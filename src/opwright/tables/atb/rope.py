"""RopeOperation."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import int32, uint32
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, half_rounding, widened
from opwright.tables.atb.operation import HALVES, Operation, Request, Sample, ow, require_dtype, require_float
from opwright.tables.atb.sequences import drawn_lengths
from opwright.tables.binding import Binding
from opwright.tables.errors import Unsupported


def _bind(request: Request) -> Binding:
    """Unlike `rotary_embedding`, it has a cosine and a sine for each element, and those of a pair may differ."""
    query, key, cos, sin, lengths = request.filled_inputs("query", "key", "cos", "sin", "seqlen")
    for spec, model in ((key, query), (sin, cos)):
        require_float(model)
        require_dtype(spec, model.dtype)
    require_dtype(lengths, int32, uint32)
    cos.with_rank(2)
    sin.matching(cos.shape, "that of cos")
    (tokens, width), parts = cos.sizes, request["rotaryCoeff"]
    if parts not in (2, 4, width) or len(query.sizes) not in (2, 4) or query.sizes[3:] not in ((), (width,)):
        raise Unsupported("OpParam", f"has rotaryCoeff {parts}, whose meaning for these shapes is not confirmed")
    if width % parts or width % 2:
        raise ShapeError("cos", f"has shape {cos.shape}", f"an even head size that is a multiple of {parts}")
    for x in (query, key):
        _check_heads(x, query, tokens, width)
    request.assume(lengths.shape == (lengths.size,) and lengths.size <= tokens, "a seqlen that does not fit the tokens")
    request.assume(key.size <= query.size and query.size % key.size == 0, "key heads that do not divide the query's")
    # Tokens, heads, the parts that turn on their own, a part's two halves, and a half's elements.
    shape = tokens, -1, parts // 2, 2, width // parts

    def run(*arrays: Array) -> list[Any]:
        *heads, cos, sin = (each.reshape(shape) for each in widened(query.dtype, *arrays[:4]))
        signed = ow.multiply(sin, [[-1], [1]])
        turned = [ow.add(ow.multiply(x, cos), ow.multiply(ow.flip(x, axis=3), signed)) for x in heads]
        return [ow.astype(y, dtype=x.dtype).reshape(x.sizes) for x, y in zip((query, key), turned, strict=True)]

    def terms(x: Array, cos: Array, sin: Array) -> Array:
        first, second = np.split(x.reshape(shape), 2, 3)
        products = x.reshape(shape) * cos.reshape(shape), np.concatenate([-second, first], 3) * sin.reshape(shape)
        return np.reshape(products, (2, *x.shape))

    def oracle(query: Array, key: Array, cos: Array, sin: Array, _: Array) -> list[Any]:
        return [terms(x, cos, sin).sum(0) for x in (query, key)]

    def scale(foreign: bool, x: Array, cos: Array, sin: Array) -> Any:
        products = terms(x, cos, sin)
        result = 3 * abs(products).sum(0)
        if foreign:
            result += half_rounding(query.dtype, products).sum(0)
        if foreign and parts == width:
            # Models give both of a pair the same angle, and a device may read only the first.
            other = terms(x, cos[:, ::2].repeat(2, 1), sin[:, ::2].repeat(2, 1))
            result += abs(other - products).sum(0) * 2.0 ** (query.dtype.compute.precision + 1)
        return result

    def scales(foreign: bool, query: Array, key: Array, cos: Array, sin: Array, _: Array) -> list[Any]:
        return [scale(foreign, x, cos, sin) for x in (query, key)]

    def angles(rng: np.random.Generator) -> Array:
        own = np.random.default_rng(rng.bit_generator.seed_seq)  # type: ignore[arg-type]
        return own.uniform(-np.pi, np.pi, (tokens, parts // 2, 1, width // parts)).repeat(2, 2)

    draws = {
        2: lambda rng: np.cos(angles(rng)),
        3: lambda rng: np.sin(angles(rng)),
        4: lambda rng: drawn_lengths(rng, lengths.size, -(-tokens // lengths.size), tokens),
    }
    return replace(formulas([query, key], run, oracle, scales), draws=draws, takes_extremes=False)


def _check_heads(x: Spec, query: Spec, tokens: int, width: int) -> None:
    x.with_rank(len(query.sizes))
    if len(x.sizes) == 2:
        x.matching((tokens, max(1, x.sizes[1] // width) * width), "whole heads for each row of cos")
    elif x.sizes[0] * x.sizes[1] != tokens:
        raise ShapeError(x.name, f"has shape {x.shape}", f"{tokens} tokens, as cos has")
    else:
        x.matching((*query.sizes[:2], x.sizes[2], width), "the query's tokens and head size")


ROPE = Operation(
    "RopeOperation",
    _bind,
    {"rotaryCoeff": 4, "cosFormat": 0},
    [
        Sample({"rotaryCoeff": parts}, shapes, f"{HALVES};0;0;0;int32")
        for parts in (2, 4, 16)
        for shapes in ("6,64;6,32;6,16;6,16;2", "2,3,4,16;2,3,1,16;6,16;6,16;2")
    ],
    known={"cosFormat": (0,)},
)

"""Functions of several operators under `fuse`, beside the compilers that fuse them too."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import opwright
from opwright.bench.workloads import Draw, Problem
from opwright.graph import tracing

# Each formula is written once, over `xp`: a library's functions under our names.


def polynomial(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return (x * y + z) * 0.5 - x * x


def bias_gelu(xp: Any, x: Any, bias: Any) -> Any:
    h = x + bias
    return 0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def gated(xp: Any, x: Any, y: Any) -> Any:
    return x * xp.sigmoid(x) * y


def logistic_loss(xp: Any, x: Any, y: Any) -> Any:
    return xp.where(x > 0, x, 0) - x * y + xp.log(1 + xp.exp(-abs(x)))


def adam(xp: Any, weights: Any, grad: Any, mean: Any, spread: Any) -> Any:
    return weights - 0.001 * (0.9 * mean + 0.1 * grad) / (xp.sqrt(0.999 * abs(spread) + 0.001 * grad * grad) + 1e-8)


def standardise(xp: Any, pixels: Any, mean: Any, scale: Any) -> Any:
    return (xp.astype(pixels, dtype="float32") - mean) * scale


def distances(xp: Any, x: Any, centre: Any) -> Any:
    return xp.sum((x - centre) * (x - centre), axis=1)


def centred_bits(xp: Any, x: Any, centre: Any) -> Any:
    return xp.compare_and_bitpack(x - centre, 0)


def normalised_bits(xp: Any, x: Any, centre: Any) -> Any:
    return xp.compare_and_bitpack(x / xp.sqrt(xp.sum(x * x, axis=1, keepdims=True)) - centre, 0)


def messages(xp: Any, x: Any, sources: Any, targets: Any, weights: Any) -> Any:
    return xp.index_add(x, targets, xp.gather(x, sources) * weights)


def _rows(draw: Draw, formula: Callable[..., Any], dtype: str, width: int, full: int, vectors: int = 0) -> Problem:
    """`full` matrices, which share the case's size, then `vectors` rows."""
    width = width if width < 8 else draw.width(width, 8)
    shape = draw.rows(width * full, "float32" if dtype == "uint8" else dtype), width
    rows = [draw.values((width,), "float32" if dtype == "uint8" else dtype) / 16 for _ in range(vectors)]
    return Problem((*[draw.values(shape, dtype) for _ in range(full)], *rows), {"formula": formula})


def _edges(draw: Draw, width: int) -> Problem:
    width = draw.width(width)
    count = draw.rows(width, "float32")
    nodes = draw.near(count / 7)
    sources, targets = draw.rng.integers(nodes, size=(2, count))
    inputs = draw.values((nodes, width), "float32"), sources, targets, draw.values((count, 1), "float32")
    return Problem(inputs, {"formula": messages})


REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "fuse": {
        "polynomial of three": (_rows, polynomial, "float32", 1024, 3),
        "bias and GELU": (_rows, bias_gelu, "float32", 3072, 1, 1),
        "gated unit, bfloat16": (_rows, gated, "bfloat16", 4096, 2),
        "logistic loss": (_rows, logistic_loss, "float32", 1024, 2),
        "Adam step": (_rows, adam, "float32", 1024, 4),
        "standardise RGB bytes": (_rows, standardise, "uint8", 3, 1, 2),
        "squared distances": (_rows, distances, "float32", 256, 1, 1),
        "subtract, bitpack": (_rows, centred_bits, "float32", 1024, 1, 1),
        "subtract, bitpack, float16": (_rows, centred_bits, "float16", 1024, 1, 1),
        "normalise, bitpack": (_rows, normalised_bits, "float32", 1024, 1, 1),
        "messages, rows of 128": (_edges, 128),
        "messages, rows of 16": (_edges, 16),
    }
}


@cache
def fused_for(formula: Callable[..., Any]) -> Any:
    return tracing.fuse(lambda *inputs: formula(opwright, *inputs))


def fuse(*inputs: Any, formula: Callable[..., Any]) -> Any:
    return fused_for(formula)(*inputs)


def unfused(problem: Problem) -> list[np.ndarray[Any, Any]]:
    """What a fused result must equal."""
    graph = fused_for(problem.attributes["formula"]).graph(*problem.inputs)
    return list(graph.run(dict(zip(graph.inputs, problem.inputs, strict=True)), fuse=False).values())

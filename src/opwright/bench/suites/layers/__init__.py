"""The row-wise operators of a transformer's layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME

Maker = Callable[[Draw, tuple[int, int], str], Problem]


def _floats(matrices: int, rows: int) -> Maker:
    return lambda draw, shape, dtype: Problem(
        tuple(draw.values(each, dtype) for each in [shape] * matrices + [shape[1:]] * rows)
    )


def _heads(draw: Draw, shape: tuple[int, int], dtype: str) -> Problem:
    """Four heads share each angle."""
    tokens, half = max(shape[0] // 4, 1), max(shape[1] // 2, 1)
    angles = draw.values((tokens, 1, half), "float32")
    cos, sin = (function(angles).astype(BY_NAME[dtype].numpy) for function in (np.cos, np.sin))
    return Problem((draw.values((tokens, 4, 2 * half), dtype), cos, sin))


def _labelled(draw: Draw, shape: tuple[int, int], dtype: str) -> Problem:
    return Problem((draw.values(shape, dtype), draw.rng.integers(shape[1], size=shape[0])))


def _steps(draw: Draw, shape: tuple[int, int], dtype: str) -> Problem:
    return Problem((draw.values(shape, "int8"), abs(draw.values(shape[:1], "float32"))), {"dtype": dtype})


MAKERS: dict[str, Maker] = {
    "rms_norm": _floats(1, 1),
    "add_rms_norm": _floats(2, 1),
    "layer_norm": _floats(1, 2),
    "rotary_embedding": _heads,
    "swiglu": _floats(2, 0),
    "cross_entropy": _labelled,
    "quantize": _floats(1, 0),
    "dequantize": _steps,
}


def _rows(draw: Draw, maker: Maker, length: int, dtype: str) -> Problem:
    width = draw.width(length)
    return maker(draw, (draw.rows(width, dtype), width), dtype)


REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    name: {
        f"rows of {length} {dtype}": (_rows, maker, length, dtype)
        for length, dtype in ((128, "float32"), (4096, "float32"), (1024, "bfloat16"))
    }
    for name, maker in MAKERS.items()
}

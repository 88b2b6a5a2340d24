"""Row-wise functions under `fuse`, beside the peers' own operators and their compilers.

With `--interface torch`, each case has its backward pass too.
"""

from collections.abc import Callable
from typing import Any

from opwright.bench.suites import fused
from opwright.bench.workloads import Draw, Problem

Formula = Callable[..., Any]

ALONG: dict[str, Any] = {"axis": -1, "keepdims": True}

# Each formula is written once, over `xp`: a library's functions under our names. Halves are computed in float32.


def _wide(xp: Any, *tensors: Any) -> list[Any]:
    return [xp.astype(each, dtype="float32") for each in tensors]


def _like(xp: Any, y: Any, x: Any) -> Any:
    return xp.astype(y, dtype=str(x.dtype).removeprefix("torch."))


def layer_norm(xp: Any, given: Any, weight: Any, bias: Any) -> Any:
    x, weight, bias = _wide(xp, given, weight, bias)
    centred = x - xp.mean(x, **ALONG)
    return _like(xp, centred * xp.rsqrt(xp.mean(centred * centred, **ALONG) + 1e-5) * weight + bias, given)


def rms_norm(xp: Any, given: Any, weight: Any) -> Any:
    x, weight = _wide(xp, given, weight)
    return _like(xp, x * xp.rsqrt(xp.mean(x * x, **ALONG) + 1e-6) * weight, given)


def softmax(xp: Any, given: Any) -> Any:
    (x,) = _wide(xp, given)
    powers = xp.exp(x - xp.max(x, **ALONG))
    return _like(xp, powers / xp.sum(powers, **ALONG), given)


def cosine_similarity(xp: Any, a: Any, b: Any) -> Any:
    x, y = _wide(xp, a, b)
    return _like(xp, xp.sum(x * y, axis=-1) * xp.rsqrt(xp.sum(x * x, axis=-1) * xp.sum(y * y, axis=-1)), a)


def min_max_scaling(xp: Any, given: Any, weight: Any) -> Any:
    x, weight = _wide(xp, given, weight)
    least = xp.min(x, **ALONG)
    return _like(xp, (x - least) / (xp.max(x, **ALONG) - least + 1e-6) * weight, given)


def entropy(xp: Any, given: Any) -> Any:
    (x,) = _wide(xp, given)
    shifted = x - xp.max(x, **ALONG)
    powers = xp.exp(shifted)
    total = xp.sum(powers, axis=-1)
    return _like(xp, xp.log(total) - xp.sum(powers * shifted, axis=-1) / total, given)


def correlation(xp: Any, a: Any, b: Any) -> Any:
    x, y = (each - xp.mean(each, **ALONG) for each in _wide(xp, a, b))
    return _like(xp, cosine_similarity(xp, x, y), a)


def gated_rms_norm(xp: Any, given: Any, gate: Any, weight: Any) -> Any:
    x, gate = _wide(xp, given, gate)
    return _like(xp, rms_norm(xp, x * gate * xp.sigmoid(gate), weight), given)


def rejection(xp: Any, a: Any, b: Any) -> Any:
    """The part of each row of a that is at right angles to that of b."""
    x, y = _wide(xp, a, b)
    return _like(xp, x - xp.sum(x * y, **ALONG) / xp.sum(y * y, **ALONG) * y, a)


MATRICES_AND_ROWS: dict[Formula, tuple[int, int]] = {
    layer_norm: (1, 2),
    rms_norm: (1, 1),
    softmax: (1, 0),
    cosine_similarity: (2, 0),
    min_max_scaling: (1, 1),
    entropy: (1, 0),
    correlation: (2, 0),
    gated_rms_norm: (2, 1),
    rejection: (2, 0),
}


def _rows(draw: Draw, formula: Formula, dtype: str, width: int) -> Problem:
    (matrices, vectors), width = MATRICES_AND_ROWS[formula], width if width <= 16 else draw.width(width)
    shape = draw.rows(width * matrices, dtype), width
    inputs = [draw.values(each, dtype) for each in [shape] * matrices + [(width,)] * vectors]
    return Problem(tuple(inputs), {"formula": formula})


_CASES = [
    *((layer_norm, "float32", width) for width in (4, 16, 64, 768, 16_384, 1_000_000)),
    (layer_norm, "float16", 1024),
    *((rms_norm, "float32", width) for width in (128, 4096)),
    (rms_norm, "bfloat16", 4096),
    *((softmax, "float32", width) for width in (16, 200, 4096)),
    (softmax, "bfloat16", 1024),
    (cosine_similarity, "float32", 384),
    (min_max_scaling, "float32", 300),
    (entropy, "float32", 1000),
    (correlation, "float16", 500),
    (gated_rms_norm, "bfloat16", 2048),
    (rejection, "float32", 96),
]

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "fuse_rows": {
        f"{formula.__name__.replace('_', ' ')}, {dtype}, rows of {width:,}": (_rows, formula, dtype, width)
        for formula, dtype, width in _CASES
    }
}


def fuse_rows(*inputs: Any, formula: Formula) -> Any:
    return fused.fused_for(formula)(*inputs)


unfused = fused.unfused

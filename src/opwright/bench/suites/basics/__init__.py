"""Scatters, lookups, flags, interleaving and 1-D averages."""

from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME


def scatter(
    draw: Draw,
    dtype: str,
    width: int,
    per_slot: float,
    ids: str = "random",
    large: int | None = None,
    in_place: bool = True,
) -> Problem:
    width = width if width <= 16 else draw.width(width)
    count = draw.rows(width + 2, dtype, large)
    slots = draw.near(count / per_slot) if per_slot else draw.near(64)
    indices = draw.rng.integers(slots, size=count)
    if ids == "zipf":
        indices = draw.rng.permutation(slots)[(draw.rng.zipf(1.3, count) - 1) % slots]
    inputs = (
        draw.values((slots, width), dtype),
        np.sort(indices) if ids == "sorted" else indices,
        draw.values((count, width), dtype),
    )
    return Problem(tuple(x.ravel() for x in inputs) if width == 1 else inputs, {"axis": 0}, in_place)


def _scatter_inside(draw: Draw, dtype: str, count: int, inner: int) -> Problem:
    count = draw.width(count)
    slots, outer = draw.near(count / 4), draw.rows(count * inner, dtype)
    tail = (inner,) if inner > 1 else ()
    x, updates = draw.values((outer, slots, *tail), dtype), draw.values((outer, count, *tail), dtype)
    return Problem((x, draw.rng.integers(slots, size=count), updates), {"axis": 1}, in_place=True)


def _embeddings(draw: Draw, dtype: str) -> Problem:
    width = draw.width(1024, 8)
    return Problem((draw.values((draw.rows(width, dtype, 100_000), width), dtype), 0))


def _sorted_keys(draw: Draw, dtype: str, y_dtype: str) -> Problem:
    count = draw.rows(1 + BY_NAME[y_dtype].size // BY_NAME[dtype].size, dtype)
    steps = np.resize(draw.rng.random(min(count, 100_003)) < 0.2, count)
    return Problem((steps.cumsum(dtype=np.int32).astype(dtype),), {"y_dtype": y_dtype})


def _interleaved(draw: Draw, dtype: str, parts: int, inner: int = 1) -> Problem:
    parts, inner = parts if parts <= 4 else draw.width(parts), inner if inner == 1 else draw.width(inner)
    shape = draw.rows(parts * inner, dtype), parts, inner
    return Problem((draw.values(shape if inner > 1 else shape[:2], dtype),), {"axis": 1})


def _signals(
    draw: Draw, dtype: str, ksize: int, strides: int, pad: int, width: int, channels_last: bool = False
) -> Problem:
    """Shaped (batch, channels, width), or (batch, width, channels). A width of 0 is one long waveform."""
    if not width:
        shape = 1, 1, max(draw.rows(1, dtype), ksize)
    else:
        width, channels = max(draw.width(width), ksize), draw.near(8 if draw.size == "tiny" else 64)
        shape = draw.rows(width * channels, dtype), *((width, channels) if channels_last else (channels, width))
    attributes = {"ksize": ksize, "strides": strides, "pads": (pad, pad), "axis": 1 if channels_last else 2}
    return Problem((draw.values(shape, dtype),), attributes)


def _lookups(draw: Draw, dtype: str, width: int) -> Problem:
    table, indices, _ = scatter(draw, dtype, width, 7).inputs
    return Problem((table, indices), {"axis": 0})


def _separated(draw: Draw, dtype: str, parts: int, inner: int = 1) -> Problem:
    (joined,) = _interleaved(draw, dtype, parts, inner).inputs
    return Problem((tuple(part.copy() for part in joined.swapaxes(0, 1)),), {"axis": 1})


def _divisors(draw: Draw, layout: str) -> Problem:
    width = 2 * draw.rows(16, "float32")
    shape = (1, 1, 1, width) if layout == "NCHW" else (1, 1, width, 1)
    return Problem((np.zeros(shape, np.float32),), {"ksize": 3, "strides": 2, "pads": (1, 1), "format": layout})


REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "index_add": {
        "graph edges, float32": (scatter, "float32", 128, 7, "random", 1_200_000),
        "graph edges, float16": (scatter, "float16", 128, 7, "random", 1_200_000),
        "graph edges, new result": (scatter, "float32", 128, 7, "random", None, False),
        "expert outputs, bfloat16": (scatter, "bfloat16", 4096, 2, "random", 8192),
        "embedding gradients, Zipf ids": (scatter, "float32", 768, 2, "zipf"),
        "embedding gradients, Zipf ids, float16": (scatter, "float16", 768, 2, "zipf"),
        "rows of 1": (scatter, "float32", 1, 10),
        "rows of 1, float16": (scatter, "float16", 1, 10),
        "rows of 3": (scatter, "float32", 3, 10),
        "rows of 16": (scatter, "float32", 16, 10),
        "few bins": (scatter, "float32", 1, 0),
        "few bins, rows of 64": (scatter, "float32", 64, 0),
        "sorted ids, rows of 1": (scatter, "float32", 1, 20, "sorted"),
        "sorted ids, rows of 64": (scatter, "float32", 64, 20, "sorted"),
        "middle axis": (_scatter_inside, "float32", 2000, 16),
        "last axis": (_scatter_inside, "float32", 2000, 1),
        "short last axis, float16": (_scatter_inside, "float16", 300, 1),
    },
    "compare_and_bitpack": {dtype: (_embeddings, dtype) for dtype in ("float32", "float16", "bfloat16", "int8")},
    "adjacent_difference": {
        f"{dtype} to {y_dtype}": (_sorted_keys, dtype, y_dtype)
        for dtype in ("int8", "int16", "float32", "int64")
        for y_dtype in ("int32", "int64")
    },
    "unpack": {
        "RGB bytes": (_interleaved, "uint8", 3),
        "RGBA bytes": (_interleaved, "uint8", 4),
        "stereo int16": (_interleaved, "int16", 2),
        "xyz float32": (_interleaved, "float32", 3),
        "q, k, v, float16": (_interleaved, "float16", 3, 768),
        "complex32 pairs": (_interleaved, "complex32", 2),
        "300 columns, float32": (_interleaved, "float32", 300),
    },
    "avg_pool1d": {
        "k2 s2": (_signals, "float32", 2, 2, 0, 1024),
        "k3 s2": (_signals, "float32", 3, 2, 1, 1024),
        "k25 s1, channels last": (_signals, "float32", 25, 1, 12, 720, True),
        "k400 s160, waveform": (_signals, "float32", 400, 160, 0, 0),
        "k3 s2, float16": (_signals, "float16", 3, 2, 1, 1024),
        "k2 s2, bfloat16": (_signals, "bfloat16", 2, 2, 0, 1024),
    },
    "gather": {f"rows of {width}": (_lookups, "float32", width) for width in (1, 3, 128)},
    "pack": {
        "RGB bytes": (_separated, "uint8", 3),
        "stereo int16": (_separated, "int16", 2),
        "xyz float32": (_separated, "float32", 3),
        "q, k, v, float16": (_separated, "float16", 3, 768),
        "300 columns, float32": (_separated, "float32", 300),
    },
    "avg_pool1d_avg_matrix": {layout: (_divisors, layout) for layout in ("NCHW", "NHWC")},
}

"""Binary embeddings, run lengths and selection."""

import math
from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME
from opwright.core.parameters import Array


def _search(draw: Draw, queries: int, bits: int, k: int, odd_width: bool = False) -> Problem:
    width = draw.near(bits // 8) if odd_width else bits // 8
    if draw.size == "tiny":
        queries, count, k = min(queries, 4), max(4, draw.near(600 / width)), 3
    else:
        count = draw.near(1_000_000 if draw.size == "large" else 20_000 if queries > 100 else (2 << 20) / width)
    queries = draw.near(queries) if queries > 1 else 1
    # Codes must not repeat, or every search would be over after its first tile.
    asked, codes = (draw.rng.integers(256, size=(rows, width), dtype=np.uint8) for rows in (queries, count))
    return Problem((asked, codes), {"k": k})


def _packed(draw: Draw, dtype: str) -> Problem:
    width = draw.near(4 if draw.size == "tiny" else 128)
    return Problem((draw.values((draw.rows(8 * width, dtype), width), "uint8"),), {"dtype": dtype})


def _words(draw: Draw, dtype: str) -> Problem:
    return Problem((draw.values((draw.rows(1, dtype),), dtype),))


def _runs(draw: Draw, dtype: str, mean: int) -> tuple[Array, Array]:
    return runs(draw, dtype, max(2, draw.width(mean)), draw.rows(1, dtype))


def runs(draw: Draw, dtype: str, mean: int, elements: float) -> tuple[Array, Array]:
    """Values that differ from their neighbours, and geometric lengths. The lengths count towards the size."""
    elements /= 1 if draw.size == "tiny" else 1 + 8 / mean / BY_NAME[dtype].size
    count = max(2, round(elements / mean))
    lengths = np.resize(draw.rng.geometric(1 / mean, min(count, 1_000_003)), count)
    period = {"bool": 2, "int32": count, "int64": count}.get(dtype, 199)
    return (np.arange(count) % period).astype(BY_NAME[dtype].numpy), lengths


def _decoded(draw: Draw, dtype: str, mean: int) -> Problem:
    return Problem((np.repeat(*_runs(draw, dtype, mean)),))


def _encoded(draw: Draw, dtype: str, mean: int) -> Problem:
    """The size of an image is known, and every peer that can use it is told."""
    values, lengths = _runs(draw, dtype, mean)
    return Problem((values, lengths), {"size": int(lengths.sum())} if values.itemsize == 1 else {})


def _frames(draw: Draw, dtype: str, width: int) -> Problem:
    width = draw.width(width)
    count = max(1, draw.rows(5 * width, dtype))
    return Problem((draw.values((count, width), dtype), draw.rng.integers(1, 8, count)))


def _lengths(draw: Draw, mean: int) -> Problem:
    return Problem((_runs(draw, "int64", mean)[1], None))


def mask(draw: Draw, shape: tuple[int, ...], density: float) -> Array:
    count = math.prod(shape)
    return np.resize(draw.rng.random(min(count, 1_000_003)) < density, count).reshape(shape)


def _filtered(draw: Draw, dtype: str, width: int, density: float) -> Problem:
    count = draw.rows(width if width == 1 else (width := draw.width(width)), dtype)
    x = draw.values((count, width) if width > 1 else (count,), dtype)
    return Problem((x, mask(draw, (count,), density)), {"axis": 0})


def _marked(draw: Draw, width: int, density: float) -> Problem:
    width = width if width == 1 else draw.width(width)
    rows = draw.rows(width, "int64" if density > 0.1 else "bool")
    return Problem((mask(draw, (rows, width) if width > 1 else (rows,), density),))


def _scores(draw: Draw, dtype: str, width: int, k: int) -> Problem:
    """Each row is a permutation of distinct values, since the peers order ties as they please."""
    width = max(draw.width(width), 4)
    rows, unsigned = max(1, draw.rows(width, dtype)), f"u{BY_NAME[dtype].size}"
    least = np.array(2.0**-14, BY_NAME[dtype].numpy).view(unsigned)
    distinct = np.stack([draw.rng.permutation(width).astype(unsigned) + least for _ in range(min(rows, 1009))])
    scores = distinct[np.arange(rows) % len(distinct)].view(BY_NAME[dtype].numpy)
    return Problem((scores,), {"k": min(k, width // 2)})


_RUNS = {
    "mask, long runs": ("bool", 300),
    "mask, short runs": ("bool", 4),
    "labels, uint8": ("uint8", 40),
    "sorted keys, long runs": ("int64", 1000),
    "sorted keys, short runs": ("int32", 3),
    "float16": ("float16", 16),
    "bfloat16": ("bfloat16", 100),
}

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "hamming_topk": {
        "1 query, 256 bits, k 10": (_search, 1, 256, 10),
        "1 query, 1024 bits, k 100": (_search, 1, 1024, 100),
        "1 query, 64 bits, k 10": (_search, 1, 64, 10),
        "16 queries, odd width, k 10": (_search, 16, 600, 10, True),
        "1000 queries, 256 bits, k 100": (_search, 1000, 256, 100),
        "1000 queries, 1024 bits, k 10": (_search, 1000, 1024, 10),
    },
    "unpack_bits": {dtype: (_packed, dtype) for dtype in ("uint8", "float16", "float32")},
    "popcount": {dtype: (_words, dtype) for dtype in ("uint8", "int32", "uint64")},
    "run_length_encode": {name: (_decoded, *regime) for name, regime in _RUNS.items()},
    "run_length_decode": {name: (_encoded, *regime) for name, regime in _RUNS.items()}
    | {"rows of 256, float16": (_frames, "float16", 256)},
    "run_ids": {"sequences": (_lengths, 100)},
    "compress": {
        "half of float32": (_filtered, "float32", 1, 0.5),
        "1% of float16": (_filtered, "float16", 1, 0.01),
        "rows of 64": (_filtered, "float32", 64, 0.5),
    },
    "top_k": {
        "8 of 64 experts": (_scores, "float32", 64, 8),
        "5 of 1000 classes, bfloat16": (_scores, "bfloat16", 1000, 5),
        "50 of 128k tokens": (_scores, "float32", 128_000, 50),
    },
    "argwhere": {"1-D, 1%": (_marked, 1, 0.01), "2-D, 30%": (_marked, 1000, 0.3)},
}

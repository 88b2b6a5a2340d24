"""Bits, runs and selection on random shapes."""

from typing import Any

import numpy as np

from opwright.bench.drawn import BYTES, FLAGS, FLOATS, INTEGERS, NUMBERS, RandomDraw
from opwright.bench.suites.bits import mask, runs
from opwright.bench.workloads import Problem
from opwright.core.dtypes import BY_NAME


def _search(draw: RandomDraw) -> Problem:
    width = draw.one_of(8 * draw.few(16), draw.few(128))
    count, queries = max(4, draw.elements() // width), draw.between(1, 4 if draw.size == "tiny" else 40)
    asked, codes = (draw.rng.integers(256, size=(rows, width), dtype=np.uint8) for rows in (queries, count))
    return Problem((asked, codes), {"k": draw.between(1, min(count, 200))})


def _packed(draw: RandomDraw) -> Problem:
    return Problem((draw.values(draw.sizes(2, draw.elements() / 8), "uint8"),), {"dtype": draw.dtype})


def _words(draw: RandomDraw) -> Problem:
    return Problem((draw.data(draw.shape()),))


def _decoded(draw: RandomDraw) -> Problem:
    return Problem((np.repeat(*runs(draw, draw.dtype, draw.few(2000), draw.elements())),))


def _encoded(draw: RandomDraw) -> Problem:
    shape, mean = draw.shape(), draw.few(50)
    lengths = draw.rng.geometric(1 / min(mean, shape[draw.axis]), max(1, shape[draw.axis] // mean))
    known = {"size": int(lengths.sum())} if draw.one_of(True, False) else {}
    return Problem((draw.data(draw.along(shape, len(lengths))), lengths), {"axis": draw.axis} | known)


def _lengths(draw: RandomDraw) -> Problem:
    return Problem((runs(draw, "int64", draw.few(2000), draw.elements())[1], None))


def _density(draw: RandomDraw) -> float:
    return 1 / (0.1 + draw.between(1, 100))


def _filtered(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(shape), mask(draw, (shape[draw.axis],), _density(draw))), {"axis": draw.axis})


def _marked(draw: RandomDraw) -> Problem:
    density = _density(draw)
    shape = draw.shape(bytes_each=max(BY_NAME[draw.dtype].size, 16 * density))
    return Problem((mask(draw, shape, density).astype(BY_NAME[draw.dtype].numpy),))


def _scores(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(shape),), {"k": draw.between(1, min(100, shape[draw.axis] // 2)), "axis": draw.axis})


SWEPT: dict[str, tuple[Any, ...]] = {
    "hamming_topk": (_search, BYTES),
    "unpack_bits": (_packed, BYTES + FLOATS),
    "popcount": (_words, INTEGERS),
    "run_length_encode": (_decoded, FLAGS + NUMBERS),
    "run_length_decode": (_encoded, NUMBERS),
    "run_ids": (_lengths, (("int64",),)),
    "compress": (_filtered, NUMBERS),
    "top_k": (_scores, NUMBERS[1:]),
    "argwhere": (_marked, FLAGS + NUMBERS),
}

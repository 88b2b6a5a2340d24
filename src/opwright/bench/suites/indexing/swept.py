"""Random shapes. No place is written twice, since the peers do not say which write wins."""

from typing import Any

import numpy as np

from opwright.bench.drawn import FLOATS, NUMBERS, RandomDraw
from opwright.bench.workloads import Problem


def _replaced(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    indices = draw.rng.permutation(shape[draw.axis])[:: draw.between(1, 8)].copy()
    return Problem((draw.data(shape), indices, draw.data(draw.along(shape, len(indices)))), {"axis": draw.axis})


def _put(draw: RandomDraw) -> Problem:
    shape = draw.shape(bytes_each=8)
    length = shape[draw.axis]
    order = draw.rng.permutation(length)[:: draw.between(1, 8)]
    turns = draw.rng.integers(length, size=draw.along(shape, 1))
    indices = (turns + order.reshape(draw.along((1,) * len(shape), -1))) % length
    return Problem((draw.data(shape), indices, draw.data(indices.shape)), {"axis": draw.axis})


def _taken(draw: RandomDraw) -> Problem:
    return Problem(_put(draw).inputs[:2], {"axis": draw.axis})


def _ids(draw: RandomDraw) -> Problem:
    count = draw.elements()
    size = max(1, count // draw.between(1, count / 8))
    return Problem((draw.rng.integers(size, size=count, dtype=np.dtype(draw.dtype)),), {"size": size})


def _row_pairs(draw: RandomDraw) -> Problem:
    width = draw.few(512)
    count = max(2, draw.elements() // width)
    rows = max(1, count // draw.between(1, 30))
    first, second = draw.rng.integers(rows, size=(2, count))
    return Problem((draw.data((rows, width)), first, draw.data((rows, width)), second))


SWEPT: dict[str, tuple[Any, ...]] = {
    "index_copy": (_replaced, NUMBERS),
    "take_along_axis": (_taken, NUMBERS),
    "put_along_axis": (_put, NUMBERS),
    "group_order": (_ids, (("int32",), ("int64",))),
    "gather_dot": (_row_pairs, FLOATS),
}

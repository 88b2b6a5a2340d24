"""NumPy's idioms."""

from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem


def index_copy(problem: Problem) -> Idioms:
    x, indices, updates = problem.inputs
    place = (*[slice(None)] * problem.attributes["axis"], indices)

    def assign() -> Any:
        y = x.copy()
        y[place] = updates
        return y

    yield "assignment", assign


def take_along_axis(problem: Problem) -> Idioms:
    (x, indices), axis = problem.inputs, problem.attributes["axis"]
    yield "take_along_axis", lambda: np.take_along_axis(x, indices, axis)


def put_along_axis(problem: Problem) -> Idioms:
    (x, indices, updates), axis = problem.inputs, problem.attributes["axis"]

    def put() -> Any:
        np.put_along_axis(y := x.copy(), indices, updates, axis)
        return y

    yield "put_along_axis", put


def group_order(problem: Problem) -> Idioms:
    (ids,), size = problem.inputs, problem.attributes["size"]

    def argsort() -> Any:
        offsets = np.zeros(size + 1, np.int32)
        np.bincount(ids, minlength=size).cumsum(out=offsets[1:])
        # NumPy has a radix sort for keys of up to 16 bits.
        keys = ids.astype(np.uint16) if size <= 1 << 16 else ids
        return keys.argsort(kind="stable").astype(np.int32), offsets

    yield "argsort", argsort


def gather_dot(problem: Problem) -> Idioms:
    x1, rows1, x2, rows2 = problem.inputs
    yield "einsum", lambda: np.einsum("ij,ij->i", x1.take(rows1, 0), x2.take(rows2, 0))
    yield "multiply, sum", lambda: (x1.take(rows1, 0) * x2.take(rows2, 0)).sum(1)

"""NumPy's idioms."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.layout.steps import cast_with, cuts_of, key_of, steps_of, widths_of
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def _bits(x: Array) -> Array:
    """NumPy copies its own integers faster than bfloat16."""
    return x.view(f"u{x.itemsize}")


def transpose(problem: Problem) -> Idioms:
    (x,), axes = problem.inputs, problem.attributes["axes"]
    yield "copy", lambda: x.transpose(axes).copy()
    if x.dtype.name == "bfloat16":
        yield "copy of bits", lambda: _bits(x).transpose(axes).copy().view(x.dtype)


def concat(problem: Problem) -> Idioms:
    (parts,), axis = problem.inputs, problem.attributes["axis"]
    yield "concatenate", lambda: np.concatenate(parts, axis)


def split(problem: Problem) -> Idioms:
    (x,), axis, cuts = problem.inputs, problem.attributes["axis"], cuts_of(problem)
    keys = [(*[np.s_[:]] * axis, np.s_[low:high]) for low, high in zip([0, *cuts], [*cuts, None], strict=True)]
    yield "copy", lambda: tuple([x[key].copy() for key in keys])


def format_cast(problem: Problem) -> Idioms:
    (x,), steps = problem.inputs, steps_of(problem)
    yield "transpose", lambda: np.ascontiguousarray(cast_with(np, x, steps))


def pad(problem: Problem) -> Idioms:
    (x,), widths, mode = problem.inputs, widths_of(problem), problem.attributes["mode"]
    yield "pad", lambda: np.pad(x, widths, mode)


def slice(problem: Problem) -> Idioms:
    (x,), key = problem.inputs, key_of(problem)
    yield "copy", lambda: x[key].copy()


def flip(problem: Problem) -> Idioms:
    (x,), key = problem.inputs, (*[np.s_[:]] * problem.attributes["axis"], np.s_[::-1])
    yield "copy", lambda: x[key].copy()


def roll(problem: Problem) -> Idioms:
    (x,), shift, axis = problem.inputs, problem.attributes["shift"], problem.attributes["axis"]
    end, start = ((*[np.s_[:]] * axis, each) for each in (np.s_[-shift:], np.s_[:-shift]))
    yield "concatenate", lambda: np.concatenate((x[end], x[start]), axis)


def tile(problem: Problem) -> Idioms:
    (x,), reps = problem.inputs, problem.attributes["reps"]
    yield "tile", lambda: np.tile(x, reps)


def broadcast_to(problem: Problem) -> Idioms:
    (x,), shape = problem.inputs, problem.attributes["shape"]

    def assign() -> Array:
        y = np.empty(shape, x.dtype)
        y[...] = x
        return y

    yield "assignment", assign


def reshape(problem: Problem) -> Idioms:
    yield "flatten", problem.inputs[0].flatten

"""A result is timed only if it is right."""

import numpy as np

from opwright.bench.interfaces import Contender, Race
from opwright.bench.peers import sitting_out
from opwright.bench.workloads import Problem, function_for, suite_by_operator
from opwright.core.dtypes import UNSIGNED_BY_SIZE, as_dtype
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.testing.judge import judge

# The float64 oracle would take minutes and gigabytes on more; such results are checked against each peer's.
_MOST_JUDGED = 1 << 23
# Where a graph compares floats that a peer has rounded otherwise, this share of its bytes may differ.
_MOST_FLIPPED = 1e-5


class WrongResultError(Exception):
    pass


def checked_rivals(operator: str, problem: Problem, race: Race, ours: list[Array]) -> dict[str, Contender]:
    """The rivals that can run the problem. Raises unless our results are right.

    In the sweep, one peer that agrees is proof enough, and the oracle is asked only if none does: on random shapes,
    peers often lose a long sum of halves, or order ties in their own way.
    """
    flipped = 0 if operator in FUNCTIONS else _MOST_FLIPPED
    rivals, agreed = {}, False
    for name, rival in race.rivals.items():
        theirs = None
        with sitting_out(problem):
            theirs = rival.results()
        if theirs is None or (problem.drawn and [y.shape for y in ours] != [y.shape for y in theirs]):
            continue
        rivals[name] = rival
        agreed = (agreed and problem.drawn) or _agree(ours, theirs, flipped)
        if not agreed and not problem.drawn:
            raise WrongResultError(f"{name} gives another result")
    if rivals and not (agreed and problem.drawn) and (fault := _fault(operator, problem, ours)):
        raise WrongResultError(fault)
    return rivals


def _fault(operator: str, problem: Problem, results: list[Array]) -> object:
    if operator not in FUNCTIONS:
        expected = suite_by_operator()[operator].unfused(problem)
        same = [y.tobytes() for y in results[: len(expected)]] == [y.tobytes() for y in expected]
        return None if same else "fusion changes bits"
    call = problem.call(function_for(operator))
    outputs = tuple(results[: len(call.outputs)])
    if problem.drawn or max(x.size for x in (*problem.arrays, *outputs)) <= _MOST_JUDGED:
        left_out = [None] * (len(call.operator.inputs) - len(problem.inputs))
        return judge(call.with_sizes(outputs), [*problem.inputs, *left_out], outputs)
    return None


def _agree(ours: list[Array], theirs: list[Array], flipped: float) -> bool:
    """Floats need only be close overall: most peers sum halves in half precision."""
    if [(y.shape, y.dtype) for y in ours] != [(y.shape, y.dtype) for y in theirs]:
        return False
    for a, b in zip(ours, theirs, strict=True):
        bits = f"u{a.itemsize}" if a.itemsize in UNSIGNED_BY_SIZE else a.dtype
        if not np.array_equal(a.view(bits), b.view(bits)):
            if as_dtype(a.dtype).kind != "float":
                if np.count_nonzero(a != b) > flipped * a.size:
                    return False
                continue
            tolerance = 1e-4 if a.itemsize > 2 else 0.03
            a, b = a.astype(np.float32), b.astype(np.float32)
            if not abs(a - b).mean() <= tolerance * abs(a).mean():
                return False
    return True

"""Running the cases that an operator declares."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.arrays.ndarray import BACKENDS, with_backend
from opwright.core.cases import Case, Example, Refusal
from opwright.core.function import declaration
from opwright.core.operator import Call
from opwright.core.spec import Spec
from opwright.testing.data import call_for, combinations_for, draw_input
from opwright.testing.judge import flatten, judge


def check_operator(function: Callable[..., Any]) -> None:
    """Run every declared case on every backend. Raises AssertionError at the first fault."""
    for backend in BACKENDS:
        for case in declaration(function).cases:
            check_case(function, case, backend)


def check_case(function: Callable[..., Any], case: Case, backend: str) -> None:
    operator, run = declaration(function), with_backend(function, backend)
    label = f"{operator.name} on the {backend} backend"
    if isinstance(case, Refusal):
        try:
            run(*case.inputs, **case.attributes)
        except case.error:
            return
        raise AssertionError(f"{label} accepted {case}")
    if isinstance(case, Example):
        results = flatten(run(*case.inputs, **case.attributes))
        for got, expected in zip(results, flatten(case.result), strict=True):
            np.testing.assert_array_equal(got, np.asarray(expected, got.dtype), label, strict=True)
        return
    rng = np.random.default_rng(0)
    for dtypes in combinations_for(operator, case, beyond_numbers=True):
        call = call_for(operator, case, dtypes)
        inputs = [draw_input(rng, call, name) for name in operator.inputs]
        attributes = {name: call.arguments[name] for name in operator.attributes}
        if mismatch := judge(call, inputs, run(*inputs, **attributes)):
            raise AssertionError(f"{label}, {case} in {dtypes}: {mismatch}")
    _check_unknown_sizes(call)


def _check_unknown_sizes(call: Call) -> None:
    """With one input's rank or one of its sizes hidden, the shape rule must not contradict the full answer."""
    if any(output.presence == "dynamic" for output in call.operator.outputs.values()):
        return  # The number of outputs may rest on the hidden size.
    for name, spec in call.arguments.items():
        if isinstance(spec, Spec):
            for shape in [None, *(spec.replacing(axis, None) for axis in range(len(spec.sizes)))]:
                vague = call.operator.check(call.arguments | {name: Spec(shape, spec.dtype)})
                for partial, full in zip(vague.outputs, call.outputs, strict=True):
                    partial.matching(full.shape, f"the shape that follows when {name} is fully known")

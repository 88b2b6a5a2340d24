"""What a result may differ by, beyond the bound that our own kernels keep."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.operator import Call, apply_rule
from opwright.core.parameters import Array
from opwright.loops import Loop, Map, Reduce, Scan
from opwright.loops.groups import GroupSoftmax
from opwright.loops.rowwise import RowWise
from opwright.tables.estimate import Oracle, estimated_scales
from opwright.testing.bounds import Expected, unit_in_last_place, widen
from opwright.testing.judge import expectations, flatten

# In the type that is computed in.
_FUNCTION_ULPS = 4
# Such a function may flush a subnormal to zero, and that may then be multiplied by the inputs.
_FLUSHED = 1 << 20
# Errors that fall either way add up like the square root of their number. This many times that is never reached.
_SPREAD = 8
# It stands in for an infinite input, to show what that is multiplied by.
_LARGE = 2.0**20
# Of the largest input. An oracle may itself cancel, as 1 + tanh(x) does, where a kernel does not.
_ORACLE_ERROR = 2.0**-51


def _rests_on_a_function(call: Call, loop: Loop) -> bool:
    """Whether it needs a function which devices approximate, each in its own way."""
    if not isinstance(loop, Map):
        return isinstance(loop, RowWise | GroupSoftmax)
    kinds = {node.kind for node in loop.value.walk() if loop.inputs and node.dtype.kind == "float"}
    # Our own `power` multiplies for common exponents. A function with no declared error, such as fmod, is exact.
    inexact = call.operator.name == "power" or ("function" in kinds and call.operator.error_scale is not None)
    return inexact or not kinds.isdisjoint(("divide", "sqrt"))


def _summed(call: Call, inputs: Sequence[Any], exact: Array, terms: int) -> Any:
    """Terms of one sign get the worst case of any order. As far as they cancel, the partial sums stay small."""
    magnitudes, count = expectations(call, [abs(each.astype(np.float64)) for each in inputs])[0].exact, terms + 1
    return np.minimum(count * magnitudes, count * abs(exact) + _SPREAD * count**0.5 * magnitudes)


def _plain_scale(call: Call, loop: Loop, inputs: Sequence[Any], exact: Array) -> Any:
    """The error scale of the plain way to compute it, where our own way is more accurate."""
    if isinstance(loop, Reduce) and loop.combine in ("add", "mean"):
        return _summed(call, inputs, exact, loop.terms)
    if isinstance(loop, Reduce) and loop.combine in ("var", "std", "norm", "logsumexp"):
        # Their terms have one sign. The relative error of a sum is its logarithm's absolute one.
        return (loop.terms + _FUNCTION_ULPS) * (1 if loop.combine == "logsumexp" else exact)
    if isinstance(loop, Scan) and loop.combine == "add":
        return _summed(call, inputs, exact, loop.around[1])
    if isinstance(loop, RowWise):
        return loop.around[1] * (1 if call.operator.name == "log_softmax" else exact)
    # 1 + erf(x) and 1 + tanh(x) cancel for a negative x.
    return 2 * _FUNCTION_ULPS * abs(widen(inputs[0])) if call.operator.name == "gelu" else 0


def foreign_expectations(call: Call, inputs: Sequence[Any]) -> list[Expected]:
    """For another's kernel, which sums in its own order and has its own elementary functions."""
    outputs = expectations(call, inputs)
    operator, oracle = call.operator, _oracle_of(call, inputs)
    tensors = [each for each in flatten(tuple(inputs)) if isinstance(each, np.ndarray)]
    if operator.name in ("silu", "swiglu"):
        outputs[0] = _with_plain_sigmoid(outputs[0], oracle, tensors)
    if operator.lower is None:
        # A composite's bound is that of our own sums, which may be more accurate than the plain ones.
        return for_any_formula(outputs, oracle, tensors, estimate=bool(operator.body) or not operator.error_scale)
    if outputs and outputs[0].dtype.kind == "float" and not outputs[0].moved:
        ours, loop = outputs[0], call.lower()
        outputs[0] = replace(ours, scale=lambda: ours.scale() + _plain_scale(call, loop, inputs, ours.exact))
        if _rests_on_a_function(call, loop):
            outputs[0] = for_any_formula(outputs, oracle, tensors, estimate=False)[0]
    return outputs


def _with_plain_sigmoid(expected: Expected, oracle: Oracle, inputs: Sequence[Array]) -> Expected:
    """At -inf, x * sigmoid(x) is NaN, where we give its limit."""

    def may_vanish() -> Any:
        marked = [np.where(x == -np.inf, np.nan, x) for x in map(widen, inputs)]
        return (expected.exact == 0) & np.isnan(oracle(marked)[0])

    return replace(expected, may_vanish=may_vanish)


def _oracle_of(call: Call, inputs: Sequence[Any]) -> Oracle:
    def oracle(tensors: Sequence[Array]) -> list[Any]:
        rest = iter(tensors)

        def placed(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(placed, value))
            return next(rest) if isinstance(value, np.ndarray) else value

        named = dict(zip(call.operator.inputs, map(placed, inputs), strict=True))
        return flatten(apply_rule(call.operator.oracle, call.arguments | named | {"call": call}))

    return oracle


def for_any_formula(
    outputs: Sequence[Expected], oracle: Oracle, inputs: Sequence[Array], estimate: bool
) -> list[Expected]:
    """For a formula that may hold any functions. With `estimate`, the oracle shows how far it may err."""

    @cache
    def scales() -> list[Array]:
        return estimated_scales(oracle, list(map(widen, inputs)), [each.exact for each in outputs])

    @cache
    def oracle_error() -> float:
        magnitudes = (abs(widen(x)) for x in inputs if x.dtype.kind not in "biu")
        return _ORACLE_ERROR * max((np.max(x, where=np.isfinite(x), initial=0) for x in magnitudes), default=0)

    def without_infinities(size: float, place: int) -> Array:
        wide = map(widen, inputs)
        finite = [np.where(np.isinf(x), np.copysign(size, x), x) if x.dtype.kind == "f" else x for x in wide]
        return np.asarray(oracle(finite)[place])

    def loosened(place: int, given: Expected) -> Expected:
        def may_vanish() -> Any:
            if not (infinite := np.isinf(given.exact)).any():
                return given.may_vanish()
            change = without_infinities(_LARGE, place) - without_infinities(0, place)
            vanishes = change.shape == given.exact.shape and abs(change) <= _LARGE * _flushed(given.dtype)
            return given.may_vanish() | (infinite & vanishes)

        result = replace(approximated(given), may_vanish=may_vanish)
        if not estimate:
            return result
        largest = np.finfo(given.dtype.part.compute.numpy).max
        return replace(
            _allowing(result, lambda exact, scale: oracle_error()),
            scale=lambda: np.maximum(given.scale(), scales()[place]),
            may_overflow=lambda: given.may_overflow() | (np.isfinite(given.exact) & (scales()[place] > largest)),
        )

    return [
        loosened(place, each) if each.dtype.part.kind == "float" and not each.moved else each
        for place, each in enumerate(outputs)
    ]


def _flushed(dtype: DType) -> float:
    return _FLUSHED * float(np.finfo(dtype.part.compute.numpy).smallest_normal)


def approximated(expected: Expected) -> Expected:
    compute, flushed = expected.dtype.part.compute, _flushed(expected.dtype)
    return _allowing(expected, lambda exact, scale: _FUNCTION_ULPS * unit_in_last_place(compute, exact) + flushed)


def with_rounded_answer(expected: Expected, dtype: DType) -> Expected:
    """Against an answer that was given in this dtype, and so may have been rounded already."""
    if dtype.part.kind != "float" or dtype.part.size == 8:
        return expected
    return _allowing(expected, lambda exact, scale: unit_in_last_place(dtype, exact) / 2)


def with_ulps(expected: Expected, ulps: float) -> Expected:
    """With `ulps` more for a computed float, in its own dtype."""
    return (
        _allowing(expected, lambda exact, scale: ulps * unit_in_last_place(expected.dtype, exact)) if ulps else expected
    )


def with_stored_answer(expected: Expected, stored: Array) -> Expected:
    """Against an answer from a file, which may itself have erred as a kernel may, and was then rounded."""
    both = replace(expected, exact=widen(stored), scale=lambda: 2 * expected.scale())
    return _allowing(both, lambda exact, scale: (scale > 0) * unit_in_last_place(expected.dtype, exact) / 2)


def _allowing(expected: Expected, more: Callable[[Array, Array], Any]) -> Expected:
    return replace(expected, leeway=lambda exact, scale: expected.leeway(exact, scale) + more(exact, scale))

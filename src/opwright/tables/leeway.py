"""What a result may differ by, beyond the bound that our own kernels keep."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.loops import Loop, Map, Reduce, Scan
from opwright.loops.groups import GroupSoftmax
from opwright.loops.reductions import Softmax
from opwright.testing.bounds import Expected, unit_in_last_place, widen
from opwright.testing.judge import expectations

# In the type that is computed in.
_FUNCTION_ULPS = 4
# Such a function may flush a subnormal to zero, and that may then be multiplied by the inputs.
_FLUSHED = 1 << 20
# Errors that fall either way add up like the square root of their number. This many times that is never reached.
_SPREAD = 8


def _rests_on_a_function(call: Call, loop: Loop) -> bool:
    """Whether it needs a function which devices approximate, each in its own way."""
    if not isinstance(loop, Map):
        return isinstance(loop, Softmax | GroupSoftmax)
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
    if isinstance(loop, Softmax):
        return loop.source.sizes[loop.axis] * (1 if loop.log else exact)
    # 1 + erf(x) and 1 + tanh(x) cancel for a negative x.
    return 2 * _FUNCTION_ULPS * abs(widen(inputs[0])) if call.operator.name == "gelu" else 0


def foreign_expectations(call: Call, inputs: Sequence[Any]) -> list[Expected]:
    """For another's kernel, which sums in its own order and has its own elementary functions."""
    outputs = expectations(call, inputs)
    if call.operator.lower is None:  # No one loop tells whether it needs such a function.
        return [approximated(each) if each.dtype.kind == "float" and not each.moved else each for each in outputs]
    if outputs and outputs[0].dtype.kind == "float" and not outputs[0].moved:
        ours, loop = outputs[0], call.lower()
        outputs[0] = replace(ours, scale=lambda: ours.scale() + _plain_scale(call, loop, inputs, ours.exact))
        if _rests_on_a_function(call, loop):
            outputs[0] = approximated(outputs[0])
    return outputs


def approximated(expected: Expected) -> Expected:
    compute = expected.dtype.compute
    flushed = _FLUSHED * float(np.finfo(compute.numpy).smallest_normal)
    return _allowing(expected, lambda exact, scale: _FUNCTION_ULPS * unit_in_last_place(compute, exact) + flushed)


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

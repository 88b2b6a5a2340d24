"""Gradients and batching, for any framework's adaptor, from what an operator declares."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from opwright.core.operator import Call, Operator, apply_rule
from opwright.core.spec import Spec


@cache
def inputs_kept(operator: Operator) -> tuple[str, ...]:
    """The inputs whose data the gradient rules need. The others may be freed after the forward call."""
    named = {name for rule in operator.gradients.values() for name in inspect.signature(rule).parameters}
    return tuple(name for name in operator.inputs if name in named)


def input_gradients(
    call: Call, kept: Mapping[str, Any], grad: Any, wanted: Collection[str], zeros: Callable[[Spec], Any]
) -> dict[str, Any]:
    """The gradients of the `wanted` inputs that have one, given `grad`, which is structured like the result.

    A rule may name the attributes, the inputs, `grad`, `call` for the specs, and `zeros`, which gives a tensor
    of zeros that should take no memory. It is written in operators, `*` and `reshape`, to suit any framework.
    """
    operator = call.operator
    attributes = {name: call.arguments[name] for name in operator.attributes}
    arguments = attributes | dict(kept) | {"grad": grad, "call": call, "zeros": zeros}
    return {name: apply_rule(rule, arguments) for name, rule in operator.gradients.items() if name in wanted}


def batched_attributes(
    operator: Operator, attributes: Mapping[str, Any], mapped: Collection[str]
) -> dict[str, Any] | None:
    """The attributes for one call on a whole batch, or None if each item needs a call of its own.

    `mapped` are the inputs that differ between items. For the one call, all of `operator.batched` must have the
    batch as their first axis. Check the call on a single item first, since a wider rank admits more axes.
    """
    if not set(mapped) <= set(operator.batched):
        return None
    return {name: value + 1 if name == "axis" and value >= 0 else value for name, value in attributes.items()}

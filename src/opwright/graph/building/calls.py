"""A call of an operator on a graph's values, which adds a node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.arrays.coercion import coerce_inputs
from opwright.core.dispatch import Replay
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError
from opwright.core.operator import Operator
from opwright.graph.building.node import leaves
from opwright.graph.building.value import Value
from opwright.graph.tracing.tracer import Tracer


def call(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if arguments.get("out") is not None:
        raise DTypeError("out", "is given in a call on graph values", "None; a graph reuses memory by itself")
    if all(type(arguments[name]) is Value and x.presence != "dynamic" for name, x in operator.inputs.items()):
        return arguments[next(iter(operator.inputs))].graph.add_call(operator, arguments)
    given = leaves([arguments[name] for name in operator.inputs])
    if tracers := [each for each in given if issubclass(type(each), Tracer)]:
        return tracers[0].tracing.call(operator, arguments, tracers)
    inputs = coerce_inputs(operator, arguments, _dtype_of)
    graph = next(each.graph for each in leaves(list(inputs.values())) if isinstance(each, Value))

    def as_value(given: Any) -> Any:
        if isinstance(given, tuple):
            return tuple(map(as_value, given))
        return graph.constant(given) if isinstance(given, np.ndarray) else given

    return graph.add_call(operator, arguments | {name: as_value(value) for name, value in inputs.items()})


def _dtype_of(value: Any) -> DType | None:
    return value.dtype if isinstance(value, Value) else None

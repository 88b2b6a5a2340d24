"""Checking what a run is fed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opwright.arrays import columns
from opwright.arrays.coercion import adopted, as_array
from opwright.arrays.labels import check_alike
from opwright.backends.cpu.runtime.rehearsal import StandIn
from opwright.core import handlers
from opwright.core.dtypes import as_dtype
from opwright.core.errors import DTypeError
from opwright.core.operator import Operator
from opwright.core.spec import Spec
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value


def spec_of(array: Any, name: str = "") -> Spec:
    """Of an array of any framework. Dask has NaN for an unknown size."""
    if type(array).__module__.startswith("torch"):
        from opwright.arrays import torch_dtypes

        return torch_dtypes.spec_of(array, name)
    return Spec(tuple(None if type(size) is float else size for size in array.shape), array.dtype, name)


def checked_feeds(feeds: Mapping[Value, Any]) -> list[Any]:
    """The arrays, once they are known to fit their values. Lists and numbers take the value's dtype."""
    arrays = []
    if fed := {value: given for value, given in feeds.items() if handlers.is_column(given)}:
        check_alike({value.graph.name_of(value): given for value, given in fed.items()})
        feeds = {**feeds, **{value: _array_of(given, value) for value, given in fed.items()}}
    for value, given in feeds.items():
        array = given
        if type(given).__module__.startswith("opwright.graph"):
            raise DTypeError(value.graph.name_of(value), "is fed a graph value", "an array, outside any fused function")
        if type(given) not in (np.ndarray, StandIn) and not handlers.is_foreign(given):
            array = as_array(value.graph.name_of(value), given)
            if not isinstance(given, np.ndarray | np.generic) and array.dtype.kind in "biufc":
                array = adopted(array, value.dtype)
        if type(array) is not np.ndarray or array.shape != value.shape or as_dtype(array.dtype) != value.dtype:
            spec = spec_of(array, value.node.label if value.node.is_input else value.graph.name_of(value))
            if spec.dtype != value.dtype:
                raise DTypeError(spec.name, f"has dtype {spec.dtype}", f"{value.dtype}, as the graph declares")
            spec.matching(value.shape, "the shape that the graph declares")
        arrays.append(array)
    return arrays


def _array_of(column: Any, value: Value) -> Any:
    """A categorical's codes take the value's integer dtype, since the number of categories chose theirs."""
    array, is_categorical, _ = columns.read(name := value.graph.name_of(value), column)
    if not is_categorical:
        return array
    if not value.dtype.is_integer or not all(_takes_as_ids(node, value) for node in value.graph.nodes):
        raise columns.not_as_values(name)
    return adopted(array, value.dtype)


def _takes_as_ids(node: Node, value: Value) -> bool:
    """If at all. What a macro does with it cannot be told."""
    if not isinstance(node.op, Operator):
        return True
    declared = (
        tensor for tensor, count in zip(node.op.inputs.values(), node.counts, strict=True) for _ in range(count)
    )
    return all(tensor.categorical for tensor, each in zip(declared, node.inputs, strict=True) if each is value)

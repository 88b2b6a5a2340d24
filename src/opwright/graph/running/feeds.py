"""Checking what a run is fed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opwright.arrays.coercion import adopted, as_array
from opwright.backends.cpu.runtime.rehearsal import StandIn
from opwright.core import handlers
from opwright.core.dtypes import as_dtype
from opwright.core.errors import DTypeError
from opwright.core.spec import Spec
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

"""Running an operator on JAX arrays. One primitive serves every operator; its rules follow from the declaration."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from opwright.arrays.coercion import coerce_inputs
from opwright.arrays.jax import batching, derivatives  # noqa: F401 (they register their rules)
from opwright.arrays.jax.primitive import bind
from opwright.arrays.jax.site import ENABLE_X64
from opwright.core.dispatch import Replay
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import DTypeError
from opwright.core.operator import Operator


def call(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if arguments.get("out") is not None:
        expected = "None, since they are immutable; use the result, and donate an input under jax.jit to reuse it"
        raise DTypeError("out", "is given in a call on JAX arrays", expected)
    inputs = coerce_inputs(operator, arguments, _dtype_of)
    for name, value in inputs.items():
        inputs[name] = (
            tuple(as_jax_types(name, item) for item in value) if isinstance(value, tuple) else as_jax_types(name, value)
        )
    _adopt_weak_types(operator, inputs)
    checked, outputs = bind(operator, arguments | inputs)
    return checked.structured(outputs)


def _dtype_of(value: Any) -> DType | None:
    if not isinstance(value, jax.Array):
        return None
    if not isinstance(value.dtype, np.dtype):
        raise DTypeError("an input", f"has dtype {value.dtype}", "numbers; convert keys with jax.random.key_data")
    return as_dtype(value.dtype)


def as_jax_types(name: str, value: Any) -> Any:
    """What was a list, in a dtype that JAX has. JAX itself would wrap an index of 2**32 to 0."""
    if not isinstance(value, np.ndarray):
        return value
    with np.errstate(over="ignore"):
        narrowed = value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False)
    if value.dtype.kind in "iu" and (lost := value[narrowed != value]).size:
        raise DTypeError(name, f"holds {lost[0]}", f"values that fit {narrowed.dtype}, or {ENABLE_X64}")
    return narrowed


def _adopt_weak_types(operator: Operator, inputs: dict[str, Any]) -> None:
    """A Python number that passed through `jit` takes the dtype of the floats that it must match, as it would have."""
    arrays = {name: value for name, value in inputs.items() if isinstance(value, jax.Array)}
    floats = {
        operator.inputs[name].dtype: array.dtype
        for name, array in arrays.items()
        if not array.weak_type and as_dtype(array.dtype).kind == "float"
    }
    for name, array in arrays.items():
        if array.weak_type and array.dtype.kind != "c" and operator.inputs[name].dtype in floats:
            inputs[name] = array.astype(floats[operator.inputs[name].dtype])

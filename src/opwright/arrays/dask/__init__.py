"""Running an operator on Dask arrays: each loop family builds a graph whose tasks run the CPU kernels on blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from opwright.arrays.coercion import coerce_inputs, refuse_masked_chunk
from opwright.arrays.dask.graph import Graph, reshaped
from opwright.core.dispatch import Replay
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Operator
from opwright.core.registry import bodies
from opwright.core.spec import Spec
from opwright.loops.loop import Loop, implementation
from opwright.loops.rowwise import RowWise


def call(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if arguments.get("out") is not None:
        raise DTypeError("out", "is given in a call on Dask arrays", "None; use the result, or dask.array.store it")
    arrays: dict[str, Any] = {}

    def describe(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(describe(f"{name}[{place}]", item) for place, item in enumerate(value))
        if not isinstance(value, da.Array | np.ndarray):
            return value
        arrays[name] = value
        return spec_of(name, value)

    inputs = coerce_inputs(operator, arguments, _dtype_of)
    checked = operator.check(arguments | {name: describe(name, value) for name, value in inputs.items()})
    loop = checked.lower()
    if operator.body:
        return checked.structured(bodies().run(checked, [arrays[spec.name] for spec in loop.inputs]))
    return checked.structured(_built(operator.name, loop, arrays, checked.outputs))


def _built(name: str, loop: Loop, arrays: dict[str, Any], outputs: Sequence[Spec]) -> Any:
    results = implementation(__name__, loop)(Graph(name, loop, arrays, outputs), loop)
    if results is not None or not isinstance(loop, RowWise):
        return results
    known = dict(arrays)
    for own, _ in loop.stages:  # The chunks cut the rows.
        (known[own.result.name],) = _built(name, own, {x.name: known[x.name] for x in own.inputs}, [own.result])
    return [known[spec.name] for spec in loop.outputs]


def run_fused(loop: Loop, inputs: Sequence[da.Array], outputs: Sequence[Spec]) -> list[da.Array] | None:
    """A loop that stands for several calls. None if it cannot take these chunks."""
    arrays = {}
    for spec, array in zip(loop.inputs, inputs, strict=True):
        spec_of("an array", array)
        arrays[spec.name] = reshaped(array, spec.sizes)
    results = implementation(__name__, loop)(Graph("fused", loop, arrays, outputs), loop)
    return results and [reshaped(each, spec.sizes) for each, spec in zip(results, outputs, strict=True)]


def _dtype_of(value: Any) -> DType | None:
    return as_dtype(value.dtype) if isinstance(value, da.Array) else None


def spec_of(name: str, array: Any) -> Spec:
    if isinstance(array, da.Array):
        if np.isnan(array.shape).any():
            raise ShapeError(name, "has unknown chunk sizes", f"known ones; call {name}.compute_chunk_sizes() first")
        if type(array._meta) is not np.ndarray:
            refuse_masked_chunk(array._meta, name)
            got = f"has chunks of type {type(array._meta).__name__}"
            raise DTypeError(name, got, f"plain NumPy chunks; convert them with {name}.map_blocks")
    return Spec(tuple(int(size) for size in array.shape), array.dtype, name)

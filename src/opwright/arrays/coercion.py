"""Turning what users pass as tensors into plain NumPy arrays."""

from collections.abc import Callable, Iterator, MappingView, Sequence
from typing import Any

import numpy as np

from opwright.arrays.columns import values_of
from opwright.core.attributes import as_number
from opwright.core.dtypes import DType, as_dtype, int64
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.handlers import has_mask, is_column, is_foreign, refuse_mask
from opwright.core.operator import Operator
from opwright.core.parameters import Array, DTypeVar

_PYTHON_DATA = (list, tuple, range, int, float, complex)


DTypeOf = Callable[[Any], DType | None]


def coerce_inputs(operator: Operator, arguments: dict[str, Any], dtype_of: DTypeOf = lambda _: None) -> dict[str, Any]:
    """Each input as an array, a tuple of arrays if dynamic, or the None or number that stands for it.

    A value for which `dtype_of` gives a dtype is another framework's array, and is left as it is.
    """
    inputs: dict[str, Any] = {}
    groups: dict[DTypeVar, dict[str, Any]] = {}
    for name, tensor in operator.inputs.items():
        value = arguments[name]
        if tensor.presence == "dynamic":
            if not isinstance(value, list | tuple):
                raise DTypeError(name, f"is {_kind_of(value)}", "a list or tuple of tensors")
            groups.setdefault(tensor.dtype, {}).update({f"{name}[{i}]": item for i, item in enumerate(value)})
        elif tensor.for_tuple and _holds_columns(value):
            raise DTypeError(name, f"is {_kind_of(value)} of columns", "a tuple of them, as in (frame.a, frame.b)")
        elif value is None and tensor.presence == "optional":
            inputs[name] = None
        elif tensor.number and (number := _number_for(tensor.dtype, value)) is not None:
            inputs[name] = number
        else:
            groups.setdefault(tensor.dtype, {})[name] = value
    for name, tensor in operator.inputs.items():
        # Numbers take their dtype from a tensor, so if there is none, they become tensors.
        if inputs.get(name) is not None and all(each in inputs for each in groups.get(tensor.dtype, ())):
            groups.setdefault(tensor.dtype, {})[name] = arguments[name]
    for variable, group in groups.items():
        for alike in ({name: value} for name, value in group.items()) if variable.mixed else [group]:
            inputs |= _with_one_dtype(variable, alike, dtype_of)
    return {
        name: tuple(inputs[f"{name}[{i}]"] for i in range(len(arguments[name])))
        if tensor.presence == "dynamic"
        else inputs[name]
        for name, tensor in operator.inputs.items()
    }


def _holds_columns(value: Any) -> bool:
    return any(map(is_column, value[:1])) if isinstance(value, list) else hasattr(type(value), "columns")


def _number_for(variable: DTypeVar, value: Any) -> float | None:
    """Where dtypes promote, a NumPy scalar counts as a tensor of its dtype, and a truth value as a bool."""
    if not variable.promotes:
        return as_number(value)
    return value if value.__class__ in (bool, int, float) else None


def plain_array(name: str, value: Any, expected: str) -> Array:
    """A NumPy array of any subclass as a plain view."""
    if type(value) is np.ndarray:
        return value
    if not isinstance(value, np.ndarray):
        raise DTypeError(name, f"is {_kind_of(value)}", expected)
    refuse_mask(name, value)
    return np.asarray(value)


def refuse_masked_chunk(chunk: Any, name: str) -> Any:
    """The chunk of a Dask array as it is. A plain meta can hide that it is masked."""
    if type(chunk) is not np.ndarray and has_mask(chunk):
        got = f"has masked chunks, of type {type(chunk).__name__}"
        raise DTypeError(name, got, f"plain ones, such as those of dask.array.ma.filled({name}, value)")
    return chunk


def _conversion(name: str, value: Any) -> str:
    """Advice that loses nothing. `numpy.asarray` turns integers into floats if any is missing."""
    kind, dtype = type(value), getattr(value, "dtype", None)
    if hasattr(kind, "columns"):
        return f"{name}[column], one column at a time"
    if isinstance(plain := getattr(dtype, "numpy_dtype", None), np.dtype):
        return f"{name}.to_numpy({str(plain)!r}), adding na_value=... if any is missing"
    if hasattr(kind, "fill_null"):
        return f"{name}.fill_null(value).to_numpy()"
    if hasattr(kind, "isna") and not isinstance(dtype, np.dtype):
        return f"{name}.to_numpy(dtype), adding na_value=... if any is missing"
    if hasattr(kind, "toarray"):
        return f"{name}.toarray()"
    if isinstance(value, Iterator | MappingView):
        return f"list({name})"
    converts = hasattr(kind, "__array__") or isinstance(value, Sequence)
    return f"numpy.asarray({name})" if converts and not isinstance(value, str | bytes) else ""


def _kind_of(value: object) -> str:
    kind = type(value)
    return "None" if value is None else f"a {kind.__module__}.{kind.__name__}".replace("builtins.", "")


def _with_one_dtype(variable: DTypeVar, group: dict[str, Any], dtype_of: DTypeOf) -> dict[str, Any]:
    """Lists have no dtype of their own, so they take that of the arrays that they must match."""
    if all(type(value) is np.ndarray for value in group.values()):
        return group
    arrays = {name: as_array(name, value, dtype_of) for name, value in group.items() if dtype_of(value) is None}
    untyped = [name for name in arrays if not isinstance(group[name], np.ndarray | np.generic)]
    if not untyped or any(arrays[name].dtype.kind not in "biufc" for name in untyped):
        return group | arrays
    typed = [dtype_of(value) or value.dtype for name, value in group.items() if name not in untyped]
    filled = [array for array in arrays.values() if array.size]
    dtype = as_dtype(typed[0] if typed else np.result_type(*filled) if filled else np.float64)
    if not typed and not filled and not variable.admits(dtype):
        dtype = int64 if variable.admits(int64) else variable.choices[0]
    elif not typed and dtype.is_integer and not variable.admits(dtype):
        dtype = next((each for each in variable.choices[::-1] if each.is_integer), dtype)
    return group | arrays | {name: adopted(arrays[name], dtype) for name in untyped}


def as_array(name: str, value: Any, dtype_of: DTypeOf = lambda _: None) -> Array:
    if isinstance(value, np.ndarray):
        return plain_array(name, value, "")
    if not isinstance(value, (*_PYTHON_DATA, np.generic)):
        advice = _conversion(name, value)
        raise DTypeError(
            name, f"is {_kind_of(value)}", f"a NumPy array or a list{advice and '; convert it with '}{advice}"
        )
    _check_items(name, value, dtype_of)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError(name, "is a ragged list", "rows of equal length") from None
    if array.dtype == np.float64 and array.size and abs(array).max() >= 2.0**63:
        # NumPy reads integers on both sides of 2**63 as floats, which would merge neighbours.
        exact = np.asarray(value, object)
        if all(isinstance(item, int | np.integer) for item in exact.flat):
            return exact.astype(np.uint64) if array.min() >= 0 else exact
    return array


def fetched_array(name: str, value: Any) -> Array:
    """Like `as_array`, but it takes the data of any framework's array, or of a column."""
    value = values_of(name, value) if is_column(value) else value
    if is_foreign(value) and hasattr(value, "compute"):
        value = value.compute()
    refuse_mask(name, value)
    return np.asarray(value) if is_foreign(value) else as_array(name, value)


def _check_items(name: str, value: Any, dtype_of: DTypeOf, depth: int = 0) -> None:
    """Of the arrays inside a list, NumPy would drop the masks and gradients, and compute those that are lazy."""
    if isinstance(value, np.ndarray):
        if has_mask(value):
            raise DTypeError(name, "holds a masked array", "plain ones, such as those from its filled(value)")
    elif isinstance(value, np.generic | int | float | complex | str | bytes | range):
        return
    elif dtype_of(value) is not None or is_foreign(value) or is_column(value):
        raise DTypeError(name, "is a list of tensors", "one tensor; join them with opwright.pack")
    elif hasattr(type(value), "__array__"):
        expected = f"numbers or NumPy arrays; convert each with {_conversion('item', value)}"
        raise DTypeError(name, f"holds {_kind_of(value)}", expected)
    elif not isinstance(value, Sequence):
        raise DTypeError(name, f"holds {_kind_of(value)}", "numbers")
    elif depth < 64 and not set(map(type, value)) <= {bool, int, float}:
        for item in value:
            _check_items(name, item, dtype_of, depth + 1)


def adopted(array: Array, dtype: DType) -> Array:
    """The array in `dtype` if that loses nothing but precision; otherwise as it is, for the checks to refuse."""
    kind = array.dtype.kind
    fits = (
        array.size == 0
        or dtype.kind == "complex"
        or (dtype.kind == "float" and kind != "c")
        or (
            dtype.is_integer
            and kind in "biu"
            and dtype.limits[0] <= int(array.min()) <= int(array.max()) <= dtype.limits[1]
        )
    )
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy, copy=False) if fits else array

"""Columns as plain arrays: pandas' and polars' Series, Arrow's arrays, xarray's DataArrays and their like.

They are known by their protocols, and none of their libraries is imported. docs/columns.md gives the rules.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from opwright.arrays.labels import axes_of, check_paired, has_dims, share_one_axis
from opwright.core.errors import DTypeError, IndexRangeError
from opwright.core.handlers import is_column, refuse_mask
from opwright.core.operator import Operator, apply_rule
from opwright.core.parameters import Array


class Column(NamedTuple):
    array: Any
    """NumPy's, or whichever kind a DataArray holds."""
    is_categorical: bool = False
    """Then the array holds its codes, with -1 for a null."""
    categories: int | None = None
    """How many there are, if it has a list of its own."""


Reader = Callable[[str, Any], Column]
_READERS: dict[type, Reader] = {}


def call(function: Callable[..., Any], operator: Operator, arguments: dict[str, Any]) -> Any:
    """The operator's function, on the arrays of the columns among its arguments."""
    plain, labelled, codes = dict(arguments), [], {}
    for name, tensor in operator.inputs.items():
        given = arguments[name]
        several = tensor.presence == "dynamic" and isinstance(given, list | tuple)
        arrays = list[Any]()
        for item in given if several else (given,):
            label = f"{name}[{len(arrays)}]" if several else name
            if axes := axes_of(item):
                labelled.append((label, axes, tensor))
            if type(item) in _READERS or is_column(item):
                item, is_categorical, categories = read(label, item)
                if is_categorical:
                    if not tensor.categorical:
                        raise not_as_values(label)
                    codes[label] = item
                    if name == "ids" and arguments.get("size", 0) is None:
                        plain["size"] = categories
            arrays.append(item)
        plain[name] = arrays if several else arrays[0]
    if len(labelled) > 1 and not share_one_axis([axes for _, axes, _ in labelled]):
        axis = operator.attributes["axis"].normalise(arguments["axis"]) if "axis" in operator.attributes else None
        ranks = [len(axes) for _, axes, _ in labelled] + [getattr(plain[name], "ndim", 0) for name in operator.inputs]
        known = arguments | {"axis": axis, "greatest": max(ranks)}
        check_paired((x, axes, apply_rule(own.pairing, known | {"rank": len(axes)})) for x, axes, own in labelled)
    try:
        return function(**plain)
    except IndexRangeError as error:
        if error.argument in codes and (codes[error.argument] < 0).any() and arguments.get("skip_id") != -1:
            raise null_codes(error.argument, can_skip="skip_id" in arguments) from None
        raise


def not_as_values(name: str) -> DTypeError:
    expected = "values; cast it to its categories' dtype, or pass its codes if you mean those"
    return DTypeError(name, "is a categorical, which stands only for ids and keys", expected)


def null_codes(name: str, *, can_skip: bool) -> IndexRangeError:
    way_out = "skip_id=-1, which leaves them out" if can_skip else "none; drop them, or fill them with a category"
    return IndexRangeError(name, "is a categorical with nulls, whose code is -1", way_out)


def values_of(name: str, column: Any) -> Any:
    """The array of a column that may not be a categorical."""
    array, is_categorical, _ = read(name, column)
    if is_categorical:
        raise not_as_values(name)
    return array


def read(name: str, column: Any) -> Column:
    if (reader := _READERS.get(kind := type(column))) is None:
        reader = _READERS[kind] = _reader_for(kind)
    return reader(name, column)


def _reader_for(kind: type) -> Reader:
    if has_dims(kind):
        return _from_wrapper
    if hasattr(kind, "isna"):
        return _from_pandas
    if hasattr(kind, "to_physical"):
        return _from_polars
    return _from_arrow if hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__") else _from_numpy


def _from_wrapper(name: str, column: Any) -> Column:
    inner = column.data
    return read(name, inner) if is_column(inner) else Column(_without_objects(name, inner, column))


def _from_numpy(name: str, column: Any) -> Column:
    array = column.__array__()  # `numpy.asarray` would drop a mask, and first look for two other protocols.
    if type(array) is not np.ndarray:
        refuse_mask(name, array)
        array = np.asarray(array)
    return Column(_without_objects(name, array, column))


def _from_polars(name: str, column: Any) -> Column:
    """For Arrow it would number a Categorical afresh, so that a slice's codes would not be those of the whole."""
    if type(column.dtype).__name__ != "Categorical":
        return _from_arrow(name, column)
    arrow = _arrow(name)
    codes, valid = arrow.values_of(name, arrow.opened(name, column.to_physical()))
    return Column(codes if valid is None else np.where(valid, codes.astype(np.int64), -1), True)


def _from_pandas(name: str, column: Any) -> Column:
    """Through its interface for extension arrays, so that only those which Arrow backs need pyarrow."""
    if isinstance(dtype := column.dtype, np.dtype):
        return _from_numpy(name, column)
    array = getattr(column, "array", column)
    if hasattr(dtype, "categories"):
        return Column(array.codes, True, len(dtype.categories))
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(name, array, array.__arrow_array__())
    if hasattr(dtype, "tz"):
        return Column(np.asarray(array, dtype.base))
    plain = getattr(dtype, "numpy_dtype", None)
    if not isinstance(plain, np.dtype) or plain.hasobject:
        raise _not_numbers(name, f"has dtype {dtype}", array)
    if not array.isna().any():
        return Column(array.to_numpy(plain))
    return Column(array.to_numpy(plain, na_value=_null(name, plain, array)))


def _from_arrow(name: str, column: Any, exporter: Any = None) -> Column:
    arrow = _arrow(name)
    opened = arrow.opened(name, column if exporter is None else exporter)
    if arrow.is_categorical(opened):
        codes, count = arrow.codes_of(name, opened)
        return Column(codes, True, count)
    if arrow.holds_strings(opened):
        raise _not_numbers(name, "holds strings", column)
    values, valid = arrow.values_of(name, opened)
    return Column(values if valid is None else np.where(valid, values, _null(name, values.dtype, column)))


@cache
def _arrow(name: str) -> Any:
    try:
        return import_module("opwright.arrays.arrow")
    except ImportError as error:
        raise DTypeError(name, "is an Arrow column", 'pyarrow to read it: pip install "opwright[arrow]"') from error


def _null(name: str, dtype: np.dtype[Any], column: Any) -> Array:
    if dtype.kind in "fcmM":
        return np.array("NaT" if dtype.kind in "mM" else np.nan, dtype)
    fill = "fillna" if hasattr(type(column), "fillna") else "fill_null"
    rest = (
        "which skip_id can leave out" if name == "ids" else "drop those rows, or cast it to floats, where a null is NaN"
    )
    expected = f"none; fill them with {name}.{fill}(value), {rest}"
    raise DTypeError(name, f"has nulls, for which {dtype} has no NaN", expected)


def _without_objects(name: str, array: Any, column: Any) -> Any:
    if getattr(getattr(array, "dtype", None), "hasobject", False):
        raise _not_numbers(name, "holds strings or other Python objects", column)
    return array


def _not_numbers(name: str, got: str, column: Any) -> DTypeError:
    kind = type(column)
    if hasattr(kind, "dictionary_encode"):
        conversion = "dictionary_encode()"
    elif hasattr(kind, "to_physical"):
        conversion = "cast(polars.Categorical)"
    else:
        conversion = 'astype("category")' if hasattr(kind, "isna") else "astype(str)"
    return DTypeError(name, got, f"numbers or dates; convert keys with {name}.{conversion}")

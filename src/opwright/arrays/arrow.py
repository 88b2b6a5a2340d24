"""A column that offers Arrow's PyCapsule interface, as a NumPy array.

pyarrow opens the capsules. Its own conversion would import pandas, and would make floats of integers beside a null.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from opwright.core.errors import DTypeError
from opwright.core.parameters import Array

_NUMBERS = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "bBhHiIlLefd")}
_STRINGS = {
    pa.type_for_alias(each).id for kind in ("string", "binary") for each in (kind, f"large_{kind}", f"{kind}_view")
}
_CHOICES = "numbers, bools, dates, durations or a categorical"


def opened(name: str, column: Any) -> Any:
    try:
        return pa.chunked_array(column if hasattr(column, "__arrow_c_stream__") else [pa.array(column)])
    except pa.ArrowException as error:
        raise DTypeError(name, f"has a type that Arrow does not know ({error})", _CHOICES) from None


def is_categorical(column: Any) -> bool:
    return bool(pa.types.is_dictionary(column.type))


def holds_strings(column: Any) -> bool:
    return column.type.id in _STRINGS


def codes_of(name: str, column: Any) -> tuple[Array, int]:
    """With -1 for a null, and the number of categories. Chunks may each have a dictionary of their own."""
    if any(chunk.dictionary.null_count for chunk in column.chunks):
        raise DTypeError(name, "has a null among its categories", 'nulls in its codes, as null_encoding="mask" gives')
    try:
        chunks = column.unify_dictionaries().chunks
    except pa.ArrowException as error:
        way_out = "plain categories, and codes wide enough for them all; cast it"
        raise DTypeError(name, f"has chunks whose dictionaries cannot be joined ({error})", way_out) from None
    count = len(chunks[0].dictionary) if chunks else 0
    codes, valid = _elements(name, [chunk.indices for chunk in chunks], column.type.index_type)
    if valid is not None:
        codes = np.where(valid, codes.astype(np.min_scalar_type(-count - 1), copy=False), -1)
    return codes, count


def values_of(name: str, column: Any) -> tuple[Array, Array | None]:
    """The elements, and which of them are not null. That is None if all are."""
    if column.num_chunks == 1 and not column.null_count and len(column) and (kind := column.type.id) in _NUMBERS:
        return _view(column.chunk(0), _NUMBERS[kind]), None
    return _elements(name, column.chunks, column.type)


def _elements(name: str, chunks: list[Any], kind: Any) -> tuple[Array, Array | None]:
    chunks = [chunk for chunk in chunks if len(chunk)]
    valid = _joined([_valid(each) for each in chunks], bool) if any(each.null_count for each in chunks) else None
    if pa.types.is_fixed_size_list(kind):
        width = kind.list_size
        items = [chunk.values.slice(chunk.offset * width, len(chunk) * width) for chunk in chunks]
        values, valid_items = _elements(name, items, kind.value_type)
        values = values.reshape(sum(map(len, chunks)), width, *values.shape[1:])
        if valid is not None:
            valid = np.broadcast_to(valid.reshape(-1, *[1] * (values.ndim - 1)), values.shape)
        if valid_items is not None:
            valid = valid_items.reshape(values.shape) & (True if valid is None else valid)
        return values, valid
    if pa.types.is_boolean(kind):
        return _joined([_bits(chunk, 1) for chunk in chunks], bool), valid
    dtype = _dtype_of(name, kind)
    stored = np.dtype(np.int32) if pa.types.is_date32(kind) else dtype
    return _joined([_view(chunk, stored) for chunk in chunks], stored).astype(dtype, copy=False), valid


def _view(chunk: Any, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)


def _dtype_of(name: str, kind: Any) -> np.dtype[Any]:
    if kind.id in _NUMBERS:
        return _NUMBERS[kind.id]
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return np.dtype(f"{'timedelta' if pa.types.is_duration(kind) else 'datetime'}64[{kind.unit}]")
    if pa.types.is_date(kind):
        return np.dtype("datetime64[D]" if pa.types.is_date32(kind) else "datetime64[ms]")
    raise DTypeError(name, f"has the Arrow type {kind}", f"{_CHOICES}; cast it to one")


def _valid(chunk: Any) -> Array:
    return _bits(chunk, 0) if chunk.null_count and chunk.buffers()[0] else np.full(len(chunk), not chunk.null_count)


def _bits(chunk: Any, buffer: int) -> Array:
    first, skipped = divmod(chunk.offset, 8)
    packed = np.frombuffer(chunk.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(chunk), bitorder="little")[skipped:].view(bool)


def _joined(parts: list[Array], dtype: Any) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else np.empty(0, dtype)

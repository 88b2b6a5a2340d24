"""The contents of ONNX tensors, wherever they are stored."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from opwright.core.dtypes import bool_
from opwright.core.parameters import Array
from opwright.models.errors import ModelError
from opwright.models.from_onnx.specs import denoted, our_dtype
from opwright.models.from_onnx.storage import Storage
from opwright.models.limits import checked_shape


def array_of(tensor: Any, source: Storage | None = None) -> Array:
    """A read-only array."""
    dtype, name = our_dtype(tensor.data_type), f"tensor {tensor.name!r}"
    shape = checked_shape(tensor.dims, dtype, name)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            array = _external(tensor, source, math.prod(shape), dtype.size).view(dtype.numpy).reshape(shape)
        elif source and (data := source.inside(tensor)) is not None:
            array = data.view(dtype.numpy).reshape(shape)
        else:
            array = numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(name, f"is damaged ({error})", f"{dtype} data of shape {shape}") from None
    if dtype is bool_:
        array = np.asarray(array.view(np.uint8) != 0)
    elif (meant := denoted(dtype, tensor.doc_string)) is not dtype:
        array = array.view(meant.numpy)
    array.flags.writeable = False
    return array


def _external(tensor: Any, source: Storage | None, count: int, itemsize: int) -> Array:
    entries = {each.key: each.value for each in tensor.external_data}
    name, location, length = f"tensor {tensor.name!r}", entries.get("location", ""), count * itemsize
    try:
        if not source or not (path := _data_file(source.path, location)):
            raise ModelError(name, f"has its data in {location!r}", "a file inside the model's own folder")
        if not path.is_file():
            raise ModelError(name, f"has its data in {location!r}, which is missing", "that file beside the model")
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        if int(entries.get("length", length)) != length or not 0 <= offset <= size - length:
            claim = f"claims {entries.get('length', length)} bytes from offset {offset} of the {size} in {location!r}"
            raise ModelError(name, claim, f"{length} bytes inside that file")
        return source.outside(path, offset, length, itemsize)
    except (OSError, RuntimeError) as error:  # A loop of links is a RuntimeError.
        raise ModelError(name, f"has its data in {location!r} ({error})", "a file that can be read") from None


def _data_file(source: Path, location: str) -> Path | None:
    """None if ".." or a link leads out of the model's folder.

    The exception is a Hugging Face cache, where the model and its data are both links into one other folder.
    """
    folder, named = source.parent.resolve(), source.parent / location
    path = named.resolve()
    is_cached = (
        named.parent.resolve().is_relative_to(folder) and named.is_symlink() and path.parent == source.resolve().parent
    )
    return path if path.is_relative_to(folder) or is_cached else None


def dense_array_of(sparse: Any, source: Storage | None) -> Array:
    values, indices = array_of(sparse.values, source), array_of(sparse.indices, source)
    name = f"sparse tensor {sparse.values.name!r}"
    array = np.zeros(checked_shape(sparse.dims, our_dtype(sparse.values.data_type), name), values.dtype)
    try:
        coordinates = (indices.shape[1:] and tuple(indices.T)) or np.unravel_index(indices, array.shape)
        array.reshape(-1)[np.ravel_multi_index(coordinates, array.shape)] = values
    except (ValueError, TypeError) as error:
        raise ModelError(name, f"is damaged ({error})", f"an index inside shape {array.shape} for each value") from None
    return array


def bring_inside(tensor: Any, source: Storage | None) -> None:
    """Let a tensor hold its own data."""
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.raw_data = array_of(tensor, source).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def held_by(node: Any) -> list[Any]:
    """The tensors in a node's attributes, and the initializers of its subgraphs."""
    sparse = [
        each for attribute in node.attribute for each in (attribute.sparse_tensor, *attribute.g.sparse_initializer)
    ]
    dense = [each for attribute in node.attribute for each in (attribute.t, *attribute.g.initializer)]
    return [*dense, *(each for tensor in sparse for each in (tensor.values, tensor.indices))]

"""The data of a row."""

import math
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from opwright.core.dtypes import BY_NAME, UNSIGNED_BY_SIZE, DType
from opwright.core.parameters import Array
from opwright.tables.binding import Draw
from opwright.tables.errors import Malformed
from opwright.tables.row import Bounds, InputTensor, Row
from opwright.tables.tensor_files import read_tensor
from opwright.testing.data import uniform


def draw_inputs(row: Row, draws: Mapping[int, Draw], seed: int, folder: Path = Path()) -> list[Array]:
    """Data that depends on the seed and on what the row means, but not on its spelling, place or neighbours."""
    meaning = row.number, [(tensor.spec.shape, tensor.spec.dtype.name) for tensor in row.inputs]
    rng = np.random.default_rng([seed, zlib.crc32(repr(meaning).encode())])
    return [
        read_tensor("InTensorFile", folder, tensor.file, tensor.spec)
        if tensor.file
        else _drawn(rng, tensor, draws.get(position))
        for position, tensor in enumerate(row.inputs)
    ]


def _drawn(rng: np.random.Generator, tensor: InputTensor, draw: Draw | None) -> Array:
    spec = tensor.spec
    # Only integers have to be as the operator draws them. For floats, a stated range comes first.
    if draw and tensor.generator != "random" and not (tensor.bounds and spec.dtype.kind == "float"):
        try:
            array = np.array(draw(rng), spec.dtype.numpy, order="C").reshape(spec.sizes)
        except ValueError:  # Shapes can leave no valid data, as when indices point into an empty axis.
            array = np.zeros(spec.sizes, spec.dtype.numpy)
    else:
        array = uniform(rng, spec, _representable_bounds(tensor))
    # Integers that the operator draws itself are indices or counts, which must stay valid.
    if tensor.generator == "special" and (spec.dtype.kind == "float" or (spec.dtype.is_integer and not draw)):
        # Many special values make ties, and few leave most sums finite.
        chosen = np.flatnonzero(rng.random(spec.size) < rng.choice([1 / 2, 1 / 8, 1 / 64]))
        values = _special_values(spec.dtype)
        array.reshape(-1)[chosen] = values[rng.integers(len(values), size=len(chosen))]
    return array


@cache
def _special_values(dtype: DType) -> Array:
    if dtype.is_integer:
        least, greatest = dtype.limits
        return np.array([least, greatest, 0, 1, max(least, -1)], dtype.numpy)
    values = np.array([math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1], dtype.numpy)
    values.view(UNSIGNED_BY_SIZE[dtype.size].numpy)[0] |= (
        1 if dtype.is_float8 else 5
    )  # A payload, which a copy must keep.
    return values


def _representable_bounds(tensor: InputTensor) -> Bounds | None:
    """The part of the stated range that the dtype holds: tables often give one range to signed and unsigned."""
    dtype = tensor.spec.dtype
    if tensor.bounds is None:
        return None
    if dtype.kind == "complex":
        dtype = BY_NAME[f"float{4 * dtype.size}"]
    low, high = tensor.bounds
    if dtype.kind == "float":
        low, high = max(float(low), -dtype.largest), min(float(high), dtype.largest)
    else:
        least, greatest = dtype.limits if dtype.is_integer else (0, 1)
        low, high = max(math.ceil(low), least), min(math.floor(high), greatest)
    if low > high:
        raise Malformed("DataGenRange", f"has {tensor.bounds[0]},{tensor.bounds[1]}, which holds no {dtype} value")
    return low, high

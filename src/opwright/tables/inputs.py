"""The data of a row."""

import math
import zlib

import numpy as np

from opwright.core.dtypes import BY_NAME
from opwright.core.parameters import Array
from opwright.tables.binding import Binding
from opwright.tables.errors import Malformed
from opwright.tables.row import Bounds, InputTensor, Row
from opwright.testing.data import uniform


def draw_inputs(row: Row, binding: Binding, seed: int) -> list[Array]:
    """Data that depends on the seed and on what the row means, but not on its spelling, place or neighbours."""
    meaning = row.number, [(tensor.spec.shape, tensor.spec.dtype.name) for tensor in row.inputs]
    rng = np.random.default_rng([seed, zlib.crc32(repr(meaning).encode())])
    arrays = []
    for position, tensor in enumerate(row.inputs):
        customized = binding.customize(rng, position) if tensor.customized else None
        arrays.append(uniform(rng, tensor.spec, _representable_bounds(tensor)) if customized is None else customized)
    return arrays


def _representable_bounds(tensor: InputTensor) -> Bounds | None:
    """The part of the stated range that the dtype holds: tables often give one range to signed and unsigned."""
    dtype = tensor.spec.dtype
    if tensor.bounds is None:
        return None
    if dtype.kind == "complex":
        dtype = BY_NAME[f"float{4 * dtype.size}"]
    low, high = tensor.bounds
    if dtype.kind == "float":
        largest = math.ldexp(2 - 2.0 ** (1 - dtype.precision), dtype.max_exponent)
        low, high = max(float(low), -largest), min(float(high), largest)
    else:
        least, greatest = dtype.limits if dtype.is_integer else (0, 1)
        low, high = max(math.ceil(low), least), min(math.floor(high), greatest)
    if low > high:
        raise Malformed("DataGenRange", f"has {tensor.bounds[0]},{tensor.bounds[1]}, which holds no {dtype} value")
    return low, high

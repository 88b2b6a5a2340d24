from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType
from opwright.core.errors import ArgumentTypeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.loops import Map
from opwright.ops.elementwise.declaring import LENGTH, REAL
from opwright.scalar import element


def _converted(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "f" and dtype.is_integer:
        low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        whole = [0 if np.isnan(each) else int(min(max(each, low), high)) for each in x.ravel().tolist()]
        return np.array(whole, dtype.numpy).reshape(x.shape)
    if dtype.kind == "float" and x.dtype.kind in "iu":
        return np.array([dtype.round(each) for each in x.ravel().tolist()]).reshape(x.shape)
    return x if dtype.kind == "float" else x.astype(dtype.numpy)


@operator(
    inputs={"x": DTypeVar(f"{REAL} float8")},
    outputs={"y": DTypeVar(f"{REAL} float8", attribute="dtype")},
    shape=lambda x: x.shape,
    lower=lambda x, y: Map(element(x), y),
    oracle=_converted,
    gradients={"x": lambda grad: grad},
    batched=["x"],
    cases=[
        example([-1.9, 1.9, 300.0, -inf, nan], dtype="int8", gives=[-1, 1, 127, -128, 0]),
        example([-1, 256], dtype="uint8", gives=[255, 0]),
        example([448.0, 464.0, 465.0, inf, 0.001], dtype="float8_e4m3fn", gives=[448, 448, nan, nan, 2**-9]),
        example([448.0, 61439.0, 61440.0], dtype="float8_e5m2", gives=[448, 57344, inf]),
        case(LENGTH).only("floats float8_e4m3fn int8 int64 uint32 bool"),
        refused([1.0], dtype="complex64", raises=ArgumentTypeError),
    ],
)
def astype(x: ArrayLike, *, dtype: DTypeLike, out: Array | None = None) -> Array:
    """A copy in another dtype.

    Floats round once, to nearest. A float becomes an integer by truncation, and saturates, with NaN as 0; NumPy leaves
    those to the CPU. Integers wrap. Anything but zero is True. What rounds past 448 becomes NaN in float8_e4m3fn, which
    has no infinity; `clip` first to saturate.
    """

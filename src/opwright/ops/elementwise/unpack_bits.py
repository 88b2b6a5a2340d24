import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.elementwise import UnpackBits


def _shape(x: Spec) -> Shape:
    length = x.length(-1)
    return x.replacing(-1, None if length is None else 8 * length)


def _lower(x: Spec, y: Spec) -> UnpackBits:
    return UnpackBits(x, y)


def _oracle(x: Array) -> Array:
    bits: Array = x[..., None] >> np.arange(7, -1, -1) & 1
    return bits.reshape(*x.shape[:-1], 8 * x.shape[-1])


@operator(
    inputs={"x": DTypeVar("uint8")},
    outputs={"y": DTypeVar("integers floats bool", attribute="dtype")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    batched=["x"],
    cases=[
        example(np.array([131], "uint8"), gives=[1, 0, 0, 0, 0, 0, 1, 1]),
        case((2, 0)),
        case((3, 7)),
        refused(np.zeros((), "uint8"), raises=ShapeError),
        refused([1.0], raises=DTypeError),
    ],
)
def unpack_bits(x: ArrayLike, *, dtype: DTypeLike = "uint8", out: Array | None = None) -> Array:
    """Spread each byte over eight zeros and ones of `dtype` along the last axis, the highest bit first.

    It undoes `compare_and_bitpack`.
    """

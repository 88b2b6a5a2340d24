"""What a scatter's strategies share."""

import math
from collections.abc import Callable

from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType
from opwright.loops import Scatter
from opwright.scalar import constant
from opwright.scalar.expression import constant_word

Run = Callable[..., int]
"""Takes the loop's inputs and the result, and returns 1 for a bad index."""

TILE_COLUMNS = 2048


def element_of(loop: Scatter) -> DType:
    """Integers wrap alike whatever their sign, so they share variants."""
    dtype = loop.target.dtype
    return UNSIGNED_BY_SIZE[dtype.size] if dtype.is_integer else dtype


def scale_word(loop: Scatter) -> int:
    return constant_word(constant(loop.scale, loop.target.dtype.compute))


def work_of(loop: Scatter) -> int:
    # An update at a random place costs about as much as streaming 16 bytes, however narrow it is.
    slices = math.prod(loop.updates.sizes[: loop.axis % len(loop.updates.sizes) + 1])
    return 2 * loop.updates.nbytes + 16 * slices + loop.target.nbytes

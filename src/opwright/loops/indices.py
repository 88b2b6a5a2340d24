"""The range check of the loops that take indices."""

import numpy as np

from opwright.core.errors import IndexRangeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec


def check_indices(values: Array, indices: Spec, indexed: Spec, axis: int) -> None:
    slots = indexed.sizes[axis]
    outside = (values < 0) | (values >= slots)
    if outside.any():
        place = int(np.argmax(outside))
        raise IndexRangeError(
            indices.name,
            f"holds {values.flat[place]} at position {place}",
            f"values in [0, {slots}), the length of {indexed.name} along axis {axis}",
        )

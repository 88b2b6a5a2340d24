"""The scatter family: reduce slices by index."""

from dataclasses import dataclass

import numpy as np

from opwright.core.errors import IndexRangeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec


@dataclass(frozen=True)
class Scatter:
    """The result is `target`, with `scale` times slice j of `updates` added to its slice `indices[j]`.

    It may be written over `target`, and then only the slices named are touched.
    """

    target: Spec
    indices: Spec
    updates: Spec
    axis: int
    scale: float = 1

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.target, self.indices, self.updates

    def check_indices(self, indices: Array) -> None:
        slots = self.target.sizes[self.axis]
        outside = (indices < 0) | (indices >= slots)
        if outside.any():
            place = int(np.argmax(outside))
            raise IndexRangeError(
                self.indices.name,
                f"holds {indices[place]} at position {place}",
                f"values in [0, {slots}), the length of {self.target.name} along axis {self.axis}",
            )

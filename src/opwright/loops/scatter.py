"""The scatter family: reduce slices by index."""

from dataclasses import dataclass

from opwright.core.groups import sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indices import check_indices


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
        """After these three, the sorting of indices that come with one."""
        return self.target, self.indices, self.updates, *sorting_of(self.indices)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return (self.updates,)

    def check_indices(self, indices: Array) -> None:
        check_indices(indices, self.indices, self.target, self.axis)

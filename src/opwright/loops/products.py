"""The products family: products of matrices, and of rows with their groups' matrices."""

from dataclasses import dataclass

from opwright.core.groups import sorting_of
from opwright.core.spec import Spec
from opwright.loops.indexing import Bound


@dataclass(frozen=True)
class MatrixProduct:
    """`left @ right` by NumPy's rules, in the result's type, after swapping the last two axes of those `transposed`."""

    left: Spec
    right: Spec
    result: Spec
    transposed: tuple[bool, bool] = (False, False)
    absorbing: bool = False
    """Whether a term with a factor of 0 is 0, even if the other is NaN or infinite. It is for floats."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.left, self.right


@dataclass(frozen=True)
class GroupProduct:
    """Row j of the result is row j of `left` times the matrix `right[ids[j]]`, which may be `transposed` first.

    If `right` has rows too, matrix g of the result is the sum of the outer products of the rows whose id is g.
    """

    left: Spec
    right: Spec
    ids: Spec
    result: Spec
    transposed: bool = False
    absorbing: bool = False
    """As for `MatrixProduct`."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.left, self.right, self.ids, *sorting_of(self.ids)

    @property
    def is_outer(self) -> bool:
        return len(self.right.sizes) == 2

    @property
    def bound(self) -> Bound:
        return Bound((self.result if self.is_outer else self.right).sizes[0], "the number of matrices")

"""The products family: matrix products, which each backend hands to its array library's BLAS."""

from dataclasses import dataclass

from opwright.core.spec import Spec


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

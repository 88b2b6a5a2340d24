"""Integer matrix products through a float64 BLAS, which has none for integers. They are exact, and wrap."""

from collections.abc import Callable
from typing import Any

from opwright.core.dtypes import DType

_LIMB_BITS = 16
# A sum of this many products of two limbs is still exact in float64.
_MOST_TERMS = 1 << 53 - 2 * _LIMB_BITS


def limbs_in(dtype: DType) -> int:
    return -(-8 * dtype.size // _LIMB_BITS)


def product_by_limbs(left: Any, right: Any, count: int, astype: Callable[[Any, str], Any]) -> Any:
    """`left @ right` as int64, right in its lowest `count` limbs. Both are matrices or batches of them."""
    total: Any = 0

    def limbs(matrix: Any) -> list[Any]:
        if count == 1:
            return [astype(matrix, "float64")]
        words = astype(matrix, "int64")
        return [astype(words >> _LIMB_BITS * place & (1 << _LIMB_BITS) - 1, "float64") for place in range(count)]

    for start in range(0, max(left.shape[-1], 1), _MOST_TERMS):
        terms = slice(start, start + _MOST_TERMS)
        rights = limbs(right[..., terms, :])
        for low, a in enumerate(limbs(left[..., terms])):
            for high, b in enumerate(rights[: count - low]):
                total = total + (astype(a @ b, "int64") << _LIMB_BITS * (low + high))
    return total

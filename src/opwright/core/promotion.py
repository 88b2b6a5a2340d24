"""The dtype in which operands of several dtypes meet."""

from functools import cache, reduce

import numpy as np

from opwright.core.dtypes import DType, as_dtype, bfloat16, bool_, float16, float32, float64, int64
from opwright.core.spec import Spec


def promoted(*operands: Spec | float | None) -> DType:
    """As in NumPy: a Python number changes the dtype only if it is of a higher kind than every tensor."""
    dtype = reduce(_join, (each.dtype for each in operands if isinstance(each, Spec)), bool_)
    kinds = {each.__class__ for each in operands}
    if float in kinds and dtype.kind not in ("float", "complex"):
        return float64
    return int64 if int in kinds and dtype == bool_ else dtype


@cache
def _join(a: DType, b: DType) -> DType:
    if a in (b, bool_):
        return b
    if bfloat16 not in (a, b):
        return as_dtype(np.promote_types(a.numpy, b.numpy))
    other = b if a == bfloat16 else a
    return bfloat16 if other.size == 1 else _join(float32, float32 if other == float16 else other)

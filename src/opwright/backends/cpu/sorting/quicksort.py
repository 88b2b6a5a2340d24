"""The one-thread sort that kernels share. It is compiled once for each width of key, and called by its address.

A planner puts `sorter(key_dtype(dtype))` in an `Address` field of its words, and `KeyMap.of(dtype)` in another field.
Its kernel then makes keys with `keys_kernel.to_keys`, calls `quicksort_kernel.sort_keys` or `select_keys`, and gets
the elements back with `keys_kernel.from_keys`. For a stable order of places there is `keys_kernel.sort_places`.
"""

from opwright.backends.cpu.jit.variants import Variant
from opwright.core.dtypes import BY_NAME, DType, int32, int64


def signed_like(dtype: DType) -> DType:
    """Kernels see elements as these, so that dtypes of one width share a variant."""
    return BY_NAME[f"int{8 * dtype.size}"]


def key_dtype(dtype: DType) -> DType:
    return int64 if dtype.size == 8 else int32


def sorter(key: DType) -> Variant:
    """For int32 or int64 keys."""
    return Variant("sorting.quicksort_kernel.quicksort", (key,))

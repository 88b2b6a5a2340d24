"""A golden function, and a kernel to test against it. See docs/golden.md."""

import numpy as np


def golden(x, gamma, *, epsilon):
    rstd = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return x * rstd * gamma, rstd


def kernel(op, params, inputs):
    """It stands in for a call of your device."""
    x, gamma = inputs
    if x.dtype != gamma.dtype or x.dtype.name not in ("float32", "float16", "bfloat16"):
        raise TypeError("unsupported dtypes")
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        squares = np.cumsum(wide * wide, axis=-1)[..., -1:]
        rstd = 1 / np.sqrt(squares / np.float32(x.shape[-1]) + np.float32(params["epsilon"]))
        return [(wide * rstd * gamma.astype(np.float32)).astype(x.dtype), rstd]

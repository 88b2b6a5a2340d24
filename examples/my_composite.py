"""A new operator made of others, and a kernel for it that is wrong past column 8,192."""

import numpy as np

import opwright as ow

T = ow.DTypeVar("float16 float32")


def exact(x):
    return x / (abs(x).mean(-1, keepdims=True) + 1)


@ow.composite(
    inputs={"x": T},
    outputs={"y": T},
    oracle=exact,
    error_scale=lambda x: (4 + min(x.shape[-1], 256)) * abs(exact(x)),
    cases=[ow.case((3, 40))],
)
def abs_norm(x):
    """Each row over 1 more than its mean magnitude."""
    return x / (abs(x).mean(-1, keepdims=True) + 1)


def my_kernel(op, params, inputs):
    x = inputs[0].astype(np.float64)
    return [(x / (abs(x[..., :8192]).mean(-1, keepdims=True) + 1)).astype(inputs[0].dtype)]

"""Running a checked call on the CUDA backend, on the card if there is one."""

import numpy as np
import torch

from opwright.arrays import cuda
from opwright.arrays.torch.calls import tensors_in
from opwright.arrays.torch_dtypes import from_numpy
from opwright.core.errors import OpError

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dense(value):
    if isinstance(value, tuple | list):
        return tuple(map(dense, value))
    return from_numpy(value.copy()).to(DEVICE) if isinstance(value, np.ndarray) else value


def strided(value):
    """With its axes reversed in memory, gaps between its elements, and an odd start. Parts take turns at that."""
    if isinstance(value, tuple | list):
        return tuple(dense(each) if place % 4 == 3 else strided(each) for place, each in enumerate(value))
    if not isinstance(value, np.ndarray):
        return value
    spaced = dense(np.stack([np.zeros_like(value.T), value.T], axis=-1))[..., 1]
    return spaced.permute(tuple(reversed(range(value.ndim))))


def run(call, inputs, out=None):
    tensors = tensors_in(inputs)
    try:
        return list(cuda.kernel_for(call, tensors, (tensors[0] if out is None else out).device)(out, tensors))
    except OpError as error:
        error.operator = call.operator.name
        raise

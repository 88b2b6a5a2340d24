"""PyTorch as a peer."""

import warnings
from typing import Any

import numpy as np
import torch

from opwright.arrays import torch_dtypes
from opwright.arrays.torch_dtypes import from_numpy
from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.core.parameters import Array

warnings.filterwarnings("ignore", "ComplexHalf support")

VERSION = torch.__version__

torch.set_num_threads(get_num_threads())


def as_tensor(value: Any) -> Any:
    """An array as a tensor in PyTorch's own memory, with the same strides. Anything else stays as it is."""
    if isinstance(value, tuple):
        return tuple(map(as_tensor, value))
    if not isinstance(value, np.ndarray):
        return value
    view = from_numpy(value)
    return torch.empty_strided(view.shape, view.stride(), dtype=view.dtype).copy_(view)


def to_numpy(tensor: Any) -> Array:
    return torch_dtypes.to_numpy(tensor.detach().contiguous())

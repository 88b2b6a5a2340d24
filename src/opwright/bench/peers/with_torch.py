"""PyTorch's idioms."""

import warnings
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array

warnings.filterwarnings("ignore", "ComplexHalf support")

VERSION = torch.__version__
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _tensor(array: Array) -> Any:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).clone().view(getattr(torch, array.dtype.name))


def to_numpy(tensor: Any) -> Array:
    bits = np.asarray(tensor.contiguous().view(_BITS[tensor.element_size()]))
    return bits.view(as_dtype(str(tensor.dtype).removeprefix("torch.")).numpy)


def index_add(problem: Problem) -> Idioms:
    x, indices, updates = map(_tensor, problem.inputs)
    axis, suffix = problem.attributes["axis"], "_" if problem.in_place else ""
    spread = indices.view(-1, *[1] * (x.dim() - axis - 1)).expand_as(updates)
    by_index, by_scatter = getattr(x, f"index_add{suffix}"), getattr(x.clone(), f"scatter_add{suffix}")
    yield "index_add", lambda: by_index(axis, indices, updates)
    yield "scatter_add", lambda: by_scatter(axis, spread, updates)


def adjacent_difference(problem: Problem) -> Idioms:
    x, dtype = _tensor(problem.inputs[0]), getattr(torch, problem.attributes["y_dtype"])

    def not_equal() -> Any:
        y = torch.empty(x.shape, dtype=dtype)
        y[0] = 0
        torch.ne(x[1:], x[:-1], out=y[1:])
        return y

    yield "ne", not_equal


def unpack(problem: Problem) -> Idioms:
    x = _tensor(problem.inputs[0])
    yield "unbind_copy", lambda: tuple(torch.unbind_copy(x, 1))
    yield "transpose", lambda: x.transpose(0, 1).contiguous().unbind()


def avg_pool1d(problem: Problem) -> Idioms:
    x, given = _tensor(problem.inputs[0]), problem.attributes
    size, stride, pad = given["ksize"], given["strides"], given["pads"][0]
    if given["axis"] == 1:
        image = x.transpose(1, 2).unsqueeze(2)
        pool = functional.avg_pool2d
        yield "avg_pool2d", lambda: pool(image, (1, size), (1, stride), (0, pad), False, False)[:, :, 0].transpose(1, 2)
        return
    yield "avg_pool1d", lambda: functional.avg_pool1d(x, size, stride, pad, False, False)
    if not pad:
        yield "unfold", lambda: x.unfold(2, size, stride).mean(-1)

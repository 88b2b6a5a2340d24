"""PyTorch's idioms."""

from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem


def index_add(problem: Problem) -> Idioms:
    x, indices, updates = map(as_tensor, problem.inputs)
    axis, suffix = problem.attributes["axis"], "_" if problem.in_place else ""
    spread = indices.view(-1, *[1] * (x.dim() - axis - 1)).expand_as(updates)
    by_index, by_scatter = getattr(x, f"index_add{suffix}"), getattr(x.clone() if suffix else x, f"scatter_add{suffix}")
    yield "index_add", lambda: by_index(axis, indices, updates)
    yield "scatter_add", lambda: by_scatter(axis, spread, updates)


def adjacent_difference(problem: Problem) -> Idioms:
    x, dtype = as_tensor(problem.inputs[0]), getattr(torch, problem.attributes["y_dtype"])

    def not_equal() -> Any:
        y = torch.empty(x.shape, dtype=dtype)
        y[0] = 0
        torch.ne(x[1:], x[:-1], out=y[1:])
        return y

    yield "ne", not_equal


def unpack(problem: Problem) -> Idioms:
    x, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
    yield "unbind_copy", lambda: tuple(torch.unbind_copy(x, axis))
    yield "transpose", lambda: x.transpose(0, axis).clone(memory_format=torch.contiguous_format).unbind()


def pack(problem: Problem) -> Idioms:
    parts, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
    yield "stack", lambda: torch.stack(parts, axis)


def gather(problem: Problem) -> Idioms:
    (x, indices), axis = as_tensor(problem.inputs), problem.attributes["axis"]
    spread = indices.view(-1, *[1] * (x.dim() - axis - 1)).expand(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    yield "index_select", lambda: x.index_select(axis, indices)
    yield "gather", lambda: x.gather(axis, spread)


def compare_and_bitpack(problem: Problem) -> Idioms:
    x, threshold = as_tensor(problem.inputs)

    def multiply() -> Any:
        # The product gathers the low bits of eight bytes into its top byte.
        words = (x > threshold).view(torch.int64)
        return (words.mul_(0x8040201008040201 - 2**64) >> 56).to(torch.uint8)

    yield "multiply", multiply


def avg_pool1d(problem: Problem) -> Idioms:
    x, given = as_tensor(problem.inputs[0]), problem.attributes
    size, stride, pad = given["ksize"], given["strides"], given["pads"][0]
    if given["axis"] == 1:
        image = x.transpose(1, 2).unsqueeze(2)
        pool = functional.avg_pool2d
        yield "avg_pool2d", lambda: pool(image, (1, size), (1, stride), (0, pad), False, False)[:, :, 0].transpose(1, 2)
        return
    yield "avg_pool1d", lambda: functional.avg_pool1d(x, size, stride, pad, False, False)
    if not pad:
        yield "unfold", lambda: x.unfold(2, size, stride).mean(-1)

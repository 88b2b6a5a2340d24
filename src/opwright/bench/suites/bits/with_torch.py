"""PyTorch's idioms."""

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem


def unpack_bits(problem: Problem) -> Idioms:
    x, dtype = as_tensor(problem.inputs[0]), getattr(torch, problem.attributes["dtype"])
    table = (torch.arange(256)[:, None] >> torch.arange(7, -1, -1) & 1).to(dtype)
    yield "table", lambda: table.index_select(0, x.reshape(-1).int()).view(len(x), -1)


def run_length_encode(problem: Problem) -> Idioms:
    x = as_tensor(problem.inputs[0])
    yield "unique_consecutive", lambda: torch.unique_consecutive(x, return_counts=True)


def run_length_decode(problem: Problem) -> Idioms:
    (values, lengths), size = as_tensor(problem.inputs), problem.attributes.get("size")
    axis = problem.attributes.get("axis", 0)
    yield "repeat_interleave", lambda: values.repeat_interleave(lengths, axis, output_size=size)


def run_ids(problem: Problem) -> Idioms:
    lengths = as_tensor(problem.inputs[0])
    yield "repeat_interleave", lambda: torch.repeat_interleave(lengths)


def compress(problem: Problem) -> Idioms:
    (x, condition), axis = as_tensor(problem.inputs), problem.attributes["axis"]
    key = (slice(None), condition) if axis else condition
    yield "mask", lambda: x[key]
    yield "index_select", lambda: x.index_select(axis, condition.nonzero()[:, 0])


def argwhere(problem: Problem) -> Idioms:
    x = as_tensor(problem.inputs[0])
    yield "nonzero", x.nonzero


def top_k(problem: Problem) -> Idioms:
    x, k = as_tensor(problem.inputs[0]), problem.attributes["k"]
    axis = problem.attributes.get("axis", -1)
    yield "topk", lambda: tuple(x.topk(k, axis))

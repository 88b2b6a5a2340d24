"""PyTorch's idioms."""

from typing import Any

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.layout.steps import key_of, steps_of, widths_of
from opwright.bench.workloads import Problem

# `contiguous` would return a view wherever the layout happens to fit.
_DENSE = torch.contiguous_format


def transpose(problem: Problem) -> Idioms:
    (x,), axes = as_tensor(problem.inputs), problem.attributes["axes"]
    yield "clone", lambda: x.permute(axes).clone(memory_format=_DENSE)


def concat(problem: Problem) -> Idioms:
    (parts,), axis = as_tensor(problem.inputs), problem.attributes["axis"]
    yield "cat", lambda: torch.cat(parts, axis)


def split(problem: Problem) -> Idioms:
    (x,), sizes, axis = as_tensor(problem.inputs), problem.attributes["sizes"], problem.attributes["axis"]
    yield "split_with_sizes_copy", lambda: tuple(torch.split_with_sizes_copy(x, sizes, axis))


def format_cast(problem: Problem) -> Idioms:
    (x,), steps = as_tensor(problem.inputs), steps_of(problem)
    pads, crop = [width for each in reversed(steps.pads) for width in (0, each)], steps.crop

    def cast() -> Any:
        padded = torch.nn.functional.pad(x, pads) if any(pads) else x
        return padded.reshape(steps.apart).permute(steps.axes).reshape(steps.together)[crop].contiguous()

    yield "permute", cast


def pad(problem: Problem) -> Idioms:
    (x,), mode = as_tensor(problem.inputs), problem.attributes["mode"]
    pads = [width for pair in reversed(widths_of(problem)[2:]) for width in pair]
    yield "pad", lambda: torch.nn.functional.pad(x, pads, mode)


def slice(problem: Problem) -> Idioms:
    (x,), key = as_tensor(problem.inputs), key_of(problem)
    yield "clone", lambda: x[key].clone(memory_format=_DENSE)


def flip(problem: Problem) -> Idioms:
    (x,), axis = as_tensor(problem.inputs), problem.attributes["axis"]
    yield "flip", lambda: x.flip(axis)


def roll(problem: Problem) -> Idioms:
    (x,), shift, axis = as_tensor(problem.inputs), problem.attributes["shift"], problem.attributes["axis"]
    yield "roll", lambda: x.roll(shift, axis)


def tile(problem: Problem) -> Idioms:
    (x,), reps = as_tensor(problem.inputs), problem.attributes["reps"]
    yield "repeat", lambda: x.repeat(reps)


def broadcast_to(problem: Problem) -> Idioms:
    (x,), shape = as_tensor(problem.inputs), problem.attributes["shape"]
    yield "expand", lambda: x.expand(shape).contiguous()


def reshape(problem: Problem) -> Idioms:
    (x,) = as_tensor(problem.inputs)
    yield "clone", lambda: x.clone(memory_format=_DENSE).view(-1)

"""The block of `examples/experts.py`, forward and backward, beside Mixtral's on transformers' `grouped_mm` path."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("torch", "transformers")
# Tokens, their width, an expert's inner width, experts, and how many of them a token goes to.
_SIZES = (2048, 512, 1024, 8, 2), (2048, 512, 256, 32, 4), (512, 512, 128, 128, 8)
# As in training, the experts' numbers of tokens change from step to step.
_BATCHES = 16


def steps(small: bool, seed: int) -> Iterator[Step]:
    """Any seed but 0 draws other sizes."""
    ours, rng = example("experts.py"), np.random.default_rng(seed)
    for *sizes, experts, chosen in [(32, 16, 8, 4, 2)] if small else _SIZES:
        tokens, width, inner = (8 * round(size / 8 * 2 ** rng.uniform(-1, 0.5)) if seed else size for size in sizes)
        x, *weights = ours.inputs(_BATCHES * tokens, width, inner, experts, seed)
        batches = [each.requires_grad_() for each in x.detach().split(tokens)]
        name = f"{tokens} tokens of {width} to {chosen} of {experts} experts of {inner}"
        program = _program(partial(ours.block, chosen=chosen), batches, weights)
        yield Step("experts", name, program, {"transformers": _with_transformers(batches, weights, chosen)}, 1e-3)


def _program(forward: Callable[..., Any], batches: list[Any], weights: list[Any]) -> Program:
    import torch

    def run(turns: Iterator[Any]) -> tuple[Any, ...]:
        y = forward(x := next(turns), *weights)
        return y.detach(), *torch.autograd.grad(y, [x, *weights], x.detach())

    return Program(partial(run, cycle(batches)))


def _with_transformers(batches: list[Any], weights: list[Any], chosen: int) -> Program:
    from transformers.models.mixtral.modeling_mixtral import MixtralConfig, MixtralSparseMoeBlock

    experts, width, inner = weights[-1].shape
    config = MixtralConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_local_experts=experts,
        num_experts_per_tok=chosen,
        experts_implementation="grouped_mm",
    )
    block = MixtralSparseMoeBlock(config)
    own = [block.gate.weight, block.experts.gate_up_proj, block.experts.down_proj]
    for parameter, values in zip(own, weights, strict=True):
        parameter.data = values.detach()
    return _program(lambda x, *_: block(x[None])[0], batches, own)

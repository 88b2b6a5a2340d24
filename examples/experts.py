"""A mixture-of-experts block with its backward pass. The weights lie as those of transformers' Mixtral do.

python examples/experts.py [--tokens 2048] [--width 512] [--inner 256] [--experts 32] [--chosen 4]
"""

import argparse
import time
from typing import Any

import torch

import opwright as ow


def block(x: Any, router: Any, gate_up: Any, down: Any, chosen: int) -> Any:
    """x is (tokens, width). Each token goes to its `chosen` best experts, whose answers it averages by their scores."""
    best = ow.top_k(x @ router.T, k=chosen)
    order, offsets = ow.group_order(best.indices.flatten(), size=len(router))
    tokens, by_expert = order // chosen, ow.Groups.from_offsets(offsets)
    hidden = ow.swiglu(ow.group_matmul(ow.gather(x, tokens), gate_up, by_expert, transpose=True))
    answers = ow.group_matmul(hidden, down, by_expert, transpose=True)
    shares = ow.gather(ow.softmax(best.values, axis=-1).flatten(), order)
    return ow.gather_reduce(answers, torch.arange(len(order)), tokens, shares, size=len(x))


def inputs(tokens: int, width: int, inner: int, experts: int, seed: int = 0) -> list[Any]:
    generator = torch.Generator().manual_seed(seed)
    shapes = (experts, width), (experts, 2 * inner, width), (experts, width, inner)
    weights = [torch.randn(shape, generator=generator) / shape[-1] ** 0.5 for shape in shapes]
    return [each.requires_grad_() for each in (torch.randn(tokens, width, generator=generator), *weights)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"tokens": 2048, "width": 512, "inner": 256, "experts": 32, "chosen": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    x, router, gate_up, down = leaves = inputs(sizes.tokens, sizes.width, sizes.inner, sizes.experts)
    for _ in range(3):  # The first may compile.
        start = time.perf_counter()
        loss = block(x, router, gate_up, down, sizes.chosen).square().mean()
        torch.autograd.grad(loss, leaves)
        print(f"forward and backward {(time.perf_counter() - start) * 1e3:7.1f} ms   loss {loss.item():.4f}")


if __name__ == "__main__":
    main()

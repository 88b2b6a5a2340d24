"""Training a recommender whose users are bags of items, with a sparse gradient for the table of items.

python examples/recommender.py [--rows 1000000] [--width 64] [--batch 4096] [--steps 20]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import opwright as ow


def batch(rng: np.random.Generator, rows: int, users: int, skew: float = 1) -> tuple[Any, Any, Any]:
    """Each user's 1 to 40 items, where each user's start, and whether each clicked. Popularity falls as rank**-skew."""
    offsets = np.concatenate([[0], rng.integers(1, 41, users).cumsum()])
    shares = (np.arange(1, rows + 1.0) ** -skew).cumsum()
    items = rng.permutation(rows)[shares.searchsorted(rng.random(offsets[-1]) * shares[-1])]
    return torch.tensor(items), torch.tensor(offsets), torch.tensor(items[offsets[:-1]] % 2).float()


def train(table: Any, head: Any, update: Callable[[], object], items: Any, offsets: Any, clicks: Any) -> Any:
    """One step, which gives the loss. `update` is one of those below, or the `step` of PyTorch's sparse optimisers."""
    users = ow.gather_reduce(table, items, ow.Groups.from_offsets(offsets), reduce="mean", sparse_grad=True)
    loss = functional.binary_cross_entropy_with_logits(users @ head, clicks)
    table.grad = None
    loss.backward()
    update()
    return loss.detach()


@torch.no_grad()
def sgd(table: Any, lr: float) -> None:
    ow.index_add(table, table.grad.indices()[0], table.grad.values(), alpha=-lr, out=table)


@ow.fuse
def over_root(grad: Any, squares: Any, eps: float) -> Any:
    return grad / (ow.sqrt(squares) + eps)


@torch.no_grad()
def adagrad(table: Any, squares: Any, lr: float, eps: float) -> None:
    """The gradient is coalesced, so each row's is squared whole."""
    rows, grad = table.grad.indices()[0], table.grad.values()
    ow.index_add(squares, rows, ow.multiply(grad, grad), out=squares)
    ow.index_add(table, rows, over_root(grad, ow.gather(squares, rows), eps), alpha=-lr, out=table)


@ow.fuse
def moved(means: Any, squares: Any, rows: Any, grad: Any, rate: Any, eps: float) -> tuple[Any, Any, Any]:
    """The rows' new running averages, and their step."""
    mean = 0.9 * ow.gather(means, rows) + 0.1 * grad
    square = 0.999 * ow.gather(squares, rows) + 0.001 * grad * grad
    return mean, square, -rate * mean / (ow.sqrt(square) + eps)


@torch.no_grad()
def adam(table: Any, means: Any, squares: Any, steps: Iterator[int], lr: float, eps: float) -> None:
    """As in `SparseAdam`, only the rows that were read decay. `steps` counts from 1."""
    rows, step = table.grad.indices()[0], next(steps)
    rate = torch.tensor(lr * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step))  # A new float would be traced again.
    mean, square, change = moved(means, squares, rows, table.grad.values(), rate, eps)
    ow.index_copy(means, rows, mean, out=means)
    ow.index_copy(squares, rows, square, out=squares)
    ow.index_add(table, rows, change, out=table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"rows": 1_000_000, "width": 64, "batch": 4096, "steps": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    torch.manual_seed(0)
    table, head = torch.zeros(sizes.rows, sizes.width, requires_grad=True), torch.randn(sizes.width)
    update = partial(adagrad, table, torch.zeros_like(table), lr=0.02, eps=1e-10)
    data = batch(np.random.default_rng(0), sizes.rows, sizes.batch)
    for _ in range(sizes.steps):
        start = time.perf_counter()
        loss = train(table, head, update, *data)
        print(f"{(time.perf_counter() - start) * 1e3:7.1f} ms   loss {loss:.4f}")


if __name__ == "__main__":
    main()

"""The step of `examples/recommender.py` beside PyTorch's `sparse=True`, updated by its optimisers and by hand."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("torch",)
_BATCHES = 4
_SKEWS = {"Zipf": 1, "even": 0}
# A large `eps` keeps the rounding of a gradient near 0 from deciding the direction of its update.
_SETTINGS = {"SGD": {"lr": 1.0}, "Adagrad": {"lr": 0.01, "eps": 1e-4}, "SparseAdam": {"lr": 0.01, "eps": 1e-4}}


def steps(small: bool, seed: int) -> Iterator[Step]:
    """Any seed but 0 draws other sizes."""
    import torch

    ours, rng = example("recommender.py"), np.random.default_rng(seed)
    width, users = (int(rng.choice([16, 32, 48, 96])), int(rng.integers(1000, 9000))) if seed else (64, 4096)
    rows, users = (1000, 32) if small else (1_000_000, users)
    start, head = (torch.from_numpy(rng.random(shape, np.float32)) - 0.5 for shape in ((rows, width), width))

    def program(train: Callable[..., Any], updater: Callable[[Any], Any], batches: list[Any]) -> Program:
        table, turns = start.clone().requires_grad_(), cycle(batches)
        step = partial(train, table, head, updater(table))
        return Program(lambda: step(*next(turns)), lambda loss: (loss, table.detach()))

    def stock(name: str, **settings: float) -> Callable[[Any], Any]:
        return lambda table: getattr(torch.optim, name)([table], **settings).step

    def by_hand(sgd: Callable[..., None], adagrad: Callable[..., None]) -> dict[str, Callable[[Any], Any]]:
        return {
            "SGD": lambda table: partial(sgd, table, **_SETTINGS["SGD"]),
            "Adagrad": lambda table: partial(adagrad, table, torch.zeros_like(table), **_SETTINGS["Adagrad"]),
        }

    own, theirs = by_hand(ours.sgd, ours.adagrad), by_hand(_sgd, _adagrad)
    data = {kind: [ours.batch(rng, rows, users, skew) for _ in range(_BATCHES)] for kind, skew in _SKEWS.items()}
    for name, settings in _SETTINGS.items():
        job, optimiser = "recommender" if name in own else "recommender on torch.optim", stock(name, **settings)
        updaters = {"torch.optim": optimiser} | ({"PyTorch by hand": theirs[name]} if name in theirs else {})
        for kind, batches in data.items():
            peers = {peer: program(_with_pytorch, updater, batches) for peer, updater in updaters.items()}
            yield Step(job, f"{name}, {kind}", program(ours.train, own.get(name, optimiser), batches), peers, 1e-4, 1.5)


def _sgd(table: Any, lr: float) -> None:
    """With an `alpha`, `index_add_` would take a slower way."""
    table.detach().index_add_(0, table.grad._indices()[0], table.grad._values().mul_(-lr))


def _adagrad(table: Any, squares: Any, lr: float, eps: float) -> None:
    """This takes less time than `coalesce`."""
    rows, places = table.grad._indices()[0].unique(return_inverse=True)
    grad = table.new_zeros(len(rows), table.shape[1]).index_add_(0, places, table.grad._values())
    totals = squares.index_select(0, rows).addcmul_(grad, grad)
    squares.index_copy_(0, rows, totals)
    table.detach().index_add_(0, rows, grad.div_(totals.sqrt_().add_(eps)).mul_(-lr))


def _with_pytorch(table: Any, head: Any, update: Callable[[], object], items: Any, offsets: Any, clicks: Any) -> Any:
    from torch.nn import functional

    # With "mean", it would take a slower kernel, and scale a row for each item in the backward pass.
    sums = functional.embedding_bag(items, table, offsets, mode="sum", sparse=True, include_last_offset=True)
    loss = functional.binary_cross_entropy_with_logits(sums / offsets.diff()[:, None] @ head, clicks)
    table.grad = None
    loss.backward()
    update()
    return loss.detach()

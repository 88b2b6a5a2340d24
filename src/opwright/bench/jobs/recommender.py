"""The step of `examples/recommender.py` beside PyTorch's `sparse=True`, updated by its optimisers and by hand."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, cycle
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("torch",)
_BATCHES = 4
_SKEWS = {"Zipf": 1, "even": 0}
# A row that is read once hardly moves, and PyTorch rounds a popular one thousands of times.
_TOLERANCES = {"Zipf": 1e-4, "even": 1e-6}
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

    def stock(name: str) -> Callable[[Any], Any]:
        return lambda table: getattr(torch.optim, name)([table], **_SETTINGS[name]).step

    def by_hand(update: Callable[..., None], name: str) -> Callable[[Any], Any]:
        return lambda table: partial(update, table, *_state(name, table), **_SETTINGS[name])

    updates: dict[str, tuple[Callable[..., None], ...]]
    updates = {"SGD": (ours.sgd, _sgd), "Adagrad": (ours.adagrad, _adagrad), "SparseAdam": (ours.adam, _adam)}
    data = {kind: [ours.batch(rng, rows, users, skew) for _ in range(_BATCHES)] for kind, skew in _SKEWS.items()}
    for name, (own, theirs) in updates.items():
        updaters = {"torch.optim": stock(name), "PyTorch by hand": by_hand(theirs, name)}
        for kind, batches in data.items():
            peers = {peer: program(_with_pytorch, updater, batches) for peer, updater in updaters.items()}
            mine = program(ours.train, by_hand(own, name), batches)
            yield Step("recommender", f"{name}, {kind}", mine, peers, _TOLERANCES[kind])
    for kind, batches in data.items():
        mine, peer = (program(train, stock("SparseAdam"), batches) for train in (ours.train, _with_pytorch))
        peers = {"torch.optim": peer}
        yield Step("recommender on torch.optim", f"stock SparseAdam, {kind}", mine, peers, _TOLERANCES[kind])


def _state(optimiser: str, table: Any) -> list[Any]:
    if optimiser == "SparseAdam":
        return [table.new_zeros(table.shape), table.new_zeros(table.shape), count(1)]
    return [table.new_zeros(table.shape)] if optimiser == "Adagrad" else []


def _sgd(table: Any, lr: float) -> None:
    """With an `alpha`, `index_add_` would take a slower way."""
    table.detach().index_add_(0, table.grad._indices()[0], table.grad._values().mul_(-lr))


def _coalesced(table: Any) -> tuple[Any, Any]:
    """This takes less time than `coalesce`."""
    rows, places = table.grad._indices()[0].unique(return_inverse=True)
    return rows, table.new_zeros(len(rows), table.shape[1]).index_add_(0, places, table.grad._values())


def _adagrad(table: Any, squares: Any, lr: float, eps: float) -> None:
    rows, grad = _coalesced(table)
    totals = squares.index_select(0, rows).addcmul_(grad, grad)
    squares.index_copy_(0, rows, totals)
    table.detach().index_add_(0, rows, grad.div_(totals.sqrt_().add_(eps)).mul_(-lr))


def _adam(table: Any, means: Any, squares: Any, steps: Iterator[int], lr: float, eps: float) -> None:
    (rows, grad), step = _coalesced(table), next(steps)
    mean = means.index_select(0, rows).lerp_(grad, 0.1)
    square = squares.index_select(0, rows).lerp_(grad.square_(), 0.001)
    means.index_copy_(0, rows, mean)
    squares.index_copy_(0, rows, square)
    rate = lr * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
    table.detach().index_add_(0, rows, mean.div_(square.sqrt_().add_(eps)).mul_(-rate))


def _with_pytorch(table: Any, head: Any, update: Callable[[], object], items: Any, offsets: Any, clicks: Any) -> Any:
    from torch.nn import functional

    # With "mean", it would take a slower kernel, and scale a row for each item in the backward pass.
    sums = functional.embedding_bag(items, table, offsets, mode="sum", sparse=True, include_last_offset=True)
    loss = functional.binary_cross_entropy_with_logits(sums / offsets.diff()[:, None] @ head, clicks)
    table.grad = None
    loss.backward()
    update()
    return loss.detach()

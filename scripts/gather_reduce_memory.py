"""Print what `gather_reduce` allocates beyond its results, at ten times the benchmark's large graph. It needs 5 GB."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opwright import Groups, gather_dot, gather_reduce
from opwright.backends.cpu.runtime.memory import forget_blocks

NODES, EDGES, WIDTH = 1_700_000, 12_000_000, 128


def report(label: str, call: Callable[[], Any]) -> None:
    """Results and scratch on the CPU are NumPy's allocations, which it traces."""
    forget_blocks()
    tracemalloc.start()
    results = sum(each.nbytes for each in call())
    beyond = tracemalloc.get_traced_memory()[1] - results
    tracemalloc.stop()
    print(f"{label:28} results {results / 1e6:5.0f} MB, beyond them {beyond / 1e6:4.0f} MB")


def main() -> None:
    x, weights = torch.ones(NODES, WIDTH), torch.ones(EDGES)
    plain = torch.from_numpy(np.random.default_rng(0).integers(NODES, size=(2, EDGES))).unbind()
    groups = [Groups(ends, size=NODES) for ends in plain]

    def forward(sources: Any, ids: Any) -> Any:
        return gather_reduce(x, sources, ids, weights, size=NODES)

    def both_ways() -> list[Any]:
        y = forward(*plain)
        return [y, *torch.autograd.grad(y, [x, weights], x.detach())]

    print(f"A row for each edge would take {EDGES * WIDTH * 4 / 1e6:.0f} MB.")
    gather_dot(x[:1], [0], x[:1], [0])  # So that the compiler's imports are not counted.
    report("Groups", lambda: [forward(*groups)])
    report("ids", lambda: [forward(*plain)])
    for leaf in (x, weights):
        leaf.requires_grad_()
    report("ids, forward and backward", both_ways)


if __name__ == "__main__":
    main()

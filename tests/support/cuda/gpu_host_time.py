"""Prints the host's time for a call with launches stubbed out, in microseconds. It needs no card."""

import statistics
import time
from types import SimpleNamespace

import gpu_compiler  # noqa: F401 (it chooses Triton's target)
import numpy as np
import torch
from gpu_calls import on_the_backend
from gpu_stub import stub_card

import opwright as ow


@ow.fuse
def rms_norm(x):
    return x * ow.rsqrt(ow.mean(x * x, axis=1, keepdims=True) + 1e-6)


CALLS = {
    "exp": lambda g: ow.exp(g.edges),
    "softmax": lambda g: ow.softmax(g.edges),
    "gather": lambda g: ow.gather(g.nodes, g.ids),
    "index_add, in place": lambda g: ow.index_add(g.nodes, g.ids, g.edges, out=g.nodes),
    "group sum, plain ids": lambda g: ow.group_reduce(g.edges, g.ids, size=g.size),
    "group sum, Groups": lambda g: ow.group_reduce(g.edges, g.groups),
    "  with backward": lambda g: torch.autograd.grad(ow.group_reduce(g.leaf, g.groups), g.leaf, g.nodes),
    "group_softmax, Groups": lambda g: ow.group_softmax(g.edges, g.groups),
    "  with its backward": lambda g: torch.autograd.grad(ow.group_softmax(g.leaf, g.groups), g.leaf, g.edges),
    "fused RMS norm": lambda g: rms_norm(g.edges),
}


def graphs(count):
    rng, rows = np.random.default_rng(0), torch.zeros(5000, 16)
    for size, edges in (rng.uniform(0.7, 1.3, (count, 2)) * (1500, 3300)).astype(int).tolist():
        ids, leaf = rng.integers(size, size=edges), rows[:edges].detach().requires_grad_()
        ow.gather(rows[:size], groups := ow.Groups(ids, size=size))  # It makes its tensors at their first use.
        yield SimpleNamespace(
            size=size, nodes=rows[:size], edges=rows[:edges], leaf=leaf, ids=torch.tensor(ids), groups=groups
        )


def median_time(call, batches):
    times = []
    for batch in batches:
        start = time.perf_counter()
        call(batch)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


if __name__ == "__main__":
    batches = [*graphs(400)]
    with on_the_backend(), stub_card(None):
        for name, call in CALLS.items():
            _, new, repeated = (median_time(call, each) for each in (batches[:100], batches[100:], batches[:1] * 300))
            print(f"{name:24} repeated {repeated:6.1f}   new sizes {new:6.1f}")

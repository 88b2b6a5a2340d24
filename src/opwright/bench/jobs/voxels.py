"""The job of `examples/voxel_pooling.py` beside PyTorch, on clouds of a new size in every call."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("torch",)
_CLOUDS = 4
"""In one timed run."""
_REGIMES = {
    "small scan": (8_000, 4, 0.5, False),
    "scan": (120_000, 4, 0.1, False),
    "map": (1_000_000, 6, 0.05, False),
    "learned, small": (8_000, 32, 0.5, True),
    "learned": (100_000, 64, 0.3, True),
}
"""The typical number of points, the features, a voxel's side, and whether there is a backward pass."""

Pool = Callable[[Any, Any, float], tuple[Any, Any, Any]]


def steps(small: bool, seed: int) -> Iterator[Step]:
    """Any seed but 0 draws other sizes."""
    ours, rng = example("voxel_pooling.py"), np.random.default_rng(seed)
    for name, (*typical, learns) in _REGIMES.items():
        points, features, voxel = np.array(typical) * (rng.uniform(0.6, 1.4, 3) if seed else 1)
        cloud = ours.scan(rng, 500 if small else round(1.4 * points), round(features))
        program = partial(_program, cloud, float(voxel), learns)
        peers = {"PyTorch, scatters": program(_by_scatters), "PyTorch, sorted": program(_by_sorting)}
        yield Step("voxels", f"{name}, {round(features)} features", program(ours.pool), peers, 1e-4)


def _program(cloud: tuple[Any, Any], voxel: float, learns: bool, pool: Pool) -> Program:
    """Every program gets the same series of parts of the cloud, and every run about the same number of points."""
    import torch

    rng, most = np.random.default_rng(0), len(cloud[0])

    def once(count: int) -> tuple[Any, ...]:
        positions, features = (each[most - count :] for each in cloud)
        cells, *pooled = pool(positions, features.requires_grad_(learns), voxel)
        # Half the sum of squares has this cotangent, which takes no time to make.
        return cells, *pooled, *(torch.autograd.grad(pooled, features, pooled) if learns else ())

    def run() -> tuple[Any, ...]:
        parts = 0.6 + 0.8 * (np.arange(_CLOUDS) + rng.random(_CLOUDS)) / _CLOUDS
        for part in rng.permutation(parts):
            result = once(int(part / 1.4 * most))
        return result

    def answer(result: tuple[Any, ...]) -> list[Any]:
        arrays = [each.detach().numpy() for each in result]
        order = np.lexsort(arrays[0].T)
        return [*(each[order] for each in arrays[:3]), *arrays[3:]]

    return Program(run, answer)


def _keys(positions: Any, voxel: float) -> tuple[Any, Any]:
    """One integer for each point, since `unique` along an axis is many times slower."""
    cells = (positions / voxel).floor_().int()
    (x, y, z), (low, high) = cells.unbind(1), (int(each) for each in cells.aminmax())
    span = high - low + 1
    x = x if max(high, -low) * (span * span + span + 1) < 1 << 31 else x.long()
    return cells, z.add(y.add(x, alpha=span), alpha=span)


def _by_scatters(positions: Any, features: Any, voxel: float) -> tuple[Any, Any, Any]:
    cells, keys = _keys(positions, voxel)
    _, ids, counts = keys.unique(return_inverse=True, return_counts=True)
    shape, spread = (len(counts), features.shape[1]), ids[:, None].expand_as(features)
    means = features.new_zeros(shape).scatter_add_(0, spread, features) / counts[:, None]
    maxima = features.new_full(shape, -np.inf).scatter_reduce_(0, spread, features, "amax")
    members = ids.new_empty(len(counts)).scatter_(0, ids, _places(ids))
    return cells.index_select(0, members), means, maxima


def _by_sorting(positions: Any, features: Any, voxel: float) -> tuple[Any, Any, Any]:
    """Bags are the quickest of PyTorch's reductions over runs of rows."""
    from torch.nn import functional

    cells, keys = _keys(positions, voxel)
    keys, order = keys.sort(stable=True)
    counts = keys.unique_consecutive(return_counts=True)[1]
    starts = counts.cumsum(0) - counts
    sums, maxima = (functional.embedding_bag(order, features, starts, mode=mode) for mode in ("sum", "max"))
    return cells.index_select(0, order.index_select(0, starts)), sums / counts[:, None], maxima


def _places(ids: Any) -> Any:
    import torch

    return torch.arange(len(ids))

"""Pool the points of a cloud into the voxels that they fall in, with gradients for learned features.

Only the occupied voxels are stored, so the cloud needs no bounds, and each call may have another number of points.

    python examples/voxel_pooling.py [--points 120000] [--features 16] [--voxel 0.2] [--clouds 10]
"""

import argparse
import time
from typing import Any

import numpy as np
import torch

import opwright as ow


def scan(rng: np.random.Generator, points: int, features: int) -> tuple[Any, Any]:
    """A made-up lidar sweep in metres, of the ground and some walls, which is densest near the sensor."""
    angle, slope = np.linspace(0, 128 * np.pi, points), np.linspace(0.4, -0.03, points)
    walls = rng.uniform(8, 60, 40)[(angle * 20 / np.pi).astype(int) % 40]
    reach = np.minimum(1.7 / slope.clip(1e-3), walls) + rng.normal(0, 0.02, points)
    positions = reach[:, None] * np.stack([np.cos(angle), np.sin(angle), -slope], 1)
    # No two points share a value: libraries differ in how the gradient of a maximum treats ties.
    values = (rng.permutation(points)[:, None] + rng.integers(points, size=features)) % points / points
    return torch.tensor(positions, dtype=torch.float32), torch.tensor(values, dtype=torch.float32)


@ow.fuse
def cell_of(positions: Any, voxel: float) -> Any:
    return ow.astype(ow.floor(positions / voxel), dtype="int32")


def pool(positions: Any, features: Any, voxel: float) -> tuple[Any, Any, Any]:
    """The integer coordinates of the occupied voxels, and the mean and the maximum of the features in each."""
    ids, cells = ow.factorize(cell_of(positions, voxel).unbind(1))
    means, maxima = ow.group_reduce(features, ids, size=len(cells[0]), reduce=("mean", "max"))
    return ow.pack(cells, axis=1), means, maxima


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"points": 120_000, "features": 16, "voxel": 0.2, "clouds": 10}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    sizes, rng = parser.parse_args(), np.random.default_rng(0)
    for _ in range(sizes.clouds):
        positions, features = scan(rng, round(sizes.points * rng.uniform(0.6, 1.4)), sizes.features)
        start = time.perf_counter()
        cells, means, maxima = pool(positions, features.requires_grad_(), sizes.voxel)
        (means.sum() + maxima.sum()).backward()
        print(f"{(time.perf_counter() - start) * 1e3:7.1f} ms {len(positions):9} points {len(cells):9} voxels")


if __name__ == "__main__":
    main()

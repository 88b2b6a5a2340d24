"""Operands that reach every form of broadcast, and every part of a float function."""

import numpy as np

import opwright as ow
from opwright.testing.data import uniform


def random_operand(rng, shape, dtype):
    """It broadcasts to the shape, and one in three is not dense."""
    sizes = tuple(size if rng.random() < 0.55 else 1 for size in shape)[rng.integers(len(shape) + 1) // 2 :]
    x = uniform(rng, ow.Spec(sizes, dtype))
    return [x, x, x, x, np.asfortranarray(x), np.flip(np.flip(x).copy())][rng.integers(6)] if sizes else x


def random_shape(rng):
    while True:
        shape = tuple(
            int(rng.choice([1, 2, 3, 7, 8, 13, 31, 32, 33, 64, 65, 200, 1500, 5000])) for _ in range(rng.integers(1, 5))
        )
        if np.prod(shape) < 300_000:
            return shape


def specials(dtype):
    info = np.finfo(dtype)
    values = np.array([0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([values, -values])


def arguments(dtype, count, rng):
    """Any bits, moderate values, exp's whole range, huge values, and the neighbours of 1 and of multiples of pi / 2."""
    info = np.finfo(dtype)
    parts = [
        rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype),
        rng.uniform(-1.5, 1.5, 2 * count),
        rng.normal(0, 8, count),
        rng.uniform(-0.85, 0.85, count) * info.maxexp,
        np.exp(rng.uniform(-20, 40, count)),
        np.round(2 ** rng.uniform(0, 45, count // 2)) * (np.pi / 2),
        1 + rng.normal(size=count // 2) * 2 ** -rng.uniform(0, info.nmant, count // 2),
    ]
    return np.concatenate([*(part.astype(dtype) for part in parts), specials(dtype)])


def pairs(dtype, count, rng):
    """Every pair of special values too. In half of the others, the first to the power of the second is in range."""
    x = arguments(dtype, count, rng)
    y = rng.permutation(x)
    with np.errstate(all="ignore"):
        y[::2] = (rng.uniform(-1.2, 1.2, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x)))[::2]
        y[::6] = y[::6].round()
    grids = np.meshgrid(specials(dtype), specials(dtype))
    return [np.concatenate([each, grid.ravel()]) for each, grid in zip((x, y), grids, strict=True)]


def around_float8(float8, dtype):
    """Every number of a float8 type, every tie between two or with overflow, their neighbours, and the extremes."""
    numbers = np.arange(128, dtype=np.uint8).view(float8).astype(dtype)
    numbers = numbers[np.isfinite(numbers)]
    numbers = np.append(numbers, 2 * numbers[-1] - numbers[-2])
    x = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2, np.array([np.inf, np.nan, 1e30, 1e-30], dtype)])
    x = np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, dtype(np.inf))])
    return np.concatenate([x, -x])

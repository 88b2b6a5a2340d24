"""Layout on random shapes."""

import math
from typing import Any

import numpy as np

from opwright.bench.drawn import NUMBERS, RandomDraw
from opwright.bench.workloads import Problem


def _permuted(draw: RandomDraw) -> Problem:
    rank = {"first": 2, "middle": 3, "last": 4}[draw.position]
    while (axes := tuple(draw.rng.permutation(rank).tolist())) == tuple(range(rank)):
        pass
    return Problem((draw.data(draw.sizes(rank, draw.elements())),), {"axes": axes})


def _cut(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    length = shape[draw.axis]
    cuts = np.sort(draw.rng.choice(length - 1, min(length, draw.few(32)) - 1, replace=False)) + 1
    return Problem((draw.data(shape),), {"sizes": tuple(np.diff([0, *cuts, length]).tolist()), "axis": draw.axis})


def _joined(draw: RandomDraw) -> Problem:
    whole = _cut(draw)
    parts = np.split(whole.inputs[0], np.cumsum(whole.attributes["sizes"][:-1]), draw.axis)
    return Problem((tuple(part.copy() for part in parts),), {"axis": draw.axis})


def _cast(draw: RandomDraw) -> Problem:
    plain = {"first": "ND", "middle": "NCHW", "last": "NHWC"}[draw.position]
    c0 = 32 if draw.dtype.endswith("int8") else 16
    blocked: tuple[int, ...]
    whole: tuple[int, ...]
    if plain == "ND":
        across, down = draw.sizes(2, draw.elements() / 16 / c0)
        name, blocked, whole = "FRACTAL_NZ", (across, down, 16, c0), (16 * down, c0 * across)
    else:
        n, c1, h, w = draw.sizes(4, draw.elements() / c0)
        name, blocked = "NC1HWC0", (n, c1, h, w, c0)
        channels = c1 * c0 - draw.one_of(0, draw.between(1, c0 - 1))
        whole = (n, channels, h, w) if plain == "NCHW" else (n, h, w, channels)
    if draw.one_of(True, False):
        return Problem((draw.data(whole),), {"source": plain, "target": name})
    return Problem((draw.data(blocked),), {"source": name, "target": plain, "shape": whole})


def _padded(draw: RandomDraw) -> Problem:
    shape = draw.sizes(4, draw.elements())
    widths = [draw.between(1, max(1, min(8, size // 4))) for size in shape[2:] for _ in range(2)]
    return Problem((draw.data(shape),), {"pads": (0, 0, 0, 0, *widths), "mode": draw.one_of("constant", "reflect")})


def _sliced(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    axes = tuple(range(draw.axis, len(shape)))
    starts = tuple(int(draw.rng.integers(1 + shape[axis] // 4)) for axis in axes)
    stops, steps = tuple(shape[axis] for axis in axes), (draw.one_of(2, 3) if not starts[0] else draw.one_of(1, 2),)
    attributes = {"starts": starts, "stops": stops, "steps": steps + (1,) * (len(axes) - 1), "axes": axes}
    return Problem((draw.data(shape),), attributes)


def _flipped(draw: RandomDraw) -> Problem:
    return Problem((draw.data(draw.shape()),), {"axis": draw.axis})


def _rolled(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(shape),), {"shift": draw.between(1, shape[draw.axis] - 1), "axis": draw.axis})


def _tiled(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    times = min(shape[draw.axis], draw.few(64))
    x = draw.data(draw.along(shape, shape[draw.axis] // times))
    return Problem((x,), {"reps": draw.along((1,) * len(shape), times)})


def _stretched(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(draw.along(shape, 1)),), {"shape": shape})


def _flattened(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(shape),), {"shape": (math.prod(shape),)})


SWEPT: dict[str, tuple[Any, ...]] = {
    "transpose": (_permuted, NUMBERS),
    "concat": (_joined, NUMBERS),
    "split": (_cut, NUMBERS),
    "format_cast": (_cast, NUMBERS[:3]),
    "pad": (_padded, NUMBERS),
    "slice": (_sliced, NUMBERS),
    "flip": (_flipped, NUMBERS),
    "roll": (_rolled, NUMBERS),
    "tile": (_tiled, NUMBERS),
    "broadcast_to": (_stretched, NUMBERS),
    "reshape": (_flattened, NUMBERS),
}

"""NumPy arrays of one length after another, beside NumPy and numbagg. `tables.py` has the rest."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import opwright as ow
from opwright.bench.changing import Case, Job, tables, typical
from opwright.core.parameters import Array

_COLUMNS, _WINDOW, _K = 16, 8, 10


def _chain(x: Any, y: Any) -> Any:
    return (x - y) * (x - y) * 0.5 + x


def _moving_mean(x: Array) -> Array:
    return np.convolve(x, np.full(_WINDOW, 1 / _WINDOW, x.dtype), "valid")


def _moving_max(x: Array) -> Array:
    for shift in (1, 2, 4):
        x = np.maximum(x[:-shift], x[shift:])
    return x


def _top(x: Array) -> tuple[Array, Array]:
    places = np.argpartition(x, -_K)[-_K:]
    places = places[np.argsort(x[places])[::-1]]
    return x[places], places


def _runs(x: Array) -> tuple[Array, Array]:
    starts = np.flatnonzero(np.concatenate(([True], x[1:] != x[:-1])))
    return x[starts], np.diff(starts, append=len(x))


def _calls(rng: np.random.Generator) -> Iterator[tables.Call]:
    def one(size: int) -> tuple[Array]:
        return (rng.standard_normal(size, np.float32),)

    def two(size: int) -> tuple[Array, Array]:
        return *one(size), *one(size)

    def matrix(size: int) -> tuple[Array]:
        return (rng.standard_normal((size // _COLUMNS, _COLUMNS), np.float32),)

    def masked(size: int) -> tuple[Array, Array]:
        return *one(size), rng.random(size) < 0.3

    def labels(size: int) -> tuple[Array]:
        return (np.cumsum(rng.random(size) < 0.1, dtype=np.int32),)

    windows: dict[str, Job] = {"NumPy": _moving_mean}
    if find_spec("numbagg"):
        import numbagg

        windows["numbagg"] = lambda x: numbagg.move_mean(x, window=_WINDOW)[_WINDOW - 1 :]
    yield "avg_pool1d", one, lambda x: ow.avg_pool1d(x, ksize=_WINDOW, strides=1), windows
    beside_numpy: list[tuple[str, Callable[[int], Any], Job, Job]] = [
        ("add", two, ow.add, np.add),
        ("exp", one, ow.exp, np.exp),
        ("fused chain", two, ow.fuse(_chain), _chain),
        (
            "compare_and_bitpack",
            matrix,
            lambda x: ow.compare_and_bitpack(x, 0),
            lambda x: np.packbits(x > 0).reshape(-1, 2),
        ),
        ("transpose", matrix, ow.transpose, lambda x: x.T.copy()),
        ("concat", two, lambda x, y: ow.concat([x, y]), lambda x, y: np.concatenate([x, y])),
        ("gather", partial(tables.grouped, rng), lambda x, ids, _: ow.gather(x, ids), lambda x, ids, _: x.take(ids)),
        ("sum of rows", matrix, lambda x: ow.sum(x, axis=1), lambda x: np.einsum("ij->i", x)),
        ("argmax of rows", matrix, lambda x: ow.argmax(x, axis=1), lambda x: x.argmax(1)),
        ("cumsum", one, ow.cumsum, np.cumsum),
        ("max_pool1d", one, lambda x: ow.max_pool1d(x, ksize=_WINDOW, strides=1), _moving_max),
        ("top_k", one, lambda x: ow.top_k(x, k=_K), _top),
        ("compress", masked, ow.compress, lambda x, mask: x.compress(mask)),
        ("run_length_encode", labels, ow.run_length_encode, _runs),
    ]
    yield from ((name, draw, ours, {"NumPy": theirs}) for name, draw, ours, theirs in beside_numpy)


def cases(seed: int) -> Iterator[Case]:
    for length, sizes in [("short", (5000, 3000, 20_000)), ("long", (80_000, 20_000, 150_000))]:
        rng = np.random.default_rng(seed)
        for name, draw, ours, peers in (*_calls(rng), *tables.calls(rng)):
            yield Case(f"arrays: {name}, {length}", typical(seed, name, *sizes), draw, ours, peers)

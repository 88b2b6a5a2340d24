"""NumPy's idioms."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem

# Past this many pairs NumPy is far behind faiss, and would only make the benchmark long.
_MOST_PAIRS = 1 << 21


def hamming_topk(problem: Problem) -> Idioms:
    k, unit = (
        problem.attributes["k"],
        "u1" if problem.inputs[1].shape[1] % 8 or problem.inputs[1].strides[1] > 1 else "u8",
    )
    queries, codes = (each.view(unit) for each in problem.inputs)
    count, rows = len(codes), np.arange(len(codes))

    def partition() -> Any:
        keys = (np.bitwise_count(codes ^ query).sum(axis=1, dtype=np.int64) * count + rows for query in queries)
        distances, indices = np.divmod(np.sort([np.partition(each, k - 1)[:k] for each in keys]), count)
        return distances.astype(np.int32), indices

    if len(queries) * count <= _MOST_PAIRS or not find_spec("faiss"):
        yield "partition", partition


def unpack_bits(problem: Problem) -> Idioms:
    (x,), dtype = problem.inputs, problem.attributes["dtype"]
    table = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(dtype)
    if dtype != "float16":  # That conversion takes twenty times as long as the table.
        yield "unpackbits", lambda: np.unpackbits(x, axis=-1).astype(dtype, copy=False)
    yield "table", lambda: table.take(x, axis=0).reshape(len(x), -1)


def popcount(problem: Problem) -> Idioms:
    (x,) = problem.inputs
    yield "bitwise_count", lambda: np.bitwise_count(x)


def run_length_encode(problem: Problem) -> Idioms:
    (x,) = problem.inputs

    def flatnonzero() -> Any:
        changes = np.empty(len(x) + 1, bool)
        changes[0] = changes[-1] = True
        np.not_equal(x[1:], x[:-1], out=changes[1:-1])
        (starts,) = changes.nonzero()
        return x.take(starts[:-1]), starts[1:] - starts[:-1]

    yield "nonzero", flatnonzero


def run_length_decode(problem: Problem) -> Idioms:
    (values, lengths), axis = problem.inputs, problem.attributes.get("axis", 0)
    yield "repeat", lambda: values.repeat(lengths, axis)


def run_ids(problem: Problem) -> Idioms:
    lengths = problem.inputs[0]
    yield "repeat", lambda: np.arange(len(lengths)).repeat(lengths)


def compress(problem: Problem) -> Idioms:
    (x, condition), axis = problem.inputs, problem.attributes["axis"]
    key = (slice(None), condition) if axis else condition
    yield "compress", lambda: x.compress(condition, axis)
    yield "mask", lambda: x[key]


def argwhere(problem: Problem) -> Idioms:
    (x,) = problem.inputs
    yield "argwhere", lambda: np.argwhere(x)
    if x.ndim == 1:
        yield "nonzero", lambda: x.nonzero()[0][:, None]


def top_k(problem: Problem) -> Idioms:
    (x,), k, axis = problem.inputs, problem.attributes["k"], problem.attributes.get("axis", 1)
    best, falling = ((*[slice(None)] * axis, each) for each in (np.s_[-k:], np.s_[::-1]))

    def argpartition() -> Any:
        places = x.argpartition(-k, axis)[best]
        indices = np.take_along_axis(places, np.take_along_axis(x, places, axis).argsort(axis)[falling], axis)
        return np.take_along_axis(x, indices, axis), indices

    yield "argpartition", argpartition

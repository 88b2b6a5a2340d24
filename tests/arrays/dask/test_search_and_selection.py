"""Bits and runs where chunks meet."""

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, da, tight_bounds  # noqa: F401 (an automatic fixture)

import opwright as ow


def test_runs_cross_any_number_of_chunks():
    rng = np.random.default_rng(0)
    for _ in range(30):
        x = np.repeat(rng.choice([0.0, -0.0, 1, np.nan], 5), rng.integers(1, 12, 5))
        check(rng, ow.run_length_encode, [x], {}, most_cuts=20)


def test_a_known_size_gives_regular_chunks(monkeypatch):
    monkeypatch.setattr("opwright.arrays.dask.graph._NEW_CHUNK_BYTES", 64)
    rng = np.random.default_rng(1)
    for _ in range(10):
        lengths = rng.choice([0, 0, 1, 3, 20], 15).astype(np.uint8)
        size = {"size": int(lengths.sum())}
        check(rng, ow.run_length_decode, [rng.random((15, 2)), lengths], size, most_cuts=9)
        check(rng, ow.run_ids, [lengths, None], size, most_cuts=9)
    assert ow.run_ids(da.from_array(np.array([19, 1]), 1), size=20).chunks == ((8, 8, 4),)


@pytest.mark.parametrize(
    ("last", "size", "message"), [(-1, None, "holds -1 at position 3"), (-1, 2, "holds -1"), (1, 5, "adds up to 4")]
)
def test_bad_lengths_are_refused_on_computing(last, size, message):
    result = ow.run_ids(da.from_array(np.array([1, 1, 1, last]), 2), size=size)
    with pytest.raises(ow.ShapeError, match=f"run_ids: lengths {message}"):
        result.compute()


def test_ties_between_chunks_go_to_the_lower_index():
    rng = np.random.default_rng(2)
    for k in (1, 7, 60):
        queries, codes = (rng.integers(4, size=(rows, 2), dtype=np.uint8) for rows in (2, 60))
        check(rng, ow.hamming_topk, [queries, codes, None], {"k": k}, most_cuts=25)
        for shape in ((60,), (2, 60)):
            check(rng, ow.hamming_topk, [queries, codes, rng.random(shape) < 0.3], {"k": k, "radius": 2}, most_cuts=25)
        check(rng, ow.top_k, [codes], {"k": k, "axis": 0}, most_cuts=25)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_candidates_are_rescored_from_an_int8_table(dtype):
    rng = np.random.default_rng(3)
    queries, table = (rng.integers(-most, most, (6, 40), np.int8) for most in (4, 128))
    check(rng, ow.gather_dot, [queries.astype(dtype), rng.integers(6, size=9), table, rng.integers(6, size=9)], {})

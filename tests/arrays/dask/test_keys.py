"""Keys where chunks meet."""

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, da, tight_bounds  # noqa: F401 (an automatic fixture)

import opwright as ow


@pytest.mark.parametrize("sort", [False, True])
def test_columns_with_their_own_dtypes_and_chunks(sort):
    rng = np.random.default_rng(0)
    pools = [0.0, -0.0, 1, np.nan], ["a", "bcd", ""], np.array(["NaT", "2020"], "M8[D]")
    for _ in range(4):
        check(rng, ow.factorize_columns, [tuple(rng.choice(pool, 50) for pool in pools)], {"sort": sort}, most_cuts=8)


def test_a_chunks_ids_need_no_later_chunk():
    def refused(block):
        raise AssertionError

    later = da.zeros(4, dtype=int).map_blocks(refused, meta=np.zeros(0, int))
    ids, _ = ow.factorize(da.concatenate([da.from_array(np.array([5, 3, 3, 9]), 2), later]))
    assert ids[:4].compute().tolist() == [0, 1, 1, 2]


def test_runs_of_times():
    rng = np.random.default_rng(0)
    x = np.repeat(np.array([3, "NaT", 4], "m8[s]"), 9)
    check(rng, ow.run_length_encode, [x], {}, most_cuts=8)

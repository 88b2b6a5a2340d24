"""With ids in memory, a block of a result reads only the chunks that it needs."""

import numpy as np
import pytest

import opwright as ow

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

DAYS = np.arange("1990-01-01", "1996-01-01", dtype="datetime64[D]")
MONTHS = DAYS.astype("datetime64[M]").astype(int) - 240
IDS = {"resample": MONTHS, "climatology": MONTHS % 12, "gaps": 3 * MONTHS, "reversed": MONTHS[::-1]}


def cube(chunk):
    values = np.random.default_rng(chunk).integers(-9, 9, (len(DAYS), 4)).astype(np.float32)
    return values, da.from_array(values, (chunk, 2))


def chunks_read(y, x):
    needed = y.dask.cull(set(dask.core.flatten(y.__dask_keys__())))
    return sorted({key[1] for key in needed.keys() if key[0] == x.name})  # noqa: SIM118 (not a dict)


@pytest.mark.parametrize("chunk", [31, 100])
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_a_group_reads_only_the_chunks_that_hold_it(ids, chunk):
    values, x = cube(chunk)
    size = int(ids.max()) + 2
    means = ow.group_reduce(x, ids, size=size, reduce="mean")
    for group in ids[[0, 500, -1]]:
        assert chunks_read(means[group], x) == np.unique(np.flatnonzero(ids == group) // chunk).tolist()
    expected = [values[ids == group].mean(0) if group in ids else [0] * 4 for group in range(size)]
    np.testing.assert_allclose(means.compute(), expected, rtol=1e-6)


@pytest.mark.parametrize("chunk", [31, 365])
@pytest.mark.parametrize("ids", [MONTHS, MONTHS % 12, np.arange(len(DAYS)) % 365], ids=["month", "of year", "day"])
def test_anomalies_keep_the_chunks_of_their_entries(ids, chunk):
    values, x = cube(chunk)
    size = int(ids.max()) + 1
    anomalies = x - ow.gather(2 * ow.group_reduce(x, ids, size=size, reduce="max"), ids)
    assert anomalies.chunks == x.chunks
    peaks = np.array([values[ids == group].max(0) for group in range(size)])
    np.testing.assert_array_equal(anomalies.compute(), values - 2 * peaks[ids])


def test_a_resampled_anomaly_reads_only_its_neighbours():
    _, x = cube(31)
    anomalies = x - ow.gather(ow.group_reduce(x, MONTHS, size=72, reduce="mean"), MONTHS)
    assert chunks_read(anomalies.blocks[40], x) == [39, 40, 41]


def test_a_scatter_reads_only_the_updates_for_its_slots():
    _, x = cube(31)
    sums = ow.index_add(da.zeros((72, 4), dtype=np.float32, chunks=(1, 2)), MONTHS, x)
    assert chunks_read(sums[0], x) == [0]


@pytest.mark.parametrize("size", [12, 300, 100_000])
def test_random_ids_do_not_shatter_the_result(size):
    _, x = cube(100)
    ids = np.random.default_rng(size).integers(0, size, len(x))
    assert ow.group_reduce(x, ids, size=size).numblocks[0] <= 4


def test_near_and_scattered_blocks_of_ids_mix():
    rng = np.random.default_rng(0)
    ids = np.concatenate([np.arange(300) // 3, rng.integers(0, 100, 90), [7] * 30])
    values = rng.integers(-9, 9, len(ids)).astype(np.float32)
    x, table = da.from_array(values, 30), da.arange(100, dtype=np.float32, chunks=2)
    sums = np.bincount(ids, values)
    np.testing.assert_array_equal(ow.group_reduce(x, ids, size=100).compute(), sums)
    np.testing.assert_array_equal(ow.index_add(table, ids, x).compute(), np.arange(100) + sums)
    np.testing.assert_array_equal(ow.gather(ow.group_reduce(x, ids, size=100).rechunk(2), ids).compute(), sums[ids])


def test_ids_are_read_at_the_call():
    ids = np.array([0, 0, 1, 1])
    sums = ow.group_reduce(da.ones(4, chunks=2), ids, size=2)
    ids[:] = 0
    assert sums.compute().tolist() == [2, 2]

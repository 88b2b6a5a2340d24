"""Two worker processes on loopback, each with less memory than the input takes."""

import ml_dtypes
import numpy as np
import pytest
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.testing.judge import judge

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

MEMORY_LIMIT = 600 << 20
ROWS, WIDTH, CHUNK_ROWS = 1 << 20, 320, 1 << 13


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {
        # A worker that is killed for its memory must fail the test, not be replaced.
        "distributed.scheduler.allowed-failures": 0,
        # One that paused, for what a first compilation takes, would never resume.
        "distributed.worker.memory.pause": False,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "temporary-directory": str(tmp_path_factory.mktemp("dask")),
    }
    places = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **places) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.exhaustive
def test_every_operator_gives_the_bits_that_it_gives_locally(client):
    for function, case in {each.values[0]: each.values for each in cases()}.values():
        call, inputs, attributes = drawn(function, case)
        lazy = function(*each_array(lambda x: da.from_array(x, 20), inputs), **attributes)
        (there,), (here,) = (dask.compute(lazy, scheduler=each) for each in (client, "synchronous"))
        assert judge(call, inputs, there) is None
        assert each_array(np.ndarray.tobytes, there) == each_array(np.ndarray.tobytes, here)


def test_bfloat16_travels_between_workers(client):
    ones = da.from_array(np.ones(1024, ml_dtypes.bfloat16), 100)
    y = ow.index_add(ones[:10].rechunk(1), da.zeros(1024, dtype=np.int32, chunks=100), ones, alpha=2)
    result = client.compute(y).result()
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [2048] + [1] * 9)


def test_a_workers_error_reaches_the_client(client):
    with pytest.raises(ow.IndexRangeError, match=r"gather: indices\[2:4\] holds 3 at position 1"):
        client.compute(
            ow.gather(da.ones(3, dtype=np.float32, chunks=1), da.arange(4, dtype=np.int32, chunks=2))
        ).result()


@pytest.mark.exhaustive
def test_an_input_larger_than_all_the_workers_memory(client):
    workers = set(client.nthreads())
    numbers = da.arange(ROWS, dtype=np.int32, chunks=CHUNK_ROWS)
    rows = (numbers % 7).astype(np.float32)[:, None] + da.arange(WIDTH, dtype=np.float32)
    assert len(workers) == 2
    assert rows.nbytes > 2 * MEMORY_LIMIT

    # Windows cross every chunk border, and every chunk adds to each of the target's eight.
    slots = 8 * 1021
    means = ow.avg_pool1d(rows, ksize=2, strides=1, pads=(1, 0), count_include_pad=True, axis=0)
    target = da.zeros((slots, WIDTH), dtype=np.float32, chunks=(1021, WIDTH))
    sums = ow.index_add(target, numbers * 37 % slots, means).compute(scheduler=client)

    values, ids = np.arange(ROWS) % 7, np.arange(ROWS) * 37 % slots
    shares = np.bincount(ids, np.convolve(values, [0.5, 0.5])[:-1])
    weights = np.bincount(ids, np.r_[0.5, np.ones(ROWS - 1)])
    np.testing.assert_array_equal(sums, shares[:, None] + weights[:, None] * np.arange(WIDTH))
    assert set(client.nthreads()) == workers

"""The default thread count, in processes that seem to have 64 CPUs."""

import os

import pytest
import threadpoolctl
from support.processes import run_python

import opwright as ow
from opwright.core import cpus


@pytest.fixture
def many_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "quotas", list)
    for name in ("OMP_NUM_THREADS", "OPWRIGHT_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    ow.set_num_threads(None)
    yield
    ow.set_num_threads(None)


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "400000 100000"}, [4, 1]),
        # A container sees its own group at the root, under the host's name for it.
        ("2:cpuset:/x\n1:cpu,cpuacct:/docker/f", {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, [2]),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, []),
        ("1:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "50000"}, [3]),
    ],
)
def test_quotas(memberships, files, expected, tmp_path):
    for name, text in (files | {"memberships": memberships, "cpu,cpuacct/cpu.cfs_period_us": "100000"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.quotas(tmp_path / "memberships", tmp_path) == expected
    assert cpus.quotas(tmp_path / "absent", tmp_path) == []


@pytest.mark.parametrize(("setting", "expected"), [("", 8), ("3", 3), (" 4,2", 4), ("99", 8), ("0", 8), ("all", 8)])
def test_the_quota_and_openmps_setting_are_obeyed(setting, expected, many_cpus, monkeypatch):
    monkeypatch.setattr(cpus, "quotas", lambda: [16, 8])
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert ow.get_num_threads() == expected
    monkeypatch.setenv("OPWRIGHT_NUM_THREADS", "20")
    assert ow.get_num_threads() == 20


def test_threadpoolctl_limits_and_restores(many_cpus, monkeypatch):
    with threadpoolctl.threadpool_limits(1):
        assert ow.get_num_threads() == 1
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert ow.get_num_threads() == 64
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert ow.get_num_threads() == 5


def test_a_limit_never_raises_the_count(many_cpus, monkeypatch):
    with threadpoolctl.threadpool_limits(16, user_api="opwright"):
        monkeypatch.setattr(cpus, "_share_of", lambda _: 2)  # As in a worker that is forked meanwhile.
        assert ow.get_num_threads() == 2


def test_a_limit_that_precedes_the_first_call_starts_no_thread():
    source = """
        import numpy as np, psutil, threadpoolctl
        import opwright as ow

        with threadpoolctl.threadpool_limits(1):
            before = psutil.Process().num_threads()
            ow.add(np.ones(1 << 21, np.float32), 1)
            print(psutil.Process().num_threads() - before)
        ow.add(np.ones(1 << 21, np.float32), 1)
        print(psutil.Process().num_threads() - before)
    """
    assert run_python(source, OPWRIGHT_NUM_THREADS=4).split() == ["0", "3"]


def count(_=None):
    return ow.get_num_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers must inherit the CPUs")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_a_data_loaders_workers_share_the_cpus(many_cpus):
    data = pytest.importorskip("torch.utils.data")
    assert list(data.DataLoader(range(2), num_workers=2, collate_fn=count, multiprocessing_context="fork")) == [32] * 2


def test_a_distributed_worker_has_its_own_count(many_cpus):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=3, dashboard_address=None) as client:
        assert (client.submit(count).result(), count()) == (3, 64)


def test_dasks_processes_have_one_thread_each(many_cpus):
    dask = pytest.importorskip("dask")
    assert dask.delayed(ow.get_num_threads)().compute(scheduler="processes", num_workers=1) == 1
    assert dask.delayed(ow.get_num_threads)().compute(scheduler="threads") == 64


def test_pytorchs_team_keeps_its_threads():
    pytest.importorskip("torch")
    source = """
        import psutil, torch
        import opwright as ow

        torch.set_num_threads(8)
        small, large, seen = torch.ones(1 << 18), torch.ones(1 << 20), set()
        for _ in range(20):
            assert ow.add(small, small).sum() == 1 << 19
            torch.sin(large)
            seen.add(frozenset(thread.id for thread in psutil.Process().threads()))
        print(len(seen))
    """
    assert run_python(source, OPWRIGHT_NUM_THREADS=3) == "1"

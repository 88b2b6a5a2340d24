"""The examples do their jobs."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from opwright.bench.jobs import example


@pytest.fixture
def lines_of(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_binary_search_finds_what_the_floats_do(lines_of):
    lines = lines_of("binary_search.py", "--documents=3000", "--queries=8")
    assert lines[0].startswith("Opwright") and lines[-1].startswith("exact floats")
    assert all(" ms " in line and float(line.split()[-1]) > 0.95 for line in lines)


def test_mask_coding_agrees_with_numpy(lines_of):
    ours, theirs = (line.rsplit(" ms ", 1)[1] for line in lines_of("mask_coding.py", "--masks=20", "--side=64"))
    assert ours == theirs
    assert int(ours.split()[-1]) > 0


@pytest.mark.parametrize("lazily", [False, True])
def test_the_climate_job_agrees_with_numpy(lazily):
    pytest.importorskip("xarray"), pytest.importorskip("dask")
    climate = example("climate.py")
    cube, regions = climate.temperatures(2, 12)
    values, months = cube.to_numpy().astype(float), cube.time.dt.month.to_numpy()
    climatology = np.stack([np.nanmean(values[months == month], 0) for month in range(1, 13)])
    anomalies = values - climatology[months - 1]
    masked = np.ma.masked_invalid(anomalies)
    regional = np.stack([masked[:, regions == region].mean(1).filled(np.nan) for region in range(24)], 1)
    results = climate.analyse(cube.chunk(time=365) if lazily else cube, regions)
    for found, expected in zip(results, (climatology, anomalies, regional), strict=True):
        assert hasattr(found, "compute") == lazily
        np.testing.assert_allclose(np.asarray(found), expected, atol=2e-4)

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


def test_binary_search_finds_what_scoring_every_document_does(lines_of):
    (line,) = lines_of("binary_search.py", "--documents=3000", "--queries=8")
    assert " ms " in line and float(line.split()[-1]) > 0.95


def test_binary_search_puts_the_few_allowed_rows_first():
    ours = example("binary_search.py")
    table, queries = ours.embeddings(300, 64, 2)
    scores, rows, _ = ours.search(queries, np.packbits(table > 0, axis=1), table, np.arange(300) % 100 == 7)
    exact = queries.astype(float) @ table[7::100].T
    assert rows.tolist() == [[*(7 + 100 * np.argsort(-each)), *[-1] * 7] for each in exact]
    np.testing.assert_allclose(scores, np.hstack([-np.sort(-exact), np.full((2, 7), -np.inf)]), atol=1e-2)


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


def test_the_h2o_queries_agree_with_pandas():
    pd = pytest.importorskip("pandas")
    h2o = example("h2o_queries.py")
    x = h2o.table(3000)
    x["id2"], x["id4"] = x.id2.cat.codes % 3, x.id4 % 4  # So that groups by two keys have several rows.

    def by(*keys):
        return x.groupby(list(keys), observed=True)

    answers = [
        by("id1").v1.sum(),
        by("id1", "id2").v1.sum(),
        by("id3").agg({"v1": "sum", "v3": "mean"}),
        by("id4")[["v1", "v2", "v3"]].mean(),
        by("id6")[["v1", "v2", "v3"]].sum(),
        by("id4", "id5").v3.agg(["median", "std"]),
        (by("id3").v1.max() - by("id3").v2.min()).rename("range"),
        by("id6").v3.nlargest(2).droplevel(1),
        by("id2", "id4")[["v1", "v2"]].apply(lambda rows: rows.v1.corr(rows.v2) ** 2).rename("r2"),
        by("id1", "id2", "id3", "id4", "id5", "id6").v3.agg(v3="sum", count="size"),
    ]
    for query, answer in zip(h2o.QUERIES, answers, strict=True):
        found = pd.DataFrame(query(x)).sort_values(answer.index.names, kind="stable", ignore_index=True)
        pd.testing.assert_frame_equal(
            found, answer.reset_index(), check_dtype=False, check_categorical=False, rtol=1e-9, atol=1e-12
        )


def test_the_recommender_learns(lines_of):
    pytest.importorskip("torch")
    losses = [float(line.split()[-1]) for line in lines_of("recommender.py", "--rows=500", "--batch=16", "--steps=5")]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]


def test_the_expert_block_agrees_with_running_every_expert():
    torch = pytest.importorskip("torch")
    experts = example("experts.py")
    x, router, gate_up, down = leaves = experts.inputs(20, 8, 4, 5)
    scores, chosen = (x @ router.T).topk(2)
    gate, up = (x @ gate_up.mT).chunk(2, -1)
    answers = (gate * gate.sigmoid() * up @ down.mT)[chosen, torch.arange(20)[:, None]]
    results = experts.block(*leaves, 2), (answers * scores.softmax(-1)[..., None]).sum(1)
    torch.testing.assert_close(
        *((y, *torch.autograd.grad(y.square().sum(), leaves)) for y in results), atol=1e-4, rtol=1e-4
    )


def test_voxel_pooling_agrees_with_numpy(lines_of):
    pytest.importorskip("torch")
    assert len(lines_of("voxel_pooling.py", "--points=300", "--features=4", "--clouds=2")) == 2
    voxels = example("voxel_pooling.py")
    positions, features = voxels.scan(np.random.default_rng(0), 300, 4)
    cells, means, maxima = (each.numpy() for each in voxels.pool(positions, features, 4.0))
    inside = (np.floor(positions.numpy() / 4) == cells[:, None]).all(-1)
    assert (inside.sum(0) == 1).all() and len(cells) < 200
    np.testing.assert_allclose(means, [features.numpy()[each].mean(0) for each in inside], rtol=1e-5)
    np.testing.assert_array_equal(maxima, [features.numpy()[each].max(0) for each in inside])

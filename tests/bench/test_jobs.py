import json
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from opwright.bench import jobs, timing
from opwright.bench.jobs import Program, Step, Timed
from opwright.cli.main import app


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "--jobs", *map(str, arguments)])


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "BRISK", timing.Pace(1, 0, 0))


@pytest.fixture
def with_a_peer_that_gives(monkeypatch):
    def install(*answer, needs=()):
        ours, peer = Program(lambda: ([2**60, 1], [np.nan, 1.0])), Program(lambda: answer)
        steps = [Step("made up", name, ours, {"peer": peer}) for name in ("first", "second")]
        job = SimpleNamespace(NEEDS=needs, steps=lambda small, seed: steps)
        monkeypatch.setattr(jobs, "job_named", lambda name: job)

    return install


def test_steps_are_chosen_by_name_and_written_out(with_a_peer_that_gives, tmp_path):
    with_a_peer_that_gives([2**60, 1], [np.nan, 1 + 1e-8])
    result = bench("climate", "--name", "s*", "--json", tmp_path / "jobs.json")
    assert result.exit_code == 0 and result.stdout.startswith("made up: second")
    (step,) = json.loads((tmp_path / "jobs.json").read_text())["cases"]
    assert step["ratio"] == step["peers"]["peer"] / step["seconds"]


def test_the_chart_has_a_bar_for_each_job(with_a_peer_that_gives, tmp_path):
    pytest.importorskip("matplotlib")
    with_a_peer_that_gives([2**60, 1], [np.nan, 1])
    assert bench("climate", "--chart", tmp_path / "jobs.svg").exit_code == 0
    assert (tmp_path / "jobs.svg").read_text().count(">made up ") == 1


@pytest.mark.parametrize(
    "answer", [([2**60 + 1, 1], [np.nan, 1]), ([2**60, 1], [0, 1]), ([2**60, 1], [[np.nan, 1]]), ([2**60, 1],)]
)
def test_another_result_stops_it(with_a_peer_that_gives, answer):
    with_a_peer_that_gives(*answer)
    result = bench("climate")
    assert result.exit_code == 1 and "peer gives another result" in result.output


def test_vectors_of_small_elements_are_judged_by_their_cosine():
    rows, signs = np.full((2, 400), 0.05), np.resize([1, -1], 400)

    def verify(error):
        peers = {"peer": Program(lambda: [rows + np.outer([0, error], signs)])}
        jobs.verify(Step("made up", "embed", Program(lambda: [rows]), peers, 0.04, least_cosine=0.99))

    verify(0.005)
    with pytest.raises(jobs.WrongResultError):
        verify(0.02)


def test_what_cannot_run_is_named(with_a_peer_that_gives):
    with_a_peer_that_gives(needs=["no_such_package"])
    assert "it needs no_such_package" in bench("climate").output
    for arguments in ["climate"], ["no_such_job"], ["--size", "mid"], ["--sweep"]:
        assert bench(*arguments).exit_code == 2


def test_a_job_is_measured_against_the_fastest_peer_at_each_step():
    steps = [Timed("job", "a", 1, {"x": 8, "y": 9}), Timed("job", "b", 6, {"x": 7, "y": 3})]
    assert [*jobs.summary(steps)] == [
        "job: 1.57x (geometric mean 2.00x, least 0.50x)",
        "all: geometric mean 1.57x, least 1.57x",
        "Target of a 2x geometric mean with no job below 1x: missed",
    ]


@pytest.mark.parametrize(("ratios", "verdict"), [((1, 4.1), "met"), ((0.9, 9), "missed")])
def test_one_slow_job_misses_the_target(ratios, verdict):
    *_, last = jobs.summary([Timed(f"job {ratio}", "step", 1, {"peer": ratio}) for ratio in ratios])
    assert last.endswith(verdict)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in jobs.names() if name != "minilm"])
def test_each_job_agrees_with_its_peers(name):
    """MiniLM would need the network, so `tests/models` runs its job on a smaller model."""
    for package in jobs.job_named(name).NEEDS:
        pytest.importorskip(package)
    result = bench(name, "--size", "tiny")
    assert result.exit_code == 0, result.output

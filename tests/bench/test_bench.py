import json
import runpy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright.bench import changing, checks, drawn, sweep, timing
from opwright.bench.interfaces import Contender, on_numpy
from opwright.bench.peers import with_numpy
from opwright.bench.suites import layers
from opwright.bench.workloads import Problem, function_for, suite_by_operator, swept_by
from opwright.cli.main import app

SUITES = suite_by_operator()


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)])


def timed(tmp_path, *arguments):
    result = bench(*arguments, "--json", tmp_path / "bench.json")
    assert result.exit_code == 0, result.output
    return json.loads((tmp_path / "bench.json").read_text())["cases"], result.stdout


def sample(operators, exhaustive):
    """By default, the last of each suite."""
    return list(operators if exhaustive else {SUITES[operator]: operator for operator in operators}.values())


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    for name in ("CAREFUL", "BRISK"):
        monkeypatch.setattr(timing, name, timing.Pace(1, 0, 0))


@pytest.mark.exhaustive(seed=[0])
@pytest.mark.parametrize("seed", [0, 1])
def test_every_workload_agrees_with_its_oracle_and_the_installed_peers(seed, tmp_path, exhaustive):
    chosen = sample([operator for operator, suite in SUITES.items() if operator in suite.REGIMES], exhaustive)
    cases, _ = timed(tmp_path, *chosen, "--size", "tiny", "--seed", seed)
    without_a_peer = set() if find_spec("torch") else {"fuse", "fuse_rows", "gather_reduce", *layers.REGIMES}
    assert {case["operator"] for case in cases} | without_a_peer & set(chosen) == set(chosen)
    assert all(case["ratio"] == min(case["peers"].values()) / case["seconds"] for case in cases)


def test_a_case_may_leave_out_an_optional_input(tmp_path):
    cases, _ = timed(tmp_path, "hamming_topk", "--size", "tiny")
    assert any(len(case["shapes"]) == 2 for case in cases)


@pytest.mark.parametrize("name", ["arrays: *, short", "molecules: *", "tokens: *, few rows", "layers: r*, few rows"])
def test_changing_shapes_agree_with_their_peers(name, tmp_path, monkeypatch):
    if not name.startswith("arrays"):
        pytest.importorskip("torch")
    monkeypatch.setattr(changing, "FEWEST_TURNS", 1)
    monkeypatch.setattr(changing, "LEAST_SECONDS", 0)
    cases, printed = timed(tmp_path, "--changing", "--name", name)
    assert all(case["ratio"] == min(case["peers"].values()) / case["seconds"] for case in cases)
    assert f"{len(cases)} cases" in printed


def test_the_model_labels_its_figures(tmp_path, exhaustive):
    chosen = [] if exhaustive else ["cumsum", "index_add"]
    cases, text = timed(tmp_path, *chosen, "--model", "--threads", 5, "--size", "tiny", "--name", "hard*")
    assert text.startswith("Modelled")
    assert len(cases) >= 5
    assert all(0 < case["modelled_chain_seconds"] <= 1.001 * case["modelled_work_seconds"] for case in cases)
    assert bench("--threads", 5).exit_code == bench("--model", "--sweep").exit_code == 2


def test_the_chart(tmp_path):
    result = bench("unpack", "--size", "mid", "--name", "stereo*", "--chart", tmp_path / "chart.svg")
    assert "geometric mean" in result.stdout
    assert "unpack" in (tmp_path / "chart.svg").read_text()


def test_a_result_that_differs_from_a_peers_is_not_timed(monkeypatch):
    monkeypatch.setattr(checks, "_MOST_JUDGED", 0)
    monkeypatch.setattr(with_numpy, "to_numpy", lambda y: y[::-1].copy())
    result = bench("compare_and_bitpack", "--size", "tiny")
    assert result.exit_code == 1
    assert "another result" in result.output


def test_the_gpu_script_still_imports():
    pytest.importorskip("triton")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/check-gpu"))
    assert "index_add" in script["OPERATORS"]


class TestSweep:
    def test_a_few_draws_take_every_value_of_every_factor(self):
        cases = [case for case in sweep.cases("sum", "numpy", 3, 6) if case.size == "tiny"]
        problems = [case.problem() for case in cases]
        assert {problem.arrays[0].itemsize for problem in problems} == {1, 2, 4, 8}
        assert {case.position for case in cases} == set(drawn.POSITIONS)
        assert {case.one_thread for case in cases} == {False, True}
        assert {case.layout for case in cases} == set(drawn.LAYOUTS)
        assert [each.arrays[0].flags.c_contiguous for each in problems] == [case.layout == "dense" for case in cases]
        assert len({problem.arrays[0].shape for problem in problems}) == 6

    @pytest.mark.parametrize("layout", sorted(set(drawn.LAYOUTS)))
    def test_a_layout_keeps_the_values(self, layout):
        x = np.arange(24).reshape(2, 3, 4)
        np.testing.assert_array_equal(drawn.laid_out(Problem((x,)), layout).inputs[0], x)

    def test_on_plain_dtypes_every_peer_runs_and_agrees(self, exhaustive):
        """The sweep itself lets a peer sit out, which could hide a broken idiom."""
        for operator in sample(sorted(SUITES.keys() - {"fuse", "fuse_rows"}), exhaustive):
            dtypes = [name for names in swept_by(SUITES[operator])[operator][1] for name in names]
            for case in sweep.cases(operator, "numpy", 1, 3 if exhaustive else 1):
                if case.size == "tiny":
                    plain = case._replace(layout="dense", dtype="float32" if "float32" in dtypes else dtypes[-1])
                    problem = replace(plain.problem(), drawn=False)
                    race = on_numpy.race(ow.with_backend(function_for(operator), "reference"), problem)
                    assert checks.checked_rivals(operator, problem, race, race.ours.results()) == race.rivals

    def test_a_wrong_result_is_caught_though_peers_may_differ(self):
        problem = Problem((np.ones((3, 4), np.float32),), {"axis": 0}, drawn=True)
        race = on_numpy.race(ow.sum, problem)._replace(
            rivals={"inexact": Contender(lambda: np.ones(4, "f"), np.asarray)}
        )
        assert list(checks.checked_rivals("sum", problem, race, [np.full(4, 3, "f")])) == ["inexact"]
        with pytest.raises(checks.WrongResultError):
            checks.checked_rivals("sum", problem, race, [np.full(4, 2, "f")])

    @pytest.mark.exhaustive(interface=["torch", "jax", "dask", "command"])
    @pytest.mark.parametrize("interface", ["numpy", "graph", "torch", "jax", "dask", "command"])
    def test_it_ranks_the_worst(self, interface, tmp_path):
        pytest.importorskip({"graph": "numpy", "command": "onnx"}.get(interface, interface))
        arguments = "--size", "tiny", "--draws", 3, "--interface", interface, "--name", "*dense"
        cases, text = timed(tmp_path, "flip", "--sweep", *arguments)
        worst = min(cases, key=lambda case: case["ratio"])
        assert text.partition("Tiny, by ratio\n")[2].startswith(f"flip: {worst['name']} (tiny)")

    @pytest.mark.exhaustive
    def test_cases_with_one_thread_run_in_a_process_of_their_own(self, tmp_path):
        threads = ow.get_num_threads()
        arguments = "--size", "tiny", "--draws", 3, "--interface", "numpy", "--name", "*1 thread"
        assert len(timed(tmp_path, "flip", "--sweep", *arguments)[0]) == 1
        assert ow.get_num_threads() == threads

"""An operator that one file outside the package declares gets everything, with its name in no table."""

import importlib
import pickle
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright as ow
from opwright import cann, scalar
from opwright.backends import cpu
from opwright.cli.main import app
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.tables.leeway import foreign_expectations
from opwright.testing import check_case
from opwright.testing.judge import compare

X = np.array([-200, 0, 200], np.float32)
Y, SLOPES = [-200, np.float32(-np.log(2)), 0], [1, 0.5, 0]


@pytest.fixture(scope="module")
def own():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        yield importlib.import_module("my_operator").log_sigmoid
    del FUNCTIONS["log_sigmoid"], sys.modules["my_operator"]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_its_generic_cases(own, backend):
    for case in ow.declaration(own).cases:
        check_case(own, case.only("float32"), backend)


def test_it_fuses_and_its_graph_is_differentiated_pickled_and_saved(own, tmp_path):
    assert ow.fuse(lambda x: own(x) * 2).graph(X).explain() == "y0: float32[3] = log_sigmoid + multiply"
    graph = ow.Graph()
    x = graph.input("x", (None,))
    graph.output(graph.gradients(graph.output(own(x), "y"), x), "slopes")
    pytest.importorskip("onnx")
    graph.save(tmp_path / "own.onnx")
    for each in (pickle.loads(pickle.dumps(graph)), ow.load(tmp_path / "own.onnx")):
        assert [y.tolist() for y in each.run({"x": X}, backend="reference").values()] == [Y, SLOPES]


def test_on_each_frameworks_arrays(own):
    torch, jax, da = map(pytest.importorskip, ("torch", "jax", "dask.array"))
    assert torch.vmap(torch.func.grad(own))(torch.tensor(X)).tolist() == SLOPES
    assert jax.jit(jax.vmap(jax.grad(own)))(X).tolist() == SLOPES
    assert own(da.from_array(X, 2)).compute().tolist() == Y


def test_the_commands_describe_export_and_test_it(own, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "within 3 ULP" in run("ops", "log_sigmoid")
    run("cann", "export", "LogSigmoid", "--out", tmp_path / "cann")
    assert cann.check(cann.read(tmp_path / "cann")) == []
    run("cases", "log_sigmoid", "--count", 16, "--out", tmp_path / "table.csv")
    run("test", tmp_path / "table.csv")


@pytest.mark.parametrize(("ulps", "passes"), [(6, True), (12, False)])
def test_another_kernel_gets_the_leeway_of_an_approximated_function(own, ulps, passes):
    x = np.zeros(1, np.float32)
    expected = foreign_expectations(ow.declaration(own).check({"x": ow.Spec((1,), "float32")}), [x])
    ((mismatch, _),) = compare(expected, [np.float32([Y[1] + ulps * 2.0**-24])])
    assert (mismatch is None) == passes


def test_an_edited_formula_meets_no_stale_kernel():
    def results(factor):
        @scalar.function(lambda x: x * factor)
        def times(x):
            return x * factor

        spec, out = ow.Spec((3,), "float32", "x"), np.empty_like(X)
        loop = pickle.loads(pickle.dumps(Map(times(scalar.element(spec)), spec)))
        cpu.prepare(loop, [X], None)(X, out)
        return out.tolist()

    assert [results(2), results(3)] == [[-400, 0, 400], [-600, 0, 600]]


@pytest.mark.filterwarnings("error")
def test_it_fuses_when_it_is_reached_through_a_partial(own):
    fused = ow.fuse(partial(lambda functions, x: functions.own(x), SimpleNamespace(own=own)))
    assert fused(X).tolist() == Y and fused.graph(X).nodes

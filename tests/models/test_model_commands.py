"""`opwright run` and `opwright inspect`."""

import ml_dtypes
import numpy as np
import pytest
from models.support import onnx_file
from typer.testing import CliRunner

import opwright as ow
from opwright.cli.main import app

pytest.importorskip("onnx")

CHAIN = "g (float[n, 2] x) => (float[n, 2] y) { t = Neg (x) y = Abs (t) }"


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def x(tmp_path):
    np.save(tmp_path / "x=1.npy", np.asfortranarray(np.float32([[1, -2], [3, 4]]).astype(">f4")))
    return f"x={tmp_path / 'x=1.npy'}"


def test_run_writes_each_output(x, tmp_path):
    result = command("run", onnx_file(tmp_path, CHAIN), "--input", x, "--out", tmp_path / "new" / "out")
    assert result.exit_code == 0 and "y: float32[2, 2]" in result.stdout
    assert np.load(tmp_path / "new" / "out" / "y.npy").tolist() == [[1, 2], [3, 4]]


def test_names_lead_nowhere_outside_the_folder(tmp_path):
    graph, out = ow.Graph(), tmp_path / "out"
    names = ["../up", f"{tmp_path}/absolute", "..", "a/b", "a%2Fb", "link", "x" * 400, "x" * 401, "\x1b[2J"]
    for place, name in enumerate(names):
        graph.output(graph.constant(place), name)
    graph.save(tmp_path / "m.onnx")
    out.mkdir()
    (out / "link.npy").symlink_to(tmp_path / "target")
    result = command("run", tmp_path / "m.onnx", "--out", out)
    assert result.exit_code == 0 and "\x1b" not in result.stdout
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "out"]
    assert sorted(np.load(each).item() for each in out.iterdir()) == list(range(len(names)))


def test_bfloat16_goes_through_npy_files(tmp_path):
    model = onnx_file(tmp_path, "g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity (x) }")
    np.save(tmp_path / "x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert command("run", model, "--input", f"x={tmp_path / 'x.npy'}", "--out", tmp_path).exit_code == 0
    assert np.load(tmp_path / "y.npy").view(ml_dtypes.bfloat16).tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "lacks 'x'"),
        (["--input", "x"], "NAME=FILE.npy"),
        (["--input", "q=double.npy"], "such as"),
        (["--input", "x=gone.npy"], "No such file"),
        (["--input", "x=~nobody-at-all/x.npy"], "No such file"),
        (["--input", "x=double.npy"], "has dtype float64"),
        (["--input", "x=double.npy"] * 2, "given twice"),
        (["--input", "x=pickled.npy"], "not a .npy file of numbers"),
        (["--input", "x=cut.npy"], "not a .npy file of numbers"),
        (["--input", "x=model.onnx"], "not a .npy file of numbers"),
    ],
)
def test_run_refuses_and_writes_nothing(given, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("double.npy", np.ones((2, 2)))
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "double.npy").read_bytes()[:-1])
    result = command("run", onnx_file(tmp_path, CHAIN), *given, "--out", "out")
    assert result.exit_code == 2 and message in " ".join(result.stderr.replace("│", "").split())
    assert not (tmp_path / "out").exists()


def test_inspect_shows_nodes_shapes_and_fusions(x, tmp_path):
    result = command("inspect", onnx_file(tmp_path, CHAIN))
    assert result.exit_code == 0 and "t: float32[?, 2] = negative(x)" in result.stdout and "--input x=" in result.stdout
    (kernel,) = command("inspect", tmp_path / "model.onnx", "--input", x).stdout.partition("Kernels:\n")[2].splitlines()
    assert "negative" in kernel and "abs" in kernel


def test_inspect_shows_what_is_unsupported_in_its_place(tmp_path):
    result = command("inspect", onnx_file(tmp_path, "g (float[3, 2, 2] x) => (float[3] y) { t = Det (x) y = Abs (t) }"))
    assert result.exit_code == 1
    assert "y: float32[3] = abs(t)" in result.stdout and "Unsupported:\n  operator Det (Det node 't')" in result.stdout

"""Saved graphs are valid ONNX, and come back as they were."""

import ml_dtypes
import numpy as np
import pytest
from models.support import FIXTURES, onnx_file, results, saved_and_loaded
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.models.errors import UnsupportedError
from opwright.testing.judge import flatten

onnx = pytest.importorskip("onnx")


def version_1():
    """What fixtures/saved_version_1.onnx holds. That file is never written again."""
    graph = ow.Graph()
    x, ids, free = graph.input("x", (None, 8)), graph.input("ids", (None,), "int32"), graph.input("free", None, "int64")
    graph.output(ow.compare_and_bitpack(x - np.float32([1] * 8), 0.1), "bits")
    pooled = graph.name(ow.avg_pool1d(x, ksize=4, ceil_mode=True), "pooled")
    sums = graph.output(ow.group_reduce(pooled, ids, size=2, reduce="max", fill=-1.5), "sums")
    graph.output(graph.gradients(pooled * graph.stop_gradient(pooled), x)[:, ::4], "slope")
    graph.output(ow.adjacent_difference(free, y_dtype="int64"), "flags")
    graph.output(ow.pack([sums.astype("bfloat16")[0], np.ones(2, ml_dtypes.bfloat16)]), "halves")
    graph.output(ow.flip(graph.constant(np.array([1 + 2j, 3], ml_dtypes.complex32))), "complex")
    graph.output(ow.maximum(free.astype("uint64"), 2**64 - 2) % 7, "large")
    return graph


@pytest.mark.parametrize("made", ["then", "now"])
def test_version_1_opens(made, tmp_path):
    graph = ow.load(FIXTURES / "saved_version_1.onnx") if made == "then" else saved_and_loaded(version_1(), tmp_path)
    assert {name: (x.shape, x.dtype.name) for name, x in graph.inputs.items()} == {
        "x": ((None, 8), "float32"),
        "ids": ((None,), "int32"),
        "free": (None, "int64"),
    }
    assert set(graph.names) == set(version_1().names)
    assert [each.spec for each in graph.outputs.values()] == [each.spec for each in version_1().outputs.values()]
    assert results(graph, x=[range(8)], ids=[0], free=[[4, 4, -1]]) == {
        "bits": [[0b00111111]],
        "sums": [[1.5, 5.5], [-1.5, -1.5]],
        "slope": [[0.375, 1.375]],
        "flags": [[0, 0, 1]],
        "halves": [[1.5, 5.5], [1, 1]],
        "complex": [3, 1 + 2j],
        "large": [[0, 0, 1]],
    }


def groups_of_version_1():
    """What release 1ff413c saved as fixtures/saved_groups_version_1.onnx. That file is never written again."""
    graph = ow.Graph()
    small, maps = graph.input("small", (None,), "int8"), graph.input("maps", (None,))
    ids = graph.input("ids", (None,), "int32")
    graph.output(ow.group_reduce(small, ids, size=3), "sum")
    graph.output(ow.group_reduce(small.astype("uint8"), ow.Groups(ids, size=3), reduce="prod") // 2, "prod")
    graph.output(ow.group_reduce(small, ids, size=3, reduce="mean", skip_nan=True), "mean of integers")
    for reduce in ("mean", "min", "var"):
        graph.output(ow.group_reduce(maps, ids, size=3, reduce=reduce, skip_nan=True), reduce)
    graph.output(ow.group_reduce(maps, ow.Groups(ids, size=3), reduce="max", skip_nan=True), "max")
    graph.output(ow.group_reduce(maps, ids, size=3, reduce="mean", skip_nan=True, fill=-9), "filled")
    graph.output(graph.gradients(graph.outputs["var"], maps), "slope")
    return graph


def test_group_defaults_of_version_1_are_kept(tmp_path):
    feeds = {"small": np.int8([100, 100, 3]), "maps": [1, 3, np.nan], "ids": [0, 0, 1]}
    then = {"sum": [-56, 3, 0], "prod": [8, 1, 0], "mean of integers": [100, 3, 0]}
    then |= {"mean": [2, 0, 0], "min": [1, 0, 0], "var": [1, 0, 0], "max": [3, 0, 0]}
    now = {name: [values[0], np.nan, np.nan] for name, values in then.items()}
    now |= {"sum": [200, 3, 0], "prod": [5000, 1, 0], "mean of integers": [100, 3, np.nan]}
    same = {"filled": [2, -9, -9], "slope": [-1, 1, 0]}
    old = ow.load(FIXTURES / "saved_groups_version_1.onnx")
    for graph in (old, saved_and_loaded(old, tmp_path)):
        assert [graph.outputs[name].dtype.name for name in ("sum", "prod")] == ["int8", "uint8"]
        assert results(graph, **feeds) == then | same
    np.testing.assert_equal(results(saved_and_loaded(groups_of_version_1(), tmp_path), **feeds), now | same)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_every_operator_comes_back_to_the_same_bits(dtype, tmp_path):
    graph, feeds = ow.Graph(), {}

    def fed(array):
        feeds[name := f"x{len(feeds)}"] = array
        return graph.input(name, array.shape, array.dtype)

    for each in cases():
        _, inputs, attributes = drawn(*each.values, dtype)
        for place, value in enumerate(flatten(each.values[0](*each_array(fed, inputs), **attributes))):
            graph.output(value, f"{each.id}:{place}")
    before, after = (g.run(feeds, backend="reference") for g in (graph, saved_and_loaded(graph, tmp_path)))
    bits = [{name: (y.dtype, y.shape, y.tobytes()) for name, y in each.items()} for each in (before, after)]
    assert [name for name in before if bits[0][name] != bits[1][name]] == []


def test_a_gradient_that_waits_for_the_run_survives(tmp_path):
    graph = ow.Graph()
    x = graph.input("x", (None,))
    graph.output(graph.gradients(ow.group_reduce(x, [0, 0], size=1, reduce="var", ddof=1), x), "slope")
    assert results(saved_and_loaded(graph, tmp_path), x=[1, 3]) == {"slope": [-2, 2]}


def test_names_survive(tmp_path):
    graph = ow.Graph()
    x, _ = graph.input("a/b:0 é", (2,)), graph.input("unused", ())
    for name, value in {"same": x, "y": -x, "again": -x, "opwright.value.0": x + 1, "c": graph.constant(5)}.items():
        graph.output(value, name)
    graph.name(x * 2, "aside")
    loaded = saved_and_loaded(graph, tmp_path)
    assert (list(loaded.inputs), list(loaded.outputs)) == (list(graph.inputs), list(graph.outputs))
    assert set(loaded.names) == set(graph.names)
    assert results(loaded, **{"a/b:0 é": [1, 2]}) == results(graph, **{"a/b:0 é": [1, 2]})


def test_another_runtime_runs_a_graph_of_standard_operators(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    graph, weights = ow.Graph(), np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)
    x = graph.input("x", (None, 4))
    left, right = ow.split(ow.gelu(x @ weights + 0.1), num=2, axis=1)
    mixed = ow.where(left > 0.25, ow.tanh(left), ow.square(right) / 3)
    joined = ow.pad(ow.concat([mixed, ow.matmul(x, weights.T, transpose_x2=True)], axis=1), pads=(0, 0, 1, 0), value=2)
    graph.output(ow.softmax(joined.reshape(-1, 2, 5)).mean(axis=1).T.astype("float64"), "y")
    graph.save(tmp_path / "m.onnx")
    feeds = {"x": np.arange(12, dtype=np.float32).reshape(3, 4) / 5 - 1}
    (theirs,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, feeds)
    np.testing.assert_allclose(theirs, graph.run(feeds, backend="reference")["y"], rtol=1e-5)


def test_a_repeating_constant_is_stored_once(tmp_path):
    graph = ow.Graph()
    for dtype in (np.int8, ml_dtypes.complex32):
        graph.output(graph.constant(np.broadcast_to(np.array([1, 2], dtype), (5000, 2))), dtype.__name__)
    assert results(saved_and_loaded(graph, tmp_path)) == results(graph)
    assert (tmp_path / "saved.onnx").stat().st_size < 1000


def test_a_large_model_keeps_its_constants_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("opwright.models.writer.MOST_INSIDE", 3000)
    graph = ow.Graph()
    graph.output(graph.constant(np.arange(500)) + np.arange(500, dtype=np.int32), "y")
    assert results(saved_and_loaded(graph, tmp_path)) == {"y": list(range(0, 1000, 2))}
    assert {each.name: each.stat().st_size < 1000 for each in tmp_path.iterdir()} == {
        "saved.onnx": True,
        "saved.onnx.data": False,
    }


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr("opwright.models.writer.MOST_INSIDE", 0)
    monkeypatch.setattr("opwright.models.writer._write_outside", fail)
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    graph = ow.Graph()
    graph.output(graph.constant(np.arange(500)), "y")
    with pytest.raises(OSError, match="full"):
        graph.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_what_cannot_be_saved(tmp_path):
    graph = ow.Graph()
    dates = graph.input("dates", (2,), "datetime64[s]")
    with pytest.raises(ow.OpError, match="no outputs"):
        graph.save(tmp_path / "m.onnx")
    graph.output(dates, "same")
    with pytest.raises(TypeError, match="datetime64"):
        graph.save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_from_a_later_release_is_refused(tmp_path):
    model = onnx.load(FIXTURES / "saved_version_1.onnx")
    next(each for each in model.graph.node if each.op_type == "pack").op_type = "novel"
    with pytest.raises(UnsupportedError, match=r"operator ai\.opwright\.novel"):
        ow.load(onnx_file(tmp_path, model))
    model.opset_import[1].version = 3
    with pytest.raises(UnsupportedError, match=r"version 3 of domain ai\.opwright, from a later release"):
        ow.load(onnx_file(tmp_path, model))

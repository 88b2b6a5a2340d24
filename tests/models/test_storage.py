"""Large tensors: read once from a model's file, or mapped from the files beside it."""

import os
import pickle
import threading
import tracemalloc

import numpy as np
import onnx
import psutil
import pytest
from models.support import onnx_file, onnx_model, results
from onnx import numpy_helper

import opwright as ow
from opwright.models.from_onnx import storage

TABLE = np.arange(1 << 19, dtype=np.float32).reshape(-1, 2)
ROWS = np.int64([0, -1])
PICKED = {"y": TABLE[ROWS].tolist()}


def lookup(table=TABLE):
    model = onnx_model("g (int64[n] rows) => (float[n, 2] y) { y = Gather(table, rows) }")
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    return model


def with_data_outside(folder, offset=0):
    (tensor,) = (model := lookup()).graph.initializer
    (folder / "model.onnx.data").write_bytes(bytes(offset) + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "model.onnx.data", offset)
    tensor.ClearField("raw_data")
    return onnx_file(folder, model)


def loaded_with_peak(path, **options):
    ow.load(path)  # Imports are not counted.
    tracemalloc.start()
    try:
        return ow.load(path, **options), tracemalloc.get_traced_memory()[1] / TABLE.nbytes
    finally:
        tracemalloc.stop()


def test_data_inside_is_read_once(tmp_path):
    graph, peak = loaded_with_peak(path := onnx_file(tmp_path, lookup()))
    path.write_bytes(b"")
    assert peak < 1.2 and results(graph, rows=ROWS) == PICKED


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.uint64, np.complex64])
def test_large_and_small_tensors_keep_their_places(dtype, tmp_path):
    rng, model = np.random.default_rng(0), onnx_model("g () => (float y) <float y = {1}> {}")
    arrays = {f"t{size}": rng.integers(0, 3, size).astype(dtype) for size in (20_001, 3, 16_384, 0, 70_000)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    found = ow.load(onnx_file(tmp_path, model)).run({}, [*arrays], backend="reference")
    np.testing.assert_equal(found, arrays)


def test_a_large_tensor_of_the_wrong_length_is_refused(tmp_path):
    (model := lookup()).graph.initializer[0].dims[0] += 1
    with pytest.raises(ow.OpError, match="'table' is damaged"):
        ow.load(onnx_file(tmp_path, model))
    (path := onnx_file(tmp_path, lookup())).write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(ow.OpError, match="cut short"):
        ow.load(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_model_can_come_through_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[lookup().SerializeToString()], daemon=True).start()
    assert results(ow.load(path), rows=ROWS) == PICKED


@pytest.mark.parametrize(("offset", "mmap", "copies"), [(0, True, 0), (12, True, 0), (3, True, 1), (0, False, 1)])
def test_data_outside_is_mapped_if_it_is_aligned(offset, mmap, copies, tmp_path):
    graph, peak = loaded_with_peak(with_data_outside(tmp_path, offset), mmap=mmap)
    assert round(peak) == copies and graph.run({"rows": ROWS})["y"].tolist() == PICKED["y"]
    assert results(pickle.loads(pickle.dumps(graph)), rows=ROWS) == PICKED


@pytest.mark.parametrize("most_inside", [0, 1 << 30])
def test_a_graph_can_be_saved_over_the_files_that_it_maps(most_inside, tmp_path, monkeypatch):
    monkeypatch.setattr("opwright.models.writer.MOST_INSIDE", most_inside)
    graph = ow.load(path := with_data_outside(tmp_path, 12))
    graph.save(path)
    again = ow.load(path)
    other = ow.Graph()
    other.output(other.constant(-np.arange(500)), "y")
    other.save(path)
    assert results(graph, rows=ROWS) == results(again, rows=ROWS) == PICKED
    assert results(ow.load(path)) == results(other)


def test_data_that_cannot_be_replaced_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr("opwright.models.writer.MOST_INSIDE", 0)
    monkeypatch.setattr("opwright.core.system.can_replace", lambda path: not path.exists())
    ow.load(path := with_data_outside(tmp_path)).save(path)
    assert {each.name for each in tmp_path.iterdir()} == {"model.onnx", "model.onnx.data", "model.onnx.1.data"}
    assert results(ow.load(path), rows=ROWS) == PICKED


def test_few_files_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MOST_MAPS", 2)
    model = lookup()
    model.graph.initializer.extend(numpy_helper.from_array(TABLE + place, f"t{place}") for place in range(3))
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    graph = ow.load(path)
    assert sum(each.path.startswith(str(tmp_path)) for each in psutil.Process().open_files()) <= 2
    np.testing.assert_array_equal(graph.run({}, "t2", backend="reference")["t2"], TABLE + 2)

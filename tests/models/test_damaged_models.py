"""A damaged file gets a clear error, and a model reads nothing outside its folder."""

import gzip
import os
import random
import sys
from contextlib import suppress

import numpy as np
import pytest
from models.support import FIXTURES, const, listed, node, onnx_file, onnx_model, placeholder, results, tf_file

import opwright as ow

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")

NEGATED = "g () => (float[2] y) <float[2] w = {1, 2}> { y = Neg (w) }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("# nothing", "no nodes"),
        ('node { name: "a"', "cannot be read"),
        pytest.param("node { " + "attr { value { func { " * 5000, "nested too deeply", id="nesting"),
        (node("a", "Neg", "b"), "reads 'b', which nothing gives"),
        (node("a", "Neg", "b") + node("b", "Neg", "a"), "depends on its own result"),
        (placeholder("a") * 2, "no name of its own"),
        (placeholder("a") + node("b", "Neg", "a:1"), "one of the 1 results"),
        (placeholder("a") + node("b", "Add", "a"), "Add node 'b': its inputs and attributes do not fit"),
        (placeholder("a") + node("b", "Unpack", "a", num=f"i: {2**40}"), "num is"),
        (listed("a", "DT_FLOAT", (2**30, 2**30), "float_val: [1, 2]"), "fits in this machine's memory"),
        (listed("a", "DT_FLOAT", (-1,), ""), "sizes of 0 or more"),
        (listed("a", "DT_FLOAT", (2,), 'tensor_content: "abc"'), "has 3 bytes"),
        (listed("a", "DT_FLOAT", (2,), "float_val: [1, 2, 3]"), "lists 3 elements"),
        (const("one", 1) + const("far", 2**50) + node("b", "Range", "one", "far", "one"), "memory"),
    ],
)
def test_a_damaged_graph_def(text, message, tmp_path):
    with pytest.raises(ow.OpError, match=message) as refusal:
        ow.load(path := tf_file(tmp_path, text))
    assert str(refusal.value).startswith(str(path))


@pytest.mark.parametrize("name", ["model.onnx", "model.pb"])
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\nsize 90387606\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html><title>model.onnx</title>", "a web page"),
        (gzip.compress(b"\x08\x0a"), "a gzip archive"),
        (b"PK\x03\x04\x14\x00", "a zip archive"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
    ],
    ids=["lfs", "html", "gzip", "zip", "hdf5"],
)
def test_another_kind_of_file_is_named(content, kind, name, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ow.OpError, match=f"the file is {kind}"):
        ow.load(tmp_path / name)


def functions(count, body):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    defined = (
        f"{header} F{n} (x) => (y) {{ {body.format(n + 1) if n < count else 'y = Neg (x)'} }}" for n in range(count + 1)
    )
    return "g (float[2] x) => (float[2] y) { y = local.F0 (x) }" + " ".join(defined)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[2] x) => (float[2] y) { y = Neg (q) }", "'q', which nothing gives"),
        ("g (float[2] x) => (float[2] y) { q = Neg (x) }", "output is 'y', which nothing gives"),
        ("g (float[2] x) => (float[2] y) { y = Neg (q) q = Neg (y) }", "depends on its own result"),
        ("g (float[2] x) => (float[2] y) { y = Neg (x) y = Abs (x) }", "given twice"),
        ("g () => (float y) <float w = {1}, float w = {2}> { y = Neg (w) }", "'w' is given twice"),
        ("g (float[2] x) => (float[2] y) { y = Elu <alpha = 1.0, alpha = 2.0> (x) }", "'alpha' is given twice"),
        ("g (float[2] x) => (float y) { y = ReduceSum <keepdims = 2> (x) }", "attribute keepdims=2"),
        ("g (float[2] x) => (float[2] y) { y = Add (x) }", "Add node 'y': the node is invalid"),
        ("g (float[2] x, int32[2] i) => (float[2] y) { y = Add (x, i) }", "is invalid"),
        ("g (float[2] x, float[3] z) => (float[2] y) { y = Add (x, z) }", "Add node 'y'"),
        ("g (float[2] x) => (float[2] y) { y = absent.Op (x) }", "one that the model imports"),
        ("g () => (float[] y) <float[3] w = {1, 2}> { y = Neg (w) }", "tensor 'w' is damaged"),
        (f"g () => (float[] y) <float[{2**50}] w = {{1}}> {{ y = Neg (w) }}", "memory"),
        (f"g () => (float[] y) <int64[1] s = {{{2**50}}}> {{ y = ConstantOfShape (s) }}", "memory"),
        pytest.param(functions(1, "y = local.F0 (x)"), "call themselves", id="recursion"),
        pytest.param(functions(30, "t = local.F{0} (x) y = local.F{0} (t)"), "expand to", id="doubling"),
    ],
)
def test_a_damaged_onnx_model(text, message, tmp_path):
    with pytest.raises(ow.OpError, match=message):
        ow.load(onnx_file(tmp_path, text, domains=', "local": 1'))


def test_a_model_that_is_cut_short_anywhere(tmp_path):
    content = onnx_model(NEGATED).SerializeToString()
    for length in range(len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ow.OpError):
            ow.load(tmp_path / "cut.onnx")


def test_changed_bytes_raise_nothing_but_op_errors(tmp_path):
    from google.protobuf import text_format
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    nodes = placeholder("x", (2, 2)), const("a", 1, "int32"), node("y", "Split", "a", "x", num_split="i: 2")
    graph_def = text_format.Parse("".join(nodes), GraphDef()).SerializeToString()
    chance = random.Random(0)
    for content in [graph_def, (FIXTURES / "saved_version_1.onnx").read_bytes()] * 200:
        changed = bytearray(content)
        changed[chance.randrange(len(changed))] = chance.randrange(256)
        (tmp_path / "model.pb").write_bytes(changed)
        with suppress(ow.OpError):
            str(ow.load(tmp_path / "model.pb"))


def test_a_long_chain_needs_no_deep_stack(tmp_path):
    chain = [node(f"n{place}", "Identity", f"n{place + 1}") for place in range(3000)]
    assert results(ow.load(tf_file(tmp_path, *chain, const("n3000", 1)))) == {"n0": 1}


def with_external_data(folder, location, **entries):
    model = onnx_model(NEGATED)
    (tensor,) = model.graph.initializer
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return onnx_file(folder, model)


@pytest.fixture
def folder(tmp_path):
    (inside := tmp_path / "model" / "parts").mkdir(parents=True)
    for path in (inside / "data", tmp_path / "outside"):
        np.float32([1, 2, 3]).tofile(path)
    (inside / "link").symlink_to(tmp_path / "outside")
    (inside / "up").symlink_to(tmp_path)
    (inside / "loop").symlink_to(inside / "loop")
    os.mkfifo(inside / "pipe")
    return inside.parent


def test_external_data_inside_the_folder(folder, monkeypatch):
    with_external_data(folder, "parts/data", offset=4, length=8)
    monkeypatch.chdir(folder)
    assert results(ow.load("model.onnx")) == {"y": [-2, -3]}


@pytest.mark.parametrize("location", ["../outside", "parts/../../outside", "parts/link", "parts/up/outside", None])
def test_external_data_outside_the_folder(location, folder):
    with pytest.raises(ow.OpError, match="inside the model's own folder"):
        ow.load(with_external_data(folder, location or folder.parent / "outside"))


@pytest.mark.parametrize(
    ("location", "entries"),
    [
        *((location, {}) for location in ("", "gone", "parts/pipe", "parts/loop", "a\0b", "x" * 5000)),
        *(("parts/data", entries) for entries in ({"offset": 8}, {"offset": -4}, {"length": 2**60}, {"offset": "x"})),
    ],
    ids=range(10),
)
def test_external_data_that_cannot_be_read(location, entries, folder):
    with pytest.raises(ow.OpError, match="tensor 'w'"):
        ow.load(with_external_data(folder, location, **entries))


def hugging_face_cache(root, location, part=""):
    """The path of a model that is a link to a blob, as its data is."""
    (blobs := root / "blobs").mkdir()
    snapshot = root / "snapshots" / "0123" / part
    (snapshot / "weights").mkdir(parents=True)
    with_external_data(blobs, location).rename(blobs / "aa")
    (blobs / "inner").mkdir()
    for path in (blobs / "bb", blobs / "inner" / "cc", root / "outside"):
        np.float32([1, 2]).tofile(path)
    targets = {
        "model.onnx": "aa",
        "data": "bb",
        "weights/data": "bb",
        "all": ".",
        "deep": "inner/cc",
        "out": "../outside",
    }
    for name, target in (targets | {"../sibling": "bb"}).items():
        (snapshot / name).symlink_to(os.path.relpath(blobs / target, (snapshot / name).parent))
    return snapshot / "model.onnx"


@pytest.mark.parametrize(("location", "part"), [("data", ""), ("./data", "onnx"), ("weights/data", "onnx")])
def test_external_data_in_a_hugging_face_cache(location, part, tmp_path, monkeypatch):
    path = hugging_face_cache(tmp_path, location, part)
    monkeypatch.chdir(path.parent)
    assert results(ow.load(path)) == results(ow.load("model.onnx")) == {"y": [-1, -2]}


@pytest.mark.parametrize("location", ["out", "deep", "all/bb", "../sibling", "../../blobs/bb", None])
def test_a_linked_model_reaches_no_other_file(location, tmp_path):
    with pytest.raises(ow.OpError, match="inside the model's own folder"):
        ow.load(hugging_face_cache(tmp_path, location or tmp_path / "blobs" / "bb"))


def test_a_saved_model_is_told_from_a_frozen_graph(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x00")
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(ow.OpError, match="SavedModel"):
            ow.load(path)


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    path = onnx_file(tmp_path, NEGATED)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install 'opwright\[onnx\]'"):
        ow.load(path)

"""What ONNX's node tests leave out: old opsets, functions, branches, defaults and refusals."""

import numpy as np
import pytest
from models.support import assert_close, onnx_file, onnx_model, results, saved_and_loaded

import opwright as ow
from opwright.models.errors import UnsupportedError

onnx = pytest.importorskip("onnx")

IMAGE, LINE = (2, 4, 5, 6), (2, 3, 7)


@pytest.mark.parametrize(
    ("opset", "body", "shapes"),
    [
        (11, "y = Softmax <axis = 1> (a)", [LINE]),
        (11, "y = Hardmax (a)", [LINE]),
        (7, "y = Clip <min = -0.5> (a)", [LINE]),
        (9, "y = Slice <starts = [1], ends = [1000], axes = [2]> (a)", [LINE]),
        (9, "y = Pad <pads = [0, 1, -1, 0, 0, 2], value = 3.0> (a)", [LINE]),
        (9, "p, y = Split <axis = 2, split = [3, 4]> (a)", [LINE]),
        (9, "y, i = TopK <k = 2, axis = 1> (a)", [LINE]),
        (11, "u = Unsqueeze <axes = [-1, 0]> (a) y = Squeeze <axes = [0]> (u)", [LINE]),
        (11, "y = ReduceSum <axes = [0, -1], keepdims = 0> (a)", [LINE]),
        (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (a)', [IMAGE]),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 2.5}> () y = Resize (a, s)", [IMAGE]),
        (
            21,
            "s = Constant <value_ints = [-100]> () k = Constant <value_ints = [-1]> () y = Slice (a, s, s, k, k)",
            [LINE],
        ),
        (
            21,
            "y = Conv <group = 2, strides = [2, 1], pads = [1, 0, 0, 2], dilations = [1, 2]> (a, b, c)",
            [IMAGE, (6, 2, 2, 3), (6,)],
        ),
        (21, 'y = Conv <group = 3, auto_pad = "SAME_LOWER", strides = [2]> (a, b)', [LINE, (6, 1, 4)]),
        (21, "y = Conv (a, b)", [IMAGE, (3, 4, 1, 1)]),
        (
            21,
            "y = ConvTranspose <group = 2, strides = [2, 3], pads = [1, 0, 0, 2], output_padding = [1, 2]> (a, b)",
            [IMAGE, (4, 3, 2, 2)],
        ),
        (21, "p, i = MaxPool <kernel_shape = [2, 3], strides = [2, 1]> (a) y = Cast <to = 1> (i)", [IMAGE]),
        (21, "y = AveragePool <kernel_shape = [3], strides = [3], pads = [1, 0], ceil_mode = 1> (a)", [LINE]),
        (21, 'y = Einsum <equation = "b...i,bjk,ji"> (a, b, c)', [LINE, (2, 4, 1), (4, 7)]),
    ],
)
def test_a_node_agrees_with_onnx_runtime(opset, body, shapes, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    feeds = {
        name: np.random.default_rng(0).standard_normal(shape, np.float32)
        for name, shape in zip("abc", shapes, strict=False)
    }
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    model = onnx_model(f"g ({inputs}) => (float[] y) {{ {body} }}", opset)
    (expected,) = runtime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_close(ow.load(onnx_file(tmp_path, model)).run(feeds, backend="reference")["y"], expected, 1e-5, 1e-5)


def test_sizes_that_are_computed_wait_for_the_run(tmp_path):
    text = """g (float[batch, 2, 3] x) => (float[batch, 6] y) <int64[1] rest = {-1}> {
        size = Shape <end = 1> (x)
        shape = Concat <axis = 0> (size, rest)
        y = Reshape (x, shape)
    }"""
    graph = ow.load(onnx_file(tmp_path, text))
    for batch in (1, 3):
        assert graph.run({"x": np.ones((batch, 2, 3), np.float32)}, ["y"])["y"].shape == (batch, 6)


def test_an_initializer_that_is_an_input_is_a_default(tmp_path):
    graph = ow.load(onnx_file(tmp_path, "g (float[2] x, float k = {2}) => (float[2] y) { y = Mul (x, k) }"))
    assert list(graph.inputs) == ["x"]
    assert results(graph, x=[1, 2]) == {"y": [2, 4]}
    assert results(graph, x=[1, 2], k=3) == {"y": [3, 6]}


def test_a_branch_is_chosen_as_the_graph_runs(tmp_path):
    text = """g (bool c, float[2] x) => (float[n] y) {
        y = If (c) <
            then_branch = t () => (float[2] a) { a = local.Scaled <by = 3.0> (x) },
            else_branch = e () => (float[4] b) { s = local.Scaled (x) b = Concat <axis = 0> (s, x) }>
    }
    <domain: "local", opset_import: ["": 21]>
    Scaled <by: float = 10.0> (x) => (y) { k = Constant <value_float: float = @by> () y = Mul (x, k) }"""
    loaded = ow.load(onnx_file(tmp_path, text, domains=', "local": 1'))
    for graph in (loaded, saved_and_loaded(loaded, tmp_path)):
        assert results(graph, c=True, x=[1, 2]) == {"y": [3, 6]}
        assert results(graph, c=False, x=[1, 2]) == {"y": [10, 20, 1, 2]}


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_initializers(indices, tmp_path):
    model = onnx_model("g () => (float[2, 2] y) { y = Neg (w) }")
    values, places = (
        onnx.numpy_helper.from_array(np.float32([5, 6]), "w"),
        onnx.numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    assert results(ow.load(onnx_file(tmp_path, model))) == {"y": [[0, -5], [-6, 0]]}


@pytest.mark.parametrize(("operator", "indices"), [("Gather", [-3]), ("GatherND", [[0, 2]]), ("GatherElements", [[2]])])
def test_an_index_out_of_range_is_an_error(operator, indices, tmp_path):
    graph = ow.load(onnx_file(tmp_path, f"g (float[2, 2] x, int64[] i) => (float[] y) {{ y = {operator} (x, i) }}"))
    with pytest.raises(IndexError, match=f"{operator} node 'y'"):
        results(graph, x=[[1, 2], [3, 4]], i=indices)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    text = """g (bool c, complex64[2] z, float[2, 2] x, string[1] s) => (float[] y) {
        a = Det (x)
        b = Cast <to = 17> (a)
        d = Relu <leak = 1> (x)
        e = Pad <mode = "mirror"> (x, b)
        f = vendor.Fancy (e)
        w = Where (c, z, z)
        y = If (c) <then_branch = t () => (float[] p) { p = Bernoulli (x) },
                    else_branch = e () => (float[] q) { q = Neg (x) }>
    }"""
    with pytest.raises(UnsupportedError) as refusal:
        ow.load(onnx_file(tmp_path, text, domains=', "vendor": 1'))
    assert list(refusal.value.found) == [
        "dtype string",
        "operator Det",
        "dtype float8e4m3fn",
        "attribute leak of Relu",
        "attribute mode='mirror' of Pad",
        "operator vendor.Fancy",
        "Where on dtype bool and complex64",
        "operator Bernoulli",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "operator Add in opset 6"), (99, "opset 99 of ai.onnx")])
def test_an_opset_outside_the_tables_is_refused(opset, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        ow.load(onnx_file(tmp_path, "g (float[2] x) => (float[2] y) { y = Add (x, x) }", opset=opset))


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 5), (5, 4), (), (4,)),
        ((3, 5), (5, 3), (3,), ()),
        ((2, 3, 5), (2, 5, 4), (2, 3, 1), (2, 1, 4)),
        ((3, 5), (2, 5, 4), (1,), None),
        ((3, 5), (5, 4), None, (1,)),
        ((5,), (5, 4), (), (4,)),
        ((3, 5), (5,), (3,), ()),
        ((3, 0), (0, 4), (), ()),
    ],
)
@pytest.mark.parametrize("dtypes", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_an_integer_product_subtracts_its_zero_points(shapes, dtypes, onnx_node):
    rng = np.random.default_rng(0)
    given = [x if x is None else rng.integers(256, size=x).astype(t) for x, t in zip(shapes, dtypes * 2, strict=True)]
    a, b, a_zero, b_zero = (np.int32(0 if x is None else x) for x in given)
    expected = (a - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)) @ (b - b_zero)
    np.testing.assert_array_equal(onnx_node("MatMulInteger", *given), expected, strict=True)


def test_a_quantised_layer_multiplies_bytes_and_finds_its_range_with_its_rows(tmp_path):
    rng, model = (
        np.random.default_rng(0),
        onnx_model("""
    g (float[40, 64] x) => (int32[40, 8] y) <int8 none = {0}> {
        wave = Sin(x)
        bytes, scale, zero = DynamicQuantizeLinear(wave)
        y = MatMulInteger(bytes, weights, zero, none)
    }"""),
    )
    weights, x = rng.integers(-128, 128, (64, 8), np.int8), rng.uniform(-0.5, 2, (40, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    graph = ow.load(onnx_file(tmp_path, model))
    assert "= sin + min + max\n" in graph.explain() and "sum" not in graph.explain()
    found = graph.run({"x": x}, ["wave", "bytes", "scale", "zero", "y"], backend="reference")
    assert found["scale"] == np.ptp(found["wave"]) / 255 and np.ptp(found["bytes"]) == 255
    np.testing.assert_array_equal(found["y"], (np.int32(found["bytes"]) - found["zero"]) @ weights, strict=True)

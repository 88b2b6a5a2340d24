"""Imported models whose sizes change from run to run."""

import gc
import tracemalloc

import numpy as np
import pytest
from models.support import const, node, onnx_file, onnx_model, placeholder, tf_file
from onnx import numpy_helper
from support.replays import planned_afresh, rehearsals

import opwright as ow
from opwright.backends.cpu.runtime import replay

# What an exporter writes for positions, a mask, heads and a mean.
ATTENTION = """
attention (float[batch, length, 8] x, float[batch, length] mask) => (float[batch, 8] y, int64[3] shape)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[2] heads = {2, 4},
 int64[1] any = {-1}, int64[1] two = {2}, int64[2] inner = {1, 2}> {
    shape = Shape(x)
    batch = Gather(shape, zero)
    length = Gather(shape, one)
    batches = Unsqueeze(batch, first)
    lengths = Unsqueeze(length, first)
    counted = Range(zero, length, one)
    learned = Gather(table, counted)
    cut = Slice(table, first, lengths, first)
    placed = Sum(x, learned, cut)
    split = Concat<axis = 0>(batches, lengths, heads)
    parts = Reshape(placed, split)
    queries = Transpose<perm = [0, 2, 1, 3]>(parts)
    keys = Transpose<perm = [0, 2, 3, 1]>(parts)
    scores = MatMul(queries, keys)
    wanted = Concat<axis = 0>(batches, any, lengths, lengths)
    rank = Shape(wanted)
    ones = ConstantOfShape<value = int64[1] {1}>(rank)
    open = Equal(wanted, any)
    full = Where(open, ones, wanted)
    spread = Unsqueeze(mask, inner)
    masks = Expand(spread, full)
    causal = Trilu<upper = 0>(masks)
    masked = Add(scores, causal)
    weights = Softmax(masked)
    mixed = MatMul(weights, queries)
    elements = ReduceProd(shape)
    per_row = Div(elements, batches)
    flat = Concat<axis = 0>(batches, per_row)
    rows = Reshape(mixed, flat)
    back = Reshape(rows, shape)
    total = ReduceSum<keepdims = 0>(back, second)
    count = Cast<to = 1>(length)
    root = Sqrt(count)
    y = Div(total, root)
}"""


def attention(folder):
    model = onnx_model(ATTENTION)
    table = np.random.default_rng(0).standard_normal((300, 8)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    return ow.load(onnx_file(folder, model))


def feeds_for(batch, length):
    rng = np.random.default_rng(length)
    return {"x": rng.random((batch, length, 8), np.float32), "mask": rng.random((batch, length), np.float32)}


def from_tensorflow(folder):
    nodes = [
        placeholder("x", (None, None, 8)),
        placeholder("mask", (None, None)),
        *(const(name, each, "int32") for name, each in [("zero", 0), ("one", 1), ("a", [1]), ("b", [2]), ("any", -1)]),
        node("shape", "Shape", "x"),
        node("length", "StridedSlice", "shape", "a", "b", "a", shrink_axis_mask="i: 1"),
        node("sizes", "Pack", "any", "length", N="i: 2"),
        node("rows", "Reshape", "x", "sizes"),
        node("counted", "Range", "zero", "length", "one"),
        node("picked", "GatherV2", "rows", "counted", "one"),
        node("zeros", "ZerosLike", "picked"),
        node("y", "AddV2", "picked", "zeros"),
    ]
    return ow.load(tf_file(folder, *nodes))


def convolution(folder):
    model = onnx_model("""
    filtered (float[batch, length, 8] x, float[batch, length] mask) => (float[batch, 2, ?] y, int64[3] shape) {
        channels = Transpose<perm = [0, 2, 1]>(x)
        y = Conv<strides = [2], auto_pad = "SAME_UPPER">(channels, filters)
        shape = Shape(y)
    }""")
    filters = np.random.default_rng(0).standard_normal((2, 8, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(filters, "filters"))
    return ow.load(onnx_file(folder, model))


def bits(graph, feeds):
    return [(each.shape, each.tobytes()) for each in graph.run(feeds, ["y", "shape"]).values()]


@pytest.mark.parametrize("load", [attention, convolution, from_tensorflow])
def test_a_model_gives_the_bits_of_fresh_plans(load, tmp_path):
    rng, graph = np.random.default_rng(0), load(tmp_path)
    feeds = [feeds_for(int(rng.integers(1, 4)), int(np.exp(rng.uniform(0, 5.7)))) for _ in range(25)]
    found = [bits(graph, each) for each in feeds]
    with planned_afresh():
        graph = load(tmp_path)
        assert found == [bits(graph, each) for each in feeds]


@pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")
@pytest.mark.parametrize("load", [attention, convolution, from_tensorflow])
def test_sizes_pass_through_shape_arithmetic_as_symbols(load, tmp_path):
    graph = load(tmp_path)
    for length in (*range(33, 48, 2), 32, 48):
        bits(graph, feeds_for(2, length))
    with rehearsals() as found:
        for length in range(34, 47, 2):
            bits(graph, feeds_for(2, length))
    assert not found


def test_a_folded_constant_is_kept_once(tmp_path):
    """A float range fixes the length, so each has a script."""
    model = onnx_model("""
    scaled (float[length] x) => (float[length] y) <float zero = {0}, float one = {1}> {
        size = Size(x)
        length = Cast<to = 1>(size)
        steps = Range(zero, length, one)
        places = Cast<to = 7>(steps)
        widened = CastLike(table, x)
        flat = Expand(widened, shape)
        y = Gather(flat, places)
    }""")
    table = np.ones(1 << 18, np.int8)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(table.shape), "shape"))
    graph = ow.load(onnx_file(tmp_path, model))
    for length in (2, 3):
        graph.run({"x": np.ones(length, np.float32)})
    tracemalloc.start()
    try:
        for length in range(4, 14):
            assert graph.run({"x": np.ones(length, np.float32)})["y"].tolist() == [1] * length
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 3 * 4 * table.size
    finally:
        tracemalloc.stop()

"""Tracing, and what fuses."""

import pickle
import tracemalloc
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.loops import Map
from opwright.testing.judge import flatten

RNG = np.random.default_rng(0)
X, ROW = RNG.standard_normal((4000, 64), "float32"), RNG.standard_normal(64, "float32")
SOURCES, TARGETS = RNG.integers(50, size=(2, 4000)).tolist()


def messages(x, row):
    return ow.index_add(x[:50], TARGETS, ow.multiply(ow.gather(x, SOURCES), row))


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x, row: ow.tanh(x * 2 + row) * x, ["multiply + add + tanh + multiply"]),
        (lambda x, row: ow.compare_and_bitpack(x - row, 0), ["subtract + compare_and_bitpack"]),
        (messages, ["slice", "gather + multiply + index_add"]),
        (lambda x, row: ow.sum(ow.square(x - row), axis=1), ["subtract + square + sum"]),
        (lambda x, row: ow.avg_pool1d(abs(x), ksize=64), ["abs + avg_pool1d"]),
        (lambda x, row: ow.adjacent_difference(x > row), ["greater + adjacent_difference"]),
        (lambda x, row: (ow.exp(x), (x + 1) * (x + 1))[1], ["add + multiply"]),
    ],
)
def test_what_fuses_stores_nothing_and_keeps_its_bits(function, kernels):
    fused = ow.fuse(function)
    assert [line.partition(" = ")[2] for line in fused.graph(X, ROW).explain().splitlines()] == kernels
    result = fused(X, ROW)
    assert result.tobytes() == function(X, ROW).tobytes()
    forget_blocks()
    tracemalloc.start()
    fused(X, ROW)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < result.nbytes * 1.1 + X.nbytes / 2


def test_constants_fold():
    graph = ow.Graph()
    graph.output(graph.input("x", (64,)) * ow.cumsum(abs(graph.constant(ROW))), "y")
    assert graph.explain() == "y: float32[64] = multiply"


def test_a_long_graph_reuses_its_buffers():
    @ow.fuse
    def flipped(x):
        for _ in range(20):
            x = ow.flip(x, axis=0)
        return x

    forget_blocks()
    tracemalloc.start()
    result = flipped(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(result, X)
    assert peak < 2.5 * X.nbytes


def test_a_chain_of_thousands_of_nodes():
    def chain(x):
        for _ in range(1500):
            x = (x + 1) ^ x
        return x

    x = np.arange(5, dtype="int32")
    assert ow.fuse(chain)(x).tolist() == chain(x).tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_operator_rounds_to_its_dtype(dtype):
    x = ow.astype(np.array([1.0]), dtype=dtype)
    assert ow.fuse(lambda x: (x + 4096) - 4096)(x).tolist() == [0]


def test_a_function_is_traced_once_for_each_signature():
    traces = []

    @ow.fuse
    def scaled(x, factor=1):
        traces.append((x.shape, x.dtype.name, factor))
        return x * factor

    for _ in range(2):
        assert scaled(np.ones(2, "int32")).tolist() == [1, 1]
        assert scaled(np.ones(4, "int32")[::2]).tolist() == [1, 1]
        assert scaled(np.ones(2, "int32"), 1.0).dtype == np.float64
        assert np.signbit(scaled(np.ones(1), factor=-0.0)) and not np.signbit(scaled(np.ones(1), factor=0.0))
    assert len(traces) == 4


Pair = namedtuple("Pair", "low high")


@ow.fuse
def spread(batch):
    return {"range": Pair(batch["x"].min(), batch["x"].max()), "name": batch["name"], "parts": [ROW]}


def test_arguments_and_results_may_be_nested():
    result = pickle.loads(pickle.dumps(spread))({"x": np.array([3, 1, 2]), "name": "a"})
    assert (result["range"], result["name"]) == (Pair(1, 3), "a")
    assert np.array_equal(result["parts"][0], ROW)
    assert ow.fuse(lambda x: spread({"x": x + 1, "name": ""})["range"].high)(np.array([3, 1])) == 4
    with pytest.raises(ow.DTypeError, match="unhashable"):
        spread({"x": X, "name": set()})


def test_no_graph_value_escapes_in_a_result():
    result = ow.fuse(lambda batch: OrderedDict(y=batch["x"]))(OrderedDict(x=ROW))
    assert (type(result), result["y"].tolist()) == (OrderedDict, ROW.tolist())
    with pytest.raises(ow.DTypeError, match="a result is a SimpleNamespace"):
        ow.fuse(lambda x: [SimpleNamespace(y=x)])(ROW)


def test_numpys_functions_trace_as_ours():
    assert np.array_equal(ow.fuse(lambda x: ROW - np.arctan(np.abs(x)))(X), ROW - ow.atan(abs(X)))


def test_groups_are_arguments_like_any_other():
    means = ow.fuse(lambda x, groups: ow.group_reduce(x * 2, groups, reduce="mean"))
    x = np.array([1.0, 2.0, 5.0])
    assert means(x, ow.Groups([1, 0, 1], size=2)).tolist() == [4, 6]
    assert means(x, ow.Groups([1, 1, 0], size=2)).tolist() == [10, 3]
    assert len(means.graph(x, ow.Groups([1, 0, 0], size=2)).inputs) == 4


def loss(x, row):
    return ow.sum(ow.square(ow.tanh(messages(x, row))))


def test_on_pytorch_tensors_with_gradients_of_any_order():
    torch = pytest.importorskip("torch")
    inputs = [torch.tensor(each, requires_grad=True) for each in (X[:60] / 50, ROW)]

    def derivatives(function):
        y = function(*inputs)
        first = torch.autograd.grad(y, inputs, create_graph=True)
        return y, first, torch.autograd.grad(first[1].sum(), inputs)

    torch.testing.assert_close(derivatives(ow.fuse(loss)), derivatives(loss), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(torch.func.grad(ow.fuse(loss))(*inputs), derivatives(loss)[1][0])
    compiled = torch.compile(lambda *inputs: ow.fuse(loss)(*inputs), backend="eager")
    with torch.no_grad():
        assert compiled(*inputs) == ow.fuse(loss)(*inputs) == loss(*inputs)


def test_gradients_flow_through_complex_tensors():
    torch = pytest.importorskip("torch")
    z = torch.tensor([[1j, 2], [3, 4j]], requires_grad=True)
    y = ow.fuse(lambda z: ow.flip(z.T, axis=0))(z)
    assert torch.autograd.grad(y, z, y.detach())[0].tolist() == z.tolist()


def test_on_jax_arrays():
    jax = pytest.importorskip("jax")
    x, row = jax.numpy.asarray(X[:60] / 50), jax.numpy.asarray(ROW)
    assert ow.fuse(loss)(x, row) == loss(np.asarray(x), ROW)
    np.testing.assert_allclose(jax.jit(jax.grad(ow.fuse(loss)))(x, row), jax.grad(loss)(x, row), rtol=1e-5, atol=1e-6)


def test_on_dask_arrays():
    da = pytest.importorskip("dask.array")
    lazy = ow.fuse(lambda x, row: ow.compare_and_bitpack(x - row + ROW, 0))(da.from_array(X, 1000), ROW)
    assert isinstance(lazy, da.Array)
    assert np.array_equal(lazy.compute(), np.packbits(X - ROW + ROW > 0, axis=1))


def streaming_cases():
    for each in cases():
        call, _, _ = drawn(*each.values)
        if not isinstance(loop := call.lower(), Map) and any(x.size for x in getattr(loop, "streamed", ())):
            yield each


@pytest.mark.parametrize(("function", "case"), list(streaming_cases()))
def test_a_loop_that_computes_its_inputs_gives_the_same_bits(function, case):
    _, inputs, attributes = drawn(function, case)
    graph = ow.Graph()
    values = each_array(lambda x: ow.maximum(value := graph.input(str(id(x)), x.shape, x.dtype), value), inputs)
    outputs = flatten(function(*values, **attributes))
    assert f"maximum + {function.__name__}" in graph.explain(outputs)
    results = graph.run({str(id(x)): x for x in flatten(tuple(inputs)) if isinstance(x, np.ndarray)}, outputs)
    assert [y.tobytes() for y in results.values()] == [y.tobytes() for y in flatten(function(*inputs, **attributes))]


@pytest.mark.parametrize(
    ("edges", "nodes", "width", "dtype"),
    [
        *((9, 4, 1, "float32"), (90_000, 300, 1, "float32"), (40_000, 2000, 3, "float32")),
        *((30_000, 3000, 16, "float32"), (5000, 900, 70, "float32"), (5000, 900, 70, "float16")),
    ],
)
@pytest.mark.parametrize("in_order", [False, True])
def test_gather_scale_scatter_keeps_its_bits(edges, nodes, width, dtype, in_order):
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal(shape).astype(dtype) for shape in ((nodes, width), (edges, 1)))
    sources, targets = rng.integers(nodes, size=(2, edges))
    targets = np.sort(targets) if in_order else targets

    def propagate(x, sources, targets, weights):
        messages = ow.gather(x, sources)
        return ow.index_add(x, targets, ow.multiply(*((weights, messages) if in_order else (messages, weights))))

    fused = ow.fuse(propagate)
    assert fused(x, sources, targets, weights).tobytes() == propagate(x, sources, targets, weights).tobytes()
    for bad in (sources, targets):
        bad[-1] = nodes
        with pytest.raises(ow.IndexRangeError, match=f"indices holds {nodes} at position {edges - 1}"):
            fused(x, sources, targets, weights)
        bad[-1] = 0

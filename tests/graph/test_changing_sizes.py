"""One trace and one program serve all sizes, and give the bits of a run that is planned afresh."""

import gc
import json
import math
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from support.replays import planned_afresh, rehearsals

import opwright as ow
from opwright.backends.cpu.runtime import replay

replayed = pytest.mark.skipif(not replay.IS_ON, reason="nothing is replayed")

X = np.arange(24, dtype=np.float32).reshape(4, 6)
SIZES = [5, 9, 3, 40, 17, 2, 9, 300, 64, 33]


def as_tensor(array):
    return pytest.importorskip("torch").from_numpy(array)


def rows(count, width=4, dtype=np.float32):
    return np.random.default_rng(count).standard_normal((count, width)).astype(dtype)


def python_functions_run_by(call):
    call()
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return [name for name in names[1:] if not name.startswith("_as_")]


@replayed
def test_fused_functions_and_graphs_are_replayed():
    scale = np.arange(6, dtype=np.float32)
    fused = ow.fuse(lambda x, *, power: (ow.sum(x * scale, axis=1) + power, x + power))
    assert python_functions_run_by(lambda: fused(X, power=1)) == ["__call__", "guards"]
    for power in (1, 2, 1):
        total, shifted = fused(X + 1, power=power)
        np.testing.assert_array_equal(total, (X + 1) @ scale + power)
        np.testing.assert_array_equal(shifted, X + 1 + power)
    graph = ow.Graph()
    graph.output(graph.input("a", X.shape, "float32") - graph.input("b", X.shape, "float32"), "y")
    for first, second, sign in [("a", "b", 1), ("b", "a", -1)] * 2:
        np.testing.assert_array_equal(graph.run({first: 2 * X, second: X})["y"], sign * X)
    assert python_functions_run_by(lambda: graph.run({"a": X, "b": X})) == ["run", "_asked"]


def test_a_run_in_stages_may_be_repeated():
    def doubled_above(x, least):
        return ow.compress(x, x > least) * 2

    x, fused, graph = np.arange(6, dtype=np.float32), ow.fuse(doubled_above), ow.Graph()
    graph.output(doubled_above(graph.input("x", x.shape, "float32"), 2), "y")
    for each in (x, x, x + 1, x - 9, x):
        np.testing.assert_array_equal(fused(each, 2), each[each > 2] * 2)
        np.testing.assert_array_equal(graph.run({"x": each})["y"], each[each > 2] * 2)


def _updated(x):
    y = x * 2
    y[1:, :2] = 0
    return y


USES_OF_SIZES = {
    "none": lambda x: ow.tanh(x * 2).sum(1),
    "operand": lambda x: (x / x.shape[0], x.shape[0] * x, x.shape[0] - x, x + (x.shape[0] // 2 + 1)),
    "shape": lambda x: x.reshape(x.shape[0] * 2, -1).T,
    "slice": lambda x: x[1:] - x[: x.shape[0] - 1] + x[-1],
    "result": lambda x: {"rows": x.shape[0], "shape": x.shape, "x": x + 1},
    "width": lambda x: x * x.shape[1] ** -0.5 / math.sqrt(x.shape[1]),
    "mean": lambda x: x - x.mean(0),
    "update": _updated,
    "stages": lambda x: ow.compress(x, x[:, 0] > 0, axis=0).sum(0) * x.shape[0],
}


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict | tuple):
        for pair in zip(*(each.values() if isinstance(each, dict) else each for each in (got, expected)), strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("convert", [np.asarray, as_tensor], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", USES_OF_SIZES)
def test_a_function_is_traced_once_for_all_sizes(name, convert):
    traces, function = [], USES_OF_SIZES[name]
    fused = ow.fuse(lambda x: (traces.append(None), function(x))[1])
    for count in (size + 4 for size in SIZES):
        assert_same(fused(convert(rows(count))), function(convert(rows(count))))
    assert len(traces) == 1


@replayed
@pytest.mark.parametrize("convert", [np.asarray, as_tensor], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", USES_OF_SIZES)
def test_new_sizes_in_a_known_regime_are_not_rehearsed(name, convert):
    fused, x = ow.fuse(USES_OF_SIZES[name]), convert(rows(140))
    for count in range(100, 140, 3):
        fused(x[:count])
    with rehearsals() as found:
        for count in range(101, 136, 3):
            fused(x[:count])
    assert not found


def test_an_integer_argument_is_a_size_too():
    traces = []

    @ow.fuse
    def totals(x, ids, *, size):
        traces.append(None)
        return ow.group_reduce(x * 2, ids, size=size) / size, size + 1

    for count in SIZES:
        x, ids = rows(count + 400), np.arange(count + 400) % count
        assert_same(totals(x, ids, size=count), (ow.group_reduce(x * 2, ids, size=count) / count, count + 1))
    assert len(traces) == 1


def test_branches_on_sizes_stay_right():
    traces, offsets = [], {"few": 1.0, "many": 2.0}

    def function(x):
        traces.append(None)
        if x.shape[0] < 10:
            return x + offsets["few"]
        return x.sum(0) if x.shape[0] % 2 else x * offsets["many"]

    fused, sizes = ow.fuse(function), np.random.default_rng(0).integers(2, 20, 60).tolist()
    results = [fused(rows(count)) for count in sizes]
    assert len(traces) == 3
    for count, result in zip(sizes, results, strict=True):
        assert_same(result, function(rows(count)))
    offsets["many"] = 3.0
    for count in sizes:
        assert_same(fused(rows(count)), function(rows(count)))


TABLE = rows(400)
FIXING = {
    "len": lambda x: x / len(x),
    "loop": lambda x: sum(x[row] for row in range(min(x.shape[0], 6))),
    "root": lambda x: x * x.shape[0] ** -0.5,
    "ufunc": lambda x: x * np.sqrt(x.shape[0]),
    "promotion": lambda x: (x * (x.shape[0] * np.int64(2)), x + np.where(True, np.float32(1), x.shape[0])),
    "new array": lambda x: x + np.arange(x.shape[0], dtype=np.float32)[:, None],
    "outside rows": lambda x: x + TABLE[: x.shape[0]],
    "text": lambda x: (x, f"{x.shape}", json.JSONEncoder().encode(x.shape[0])),
    "type": lambda x: x + (type(x.shape[0]) is int),
}


@pytest.mark.filterwarnings("ignore:.*runs unfused")
@pytest.mark.parametrize("name", FIXING)
def test_python_may_do_anything_with_a_size(name):
    fused = ow.fuse(FIXING[name])
    for count in SIZES[:4] * 2:
        got, expected = fused(rows(count)), FIXING[name](rows(count))
        assert got[1:] == expected[1:] if name == "text" else assert_same(got, expected) is None


def test_a_function_that_fixes_a_size_keeps_many_traces():
    traces = []
    fused = ow.fuse(lambda x: (traces.append(None), x / len(x))[1])
    for count in [*range(1, 101)] * 3:
        assert fused(np.ones(count))[0] == 1 / count
    assert len(traces) == 100


def test_pytorch_gets_plain_integers_where_it_needs_them():
    torch = pytest.importorskip("torch")
    calls = []

    def function(x):
        calls.append(x.shape[0])
        return x + torch.arange(x.size(0))[:, None] * torch.tensor(x.shape[1])

    fused = ow.fuse(function)
    results = [fused(torch.from_numpy(rows(count))) for count in (3, 5, 3)]
    assert calls == [3, 5]
    for result in results:
        assert_same(result, function(torch.from_numpy(rows(len(result)))))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bool"])
def test_a_size_is_an_operand_as_any_integer_is(dtype):
    torch = pytest.importorskip("torch")
    fused = ow.fuse(function := lambda x: x + x.shape[0])
    for count in (5, 255, 2049, 7):
        x = np.ones(count, dtype)
        assert_same(fused(torch.from_numpy(x)), function(torch.from_numpy(x)))
        if dtype == "uint8" and count > 255:
            with pytest.raises(OverflowError):
                fused(x)
        else:
            assert_same(fused(x), function(x))


def test_no_symbol_reaches_the_user():
    torch = pytest.importorskip("torch")
    log, seen = [], {}

    @ow.fuse
    def function(x, y):
        log.append((x.shape, [x.shape[0] + 1]))
        seen[x.shape[0]] = x.shape[1]
        return x + y

    function(rows(3), rows(3))
    function(torch.ones(2, 4), torch.ones(4))
    assert json.dumps([log, seen]) == '[[[[3, 4], [4]], [[2, 4], [3]]], {"3": 4, "2": 4}]'
    assert type(log[1][0]) is torch.Size
    with pytest.raises(ow.ShapeError, match=r"has shape \(6, 4\).*\(5, 4\)"):
        function(torch.ones(5, 4), torch.ones(6, 4))


def test_each_run_checks_its_feeds():
    graph = ow.Graph()
    graph.output(graph.input("x", (None, 4)) + graph.input("y", (None, 1)), "z")
    for count in SIZES:
        graph.run({"x": rows(count), "y": rows(count, 1)})
    with pytest.raises(ow.ShapeError, match=r"x has shape \(5, 3\)"):
        graph.run({"x": rows(5, 3), "y": rows(5, 1)})
    with pytest.raises(ow.ShapeError, match=r"\(6, 1\)"):
        graph.run({"x": rows(5), "y": rows(6, 1)})


def layers(x, weight, ids, depth):
    for _ in range(depth):
        y = ow.softmax(x @ weight, axis=-1)
        x = ow.index_add(x, ids, ow.gather(y, ids) * 0.5) - ow.mean(y, axis=0)
    return (x * x).mean()


def series(rng, length):
    """Sizes on both sides of the borders between strategies, threads and allocators."""
    return [0, 1, *np.exp(rng.uniform(0, 9.5, length)).astype(int).tolist(), 1]


def bits(arrays):
    return [(each.shape, np.asarray(each).tobytes()) for each in arrays]


@pytest.mark.parametrize("depth", [1, 3])
def test_a_graph_gives_the_bits_of_fresh_plans(depth):
    def built():
        graph = ow.Graph()
        x, weight, ids = graph.input("x", (None, 8)), graph.input("w", (8, 8)), graph.input("ids", (None,), "int64")
        loss = graph.output(layers(x, weight, ids, depth), "loss")
        for name, gradient in zip(("dx", "dw"), graph.gradients(loss, [x, weight]), strict=True):
            graph.output(gradient, name)
        return graph

    rng, graph = np.random.default_rng(depth), built()
    feeds = [
        {"x": rows(count, 16)[:, :: 2 if count % 3 else 1][:, :8], "w": rows(8, 8), "ids": rng.permutation(count)}
        for count in series(rng, 12)
    ]
    found = [bits(graph.run(each).values()) for each in feeds]
    with planned_afresh():
        graph = built()
        assert found == [bits(graph.run(each).values()) for each in feeds]


def test_gradients_of_a_fused_function_have_the_bits_of_fresh_plans():
    torch = pytest.importorskip("torch")

    def gradients(fused, count):
        x, weight = (torch.from_numpy(each).requires_grad_() for each in (rows(count, 8), rows(8, 8)))
        loss = fused(x, weight, torch.arange(count).flip(0))
        return bits([loss.detach(), *torch.autograd.grad(loss, [x, weight])])

    def function(x, weight, ids):
        return layers(x / x.shape[0], weight, ids, 1)

    sizes, fused = series(np.random.default_rng(0), 10), ow.fuse(function)
    found = [gradients(fused, count) for count in sizes]
    with rehearsals() as again:
        assert found[-2] == gradients(fused, sizes[-2])
    assert not again
    with planned_afresh():
        assert found == [gradients(ow.fuse(function), count) for count in sizes]


@pytest.mark.parametrize("length", [lambda x: x.shape[0], len], ids=["symbolic", "fixed"])
def test_outside_arrays_are_not_copied_for_each_size(length):
    table = np.ones((1 << 16, 4), np.float32)
    fused = ow.fuse(lambda ids: ow.gather(table * 2, ids) / length(ids))
    for count in (2, 3):
        fused(np.arange(count))
    tracemalloc.start()
    try:
        for count in range(4, 14):
            assert fused(np.arange(count))[0, 0] == np.float32(2 / count)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < table.nbytes
    finally:
        tracemalloc.stop()


def test_a_graphs_constants_die_with_it():
    graph = ow.Graph()
    weight = graph.constant(rows(1, 77))
    graph.output(graph.input("x", (None, 77)) * weight, "y")
    for count in SIZES:
        graph.run({"x": rows(count, 77)})
    constant = weakref.ref(weight.known().base)
    del graph, weight
    gc.collect()
    assert constant() is None

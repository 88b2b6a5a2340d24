"""Inference, mistakes, names, printing and runs."""

import shutil
import threading
from xml.etree import ElementTree

import numpy as np
import pytest

import opwright as ow
from opwright.arrays.ndarray import with_backend
from opwright.graph.building.builder import Builder
from opwright.models.compose.checks import checked


@pytest.fixture
def graph():
    return ow.Graph()


def test_dtypes_and_shapes_are_inferred(graph):
    x, bias, anything = graph.input("x", (None, 16)), graph.input("bias", (16,), "float16"), graph.input("anything")
    assert ((x + bias).shape, (x + bias).dtype.name) == ((None, 16), "float32")
    assert ow.compare_and_bitpack(x, 0).shape == (None, 2)
    assert (x > 0).dtype.name == "bool"
    assert x.dtype == np.float32 == np.zeros(1, x.dtype).dtype
    assert (x.dtype == "float32", x.dtype == np.float64) == (True, False)
    assert x.sum(0).shape == (16,)
    assert x[:, None, 2:9:2].shape == (None, 1, 4)
    assert (anything * x).shape is None
    assert anything.sum().shape == ()


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x + np.ones(5, "float32"), ow.ShapeError, "add: "),
        (lambda x: ow.compare_and_bitpack(x, 0), ow.ShapeError, "multiple of 8"),
        (lambda x: ow.gather(x, x), ow.DTypeError, "indices has dtype float32"),
        (lambda x: x + ow.Graph().input("other"), ow.ShapeError, "another graph"),
        (lambda x: ow.exp(x, out=x), ow.DTypeError, "out is given"),
        (lambda x: 1 if x > 0 else 2, ow.DTypeError, "truth value"),
        (lambda x: np.asarray(x), ow.DTypeError, "passed to NumPy"),
        (lambda x: np.cbrt(x), ow.DTypeError, "numpy.cbrt"),
        (lambda x: np.ones(4).__iadd__(x), ow.DTypeError, "numpy.add with out"),
        (lambda x: x.__setitem__(0, 1), ow.DTypeError, "assigned to"),
        (lambda x: x[0, 4], IndexError, "-4 to 3"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[0.5], ow.DTypeError, "integers, slices"),
        (lambda x: x.graph.input("x"), ow.ShapeError, "names nothing else"),
        (lambda x: x.graph.input("y", (-1, 2)), ow.ShapeError, "each None, or 0 to 2"),
        (lambda x: x.graph.input("y", (2**70,)), ow.ShapeError, "each None, or 0 to 2"),
        (lambda x: x.graph.constant(np.array([300]), "int8"), ow.DTypeError, "fit the dtype"),
        (lambda x: x.graph.constant(np.array([np.nan]), "int8"), ow.DTypeError, "fit the dtype"),
        (lambda x: x.graph.constant(np.array([1j]), "float32"), ow.DTypeError, "complex"),
        (lambda x: x.graph.constant([np.ma.array([1], mask=[1])]), ow.DTypeError, "masked"),
        (lambda x: x.reshape(None, 2), ow.ShapeError, "shape is"),
        (lambda x: x[[1] :], ow.DTypeError, "integers, slices"),
        (lambda x: x.graph.input("y", (), "real"), ow.DTypeError, "a dtype or its name"),
        (lambda x: x.graph.constant([[1], [1, 2]]), ow.DTypeError, "equal rows"),
        (lambda x: x.graph.constant(300, "int8"), ow.DTypeError, "fit the dtype"),
        (lambda x: x.graph.run({x: [[1] * 4], "x": [[2] * 4]}, [x]), ow.ShapeError, "two names for one value"),
        (lambda x: x.graph.gradients(x, x, grad=[1, 2]), ow.ShapeError, "grad has shape"),
        (lambda x: x.graph.gradients(x > 0, x), ow.DTypeError, "a floating one"),
    ],
)
def test_a_mistake_is_raised_where_it_is_made(graph, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(graph.input("x", (None, 4)))


def test_a_list_of_large_integers_stays_exact(graph):
    assert graph.constant([1, 2**63 + 1]).known().tolist() == [1, 2**63 + 1]


def test_a_run_answers_under_the_keys_asked_for(graph):
    x, unused = graph.input("x", (None,)), graph.input("unused")
    doubled = graph.name(x * 2, "doubled")
    total = graph.output(doubled.sum(), "total")
    assert graph.run({"x": [1, 2]}) == {"total": 6}
    results = graph.run({x: [1, 2, 3], unused: 0}, ["doubled", total])
    assert (results["doubled"].tolist(), results[total]) == ([2, 4, 6], 12)
    assert graph.run({"doubled": [5, 5]}) == {"total": 10}


@pytest.mark.parametrize(
    ("feeds", "outputs", "words"),
    [
        ({}, None, "feeds lacks 'x'"),
        ({"x": np.ones((2, 2))}, None, "x has dtype float64; expected float32"),
        ({"x": np.ones((2, 3), "float32")}, None, r"x has shape \(2, 3\)"),
        ({"x": [[1, 2]], "z": 1}, None, "feeds has 'z'"),
        ({"x": [[1, 2]]}, ["total_"], "such as 'total'"),
        ({"x": [[1, 2]], "scale": 3}, None, "a constant"),
        ({"x": np.ma.masked_array([[1, 2]], dtype="float32")}, None, "masked"),
    ],
)
def test_bad_feeds(graph, feeds, outputs, words):
    scale = graph.name(graph.constant(2, "float32"), "scale")
    graph.output((graph.input("x", (None, 2)) * scale).sum(), "total")
    with pytest.raises(ow.OpError, match=words):
        graph.run(feeds, outputs)


def test_results_share_no_memory_with_feeds_constants_or_each_other(graph):
    x, table = graph.input("x", (2, 2)), np.ones(4, "float32")
    constant, y = graph.constant(table), x + 1
    table[:] = 7
    asked = [x, x.reshape(4), constant, y, y.reshape(4), graph.stop_gradient(y), ow.broadcast_to(y, shape=(3, 2, 2))]
    feed = np.zeros((2, 2), "float32")
    for _ in range(2):
        results = list(graph.run({x: feed}, asked).values())
        assert [each.sum() for each in results] == [0, 0, 4, 4, 4, 4, 12]
        for number, each in enumerate(results):
            assert each.flags.c_contiguous
            assert not any(np.shares_memory(each, other) for other in [feed, *results[:number]])
            each[...] = 9


def test_sizes_that_depend_on_data(graph):
    values, lengths = ow.run_length_encode(graph.input("x", (None,), "int32") // 2)
    graph.output((values * lengths)[::-1] + 1, "y")
    assert graph.run({"x": [2, 3, 4, 8, 9, 8]})["y"].tolist() == [13, 3, 3]
    assert graph.run({"x": [2, 2, 2, 2, 2, 2]})["y"].tolist() == [7]


@pytest.mark.parametrize("key", [0, -1, (1, 2), np.s_[::-1], np.s_[None, ..., -2:0:-1], np.s_[5:, 1], ..., [2, 0]])
@pytest.mark.parametrize("shape", [(3, 4), (None, 4), None])
def test_indexing_is_numpys(graph, key, shape):
    array = np.arange(12, dtype="float32").reshape(3, 4)
    graph.output(graph.input("x", shape)[key], "y")
    np.testing.assert_array_equal(graph.run({"x": array})["y"], array[key], strict=True)


def test_an_error_in_a_run_names_its_node(graph):
    x, indices = graph.input("x", (3,)), graph.input("indices", (2,), "int64")
    with graph.labelled("lookup"):
        graph.output(ow.gather(x, indices) * 2, "y")
    for fuse in (False, True):
        with pytest.raises(ow.IndexRangeError, match=r"lookup: gather.*: indices holds 3"):
            graph.run({x: [1, 2, 3], indices: [0, 3]}, fuse=fuse)


def test_threads_share_a_graph(graph):
    graph.output((graph.input("x", (None,)) * 2).sum(), "y")
    totals = {}

    def work(size):
        totals[size] = {float(graph.run({"x": np.ones(size + n % 2, "float32")})["y"]) for n in range(50)}

    threads = [threading.Thread(target=work, args=(size,)) for size in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert totals == {size: {2 * size, 2 * size + 2} for size in range(4)}


def test_printing(graph):
    x = graph.input("x", (None, 8))
    graph.output(ow.compare_and_bitpack(x - x.mean(-1, keepdims=True), 0), "bits")
    assert str(graph).splitlines() == [
        "x: float32[?, 8] = input",
        "%1: float32[?, 1] = mean(x, axis=(-1,), keepdims=True)",
        "%2: float32[?, 8] = subtract(x, %1)",
        "bits: uint8[?, 1] = compare_and_bitpack(%2, 0)",
        "return bits",
    ]
    assert [line.strip() for line in graph.to_dot().splitlines() if "->" in line] == [
        *("n0 -> n1;", "n0 -> n2;", "n1 -> n2;", "n2 -> n3;")
    ]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_a_drawing(graph):
    name = 'a"]; n9 [label="<b>&lt;\\N'
    graph.output(-graph.input(name, ()), "y\n")
    drawing = ElementTree.fromstring(graph._repr_mimebundle_()["image/svg+xml"])
    texts = [each.text for each in drawing.iter("{http://www.w3.org/2000/svg}text")]
    assert texts == ["input", f"{name}: float32[]", f"negative({name})", "'y\\n': float32[]"]


def test_each_backend_folds_constants_for_itself(graph):
    table = np.linspace(-3, 3, 500, dtype="float32")
    graph.output(ow.tanh(graph.constant(table)), "y")
    for backend in ("reference", "cpu", "reference"):
        assert graph.run(backend=backend)["y"].tobytes() == with_backend(ow.tanh, backend)(table).tobytes()


def test_a_seed_of_the_wrong_shape_is_refused_once_sizes_are_known(graph):
    x = graph.input("x", (None,))
    graph.output(graph.gradients(-x, x, grad=[1, 2]), "slope")
    assert graph.run({x: [0, 0]})["slope"].tolist() == [-1, -2]
    with pytest.raises(ow.ShapeError, match=r"grad has shape \(2,\)"):
        graph.run({x: [0]})


def test_planning_a_series_of_checks_takes_steps_in_proportion(monkeypatch):
    def replays(checks):
        graph, counted = ow.Graph(), []
        y = x = graph.input("x", (None,), "int32")
        for number in range(checks):
            y = checked(y, ow.all(y < 1000), f"step {number} is small") + x
            if number == 2:
                graph.output(y, "early")
        graph.output(y, "y")
        graph.output(x, "same")
        with monkeypatch.context() as patch:
            patch.setattr(Builder, "replay", lambda *given, replay=Builder.replay: counted.append(1) or replay(*given))
            results = graph.run({x: (feed := np.array([1, 2], np.int32))}, backend="reference")
        assert [each.tolist() for each in results.values()] == [[4, 8], [checks + 1, 2 * checks + 2], [1, 2]]
        assert not np.shares_memory(results["same"], feed)
        with pytest.raises(ow.ShapeError, match="step 9 is small"):
            graph.run({x: [0, 100]}, backend="reference")
        return len(counted)

    assert replays(80) < 5 * replays(20)

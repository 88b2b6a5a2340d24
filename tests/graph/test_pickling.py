"""Graphs, their values and fused functions reach other processes."""

import copy
import pickle

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow
from opwright.models.compose.checks import checked


def built():
    graph = ow.Graph()
    x = graph.input("x", (None,), "int32")
    kept = checked(x, ow.all(x >= 0), "no element is negative")
    table = graph.constant(np.broadcast_to(np.int32(2), (10**6,)))
    graph.output(ow.gather(table, kept)[::-1] + ow.compress(graph.constant([5, 7]), [False, True]), "y")
    return graph, x


def test_a_graph_runs_in_a_process_that_has_imported_nothing():
    sent = pickle.dumps(built()[0])
    assert len(sent) < 5000
    script = f"import pickle; print(pickle.loads({sent!r}).run({{'x': [0, 3]}}, backend='reference')['y'].tolist())"
    assert run_python(script) == "[9, 9]"


def test_a_graph_can_grow_in_a_process_that_has_imported_nothing():
    script = f"import pickle; _, x = pickle.loads({pickle.dumps(built())!r}); print(abs(x**2 % 3).sum().shape)"
    assert run_python(script) == "()"


def test_a_graph_is_saved_by_a_process_that_has_imported_nothing(tmp_path):
    pytest.importorskip("onnx")
    run_python(f"import pickle; pickle.loads({pickle.dumps(built()[0])!r}).save({str(tmp_path / 'model.onnx')!r})")
    assert ow.load(tmp_path / "model.onnx").run({"x": [0, 3]}, backend="reference")["y"].tolist() == [9, 9]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_values_come_back_in_their_graph_which_can_grow(copied):
    original = built()
    graph, x = copied(original)
    assert x is graph["x"] and x is not original[1] and str(graph) == str(original[0])
    assert (x >= 0).node.number < graph["y"].node.number  # It is merged with the equal node from before.
    graph.output(x - 1, "less")
    assert graph.run({x: [4]}, backend="reference") == {"y": 9, "less": 3}
    with pytest.raises(ow.ShapeError, match="no element is negative"):
        graph.run({x: [-1]}, backend="reference")


def test_a_long_chain_and_a_gradient_that_waits():
    graph = ow.Graph()
    y = x = graph.input("x", (None,))
    graph.output(graph.gradients(x * x, x), "slope")
    for _ in range(1500):
        y = -y
    assert pickle.loads(pickle.dumps(y)).graph.run({"x": [3]}, backend="reference") == {"slope": 6}


class Model:
    @ow.fuse
    def negated(self, x):
        return -x


def test_a_fused_function_goes_by_name_where_it_has_one():
    assert pickle.loads(pickle.dumps(Model.negated)) is Model.negated
    assert pickle.loads(pickle.dumps(ow.fuse(ow.negative)))(np.ones(1, np.float32)) == -1


def test_cloudpickle_sends_the_code_of_a_scripts_fused_function():
    pytest.importorskip("cloudpickle")
    sent = run_python("""
        import cloudpickle, opwright as ow

        @ow.fuse
        def shifted(x, *, by=2):
            return ow.add(x, by)

        print(cloudpickle.dumps(shifted).hex())
    """)
    assert pickle.loads(bytes.fromhex(sent))(np.ones(1, np.float32)) == 3

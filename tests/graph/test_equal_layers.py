"""Equal layers are planned once, and layers that only look equal are told apart."""

import numpy as np
import pytest

import opwright as ow
from opwright.core.operator import Call
from opwright.graph.running import subroutines


def softmax_layers(depth):
    graph, rng = ow.Graph(), np.random.default_rng(0)
    y = graph.input("x", (None, 24))
    for _ in range(depth):
        weights, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((24, 24), 24))
        y = ow.softmax(ow.tanh(y @ weights + bias), axis=-1)
    graph.output(y, "y")
    return graph


def test_a_deeper_model_lowers_no_more_calls_and_describes_no_more_rows(monkeypatch):
    lowered, described = [], []
    lower, describe = Call.lower, subroutines._subroutine_for
    monkeypatch.setattr(Call, "lower", lambda call: lowered.append(call) or lower(call))
    monkeypatch.setattr(
        subroutines, "_subroutine_for", lambda *given: described.append(type(given[1]).__name__) or describe(*given)
    )
    counts = []
    for depth in 6, 12:
        del lowered[:], described[:]
        softmax_layers(depth).run({"x": np.ones((5, 24), np.float32)})
        counts.append((len(lowered), described.count("RowWise")))
    assert counts[0] == counts[1]
    assert counts[0][0] >= 4


@pytest.mark.parametrize(
    "functions",
    [
        [lambda a, b: a * 0.0, lambda a, b: b * -0.0],
        [lambda a, b: (a > 0) + 1, lambda a, b: (b > 0) + 1.0, lambda a, b: (a < 0) + True],
        [lambda a, b: a * a - b, lambda a, b: a * b - a, lambda a, b: a * b - b, lambda a, b: b - b * a],
        [lambda a, b: a - a.max(1, keepdims=True), lambda a, b: a - b.max(1, keepdims=True)],
        [lambda a, b: a - a.max(1, keepdims=True), lambda a, b: b - b.max(0, keepdims=True)],
    ],
    ids=["signed zeros", "types of numbers", "shared operands", "shared rows", "axes"],
)
def test_layers_that_only_look_equal(functions):
    arrays = np.random.default_rng(1).integers(-9, 9, (len(functions), 2, 12, 12)).astype(np.float32)
    graph, feeds, outputs = ow.Graph(), {}, []
    for place, function in enumerate(functions):
        inputs = [graph.input(f"{name}{place}", (12, 12)) for name in "ab"]
        feeds.update(zip(inputs, arrays[place], strict=True))
        outputs.append(function(*inputs))
    results = graph.run(feeds, outputs)
    for function, output, pair in zip(functions, outputs, arrays, strict=True):
        expected = function(*pair)
        assert (results[output].dtype, results[output].tobytes()) == (expected.dtype, expected.tobytes())

"""The gradients of the group operators beside NaNs and infinities, in halves, and in a chosen dtype."""

from math import inf, nan

import numpy as np
import pytest

import opwright as ow


def _on_graph(function, inputs, cotangent):
    graph = ow.Graph()
    values = [graph.input(f"x{place}", x.shape, x.dtype) for place, x in enumerate(inputs)]
    grads = graph.gradients(ow.multiply_absorbing(function(*values), graph.constant(cotangent)), values)
    return list(graph.run({f"x{place}": x for place, x in enumerate(inputs)}, grads, backend="reference").values())


def _on_torch(function, inputs, cotangent):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    return [each.numpy() for each in torch.autograd.grad(function(*tensors), tensors, torch.tensor(cotangent))]


def _on_jax(function, inputs, cotangent):
    jax = pytest.importorskip("jax")
    return list(map(np.asarray, jax.vjp(function, *map(jax.numpy.asarray, inputs))[1](jax.numpy.asarray(cotangent))))


@pytest.fixture(params=[_on_graph, _on_torch, _on_jax])
def gradients(request):
    def pull_back(function, *inputs, cotangent, dtype="float32", y_dtype=None):
        found = request.param(function, [np.array(x, dtype) for x in inputs], np.array(cotangent, y_dtype or dtype))
        assert all(each.dtype == dtype for each in found)
        return [each.tolist() for each in found]

    return pull_back


IDS, PLACES = [0, 0, 1], [0, 1, 2]
SLOPES = {"sum": 1, "mean": 1, "max": 1, "prod": 1, "logsumexp": 1, "var": 0}


@pytest.mark.parametrize("reduce", SLOPES)
def test_a_group_with_no_cotangent_gets_none(gradients, reduce):
    for bad in ([-inf, -inf], [inf, 1], [nan, 0]):
        found = gradients(lambda x: ow.group_reduce(x, IDS, size=2, reduce=reduce), [*bad, 2], cotangent=[0, 1])
        assert found == [[0, 0, SLOPES[reduce]]]


@pytest.mark.parametrize("reduce", SLOPES)
def test_edges_with_no_cotangent_get_none(gradients, reduce):
    def function(x, weights):
        return ow.gather_reduce(x, PLACES, IDS, weights, size=2, reduce=reduce)

    slope = SLOPES[reduce]
    assert gradients(function, [nan, 1, 2], [1, inf, 3], cotangent=[0, 1]) == [[0, 0, 3 * slope], [0, 0, 2 * slope]]


def test_a_weight_of_zero_stops_a_cotangent(gradients):
    def weighted(x, weights):
        return ow.gather_reduce(x, PLACES, IDS, weights, size=2)

    assert gradients(weighted, [1, 1, 1], [0, 2, 0], cotangent=[inf, nan])[0] == [0, inf, 0]
    assert gradients(lambda x, u: ow.index_add(x, IDS, u, alpha=0), [1, 1], [1] * 3, cotangent=[inf, nan])[1] == [0] * 3
    assert gradients(lambda x, u: ow.index_add(x, IDS, u, alpha=inf), [1, 1], [1] * 3, cotangent=[0, 1])[1] == [
        0,
        0,
        inf,
    ]


@pytest.mark.parametrize(("dtype", "expected"), [("int8", [[6, 8], [150, -3]]), ("float16", [[10.5, 14], [350, -7]])])
def test_dots_with_a_table_of_another_dtype(gradients, dtype, expected):
    def function(x):
        return ow.gather_dot(x, [1, 1, 0], ow.astype(x, dtype=dtype), IDS)

    assert gradients(function, [[100, -2], [3, 4]], cotangent=[1, 0.5, 2]) == [expected]


def test_dots_with_no_cotangent_get_none(gradients):
    found = gradients(
        lambda a, b: ow.gather_dot(a, PLACES, b, IDS), [[inf], [1], [2]], [[nan], [3]], cotangent=[0, 0, 1]
    )
    assert found == [[[0], [0], [3]], [[0], [2]]]


def test_masked_entries_of_a_softmax(gradients):
    def function(x):
        return ow.group_softmax(x, [0, 0, 0, 1], size=2)

    assert gradients(function, [0, 0, -inf, -inf], cotangent=[4, 0, inf, 0]) == [[1, -1, 0, 0]]


def test_halves_round_once(gradients):
    ids = [0] * 1000
    (flat,) = gradients(lambda x: ow.group_softmax(x, ids, size=1), [0] * 1000, cotangent=[100] * 1000, dtype="float16")
    assert np.abs(flat).max() < 1e-6
    # The terms of each of these sums overflow float16.
    found = gradients(
        lambda x, w: ow.gather_reduce(x, ids[:2], ids[:2], w, size=1, reduce="mean"),
        [[60_000, -60_000]],
        [60_000, -60_000],
        cotangent=[[100, 100]],
        dtype="float16",
    )
    assert found == [[[0, 0]], [0, 0]]


def test_the_variance_of_values_with_a_large_mean(gradients):
    found = gradients(lambda x: ow.group_reduce(x, IDS, size=2, reduce="var"), [1e7, 1e7 + 1, 5], cotangent=[1, 1])
    assert found == [[-0.5, 0.5, 0]]


@pytest.mark.parametrize(("dtype", "y_dtype"), [("float16", "float32"), ("float32", "float16")])
@pytest.mark.parametrize(("reduce", "expected"), [("sum", [2, 2, 4]), ("mean", [1, 1, 4]), ("max", [0, 2, 4])])
def test_a_chosen_dtype(gradients, dtype, y_dtype, reduce, expected):
    attributes, ids = {"size": 2, "reduce": reduce, "dtype": y_dtype}, [False, False, True]
    given = {"cotangent": [2, 4], "dtype": dtype, "y_dtype": y_dtype}
    assert gradients(lambda x: ow.group_reduce(x, ids, **attributes), [0.1, 0.3, 0.7], **given) == [expected]
    found = gradients(lambda x, w: ow.gather_reduce(x, PLACES, ids, w, **attributes), [1, 2, 4], [1, 1, 1], **given)
    assert found == [expected, np.multiply(expected, [1, 2, 4]).tolist()]

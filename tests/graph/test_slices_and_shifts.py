"""What a run leaves out or shares changes no bit, and a gradient that is left out is 0."""

import numpy as np
import pytest

import opwright as ow

RNG = np.random.default_rng(0)
X, SEED = RNG.normal(size=(2, 6, 80)).astype(np.float32)


def halves_swapped(x):
    low, high = ow.split(x, num=2, axis=-1)
    return ow.concat([-high, low * 2], axis=-1)


def attention_scores(x):
    heads = x.reshape(len(x), 4, 20)
    return ow.matmul(ow.transpose(heads, axes=(1, 0, 2)), ow.transpose(heads, axes=(1, 2, 0)))


SLICED = {
    "ends": (lambda x: x[:, :40] * x[:, 40:], "float32", 1),
    "steps": (lambda x: x[::-1, 77::-2] - x[:, 1:-1:2], "float32", 1),
    "unread part": (lambda x: -ow.split(x, num=2, axis=-1)[1], "float32", 1),
    "first column": (lambda x: (x - x[:, :1]).max(-1), "float32", 1),
    "flipped": (lambda x: ow.flip(x, axis=-1) * x, "float32", 1),
    "halves swapped": (halves_swapped, "float32", 1),
    "widened": (lambda x: halves_swapped(x.astype("float32")).astype("float16"), "float16", 1),
    "factors": (lambda x: ow.matmul(x[:, :40], ow.transpose(x)[40:]), "float32", 2),
    "transposed factor": (lambda x: ow.matmul(x[:, ::2], ow.transpose(x[:, 40:])), "float32", 2),
    "heads": (attention_scores, "float32", 1),
    "batch innermost": (
        lambda x: ow.matmul(ow.transpose(x.reshape(len(x), 8, 10), axes=(2, 0, 1)), X[0, :8]),
        "float32",
        2,
    ),
    "returned": (lambda x: (x * 2)[:, 1:], "float32", 2),
}


@pytest.mark.parametrize("name", SLICED)
def test_slices_are_read_where_they_lie(name):
    function, dtype, kernels = SLICED[name]
    fused, x = ow.fuse(function), X.astype(dtype)
    assert len(fused.graph(x).explain().splitlines()) == kernels
    for each in x, x[:5], x[:3, ::-1], np.asfortranarray(x), x[:0]:
        np.testing.assert_array_equal(fused(each), function(each), strict=True)


def test_the_gradients_of_two_ends_are_joined():
    graph = ow.Graph()
    x = graph.input("x", X.shape)
    slope = graph.gradients(x[:, :40] * x[:, 40:], x, grad=-abs(SEED[:, :40]))
    assert "pad" not in graph.explain([slope])
    given = np.maximum(X, 0)
    expected = np.roll(given, 40, -1) * np.tile(-abs(SEED[:, :40]), 2) + 0
    assert graph.run({"x": given}, [slope])[slope].tobytes() == expected.tobytes()


def share(powers, axis=-1):
    return powers / powers.sum(axis, keepdims=True)


SHIFTED = {
    "softmax": (lambda x, peak: share(ow.exp(x - peak(-1))), True),
    "from the front": (lambda x, peak: share(ow.exp(x - peak(1)), 1), True),
    "logsumexp": (lambda x, peak: ow.log(ow.exp(x - peak(-1)).sum(-1, keepdims=True)) + peak(-1), True),
    "not normalised": (lambda x, peak: ow.exp(x - peak(-1)), False),
    "other axis": (lambda x, peak: share(ow.exp(x - peak(-1)), -2), False),
    "axis moved": (lambda x, peak: share(ow.exp(x - peak(1)) * np.ones((2, 1, 1)), 1), False),
    "softened": (lambda x, peak: ow.exp(x - peak(-1)) / (ow.exp(x - peak(-1)).sum(-1, keepdims=True) + 1), False),
    "added twice": (lambda x, peak: ow.log(ow.exp(peak(-1) - x)) + peak(-1), False),
}


@pytest.mark.parametrize("name", SHIFTED)
def test_no_gradient_flows_through_a_maximum_that_cancels(name):
    (function, cancels), graph = SHIFTED[name], ow.Graph()
    given, direction = X[:, :5].astype(float), SEED[:, :5].astype(float)
    x = graph.input("x", given.shape, "float64")
    loss = (function(x, lambda axis: x.max(axis, keepdims=True)) ** 2).sum()
    slope = graph.gradients(loss, x)
    assert ("equal" not in graph.explain([slope])) == cancels

    def at(step, value):
        return graph.run({"x": given + step * direction}, [value], backend="reference")[value]

    np.testing.assert_allclose((at(0, slope) * direction).sum(), (at(1e-6, loss) - at(-1e-6, loss)) / 2e-6, rtol=1e-6)


def test_maps_that_share_a_kernel_on_tensors_keep_their_bits_and_layouts():
    torch = pytest.importorskip("torch")
    fused = ow.fuse(lambda a, b: (ow.exp(a) * b, ow.exp(a) - b))
    for rows in 300, 290, 7:
        a, b = torch.from_numpy(RNG.normal(size=(2, rows, 80)).astype(np.float32))
        assert all(map(torch.equal, fused(a, b), (ow.exp(a) * b, ow.exp(a) - b)))
    a, b = torch.ones(2, 80, 300).mT
    assert ow.fuse(lambda a, b: (ow.exp(a) * b, ow.sin(a) - b))(a, b)[0].stride() == a.stride()

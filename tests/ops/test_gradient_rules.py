"""What holds of every gradient rule: halves round once, and a zero carries no NaN or infinity along."""

from math import inf, nan

import numpy as np
import pytest
from support.declared import cases, drawn, each_array

import opwright as ow
from opwright.core.dtypes import as_dtype
from opwright.testing.judge import flatten

CASES = [each for each in cases() if ow.declaration(each.values[0]).gradients]


def is_float(array):
    return as_dtype(array.dtype).kind == "float"


def gradients(function, inputs, seed, backend="reference", **attributes):
    """For each float array among the inputs. `seed` makes the cotangent from the first result."""
    graph, feeds, sources = ow.Graph(), {}, []

    def fed(array):
        if not is_float(array):
            return array
        feeds[name := f"x{len(feeds)}"] = array
        sources.append(graph.input(name, array.shape, array.dtype))
        return sources[-1]

    values = each_array(fed, inputs)
    first = flatten(function(*values, **attributes))[:1]
    if not feeds or not first or not is_float(first[0]):
        return []
    (y,) = first
    like = y if y.has_sizes else graph.run(feeds, outputs=[y], backend=backend).popitem()[1]
    found = graph.gradients(y, sources, grad=seed(like))
    names = [f"dx{place}" for place in range(len(found))]
    for name, each in zip(names, found, strict=True):
        graph.output(each, name)
    results = graph.run(feeds, backend=backend)
    return [results[name] for name in names]


def through_graph(function, inputs, grad):
    return gradients(function, inputs, lambda y: np.broadcast_to(grad, y.shape).astype(y.dtype), "cpu")


def through_torch(function, inputs, grad):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(each, requires_grad=True) for each in inputs]
    y = function(*leaves)
    return [each.numpy() for each in torch.autograd.grad(y, leaves, torch.tensor(grad).to(y.dtype).expand(y.shape))]


def through_jax(function, inputs, grad):
    jax = pytest.importorskip("jax")
    y, pull_back = jax.vjp(function, *map(jax.numpy.asarray, inputs))
    return list(map(np.asarray, pull_back(jax.numpy.broadcast_to(jax.numpy.asarray(grad, y.dtype), y.shape))))


everywhere = pytest.mark.parametrize("through", [through_graph, through_torch, through_jax])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("function", "case"), CASES)
def test_a_halfs_gradient_is_that_of_float64_rounded_once(function, case, dtype):
    call, inputs, attributes = drawn(function, case, dtype)
    half = as_dtype(dtype)
    if function is ow.astype or [y.dtype for y in call.outputs[:1]] != [half]:
        return

    def seed(y):
        return np.random.default_rng(1).standard_normal(y.shape).astype(half.numpy).astype(y.dtype)

    got = gradients(function, inputs, seed, **attributes)
    wide = each_array(lambda x: x.astype(np.float64) if is_float(x) else x, inputs)
    for ours, exact in zip(got, gradients(function, wide, seed, **attributes), strict=True):
        assert ours.dtype == half.numpy
        # The value that is rounded has float32's errors, which terms that cancel make large beside it.
        slack = 1e-5 * abs(exact) + 2e-7 * abs(exact[np.isfinite(exact)]).max(initial=0)
        low, high = (np.vectorize(half.round, "d")(exact + each) for each in (-slack, slack))
        ours = ours.astype(np.float64)
        assert ((low <= ours) & (ours <= high) | np.isnan(ours) & np.isnan(exact)).all()


@everywhere
@pytest.mark.parametrize(
    ("function", "inputs", "grad", "expected"),
    [
        (ow.log_softmax, [np.zeros(1000)], 100, [0]),
        (ow.softmax, [np.zeros(4)], 60000, [0]),
        (ow.tanh, [[5.0]], 1000, [1000 / np.cosh(5) ** 2]),
        (ow.sigmoid, [[12.0]], 1000, [250 / np.cosh(6) ** 2]),
        (ow.exp, [[12.0]], 2**-10, [np.exp(12) / 1024]),
        (ow.reciprocal, [[2.0**-10]], 2**-10, [-1024]),
        (ow.multiply, [[1.0], [300.0, -300.0, 2**-7]], 256, [2, 256]),
        (lambda x: ow.multiply(x, 0.1), [[1.0]], 3, [3 * float(np.float16(0.1))]),
        (ow.matmul, [[[1.0]] * 2, [[[40000.0]], [[-40000.0]]]], 2, [0, 4]),
    ],
)
def test_what_a_half_cannot_hold_on_the_way(through, function, inputs, grad, expected):
    found = through(function, [np.array(each, np.float16) for each in inputs], grad)
    for got, exact in zip(found, expected, strict=True):
        assert got.dtype == np.float16
        np.testing.assert_array_equal(got, np.float16(exact))


def test_forward_mode_rounds_once_too():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    for jvp, array in ((torch.func.jvp, torch.tensor), (jax.jvp, jax.numpy.asarray)):
        x, many = array(np.float16([400])), array(np.full(1024, 100, np.float16))
        assert jvp(ow.multiply, (x, x), (x, -x))[1].tolist() == [0]
        tangent = jvp(ow.mean, (many,), (many,))[1]
        assert (tangent.dtype, tangent.tolist()) == (many.dtype, 100)


@pytest.mark.parametrize(("function", "case"), CASES)
def test_a_cotangent_of_zero_gives_zero(function, case):
    _, inputs, attributes = drawn(function, case)
    rng = np.random.default_rng(0)
    special = np.float32([nan, inf, -inf, 0, -1, 1, 3e38, 1e-45])
    with np.errstate(over="ignore"):  # Some cases are for float16 alone.
        inputs = each_array(lambda x: np.asarray(rng.choice(special, x.shape), x.dtype) if is_float(x) else x, inputs)
    assert not any(
        each.any() for each in gradients(function, inputs, lambda y: np.zeros(y.shape, y.dtype), **attributes)
    )


@everywhere
@pytest.mark.parametrize(
    ("function", "inputs", "grad", "expected"),
    [
        (ow.log, [[0, nan, 2]], [0, 0, 1], [[0, 0, 0.5]]),
        (ow.divide, [[1, 6], [0, 2]], [0, 1], [[0, 0.5], [0, -1.5]]),
        (lambda x: ow.sqrt(ow.sum(ow.square(x))), [[0, 0]], 1, [[0, 0]]),
        (ow.multiply, [[0, 2], [3, 0]], inf, [[inf, 0], [0, inf]]),
        (ow.max, [[1, 2]], inf, [[0, inf]]),
        (ow.max, [[1, nan]], 1, [[0, 1]]),
        (ow.softmax, [[[-inf, -inf], [0, 0]]], [[0, 0], [4, 0]], [[[0, 0], [1, -1]]]),
        (ow.softmax, [[0, 0, -inf]], [4, 0, -inf], [[1, -1, 0]]),
        (ow.log_softmax, [[[-inf, -inf], [0, -inf]]], [[0, 0], [0, 2]], [[[0, 0], [-2, 2]]]),
        (ow.matmul, [[[nan, inf], [1, 2]], [3, 4]], [0, 1], [[[0, 0], [3, 4]], [1, 2]]),
        (ow.prod, [[inf, -2, 3]], 1, [[-6, inf, -inf]]),
        (ow.prod, [[nan, 2, 3]], 1, [[6, nan, nan]]),
        (ow.prod, [[1e30, -3e30, 1e-3]], 1, [[-3e27, 1e27, -inf]]),
        (ow.prod, [[-1e-30, -3e-30, 5]], 1, [[-15e-30, -5e-30, 0]]),
        (ow.atan2, [[3e20, 3e-30], [4e20, 4e-30]], 25, [[4e-20, 4e30], [-3e-20, -3e30]]),
        (ow.fmod, [[1], [0.1]], 1, [[1], [-9]]),
    ],
)
def test_gradients_that_would_vanish_or_turn_nan(through, function, inputs, grad, expected):
    found = through(function, list(map(np.float32, inputs)), np.float32(grad))
    for got, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, exact, rtol=1e-6)


def test_derivatives_of_either_mode_and_any_order_leave_out_what_is_masked():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    for transforms, array in ((torch.func, torch.tensor), (jax, jax.numpy.asarray)):
        x = array(np.float32([0, 4]))
        assert transforms.jacfwd(ow.sqrt)(x).tolist() == [[inf, 0], [0, 0.25]]
        assert transforms.hessian(lambda x: ow.rsqrt(x)[1])(x).tolist() == [[0, 0], [0, 0.75 / 32]]


@pytest.mark.parametrize("backend", ["cpu", "reference", "dask"])
def test_an_absorbing_product_leaves_out_just_the_terms_with_a_zero(backend):
    rng = np.random.default_rng(0)
    a, b = (rng.choice([0, 0, 0, 0, 1, -2, 3, inf, -inf, nan], shape) for shape in ((2, 9, 4), (4, 7)))
    with np.errstate(invalid="ignore"):
        expected = [[[sum(p * q for p, q in zip(r, c, strict=True) if p and q) for c in b.T] for r in m] for m in a]
        if backend == "dask":
            got = ow.matmul_absorbing(pytest.importorskip("dask.array").from_array(a, 3), b).compute(scheduler="sync")
        else:
            got = ow.with_backend(ow.matmul_absorbing, backend)(a, b)
    np.testing.assert_array_equal(got, expected)

"""A group of calls is one callback on JAX, and one task for each block on Dask."""

import numpy as np
import pytest

import opwright as ow

RNG = np.random.default_rng(0)
X, W, B = (RNG.standard_normal(shape).astype(np.float32) for shape in ((6, 4, 10), 10, 10))


def norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    scale = ow.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * w + b, scale[..., 0]


def loss_of(function):
    def loss(*arrays):
        y, scale = function(*arrays)
        return (y**3).sum() + scale.sum()

    return loss


def assert_close(got, wanted):
    if isinstance(got, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * np.max(abs(np.asarray(wanted))), strict=True)


@pytest.fixture
def jax():
    # The benchmark's peers turn 64 bits on for the whole process.
    with (jax := pytest.importorskip("jax")).enable_x64(False):
        yield jax


@pytest.fixture
def da():
    return pytest.importorskip("dask.array")


@pytest.fixture(params=["jax.numpy", "dask.array"])
def module(request):
    return pytest.importorskip(request.param)


def callbacks(jax, function, *arrays):
    return jax.jit(function).lower(*arrays).as_text().count("stablehlo.custom_call")


def test_on_jax_a_group_is_one_callback(jax):
    arrays, fused = [*map(jax.numpy.asarray, (X, W, B))], ow.fuse(lambda *arrays: norm(*arrays)[0])
    assert callbacks(jax, fused, *arrays) == 1
    for function in (fused, jax.jit(fused)):
        np.testing.assert_array_equal(function(*arrays), fused(X, W, B), strict=True)
    gradient = jax.grad(lambda *arrays: (fused(*arrays) ** 3).sum(), (0, 1, 2))
    assert callbacks(jax, gradient, *arrays) <= 3


@pytest.mark.parametrize(
    "transform",
    [
        lambda jax, f: jax.grad(loss_of(f), (0, 1, 2)),
        lambda jax, f: jax.jit(jax.grad(loss_of(f), 2)),
        lambda jax, f: jax.vmap(f, (1, None, None)),
        lambda jax, f: jax.jit(jax.vmap(jax.grad(loss_of(f), 1), (0, None, None))),
        lambda jax, f: jax.grad(loss_of(jax.vmap(f, (0, None, None)))),
        lambda jax, f: lambda *arrays: jax.jvp(f, arrays, arrays),
        lambda jax, f: jax.hessian(loss_of(f), 1),
        lambda jax, f: jax.grad(lambda *arrays: (jax.grad(loss_of(f))(*arrays) ** 2).sum()),
        lambda jax, f: jax.grad(jax.checkpoint(loss_of(f))),
    ],
    ids=["grad", "jit", "vmap", "vmap of grad", "grad of vmap", "jvp", "hessian", "grad of grad", "checkpoint"],
)
def test_jaxs_transformations(jax, transform):
    arrays = [*map(jax.numpy.asarray, (X, W, B))]
    assert_close(transform(jax, ow.fuse(norm))(*arrays), transform(jax, norm)(*arrays))


def test_a_linear_group_is_transposed(jax):
    x, w = map(jax.numpy.asarray, (X, W))

    def centred(x, w):
        return (x - x.mean(-1, keepdims=True)) * w

    got, wanted = (jax.linear_transpose(lambda x, f=f: f(x, w), x)(x) for f in (ow.fuse(centred), centred))
    assert_close(got, wanted)


def test_on_jax_a_graph_keeps_stopped_gradients_and_narrow_indices(jax):
    graph = ow.Graph()
    x = graph.input("x", X.shape)
    graph.output(x * graph.stop_gradient(ow.sum(x * x, axis=-1, keepdims=True)), "y")
    graph.output(ow.argmax(x * 2, axis=-1) + 1, "place")
    grad = jax.grad(lambda x: graph.run({"x": x})["y"].sum())(jax.numpy.asarray(X))
    assert_close(grad, np.broadcast_to((X * X).sum(-1, keepdims=True), X.shape))
    places = graph.run({"x": jax.numpy.asarray(X)})["place"]
    np.testing.assert_array_equal(places, X.argmax(-1).astype(np.int32) + 1, strict=True)


def test_on_dask_a_group_is_one_task_for_each_block(da):
    x, fused = da.from_array(X, (2, 3, 10)), ow.fuse(lambda *arrays: norm(*arrays)[0])
    y = fused(x, W, B)
    assert y.chunks == x.chunks
    assert sum(key[0].startswith("fused") for key in y.dask if isinstance(key, tuple)) == x.npartitions
    assert len(y.dask) < 2 * x.npartitions + 8
    np.testing.assert_array_equal(y.compute(), fused(X, W, B), strict=True)


@pytest.mark.parametrize("chunks", [(1, 1, 10), (4, 3, 10), (6, 4, 10), (2, 4, 3)], ids=str)
def test_on_dask_with_any_chunks(da, chunks):
    def function(x, w, b):
        y, scale = norm(x, w, b)
        return y, scale, (y * x).mean((0, 1)), ow.sum(x > 0, axis=(0, 1)), (x * x[0]).max(-1), np.exp(y).sum((1, 2))

    assert_close(da.compute(*ow.fuse(function)(da.from_array(X, chunks), da.from_array(W), B)), function(X, W, B))


@pytest.mark.parametrize("chunks", [(1, 5, 40), (2, 5, 39)], ids=str)
def test_on_dask_along_an_inner_axis(da, chunks):
    x, weight = (np.resize(X, shape) for shape in ((3, 5, 40), (5, 1)))
    fused, lazy = (
        ow.fuse(lambda x, weight: ow.softmax(x, axis=1) + x / x.max(1, keepdims=True) * weight),
        da.from_array(x, chunks),
    )
    assert any(key[0].startswith("fused") for key in fused(lazy, weight).dask if isinstance(key, tuple))
    assert_close(fused(lazy, weight).compute(), fused(x, weight))


def test_a_softmax_joins_in(module):
    def function(x):
        return ow.log_softmax(x * 0.5 + 1), ow.softmax(x * x) * x

    assert_close([*map(np.asarray, ow.fuse(function)(module.asarray(X)))], function(X))


def test_what_only_the_framework_knows_runs_as_the_plain_function(module):
    x = module.asarray(X)
    for function in (
        lambda x: module.exp(x * 2),
        lambda x: x * 2 if isinstance(x, np.ndarray) else x * 3,
        lambda x: x * 2 if hasattr(x, "flags") else x * 3,
        lambda x: x.astype("int32") / 2,
        lambda x: x * np.ones(10),
        lambda y: y * x,
        lambda x: ow.argmax(x * 2, axis=1),
        lambda x: np.ones(3) * 2,
    ):
        got, wanted = ow.fuse(function)(x), function(x)
        assert (type(got), got.dtype) == (type(wanted), wanted.dtype)
        np.testing.assert_array_equal(got, wanted)


def test_a_trace_that_stops_has_no_effect(module):
    x, numbers, log = module.ones(3), iter([2, 3]), []

    @ow.fuse
    def function(x):
        log.append("call")
        return x * 2 * next(numbers)

    assert [float(function(x)[0]) for _ in range(2)] == [4, 6]
    assert log == ["call"] * 2


def test_values_from_outside_are_followed(module):
    x, settings = module.asarray(X), {"scale": 2.0}

    @ow.fuse
    def function(x):
        y = earlier = x * settings["scale"]
        y += 1
        return y, earlier

    for settings["scale"] in (2.0, 3.0):
        assert_close([*map(np.asarray, function(x))], (X * settings["scale"] + 1, X * settings["scale"]))

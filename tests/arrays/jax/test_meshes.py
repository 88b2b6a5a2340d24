"""Derivatives of arrays that are sharded on an axis of `jax.make_mesh`, whose types say so."""

import numpy as np
import pytest
from support.declared import cases, drawn, each_array
from support.processes import run_python

import opwright as ow

jax = pytest.importorskip("jax")

USUAL = ("exp", "multiply", "concat", "matmul", "max_pool1d")


def check(function, case, mesh):
    _, inputs, attributes = drawn(function, case)

    def sharded(array):
        even = [axis for axis, size in enumerate(array.shape) if size and size % 2 == 0]
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*[None] * even[0], "d") if even else jax.P()))

    def derivatives(inputs):
        leaves, tree = jax.tree.flatten(inputs)
        smooth = {place: x for place, x in enumerate(leaves) if getattr(x, "dtype", None) == "float32"}

        def loss(varied):
            outputs = function(*tree.unflatten(varied.get(*each) for each in enumerate(leaves)), **attributes)
            return sum((y * y).sum() for y in jax.tree.leaves(outputs)) * 1.0

        found = jax.grad(loss)(smooth), jax.jvp(loss, (smooth,), (smooth,))[1]
        assert all(jax.typeof(found[0][place]) == jax.typeof(x) for place, x in smooth.items())
        return found

    expected = derivatives(each_array(jax.numpy.asarray, inputs))
    with jax.set_mesh(mesh):
        got = derivatives(each_array(sharded, inputs))
    jax.tree.map(lambda a, b: a.size and np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), got, expected)


def check_all(exhaustive):
    mesh = jax.make_mesh((2,), ("d",))
    for function, case in (each.values for each in cases()):
        if ow.declaration(function).gradients and (exhaustive or function.__name__ in USUAL):
            check(function, case, mesh)
    plain = np.linspace(0, 1, 8, dtype=np.float32).reshape(4, 2)
    x = jax.device_put(plain, jax.NamedSharding(mesh, jax.P("d")))
    slope = jax.grad(lambda x: ow.exp(x).sum())
    np.testing.assert_allclose(jax.jit(slope)(x), np.exp(plain), rtol=1e-6)
    unsharded = jax.numpy.exp(plain)
    with jax.set_mesh(mesh):
        for each in (
            slope,
            jax.vmap(slope),
            jax.jit(jax.vmap(slope)),
            jax.grad(lambda x: slope(x).sum()),
            jax.grad(lambda x: jax.vmap(ow.exp)(x).sum()),
            jax.grad(lambda x: ow.multiply(unsharded, x).sum()),
            jax.grad(lambda x: (ow.multiply(x, 0) * x + ow.exp(x)).sum()),
        ):
            np.testing.assert_allclose(each(x), np.exp(plain), rtol=1e-6)
        np.testing.assert_allclose(jax.grad(lambda w: ow.multiply(x, w).sum())(unsharded), plain)
    check_a_fused_group(mesh, plain, x)


def check_a_fused_group(mesh, plain, x):
    graph = ow.Graph()
    rows, weight = graph.input("x", (None, 2)), graph.input("weight", (2,))
    graph.output(rows / ow.sum(ow.exp(rows), axis=1, keepdims=True) * weight, "y")

    def run(x, weight):
        return graph.run({"x": x, "weight": weight})["y"]

    def slopes(function, x):
        return jax.grad(lambda *arrays: (function(*arrays) ** 2).sum(), (0, 1))(x, jax.numpy.array([2.0, 3.0]))

    expected = slopes(run, jax.numpy.asarray(plain))
    with jax.set_mesh(mesh):
        for function in (run, jax.shard_map(run, in_specs=(jax.P("d"), jax.P()), out_specs=jax.P("d"))):
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), slopes(function, x), expected)
        assert jax.typeof(ow.fuse(lambda x: x * 2 + 1)(x)) == jax.typeof(x)


def test_derivatives_on_a_mesh(exhaustive):
    run_python(
        f"from arrays.jax import test_meshes; test_meshes.check_all({exhaustive})",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )

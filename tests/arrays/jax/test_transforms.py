"""Derivatives and `vmap`, for every operator and for a user's own."""

import numpy as np
import pytest
from support.declared import cases, drawn, each_array, in_declared_dtypes

import opwright as ow
from opwright.core.registry import FUNCTIONS
from opwright.loops import Map
from opwright.scalar import element
from opwright.testing.judge import judge

jax = pytest.importorskip("jax")
jnp = jax.numpy


def richest_cases():
    """For each operator, the declared case of the highest rank with something in it."""

    def richness(parameter):
        call, _, _ = drawn(*parameter.values)
        return [(0 not in spec.sizes, spec.dtype.kind == "float", len(spec.sizes)) for spec in call.outputs[:1]]

    return list({each.values[0]: each for each in sorted(cases(), key=richness)}.values())


CASES = richest_cases()


def dot(a, b):
    return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, a, b)))


@pytest.mark.samples_elementwise
@pytest.mark.parametrize(("function", "case"), [each for each in CASES if ow.declaration(each.values[0]).gradients])
@jax.enable_x64(True)
def test_derivatives_agree_with_finite_differences(function, case):
    operator = ow.declaration(function)
    call, inputs, attributes = drawn(function, case, "float64")
    named = dict(zip(operator.inputs, each_array(jnp.asarray, inputs), strict=True))

    def squared(varied):
        outputs = jax.tree.leaves(function(*(named | varied).values(), **attributes))
        return [jnp.where(jnp.isfinite(y), y, 0) ** 2 for y in outputs if y.dtype == "float64"]

    def pairs(at, step):
        def difference(f):
            ahead, behind = (f(jax.tree.map(lambda x, dx, h=h: x + h * dx, at, step)) for h in (1e-7, -1e-7))
            return jax.tree.map(lambda a, b: (a - b) / 2e-7, ahead, behind)

        change = difference(squared)
        gradient = jax.grad(lambda at: dot(squared(at), change))
        return [
            (jax.jvp(squared, (at,), (step,))[1], change),
            (dot(gradient(at), step), dot(change, change)),
            (jax.jvp(gradient, (at,), (step,))[1], difference(gradient)),
            (jax.grad(lambda at: dot(gradient(at), step))(at), difference(gradient)),
        ]

    at = {name: named[name] for name in operator.gradients if isinstance(named[name], jax.Array | tuple)}
    rng, run = np.random.default_rng(1), pairs if call.sized_by_data else jax.jit(pairs)
    for pair in run(at, jax.tree.map(lambda x: rng.standard_normal(x.shape), at)):
        for got, expected in zip(*map(jax.tree.leaves, pair), strict=True):
            # The difference of two float64 values, over a step of 1e-7, is itself uncertain by about 1e-9.
            np.testing.assert_allclose(got, expected, atol=1e-4 * abs(np.asarray(expected)).max() + 1e-8)


@pytest.mark.samples_elementwise
@pytest.mark.parametrize(("function", "case"), CASES)
@jax.enable_x64(False)
def test_vmap_over_each_input_and_over_all(function, case):
    draws = [drawn(function, case, seed=seed) for seed in range(3)]
    call, fixed, attributes = draws[0]
    tensors = [place for place, value in enumerate(fixed) if isinstance(value, np.ndarray | tuple)]
    for mapped in {*((place,) for place in tensors), tuple(tensors)}:
        items = [[each[p] if p in mapped else fixed[p] for p in range(len(fixed))] for _, each, _ in draws]
        batch = {p: jax.tree.map(lambda *each: jnp.stack(each, -1), *(item[p] for item in items)) for p in mapped}

        def one(given):
            return function(*(given.get(p, x) for p, x in enumerate(each_array(jnp.asarray, fixed))), **attributes)

        if call.sized_by_data:
            with pytest.raises(ow.ShapeError, match="outside jit and vmap"):
                jax.vmap(one, in_axes=-1)(batch)
            continue
        results = jax.vmap(one, in_axes=-1)(batch)
        for number, item in enumerate(items):
            result = jax.tree.map(lambda y, n=number: np.asarray(y)[n, ...], results)
            assert judge(call, item, in_declared_dtypes(call, result)) is None


def test_transforms_compose_as_they_do_for_jaxs_own_scatter():
    x, indices, updates = jnp.arange(3.0), jnp.array([[0, 2, 2], [1, 1, 0]]), jnp.array([1.0, -2.0, 0.5])

    def transformed(add):
        loss = lambda updates, indices: (add(x, indices, updates) ** 3).sum()  # noqa: E731
        each = jax.vmap(loss, (None, 0))
        return [
            jax.grad(loss)(updates, indices[0]),
            jax.vmap(jax.hessian(loss), (None, 0))(updates, indices),
            jax.jit(jax.grad(lambda updates: jax.checkpoint(each)(updates, indices).sum()))(updates),
            jax.grad(jax.grad(jax.grad(lambda scale: loss(scale * updates, indices[1]))))(2.0),
        ]

    ours = transformed(lambda x, indices, updates: ow.index_add(x, indices, updates, alpha=2))
    theirs = transformed(lambda x, indices, updates: x.at[indices].add(2 * updates))
    assert [each.tolist() for each in ours] == [each.tolist() for each in theirs]


def test_gradients_of_some_of_many_tensors():
    x = jnp.ones((2, 3))
    assert jax.grad(lambda x: ow.unpack(x)[1].sum())(x).tolist() == [[0] * 3, [1] * 3]
    assert jax.grad(lambda y: (ow.pack([x, y]) * jnp.array([2.0, 5.0])[:, None, None]).sum())(x).min() == 5


def test_results_that_do_not_vary_smoothly_have_zero_gradients():
    x = jnp.ones((1, 1, 1, 8))
    assert not jax.grad(lambda x: ow.adjacent_difference(x).sum() * 1.0)(x).any()
    assert not jax.grad(lambda x: ow.avg_pool1d_avg_matrix(x, ksize=2, strides=2, pads=(0, 0)).sum())(x).any()


def test_a_users_own_operators_need_no_adaptor_code(monkeypatch):
    monkeypatch.setattr("opwright.core.registry.FUNCTIONS", dict(FUNCTIONS))
    floats = ow.DTypeVar("floats")

    def declare(inputs, lower, **more):
        tensors = {"inputs": dict.fromkeys(inputs, floats), "outputs": {"y": floats}}
        return ow.operator(**tensors, shape=lambda x: x.shape, lower=lower, oracle=None, cases=[], **more)

    @declare(["x", "z"], lambda x, z, y: Map(element(x) * element(z), y))
    def times(x, z): ...

    gradients = {"x": lambda grad, x: times(grad, x) * 2}

    @declare(["x"], lambda x, y: Map(element(x) * element(x), y), gradients=gradients)
    def own_square(x): ...

    x = jnp.array([[1.0, 2.0], [3.0, 4.0]])
    assert jax.jit(jax.vmap(jax.grad(lambda x: own_square(x).sum())))(x).tolist() == [[2, 4], [6, 8]]
    with pytest.raises(ow.DTypeError, match="times: x has no declared gradient"):
        jax.grad(lambda y: times(y, x).sum())(x)


@pytest.mark.parametrize(("dtype", "alpha"), [("float16", 2.0**17), ("float32", 2**40)])
def test_a_gradient_takes_an_alpha_that_the_dtype_cannot_hold(dtype, alpha):
    ones = jnp.ones(1, dtype)
    (grad,) = jax.vjp(lambda updates: ow.index_add(ones, [0], updates, alpha=alpha), ones)[1](ones / 1024)
    assert (grad.dtype, grad.tolist()) == (dtype, [alpha / 1024])
    assert jax.jvp(lambda u: ow.index_add(ones, [0], u, alpha=alpha), (ones,), (ones / 1024,))[1].dtype == dtype


def test_a_cotangent_may_be_a_numpy_array():
    _, pull_back = jax.vjp(ow.square, jnp.array([1.0, 2.0], jnp.float32))
    assert pull_back(np.float32([3, 4]))[0].tolist() == [6, 16]

"""An operator whose body calls other operators."""

import os
import pickle

import numpy as np
import pytest

import opwright as ow
from opwright.core.errors import DeclarationError
from opwright.core.registry import FUNCTIONS
from opwright.core.transforms import batched_attributes

T = ow.DTypeVar("floats")
RNG = np.random.default_rng(0)
X, W, SEED = (RNG.normal(size=shape).astype(np.float32) for shape in ((4, 6), (6,), (4, 6)))


@pytest.fixture(scope="module", autouse=True)
def _forget_declarations():
    before = set(FUNCTIONS)
    yield
    for name in [name for name in FUNCTIONS.keys() - before if FUNCTIONS[name].__module__ == __name__]:
        del FUNCTIONS[name]


def plain(x, w):
    return x * w / ((x * x).sum(-1, keepdims=True) + 1)


def declared(body, inputs="x", **rules):
    return ow.composite(inputs=dict.fromkeys(inputs, T), outputs={"y": T}, **{"oracle": plain, "cases": []} | rules)(
        body
    )


@pytest.fixture(scope="module")
def damped():
    def damped(x, w, *, out=None):
        return plain(x, w)

    cases = [ow.case((3, 7), (7,)).only("float16 float32"), ow.refused([1.0] * 2, [1.0] * 3, raises=ow.ShapeError)]
    return declared(damped, "xw", cases=cases, error_scale=lambda x, w: 16 * abs(plain(x, w)))


def slopes(x=X, w=W, seed=SEED):
    total = (x * x).sum(-1, keepdims=True) + 1
    return seed * w / total - 2 * x * (seed * x * w).sum(-1, keepdims=True) / total**2, (seed * x / total).sum(0)


def close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5, atol=1e-6)


def test_its_cases_shapes_and_out(damped):
    ow.testing.check_operator(damped)
    assert ow.declaration(damped).infer(ow.Spec((None, 6), "float16"), ow.Spec((6,), "float16")).shape == (None, 6)
    x = X.copy()
    assert damped(x, W, out=x) is x
    close(x, plain(X, W))


@pytest.mark.parametrize("function", [ow.layer_norm, lambda x, **out: ow.rotary_embedding(x, W, W, **out)])
def test_out_may_lie_anywhere(function):
    x = RNG.normal(size=(3001, 12)).astype(np.float32)
    expected, memory = function(x), np.zeros(2 * x.size, np.float32)
    for out in (
        memory[1 : x.size + 1].reshape(x.shape),
        memory[::2].reshape(x.shape),
        memory[12 : x.size].reshape(-1, 12),
    ):
        assert function(x[: len(out)], out=out) is out
        assert np.array_equal(out, expected[: len(out)])
    assert np.array_equal(function(x, out=x), expected)


def test_errors_name_the_callers_arguments(damped):
    def picked(table, places):
        return ow.cross_entropy(table, places)

    with pytest.raises(ow.ShapeError, match=r"^damped: w "):
        damped(X, W[:2])
    inputs = {"table": T, "places": ow.DTypeVar("int64")}
    outer = ow.composite(inputs=inputs, outputs={"y": T}, oracle=plain, cases=[])(picked)
    for function, start in [
        (ow.cross_entropy, "cross_entropy: labels"),
        (lambda x, labels: ow.cross_entropy(x, labels, ignore_index=-1), "cross_entropy: labels"),
        (ow.fuse(lambda x, labels: ow.cross_entropy(x, labels) * 2), "cross_entropy: labels"),
        (ow.fuse(lambda x, labels: outer(x, labels)), "picked: places"),
    ]:
        for x in X, X.astype(np.float16):
            function(x, np.zeros(len(X), np.int64))
            with pytest.raises(ow.IndexRangeError, match=f"^{start} holds 99"):
                function(x, np.full(len(X), 99))


def test_halves_round_once(damped):
    x, w = (X * 300).astype(np.float16), W.astype(np.float16)
    assert np.array_equal(damped(x, w), damped(x.astype(np.float32), w.astype(np.float32)).astype(np.float16))


@pytest.mark.skipif(os.environ.get("OPWRIGHT_REPLAY") == "0", reason="nothing is replayed")
def test_the_body_does_not_run_for_every_size():
    runs = []

    def counted(x):
        runs.append(1)
        return x - x.sum(-1, keepdims=True) / x.shape[-1]

    centred = declared(counted)
    for width in range(40, 60):
        x = RNG.normal(size=(width - 20, width))
        close(centred(x), x - x.mean(-1, keepdims=True))
    assert len(runs) < 20


def test_in_a_graph_it_is_one_node_that_fuses_and_is_saved(damped, tmp_path):
    assert "divide + exp" in ow.fuse(lambda x, w: ow.exp(damped(x, w))).graph(X, W).explain()
    graph = ow.Graph()
    x, w = graph.input("x", (None, None)), graph.input("w", (None,))
    y = graph.output(damped(x, w), "y")
    assert len(graph.nodes) == 3
    for name, slope in zip("ab", graph.gradients(y, [x, w], grad=SEED), strict=True):
        graph.output(slope, name)
    pytest.importorskip("onnx")
    graph.save(tmp_path / "damped.onnx")
    for each in (graph, pickle.loads(pickle.dumps(graph)), ow.load(tmp_path / "damped.onnx")):
        for got, expected in zip(each.run({"x": X, "w": W}).values(), (plain(X, W), *slopes()), strict=True):
            close(got, expected)


def test_a_value_that_is_given_twice_gets_both_gradients(damped):
    graph = ow.Graph()
    x = graph.input("x", (6,))
    slope = graph.gradients(damped(x, x), x, grad=SEED[0])
    close(graph.run({"x": W}, slope)[slope], sum(each.reshape(6) for each in slopes(W[None], W, SEED[:1])))


def test_a_given_gradient_replaces_the_derived_one_also_inside_another_body():
    def snapped(x):
        return ow.round(x)

    def twice_snapped(x):
        return inner(x) * 2

    inner, graph = declared(snapped, gradients={"x": lambda grad: grad}), ow.Graph()
    x = graph.input("x", (None,))
    y = declared(twice_snapped)(x)
    results = graph.run({"x": np.float32([0.8])}, [y, graph.gradients(y, x)])
    assert [each.tolist() for each in results.values()] == [[2], [2]]


def test_on_tensors(damped):
    torch = pytest.importorskip("torch")
    compiled = torch.compile(damped, backend="aot_eager", fullgraph=True, dynamic=True)
    for function in (damped, compiled):
        x, w = (torch.tensor(each, requires_grad=True) for each in (X, W))
        close((y := function(x, w)).detach(), plain(X, W))
        for got, expected in zip(torch.autograd.grad(y, (x, w), torch.tensor(SEED)), slopes(), strict=True):
            close(got, expected)
    model = type("Model", (torch.nn.Module,), {"forward": lambda _, x, w: damped(x, w)})()
    exported = torch.export.export(model, (x, w), dynamic_shapes=({0: torch.export.Dim("rows")}, None))
    close(exported.module()(x[:3], w).detach(), plain(X[:3], W))
    close(torch.vmap(damped, (0, None))(x, w).detach(), plain(X, W))
    close(torch.vmap(damped, (None, 0))(w, x).detach(), plain(W, X))
    small = [each[..., :2].detach().double().requires_grad_() for each in (x[:2], w)]
    assert torch.autograd.gradcheck(damped, small, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(damped, small)


def test_on_jax_and_dask_arrays(damped):
    jax, da = map(pytest.importorskip, ("jax", "dask.array"))
    y, pull_back = jax.vjp(jax.jit(damped), X, W)
    for got, expected in zip((y, *pull_back(SEED)), (plain(X, W), *slopes()), strict=True):
        close(got, expected)
    close(jax.jvp(damped, (X, W), (SEED, W))[1], jax.jvp(plain, (X, W), (SEED, W))[1])
    close(jax.vmap(damped, (0, None))(X, jax.numpy.asarray(W)), plain(X, W))
    close(damped(da.from_array(X, (2, 3)), W).compute(), plain(X, W))


@pytest.mark.parametrize(
    ("body", "mapped", "at_once"),
    [
        (plain, "x", True),
        (plain, "w", False),  # Its batch would line up with the rows of x.
        (lambda x, w: x - x.sum(0), "x", False),
        (lambda x, w: x / x.shape[0], "x", False),
        (lambda x, w: x.reshape(*x.shape[:-1], 2, 2).sum(-1), "x", True),
    ],
)
def test_a_batch_is_one_call_only_where_that_is_right(body, mapped, at_once):
    def batched(x, w):
        return body(x, w)

    call = ow.declaration(declared(batched, "xw")).check({"x": ow.Spec((4, 4), "f4"), "w": ow.Spec((4,), "f4")})
    assert (batched_attributes(call, mapped, 4 if body is plain else 3) is not None) == at_once


@pytest.mark.parametrize(
    ("body", "rules", "message"),
    [
        (lambda x: None, {}, "the body returns None"),
        (lambda x: x > 0, {}, "gives y as bool"),
        (lambda x: x.sum(), {"shape": lambda x: x.shape}, r"expected float32 \(6,\), as declared"),
        (lambda x: ow.compress(x, x > 0).sum(), {}, "depends on the data"),
    ],
)
def test_a_body_that_disagrees_with_its_declaration_is_refused(body, rules, message):
    def faulty(x):
        return body(x)

    with pytest.raises(DeclarationError, match=f"faulty: .*{message}"):
        declared(faulty, **rules)(W)

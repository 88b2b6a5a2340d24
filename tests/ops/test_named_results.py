"""Top-k results have names, whichever way a call takes."""

import io
import pickle

import numpy as np
import pytest

import opwright as ow

X = np.float32([[3, -1, 4], [1, 5, 2]])
VALUES, INDICES = [[4, 3], [5, 2]], [[2, 0], [1, 2]]


def check(found, values=VALUES, indices=INDICES):
    first, second = found
    assert isinstance(found, tuple) and found.values is first and found.indices is second
    assert (first.tolist(), second.tolist()) == (values, indices)


def best(x):
    return ow.top_k(x, k=2)


def by_name(x):
    found = best(x)
    return found.values * 2, found.indices


def test_on_arrays():
    for function in best, best, ow.fuse(best), lambda x: ow.with_backend(ow.top_k, "reference")(x, k=np.int8(2)):
        check(function(X))
    check(pickle.loads(pickle.dumps(best(X))))
    assert ow.fuse(by_name)(X)[0].tolist() == [[8, 6], [10, 4]]
    check(ow.hamming_topk(np.uint8([3]), np.uint8([[0], [3]]), k=1), [0], [1])
    ids = np.array([1, 0, 1])
    for given, options in (ids, {"size": 2}), (ids, {}), (ids, {"skip_id": -1}), (ow.Groups(ids), {}):
        check(ow.group_top_k(X[0], given, k=1, **options), [[-1], [4]], [[1], [2]])


def test_in_a_graph():
    graph = ow.Graph()
    found = best(graph.input("x", (None, 3)))
    results = graph.run({"x": X}, found)
    assert (results[found.values].tolist(), results[found.indices].tolist()) == (VALUES, INDICES)


def test_on_dask():
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    check(*dask.compute(best(da.from_array(X, 2))))


def test_on_jax():
    jax = pytest.importorskip("jax")
    for function in best, jax.jit(best), jax.vmap(best):
        check(function(jax.numpy.asarray(X)))


def test_on_tensors():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    for function in best, best, torch.vmap(best), torch.compile(best, backend="aot_eager", fullgraph=True):
        check(function(x))
    torch.compile(by_name, backend="aot_eager", fullgraph=True)(x)[0].sum().backward()
    assert x.grad.tolist() == [[2, 0, 2], [0, 2, 2]]

    class Best(torch.nn.Module):
        def forward(self, x):
            return best(x)

    torch.export.save(torch.export.export(Best(), (x.detach(),)), file := io.BytesIO())
    assert torch.export.load(file).module()(x.detach()).indices.tolist() == INDICES

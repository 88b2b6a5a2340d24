"""Fused, unfused and reference runs of random graphs agree, and their gradients match finite differences."""

import numpy as np
import pytest

import opwright as ow

ROWS, COLUMNS = 7, 40


def matrices(rng):
    """Steps from two matrices, a row and a column to a matrix, which keep values moderate and gradients finite."""
    order, mask = rng.integers(ROWS, size=ROWS), rng.random((ROWS, COLUMNS)) < 0.5
    return [
        lambda a, b, row, column: a + b,
        lambda a, b, row, column: (a - b) * 0.3,
        lambda a, b, row, column: ow.tanh(a * b),
        lambda a, b, row, column: a / (b * b + 1),
        lambda a, b, row, column: a * row - column,
        lambda a, b, row, column: ow.sigmoid(a) + ow.exp(-b * b),
        lambda a, b, row, column: ow.where(mask, a, 1 - b),
        lambda a, b, row, column: ow.maximum(a, b + 0.1),
        lambda a, b, row, column: a - b.mean(1, keepdims=True),
        lambda a, b, row, column: a * (b * b).sum(0) / ROWS,
        lambda a, b, row, column: a + (b + column).max(),
        lambda a, b, row, column: ow.softmax(a + b),
        lambda a, b, row, column: ow.cumsum(a * 0.1, axis=1),
        lambda a, b, row, column: ow.gather(a, order) * column,
        lambda a, b, row, column: ow.index_add(a, order, ow.gather(b, order[::-1]) * column),
        lambda a, b, row, column: ow.group_reduce(a - row, order, size=ROWS, reduce="mean"),
        lambda a, b, row, column: ow.avg_pool1d(a + b, ksize=3, strides=1, pads=(1, 1)),
        lambda a, b, row, column: ((a * row).reshape(COLUMNS, ROWS) - column.reshape(ROWS)).reshape(ROWS, COLUMNS),
        lambda a, b, row, column: ow.broadcast_to(row * 0.5, shape=(ROWS, COLUMNS)) + a,
        lambda a, b, row, column: ow.concat([a[:3] * 2, -b[3:]]),
        lambda a, b, row, column: ow.pack(ow.unpack(a + 1)[::-1]),
        lambda a, b, row, column: (a @ b.T @ b) * 0.005,
    ]


def random_graph(seed, dtype):
    """Each seed has a different one of the steps for certain. Odd ones leave sizes unknown."""
    rng, graph = np.random.default_rng(seed), ow.Graph()
    shapes = {"a": (ROWS, COLUMNS), "b": (ROWS, COLUMNS), "row": (COLUMNS,), "column": (ROWS, 1)}
    feeds = {name: rng.uniform(-1, 1, shape).astype(ow.Spec((), dtype).dtype.numpy) for name, shape in shapes.items()}
    *pool, row, column = (graph.input(n, (None,) * len(s) if seed % 2 else s, dtype) for n, s in shapes.items())
    steps = matrices(rng)
    for step in rng.permutation([seed % len(steps), *rng.integers(len(steps), size=4)]):
        first, second = (ow.reshape(each, shape=(ROWS, COLUMNS)) for each in (pool[-1], pool[rng.integers(len(pool))]))
        pool.append(steps[step](first if step > 15 else pool[-1], second, row, column))
    graph.output(pool[-1], "y")
    return graph, feeds


@pytest.mark.parametrize(
    ("seed", "dtype"), [*enumerate(["float32"] * 22), *enumerate(["float16", "bfloat16"] * 4, start=100)]
)
def test_fused_unfused_and_reference_runs_agree(seed, dtype):
    graph, feeds = random_graph(seed, dtype)
    fused, unfused = (graph.run(feeds, fuse=fuse)["y"] for fuse in (True, False))
    assert fused.tobytes() == unfused.tobytes()
    strided = {name: np.asfortranarray(array) for name, array in feeds.items()}
    assert graph.run(strided)["y"].tobytes() == fused.tobytes() or "matmul" in str(graph)
    fused_reference, reference = (graph.run(feeds, backend="reference", fuse=fuse)["y"] for fuse in (True, False))
    assert fused_reference.tobytes() == reference.tobytes()
    scale = abs(reference.astype(float)).max() * 2.0 ** (4 - ow.Spec((), dtype).dtype.precision)
    np.testing.assert_allclose(fused.astype(float), reference.astype(float), rtol=0, atol=scale)


@pytest.mark.parametrize(
    "seed", [seed if seed in (8, 9, 17) else pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(22)]
)
def test_runs_on_dask_and_jax_agree(seed):
    da, jax = pytest.importorskip("dask.array"), pytest.importorskip("jax")
    graph, feeds = random_graph(seed, "float32")
    wanted = [graph["y"], *graph.gradients("y", list(feeds))]
    y, *gradients = expected = list(graph.run(feeds, wanted).values())

    def check(found, expected):
        for got, each in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, each, rtol=0, atol=1e-4 * (1 + abs(each).max()), strict=True)

    for width in (COLUMNS, 25):
        chunked = {name: da.from_array(array, (3, width)[-array.ndim :]) for name, array in feeds.items()}
        check(da.compute(*graph.run(chunked, wanted).values()), expected)
    found, pull_back = jax.vjp(lambda feeds: graph.run(feeds)["y"], jax.tree.map(jax.numpy.asarray, feeds))
    check([found, *map(pull_back(np.ones_like(y))[0].get, feeds)], [y, *gradients])


@pytest.mark.parametrize("seed", range(44))
def test_gradients_match_finite_differences(seed):
    graph, feeds = random_graph(seed, "float64")
    rng, backend = np.random.default_rng(seed), "cpu" if seed % 11 == 0 else "reference"
    steps = {name: rng.standard_normal(array.shape) for name, array in feeds.items()}

    def along_steps(value):
        """The value's derivative in the direction of `steps`."""
        gradients = graph.gradients(value, list(feeds))
        return sum((gradient * steps[name]).sum() for name, gradient in zip(feeds, gradients, strict=True))

    loss = (graph["y"] * rng.standard_normal((ROWS, COLUMNS))).sum()
    first = along_steps(loss)
    for value, derivative in [(loss, first), (first, along_steps(first))]:
        ahead, behind = (
            graph.run({name: feeds[name] + h * steps[name] for name in feeds}, [value], backend=backend)[value]
            for h in (1e-7, -1e-7)
        )
        got = graph.run(feeds, [derivative], backend=backend)[derivative]
        assert got == pytest.approx((ahead - behind) / 2e-7, rel=1e-5, abs=1e-5)


def test_gradients_stop_where_asked_and_are_zero_where_nothing_flows():
    graph = ow.Graph()
    x, other = graph.input("x", (None,)), graph.input("other", (2,))
    y = x * graph.stop_gradient(x) + (x > 0).astype("float32")
    found = graph.gradients(y, [x, other], grad=[1, 10])
    assert [each.tolist() for each in graph.run({x: [3, 4], other: [0, 0]}, found).values()] == [[3, 40], [0, 0]]


def test_a_gradient_has_its_inputs_dtype():
    graph = ow.Graph()
    half, single = graph.input("half", (2,), "float16"), graph.input("single", (3, 2))
    gradient = graph.gradients(half * single, half)
    result = graph.run({half: [1, 1], single: np.ones((3, 2), "float32")}, [gradient])[gradient]
    assert (result.dtype, result.tolist()) == (np.float16, [3, 3])

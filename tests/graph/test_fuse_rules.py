"""A fused function against the plain one, which is NumPy's or PyTorch's own arithmetic."""

import random
import warnings

import numpy as np
import pytest

import opwright as ow

DTYPES = "bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"
NUMBERS = "2", "3", "-1", "300", "0.5", "2.5", "-0.1", "1e5", "True", "np.float64(0.1)", "np.int16(3)"
OPERATORS = "+", "-", "*", "/", "//", "%", "&", "|", "^", "<", "<=", "==", "!=", "**", "@"
VIEWS = "{}[0]", "{}[1:]", "{}[..., ::2]", "{}.T", "{}[None]", "{}[-1, ...]", "{}.reshape(-1)", "{}[[1, 0]]", "+{}"
METHODS = "sum", "mean", "prod", "min", "max", "any", "all", "argmin", "argmax"


def drawn_program(rng, framework):
    """Straight-line code on the arguments a, b and c and the outside array w."""
    names, lines = ["a", "b", "c", "w"], []
    cast = "{}.astype('{}')" if framework == "numpy" else "{}.to(torch.{})"
    for step in range(rng.randint(1, 4)):
        # The first operand is not w, whose arithmetic with numbers is the framework's in both functions.
        x, y = rng.choice([each for each in names[-4:] if each != "w"]), rng.choice([*names, *NUMBERS[:5]])
        own, number, symbol = [each for each in names if each[0] == "v"], rng.choice(NUMBERS), rng.choice(OPERATORS)
        if own and rng.random() < 0.4:
            target = rng.choice(own) + rng.choice(["", "", "[0]", "[..., 1:]"])
            lines.append(f"{target} {rng.choice(['+=', '*=', '-=', '/=', '=' if '[' in target else '+='])} {y}")
            continue
        choices = [
            *(f"{x} {symbol} {y}", f"{x} {symbol} {number}", f"({number}) {symbol} {x}", f"{x} * 1"),
            *[rng.choice(VIEWS).format(own[-1] if own else x)] * 2,
            f"{x}.{rng.choice(METHODS)}({rng.choice(['', '0', '-1', 'axis=0, keepdims=True'])})",
            rng.choice([f"-{x}", f"abs({x})", f"~{x}", cast.format(x, rng.choice(DTYPES)), f"ow.maximum({x}, {x})"]),
        ]
        lines.append(f"v{step} = {rng.choice(choices)}")
        names.append(f"v{step}")
    return "def f(a, b, c):\n " + "\n ".join([*lines, f"return [{', '.join(names[4:])}]"])


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    if isinstance(expected, bool | int | str):
        assert got == expected
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = (np.asarray(each.detach() if hasattr(each, "detach") else each) for each in (got, expected))
    if expected.dtype.kind == "f":
        # Sums may add in another order, and powers round differently.
        tolerance = 4 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=0)
    else:
        np.testing.assert_array_equal(got, expected)


def compare(seed, framework):
    """Whether both functions gave an answer."""
    rng, scope = random.Random(seed), {"np": np, "ow": ow}
    shapes = (2, 2), rng.choice([(2, 2), (2,)]), (), (2,)
    arrays = [np.random.default_rng(seed).integers(-3, 6, shape).astype(rng.choice(DTYPES)) for shape in shapes]
    if framework == "torch":
        scope["torch"] = pytest.importorskip("torch")
        arrays = list(map(scope["torch"].tensor, arrays))
    elif rng.random() < 0.5:
        arrays[2] = arrays[2][()]
    scope["w"], source = arrays.pop(), drawn_program(rng, framework)
    exec(source, scope)
    try:
        got = ow.fuse(scope["f"])(*arrays)
    except Exception as error:
        got = error
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore", invalid="raise"):
            warnings.simplefilter("ignore")
            expected = scope["f"](*arrays)
    except Exception as error:
        # A kernel never raises because of the data.
        by_data = isinstance(error, FloatingPointError) or "negative integer" in str(error) or "ZeroDiv" in str(error)
        by_data |= "out of bounds for" in str(error) or "single memory location" in str(error)
        assert isinstance(got, Exception) or by_data, f"{source}\n{arrays}\n{error!r}"
        return False
    if isinstance(got, ow.OpError):
        return False
    try:
        assert_same(got, expected)
    except AssertionError as error:
        raise AssertionError(f"{source}\n{arrays} {scope['w']!r}\n{got!r}\n{expected!r}") from error
    return True


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_random_programs(framework):
    assert sum(compare(seed, framework) for seed in range(80)) > 40


def through_a_row(x):
    y = x * 1
    row = y[0]
    row += 10
    return y


def through_the_whole(x):
    y = x * 1
    column, alias, total = y.T[1], y, y.sum()
    before = total
    alias *= 2
    total += 1
    for row in y:
        row[:1] -= 1
    return y, column, before, total


def keeps_its_dtype(x):
    y = x * 1
    y += x.astype("float64") / 3 if isinstance(x, np.ndarray) else x.double() / 3
    return y


@pytest.mark.parametrize("function", [through_a_row, through_the_whole, keeps_its_dtype])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_updates_in_place(function, framework):
    x = np.arange(6, dtype="float32").reshape(2, 3)
    if framework == "torch":
        x = pytest.importorskip("torch").tensor(x)
    assert_same(ow.fuse(function)(x), function(x))


@pytest.mark.parametrize("module", ["jax.numpy", "dask.array"])
def test_where_indexing_gives_no_view_an_update_stays_apart(module):
    x = pytest.importorskip(module).ones((2, 3))
    assert np.asarray(ow.fuse(through_a_row)(x)).tolist() == [[1, 1, 1]] * 2


def test_an_update_that_may_or_may_not_show_is_refused():
    def flattened(x):
        y = x * 1
        flat = y.reshape(-1)
        flat += 1
        return y

    with pytest.raises(ow.DTypeError, match="may or may not be a view"):
        ow.fuse(flattened)(np.ones((2, 2)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.dtype.kind, x.dtype == np.float32, x.dtype in {np.dtype("uint8")}, x.dtype is np.dtype("uint8")),
        lambda x: (x.dtype.itemsize, str(x.dtype), np.issubdtype(x.dtype, np.floating), x.nbytes, np.shape(x)),
        lambda x: (isinstance(x, np.ndarray), isinstance(x.sum(), np.generic), np.isscalar(x[0]), np.isscalar(x)),
        lambda x: (x * [0.1, 2, 3], x - (1, 2, 3), (x - 2.0).astype("int8"), (x * 200.0).astype("uint8")),
        lambda x: (np.sum(x), np.mean(x, axis=0), x.sum(dtype="int8"), np.argmax(x), np.square(x > 1), x[0]),
        lambda x: ((x * -np.inf) ** 0.5, (x * 1)[0, ...]),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "float32", ">f4"])
def test_numpys_ways(function, dtype):
    x, fused = np.array([1, 2, 3], dtype), ow.fuse(function)
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            assert_same(fused(x), function(x))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32"])
def test_pytorchs_ways(dtype):
    torch = pytest.importorskip("torch")

    def function(t, scale):
        facts = t.dtype == torch.uint8, t.dtype.is_floating_point, torch.is_tensor(t), t.size(0), t.shape.numel()
        numbers = t * 0.5, t / 2, 3 / t, t * 1e-8 * 1e5, t * scale, scale * t, np.multiply(np.float64(2), t)
        return facts, numbers, t.max(0), t.min(dim=1, keepdim=True), t.sum(), ow.astype(t, dtype=t.dtype), t.float()

    t = torch.tensor([[1, 5], [4, 2]], dtype=getattr(torch, dtype))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert_same(ow.fuse(function)(t, np.float64(0.1)), function(t, np.float64(0.1)))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_numpys_orderings(dtype):
    def function(x):
        y = x * 2
        y.sort(axis=0)
        sorts = y, np.sort(x), np.sort(x, None), np.argsort(x, 0, kind="stable"), x.argsort(stable=True)
        return *sorts, np.median(x), np.median(x, axis=1, keepdims=True), np.nanmedian(x, 0)

    x = np.array([[3, 1, 3, 0], [2, 5, 1, 1]], dtype)
    assert_same(ow.fuse(function)(x), function(x))
    with pytest.raises(ow.DTypeError, match="median with an option"):
        ow.fuse(lambda x: np.median(x, overwrite_input=True))(x)


def test_pytorchs_orderings():
    torch = pytest.importorskip("torch")

    def function(t):
        return t.sort(stable=True), torch.sort(t, dim=0, descending=True), torch.argsort(t, stable=True), t[0, 0].sort()

    t = torch.tensor([[3.0, 1, 3, 0], [2, 5, 1, 1]])
    assert_same(ow.fuse(function)(t), function(t))
    with pytest.raises(ow.DTypeError, match="median"):
        ow.fuse(lambda t: t.median())(t)


def test_pytorchs_default_dtype_is_followed():
    torch = pytest.importorskip("torch")
    fused, t = ow.fuse(lambda t: t * 0.5), torch.arange(3)
    assert fused(t).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert fused(t).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_gradients_go_where_pytorchs_do():
    torch = pytest.importorskip("torch")

    def function(t, unused):
        with torch.no_grad():
            mean = t.mean()
        y = t * mean * t.detach()
        y[0] *= 3
        return y.sum() + t.max(0).values.sum(), mean

    def results(function):
        t, unused = torch.ones(2, 2, requires_grad=True), torch.ones(2, requires_grad=True)
        loss, mean = function(t, unused)
        loss.backward()
        return t.grad.tolist(), unused.grad, mean.requires_grad

    assert results(ow.fuse(function)) == results(function)


def test_a_custom_backward_is_not_dropped():
    torch = pytest.importorskip("torch")

    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, t: t * 1)
        backward = staticmethod(lambda _, grad: -grad)

    with pytest.raises(ow.DTypeError, match=r"autograd\.Function"):
        ow.fuse(lambda t: Reversed.apply(t))(torch.ones(2, requires_grad=True))


def test_autocast_applies():
    torch = pytest.importorskip("torch")
    fused, t = ow.fuse(lambda t: t @ t), torch.ones(2, 2)
    assert fused(t).dtype == torch.float32
    with torch.autocast("cpu"):
        assert fused(t).dtype == torch.bfloat16


@pytest.mark.filterwarnings("error")
def test_a_module_trains_on_one_trace():
    torch = pytest.importorskip("torch")
    traces = []

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = torch.nn.Parameter(torch.eye(2) + 1), torch.nn.Parameter(torch.ones(2))

        def forward(self, x):
            return ow.tanh(self.bias + x @ self.weight.T) * (0.5 if self.training else 1)

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList([Block(), Block()])

        def forward(self, x):
            traces.append(None)
            for place, block in enumerate(self.blocks):
                x = block(x) + place
            return x

    class Fused(Plain):
        forward = ow.fuse(Plain.forward)

    def trained(model):
        optimiser, x = torch.optim.SGD(model.parameters(), 0.1), torch.tensor([[0.1, -0.2]])
        for _ in range(4):
            optimiser.zero_grad()
            model(x).sum().backward()
            optimiser.step()
        return model.eval()(x), list(model.parameters())

    got = trained(Fused())
    assert len(traces) == 2
    torch.testing.assert_close(got, trained(Plain()))


@pytest.mark.filterwarnings("ignore:.*runs unfused")
def test_tensors_from_outside_and_pytorchs_random_numbers():
    torch = pytest.importorskip("torch")
    t, scale, buffer = torch.ones(64), torch.zeros((), requires_grad=True), torch.ones(64)
    fused, dropout = ow.fuse(lambda t: t * scale.exp()), ow.fuse(lambda t: t * (torch.rand(64) > 0.5))
    doubled = ow.fuse(lambda t: t * (buffer * 2))
    for step in range(4):
        scale.data.fill_(step), buffer.data.fill_(step)
        torch.testing.assert_close(torch.autograd.grad(fused(t)[0], scale)[0], scale.exp())
        assert doubled(t)[0] == 2 * step
    assert len({tuple(dropout(t).tolist()) for _ in range(4)}) == 4


def test_jaxs_ways():
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(3)

    def function(x):
        return x * 0.5, x / 2, x.sum(), x[jax.numpy.array([-1])], x.at[0].set(7), x.astype("float16") * np.float32(2)

    assert_same(ow.fuse(function)(x), function(x))
    assert jax.grad(lambda w: ow.fuse(lambda x: x * w)(x).sum())(2.0) == 3


@pytest.mark.filterwarnings("error")
def test_operators_take_tensors_and_groups_from_outside():
    torch = pytest.importorskip("torch")
    t, weight, ids = torch.ones(3), torch.ones(3, requires_grad=True), torch.tensor([0, 0, 1])
    groups = ow.Groups([0, 1, 1], size=2), ow.Groups(ids, size=2)

    def function(t):
        y = ow.multiply(weight, ow.add(t, weight))
        return ow.gather(y, ids), *(ow.group_reduce(y, each) for each in groups)

    fused = ow.fuse(function)
    for step in range(3):
        weight.data[0], ids[0] = step, step
        assert_same(fused(t), function(t))
        assert_same(*(torch.autograd.grad(each(t)[0].sum(), weight) for each in (fused, function)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_numpys_spreads(dtype):
    def function(x):
        return x.var(), x.std(-1, ddof=1, keepdims=True), np.var(x, axis=0), x.std(0, "float64")

    x = np.array([[1, 4, 9], [2, 3, 7]], dtype)
    assert_same(ow.fuse(function)(x), function(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "formula",
    [
        "x.var(), x.var(False), x.std(-1, keepdim=True), torch.var(x, (0,), correction=2), x[0, 0].var(0, False)",
        "x.norm(), x.norm(1, -1), torch.linalg.vector_norm(x, dim=0, keepdim=True), torch.logsumexp(x, dim=[1])",
        "x.amax(-1), x.amin(), torch.mean(x, -1), F.softmax(x, dim=-1), x.log_softmax(0)",
        "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)), F.silu(x) + F.gelu(x, approximate='tanh') + x.exp()",
        "F.layer_norm(x, x.shape[-1:], w, w), F.rms_norm(x, [5], w), F.layer_norm(x, (4, 5), eps=0.5), module(x)",
    ],
)
def test_pytorchs_functions(formula):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 5), (5,)))
    names = {"torch": torch, "F": torch.nn.functional, "w": w, "module": torch.nn.LayerNorm(5).double()}
    function = eval(f"lambda x: ({formula})", names)
    results = [each(x) for each in (ow.fuse(function), function)]
    torch.testing.assert_close(*results)
    seeds = [torch.rand_like(y) for y in results[0]]
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, w), seeds, materialize_grads=True) for y in results))


@pytest.mark.parametrize(
    "formula",
    ["x.norm(3)", "x.long().exp()", "F.relu(x * 1, True)", "x.softmax(0, dtype=x.dtype)", "F.rms_norm(x, [2])"],
)
def test_other_forms_of_pytorchs_functions_are_refused(formula):
    torch = pytest.importorskip("torch")
    with pytest.raises(ow.DTypeError, match="meets PyTorch's"):
        ow.fuse(eval(f"lambda x: {formula}", {"F": torch.nn.functional}))(torch.ones(3))

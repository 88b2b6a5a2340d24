"""The group operators' gradients, and `Groups` on tensors."""

import pickle
import runpy
import tracemalloc
from pathlib import Path

import pytest
import torch

import opwright as ow
from opwright.backends.cpu.runtime.memory import forget_blocks

SMOOTH = ["sum", "mean", "min", "max", "prod", "var", "logsumexp"]
IDS, SOURCES, NAN = torch.tensor([3, 0, 3, 3, 0, 1, 3]), torch.tensor([2, 0, 0, 4, 1, 1, 3]), float("nan")


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(len(shape))).requires_grad_()


def check_derivatives(function, *leaves):
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


def gradient(values, ids, **attributes):
    values = torch.tensor(values, requires_grad=True)
    ow.group_reduce(values, ids, size=3, **attributes).backward(torch.tensor([6.0, 12.0, NAN]))
    return values.grad.tolist()


@pytest.mark.parametrize("reduce", SMOOTH)
@pytest.mark.parametrize("skip_nan", [False, True])
def test_group_reduce_derivatives(reduce, skip_nan):
    holes, groups = torch.zeros(2, 7), ow.Groups(IDS, size=5) if skip_nan else IDS
    holes[0, [2, 5]] = NAN if skip_nan else 0
    attributes = {"size": 5, "reduce": reduce, "axis": 1, "fill": 2, "skip_nan": skip_nan}
    check_derivatives(lambda x: ow.group_reduce(x + holes, groups, **attributes), leaf(2, 7))


def test_derivatives_of_a_product_with_zeros():
    values = torch.tensor([0.0, 0.0, 2.0, 0.0, 5.0, 0.0, 3.0], dtype=torch.float64, requires_grad=True)
    check_derivatives(lambda x: ow.group_reduce(x, IDS, size=4, reduce="prod"), values)


def test_gradients_at_ties_and_nans():
    ids = [0, 0, 0, 1, 1]
    assert gradient([4.0, 1.0, 4.0, 2.0, NAN], ids, reduce="max") == [3, 0, 3, 0, 12]
    assert gradient([4.0, NAN, 4.0, NAN, NAN], ids, reduce="min", skip_nan=True) == [3, 0, 3, 0, 0]
    assert gradient([1.0, NAN, 3.0, 5.0, NAN], ids, reduce="var", skip_nan=True, ddof=1) == [-12, 0, 12, 0, 0]


def test_half_gradients_are_rounded_once():
    values = torch.ones(301, dtype=torch.bfloat16, requires_grad=True)
    for reduce in ("mean", "max"):
        (grad,) = torch.autograd.grad(ow.group_reduce(values, [0] * 301, size=1, reduce=reduce), values)
        assert torch.equal(grad, torch.full_like(values, 1 / 301))


@pytest.mark.parametrize("reduce", SMOOTH)
@pytest.mark.parametrize("weights", [None, (7, 2)])
def test_gather_reduce_derivatives(reduce, weights):
    edges = (ow.Groups(SOURCES, size=5), ow.Groups(IDS, size=4)) if weights else (SOURCES, IDS)
    leaves = leaf(5, 2, 3), *([leaf(*weights)] if weights else [])
    check_derivatives(lambda x, *w: ow.gather_reduce(x, *edges, *w, size=4, reduce=reduce, fill=1), *leaves)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_backward_pass_makes_no_row_for_each_edge(reduce):
    x, weights, (sources, ids) = leaf(3, 170), leaf(8001), torch.arange(16002).reshape(2, 8001) % 3
    for is_measured in (False, True):
        forget_blocks()
        if is_measured:
            tracemalloc.start()
        ow.gather_reduce(x, sources, ids, weights, size=3, reduce=reduce).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert weights.nbytes <= peak < len(weights) * x[0].nbytes // 8


def attend(x, scores, sources, groups):
    return (
        ow.gather_reduce(x, sources, groups, ow.group_softmax(scores, groups, size=4), size=4)
        + ow.gather(x, sources)[:4]
    )


def results(function, *edges):
    leaves = leaf(5, 2, 3), leaf(7, 2)
    y = function(*leaves, *edges)
    return y, torch.autograd.grad((y * y).sum(), leaves)


def test_groups_of_any_origin_serve_tensors():
    expected, made = results(attend, SOURCES, IDS), ow.Groups(IDS, size=4)
    made.ids.zero_()
    on_host = ow.Groups(IDS.numpy(), size=4)
    with torch.inference_mode():
        ow.group_softmax(torch.ones(7), on_host)
    for groups in (made, pickle.loads(pickle.dumps(made)), on_host, on_host.to("cpu")):
        torch.testing.assert_close(results(attend, ow.Groups(SOURCES, size=5), groups), expected)
    assert ow.Groups.from_offsets(torch.tensor([0, 1, 3])).ids.tolist() == [0, 1, 1]
    with pytest.raises(ow.DTypeError, match="group_reduce: ids is a PyTorch tensor"):
        ow.group_reduce(IDS.numpy(), made)


@pytest.mark.parametrize("made", ["before", "within"])
def test_compile_with_groups(made):
    def run(x, scores, sources, groups):
        return attend(x, scores, sources, ow.Groups(groups, size=4) if made == "within" else groups)

    torch.compiler.reset()
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    for ids in (IDS, IDS.flip(0)):
        groups = ids if made == "within" else ow.Groups(ids, size=4)
        torch.testing.assert_close(results(compiled, SOURCES, groups), results(attend, SOURCES, ids))


def test_vmap_with_groups():
    values, groups = leaf(3, 7), ow.Groups(IDS, size=4)
    batched = torch.vmap(lambda row: ow.group_softmax(row, groups))(values)
    torch.testing.assert_close(batched, ow.group_softmax(values, IDS, size=4, axis=1))


def test_the_graph_attention_example(monkeypatch, capsys):
    """It compares its result and gradients with PyTorch's by itself."""
    monkeypatch.setattr("sys.argv", ["graph_attention.py", "--nodes", "200"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "graph_attention.py"), run_name="__main__")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["Opwright", "PyTorch"]

"""The drop-in, against answers recorded from torch_scatter 2.1.2, and where it differs from those on purpose."""

import json
import math
import sys
from functools import cache

import numpy as np
import pytest

import opwright as ow

torch = pytest.importorskip("torch")
recording = pytest.importorskip("compat.record_torch_scatter")
ts = pytest.importorskip("opwright.compat.torch_scatter")

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")

ANSWERS = json.loads(recording.ANSWERS.read_text())
NAMES = sorted({call[0] for call in recording.calls()})


def check(name, prepare, every=1):
    for call in [call for call in recording.calls() if call[0] == name][::every]:
        for dtype in recording.dtypes_for(name)[::every]:
            found = recording.answer(ts, call, dtype, prepare)
            for ours, theirs in zip(found, ANSWERS[f"{call} {dtype}"], strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10, strict=True, err_msg=str(call))


@pytest.mark.parametrize("name", NAMES)
def test_recorded_answers(name):
    check(name, lambda function: function)
    check(name, cache(torch.jit.script))


@pytest.mark.exhaustive(name=set(NAMES) - {"scatter_mean", "segment_max_csr"})
@pytest.mark.parametrize("name", NAMES)
def test_compiled(name):
    def compiled(function):
        torch.compiler.reset()
        return torch.compile(function, backend="aot_eager")

    check(name, compiled, every=3)


def test_a_given_size_compiles_as_one_graph_for_any_length():
    def pooled(src, index, indptr):
        return ts.scatter(src, index, 0, dim_size=3, reduce="max") + ts.segment_csr(src, indptr, reduce="mean")

    compiled = torch.compile(pooled, backend="aot_eager", fullgraph=True, dynamic=True)
    for count in (5, 9):
        given = torch.rand(count, 2), torch.randint(3, (count,)), torch.tensor([0, 1, 1, count])
        with torch.compiler.set_stance("default" if count == 5 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(*given), pooled(*given))


def test_install_serves_every_form_of_import():
    before = set(sys.modules)
    ts.install()
    try:
        import torch_scatter.composite
        from torch_scatter.composite.softmax import scatter_softmax
        from torch_scatter.utils import broadcast

        assert torch_scatter.composite.scatter_softmax is scatter_softmax is ts.scatter_softmax
        assert torch_scatter.scatter(torch.ones(2), torch.tensor([1, 1])).tolist() == [0, 2]
        assert broadcast(torch.arange(2), torch.ones(3, 2, 4), 1)[2, :, 3].tolist() == [0, 1]
    finally:
        for name in set(sys.modules) - before:
            del sys.modules[name]


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_extremes_pass_over_nan_and_the_infinity_that_cannot_win(needs_gradient):
    least = torch.finfo(torch.float32).min
    src = torch.tensor([math.nan, 1, -math.inf, math.nan, least, math.inf], requires_grad=needs_gradient)
    index = torch.tensor([0, 0, 1, 2, 3, 4])
    best, positions = ts.scatter_max(src, index)
    assert best.tolist() == ts.scatter(src, index, reduce="max").tolist() == [1, 0, 0, least, math.inf]
    assert positions.tolist() == [1, 6, 6, 4, 5]


def test_halves_and_counts_keep_growing():
    ones, index = torch.ones(3000, dtype=torch.float16), torch.zeros(3000, dtype=torch.int64)
    assert ts.scatter_sum(ones, index).item() == 3000
    assert ts.scatter_sum(ones, index, out=ones.new_zeros(1)).item() == 3000
    assert ts.scatter_mean(ones.to(torch.int8) * 100, index).item() == 100


def test_gradients_at_zeros():
    src = torch.tensor([0.0, 3, 2, 2], requires_grad=True)
    index = torch.tensor([0, 0, 1, 1])
    assert torch.autograd.grad(ts.scatter_mul(src, index).sum(), src)[0].tolist() == [3, 0, 2, 2]
    assert torch.autograd.grad(ts.scatter_std(src, index)[1], src)[0].tolist() == [0, 0, 0, 0]
    assert torch.autograd.gradcheck(lambda x: ts.scatter_std(x, index), torch.rand(4).double().requires_grad_())


@pytest.mark.parametrize("name", ["sum", "mean", "max", "std", "logsumexp", "softmax", "log_softmax"])
def test_the_source_and_the_result_may_be_overwritten_before_the_backward_pass(name):
    def overwriting(x):
        src = x * 1
        result = getattr(ts, f"scatter_{name}")(src, torch.tensor([0, 1, 0, 1]))
        src.zero_()
        return (result[0] if name == "max" else result).mul_(2)

    assert torch.autograd.gradcheck(overwriting, torch.tensor([1.0, 2, 4, -1]).double().requires_grad_())


def test_a_size_may_be_a_tensor():
    batch = torch.tensor([0, 0, 1])
    for size in batch[-1] + 2, batch[-1:] + 2:
        assert ts.scatter(torch.ones(3), batch, dim_size=size).tolist() == [2, 1, 0]


def test_segments_start_from_their_own_slots_of_out():
    assert ts.segment_sum_coo(torch.ones(2), torch.tensor([1, 1]), torch.tensor([10.0, 20])).tolist() == [10, 22]


def test_a_mean_counts_by_the_broadcast_index():
    assert ts.scatter_mean(torch.tensor([[1.0, 3], [5, 7]]), torch.zeros(1, 2).long(), 0).tolist() == [[3, 5]]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "mul"])
@pytest.mark.parametrize("index", [[0, 2], [[0, 2], [0, 0]], [[0, 0], [-1, 0]]])
def test_a_bad_index_is_refused_and_nothing_is_written(index, reduce):
    out = torch.ones(2, 2)
    with pytest.raises(ow.IndexRangeError):
        ts.scatter(torch.full((2, 2), 5.0), torch.tensor(index), 1, out, reduce=reduce)
    assert (out == 1).all()


@pytest.mark.parametrize("indptr", [[0, 3, 2, 4], [0, 5], [-1, 4], [[0, 4], [3, 2]]])
def test_a_bad_row_pointer_is_refused(indptr):
    with pytest.raises(ow.ShapeError, match="indptr falls or leaves src"):
        ts.segment_csr(torch.ones(4) if np.ndim(indptr) == 1 else torch.ones(2, 4), torch.tensor(indptr))


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ValueError, match="reduce is 'mul'"):
        ts.segment_coo(torch.ones(1), torch.tensor([0]), reduce="mul")
